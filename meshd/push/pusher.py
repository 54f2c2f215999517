"""When notices are sent. Whoever tells of one waits for nothing."""

from collections import deque
from contextlib import suppress
from typing import Final

import trio

from meshd.logs import log
from meshd.push.settings import PUSH_FILE, PushSettings
from meshd_nodes.changes import Changes
from meshd_nodes.mesh.attention import Notice
from meshd_nodes.mesh.calls.outbox import Erasure
from meshd_nodes.mesh.device import Device
from meshd_protocol.errors import MeshError

_GRACE: Final = 0.3  # A mode may answer it.
_TOGETHER: Final = 0.2  # What comes within this makes one message.
_SHOWN_SECONDS: Final = 30.0  # If an open Face gets no answer by then, nobody is at it.
_MOST_KEPT: Final = 1000
_BURST, _STEADY_INTERVAL = 10, 60.0  # So that a peer cannot flood the phone.
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0


class Pusher:
    """Sends each notice once, if it still matters. With no address set, it keeps and does nothing.

    While the service is down, notices are kept in memory and tried again.
    """

    active = 0

    def __init__(self, device: Device, nursery: trio.Nursery) -> None:
        self._device = device
        self._nursery = nursery
        self._unsent: deque[tuple[float, Notice]] = deque(maxlen=_MOST_KEPT)
        self._arrivals = Changes()
        self._failure: tuple[PushSettings, str] | None = None
        device.attention.listeners.append(self._take)

    async def start(self) -> None:
        self._nursery.start_soon(self._run)

    async def stop(self) -> None:
        pass

    async def problem(self) -> str:
        try:
            settings = PUSH_FILE.load(self._device.home)
        except MeshError as error:
            return f"Notifications are not sent. {error}"
        if not self._failure or self._failure[0] != settings:
            return ""
        return f"A notification could not be sent. {self._failure[1]} To try it: meshd notify test"

    async def erase(self, erasure: Erasure) -> None:
        """What has not gone yet of a deleted conversation never does."""
        self._keep_only([each for each in self._unsent if each[1].scope not in erasure.scopes])

    def _take(self, notice: Notice) -> None:
        if PUSH_FILE.is_set(self._device.home):
            self._unsent.append((trio.current_time(), notice))
            self._arrivals.announce()

    async def _run(self) -> None:
        pause, rested = _FIRST_PAUSE, trio.current_time()  # `rested`: when a whole burst is free.
        while True:
            await self._arrivals.until(lambda: self._unsent)
            await trio.sleep(_GRACE + _TOGETHER)
            if not (due := self._due()):
                continue
            if await self._send([notice for _, notice in due]):
                self._keep_only([each for each in self._unsent if each not in due])
                pause = _FIRST_PAUSE
                rested = max(rested, trio.current_time()) + _STEADY_INTERVAL
                await trio.sleep_until(rested - (_BURST - 1) * _STEADY_INTERVAL)
            else:
                await self._rest(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    async def _rest(self, seconds: float) -> None:
        """Pause after a failure. A new notice ends that early."""
        await trio.sleep(_FIRST_PAUSE)
        with trio.move_on_after(seconds - _FIRST_PAUSE):
            await self._arrivals.next()

    def _due(self) -> list[tuple[float, Notice]]:
        """Forget what no longer waits, and return what should go now."""
        self._keep_only([(at, each) for at, each in self._unsent if not each.waits or each.waits()])
        now, is_shown = trio.current_time(), self._device.attention.is_shown
        return [
            (at, notice)
            for at, notice in self._unsent
            if now - at >= (_SHOWN_SECONDS if notice.waits and is_shown(notice.scope) else _GRACE)
        ]

    def _keep_only(self, entries: list[tuple[float, Notice]]) -> None:
        self._unsent = deque(entries, maxlen=_MOST_KEPT)

    async def _send(self, notices: list[Notice]) -> bool:
        """False if they should be tried again."""
        from meshd.push.message import compose, deliver

        home, settings = self._device.home, None
        with suppress(MeshError):  # `problem` tells of it.
            settings = PUSH_FILE.load(home)
        if not settings:
            return True
        try:
            await deliver(settings, compose(home, settings, self._device.name, notices))
        except MeshError as error:
            log.warning("no notification", service=settings.service, cause=error.message)
            self._failure = settings, error.message
            return False
        self._failure = None
        for notice in notices:
            notice.on_sent()
        return True
