"""Working on shared folders in threads, since any of them may hold a mount that hangs."""

import math
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Final, TypeVar, TypeVarTuple

import trio

from meshd_protocol.errors import Code, MeshError

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# The limits on runs bound these. With a limit of their own, stuck ones would hold up the others.
_UNLIMITED: Final = trio.CapacityLimiter(math.inf)
_STOP_SECONDS: Final = 3.0


async def read_in_thread(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Do work that changes nothing. A cancel leaves its thread behind at once."""
    return await trio.to_thread.run_sync(
        work, *arguments, abandon_on_cancel=True, limiter=_UNLIMITED
    )


def in_thread(work: Callable[[*Ts], T]) -> Callable[[*Ts], Awaitable[T]]:
    """`work` as an async function, which calls it by `read_in_thread`."""
    return lambda *arguments: read_in_thread(work, *arguments)


async def read_before_start(timeout: float | None, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """`read_in_thread`, for a run that has not started. Raises `timed_out` after its `timeout`."""
    seconds = max(timeout or math.inf, _STOP_SECONDS)
    with trio.move_on_after(seconds):
        return await read_in_thread(work, *arguments)
    raise MeshError(Code.TIMED_OUT, f"Its folder did not answer within {seconds:g} s. Nothing ran.")


async def write_in_thread(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Do work that changes files, and that calls `trio.from_thread.check_cancelled` as it goes.

    A cancel waits a few seconds for the thread. If the work was done all the same, this returns
    its result. If the thread is stuck, this raises `lost`, since it may still write.
    """
    result, ended = Future[T](), Future[None]()

    def attempt() -> T:
        try:
            if result.set_running_or_notify_cancel():
                result.set_result(work(*arguments))
            return result.result()
        finally:
            ended.set_result(None)

    try:
        return await read_in_thread(attempt)
    except trio.Cancelled:
        if result.cancel():  # It had not begun.
            raise
        with trio.move_on_after(_STOP_SECONDS, shield=True):
            await _until_done(ended)
        if result.done():
            return result.result()
        if ended.done():
            raise
    raise MeshError(
        Code.LOST,
        "It was stopped while its file system did not answer. "
        "The change that it had begun may still be made when that answers again.",
    )


async def _until_done(future: Future[None]) -> None:
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
