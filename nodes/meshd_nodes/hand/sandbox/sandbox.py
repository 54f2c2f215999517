"""The sandbox of one command, from before it starts until after it has ended."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Final, NamedTuple

import trio

from meshd_nodes.hand.environment import Environment
from meshd_nodes.hand.paths import resolve, shorten, within
from meshd_nodes.hand.policy.evaluate import Evaluator, Verdict
from meshd_nodes.hand.sandbox import availability
from meshd_nodes.hand.sandbox.alarm import Alarm
from meshd_nodes.hand.sandbox.guards import Guards
from meshd_nodes.hand.sandbox.homes import PrivateFolders
from meshd_nodes.hand.sandbox.index import Indexes
from meshd_nodes.hand.sandbox.logins import lent_files
from meshd_nodes.hand.sandbox.settings import Setting, owner_settings
from meshd_nodes.hand.sandbox.symptoms import blames_git_guard
from meshd_nodes.hand.sandbox.view import FileView, Sight
from meshd_nodes.mesh.device import Device
from meshd_protocol.handover import HandedSandbox, Keep

_MOST_NAMED: Final = 10


class Wrapper(NamedTuple):
    """How to start a command so that it runs in its sandbox."""

    words: list[str]  # To put before the command.
    environment: dict[str, str]
    descriptors: list[int]
    stays: bool  # As the command's parent, instead of becoming the command.
    folder: str = os.sep  # Where to start it.


class SharedNetwork(NamedTuple):
    """The network of a command that lacks the Hand's, but has a proxy."""

    entry: list[str]  # On Linux, the words that start a program on the shared loopback.
    proxy_port: int


class Sandbox:
    """One command's sandbox: call `wrap`, start it, then `started`, `notes` and `close`.

    `wrap` and `notes` look at shared folders, so they are for a thread.
    """

    def __init__(
        self,
        device: Device,
        base: Environment,
        indexes: Indexes,
        folders: PrivateFolders,
        evaluator: Evaluator,
        verdict: Verdict,
        confined_to: str,
        lent: Collection[str] = (),
    ) -> None:
        """With `confined_to`, the command may write only in that folder. It may read `lent`."""
        self.new_settings: list[str] = []  # Known once `notes` has been asked.
        self.kill: Callable[[], None] = lambda: None
        self.started: Callable[[], None] = lambda: None  # Releases what only its start needs.
        self.alarm: Alarm | None = None  # From `wrap` on.
        self._report: int | None = None
        self._resources = ExitStack()
        self.leftovers: Callable[[], list[str]] = list  # The names of what still runs in it.
        self._device = device
        self._base = base
        self._indexes = indexes
        self._folders = folders
        self._evaluator = evaluator
        self._verdict = verdict
        self._confined_to = confined_to
        self._lent = lent
        self._token = trio.lowlevel.current_trio_token()

    def wrap(
        self,
        environment: dict[str, str],
        length: int,
        exempt: Collection[str],
        network: SharedNetwork | None,
    ) -> Wrapper:
        """Prepare the sandbox for a command of `length` words, and say how to start it.

        `exempt` are folders of git's that it may write in, though the others are guarded.
        """
        with self._holding() as held:
            return self._wrap(environment, length, exempt, network, held)

    def hand_over(self, keep: Keep) -> HandedSandbox:
        """Describe it for `resume`, while its command runs."""
        assert self.alarm
        view, (known, held) = self._view, self.alarm.hand_over(keep)
        return HandedSandbox(
            folder=view.folder,
            git=self._verdict.git,
            report=None if self._report is None else keep(self._report),
            places={path: int(sight) for path, sight in view.places.items()},
            movable=[*view.movable],
            known=known,
            held=held,
            settings_before=[*self._guards.before],
            closes_git=self._guards.closes_git,
            limits=view.limits,
            since=self._folders.since,
        )

    def resume(self, handed: HandedSandbox) -> None:
        """In place of `wrap`, for the sandbox of the last daemon. Its mounts stay as they were."""
        with self._holding() as held:
            for descriptor in handed.held:
                held.callback(os.close, descriptor)
            self._watch_processes(held, handed.report)
            view = self._view = FileView(self._evaluator, handed.folder, "")
            view.places = {path: Sight(sight) for path, sight in handed.places.items()}
            view.movable, view.limits = {*handed.movable}, handed.limits
            for_git = self._evaluator.guards_git and not handed.git
            guards = self._guards = Guards(
                view, self._indexes, held, for_git=for_git, confined_to=""
            )
            guards.before, guards.closes_git = {*handed.settings_before}, handed.closes_git
            self._folders.since = handed.since
            self.alarm = Alarm(view, guards.indexes, self._token, handed)
            held.callback(self.alarm.close)

    @contextmanager
    def _holding(self) -> Iterator[ExitStack]:
        """A stack for what is held until `close`. If the block fails, it is released at once."""
        with ExitStack() as resources:
            yield resources
            self._resources = resources.pop_all()
        try:
            trio.from_thread.check_cancelled()
        except trio.Cancelled:  # This thread was left behind, and `close` may have come and gone.
            self.close()
            raise

    def _watch_processes(self, held: ExitStack, report: int | None = None) -> None:
        if sys.platform == "linux":
            from meshd_nodes.hand.sandbox.bubblewrap import Processes

            processes = Processes(held, report)
            self.leftovers, self.kill = processes.leftovers, processes.kill
            self._report = processes.report

    def close(self) -> None:
        self._resources.close()

    def _wrap(
        self,
        environment: dict[str, str],
        length: int,
        exempt: Collection[str],
        network: SharedNetwork | None,
        held: ExitStack,
    ) -> Wrapper:
        evaluator, verdict, top = self._evaluator, self._verdict, self._confined_to
        view = self._view = FileView(evaluator, verdict.path, self._base.toolchains)
        if top:
            view.confine(top := resolve(top, evaluator.base))
        for_git = evaluator.guards_git and not verdict.git
        self._guards = Guards(view, self._indexes, held, for_git=for_git, confined_to=top)
        self._guards.apply(exempt)
        self.alarm = Alarm(view, self._guards.indexes, self._token)
        held.callback(self.alarm.close)
        self._folders.create()
        environment = {"HOME": view.home, **environment}
        if sys.platform == "linux":
            from meshd_nodes.hand.sandbox.bubblewrap import Bubblewrap

            self._watch_processes(held)
            assert self._report is not None
            handles = held.enter_context(ExitStack())
            self.started = handles.close
            line = Bubblewrap(availability.bubblewrap(), view, handles)
            line.mount(self._folders, self._settings(), self._device.home.path("masks"))
            if verdict.online:
                line.add_network()
            elif network:
                line.keep_network()
            if evaluator.is_person:
                line.add_gpus()
            words = line.command_line(environment, self._report, length)
            return Wrapper(
                [*(network.entry if network else ()), *words], {}, line.descriptors, stays=True
            )
        from meshd_nodes.hand.sandbox import seatbelt

        # System Integrity Protection keeps the environment from loading code into sandbox-exec.
        online, port = bool(verdict.online), network.proxy_port if network else 0
        wrapped = seatbelt.wrap(
            view, self._folders, self._settings(), environment, online=online, proxy_port=port
        )
        is_private = view.folder == view.home and not view.place_of(view.home)
        folder = self._folders.home if is_private else view.folder
        return Wrapper(*wrapped, [], stays=False, folder=folder)

    def notes(self, tool: str, exit_code: int | None, output: str) -> list[str]:
        """What its caller should know, once the command has ended. `output` is the end of that."""
        if not self.alarm:  # It was stopped before `resume` had ended.
            return []
        folders = self._folders
        notes = [*folders.notes]
        if exit_code or self._evaluator.origin == "model":
            notes += self._view.limits[:_MOST_NAMED]
        self.new_settings = self._guards.new()[:_MOST_NAMED]
        if new := [*map(shorten, self.new_settings)]:
            notes.append(
                f"New here: {', '.join(new)}. git or an editor runs what these name, outside "
                "the sandbox: look before you use them."
            )
        is_guarded = tool == "run" and self._guards.closes_git
        if is_guarded and blames_git_guard(output, exit_code, self._guards.pinned()):
            notes.append(
                ".git is read-only here, and a folder that holds one cannot be moved or removed. "
                "Commit with the tool git_commit. For more, run the command with git=true (--git), "
                "which a person must approve."
            )
        if name := folders.new_file():
            notes.append(
                f"~/{name} is in this caller's private home, not the owner's. On "
                f"{self._device.name} it is {shorten(os.path.join(folders.home, name))}"
            )
        return notes

    def _settings(self) -> dict[str, Setting]:
        """The owner's settings to add: those that the view neither shows nor denies."""
        view, shown = self._view, dict[str, Setting]()
        protected, writable = view.evaluator.protected, view.evaluator.policy.writable

        def is_exposed(path: str) -> bool:
            return any(within(path, top) for top in writable) and not protected.runs_later(path)

        def is_denied(path: str) -> bool:
            return any(r.effect != "allow" and not r.write and r.covers(path) for r in view.rules)

        for path, setting in owner_settings(view.home, self._base.variables, is_exposed).items():
            for link, target in view.system.links.items():
                if within(path, link):
                    path = target + path[len(link) :]
            if isinstance(setting, str):
                is_secret = protected.is_state(setting) or protected.secret(setting)
                is_open = view.sight(setting) or not is_exposed(setting)
                fits = is_open and not (is_secret or within(view.home, setting))
                fits = fits and not view.place_of(path)
            else:  # A copy can stand on a secret's mask.
                masked = view.place_of(path) == path and not view.sight(path)
                fits = not view.place_of(path) or (masked and not os.path.islink(path))
            if fits and not (is_denied(path) or is_denied(os.path.realpath(path))):
                shown[path] = setting
        shown |= lent_files(view, self._lent)
        return {p: s for p, s in shown.items() if not any(within(p, q) for q in shown if q != p)}
