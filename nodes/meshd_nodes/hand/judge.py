"""The policy's verdict on one caller's calls, with the rule behind it and what would change it."""

import os
import shlex
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final, NamedTuple

from meshd_nodes import shell
from meshd_nodes.hand.command_rules import doubt_about, matches_in
from meshd_nodes.hand.paths import resolve, shorten, user_home, within
from meshd_nodes.hand.policy import Effect, Policy, Rule
from meshd_nodes.hand.protected import Protected
from meshd_protocol.messages import Origin
from meshd_protocol.tools import Reach, Run, WebFetch
from meshd_protocol.urls import site_of

_STRENGTH: Final = {"allow": 0, "ask": 1, "deny": 2}
# For each preset: reading in a shared folder, writing or running there, and anything else.
_PRESETS: Final[dict[str, tuple[Effect, Effect, Effect]]] = {
    "none": ("deny", "deny", "deny"),
    "read": ("allow", "deny", "deny"),
    "work": ("allow", "ask", "deny"),
    "admin": ("allow", "ask", "ask"),
}


class Verdict(NamedTuple):  # Quicker to make than a frozen record, and a copy asks for each file.
    effect: Effect
    reason: str
    remedy: str = ""
    by_rule: bool = False  # The owner wrote this ask, so only a person can answer it.
    path: str = ""  # The real path of the file, or of the working folder.
    sandboxed: bool | None = None  # None when it is not a command.
    online: bool | None = None
    timeout: float | None = None
    routine: bool = False  # An approval for a time may cover it.
    git: bool = False  # The command may write to repositories and editors' settings.
    needs_person: bool = False  # Only a person's answer to this very call counts.


def _strongest(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (_STRENGTH[verdict.effect], verdict.by_rule))


class Judge:
    def __init__(
        self,
        policy: Policy,
        label: str,
        name: str,
        origin: Origin,
        protected: Callable[[], Protected],
    ) -> None:
        """`label` is the caller's in the policy file, and `name` the one that commands take."""
        self.peer = policy.of(label)
        self._protected = protected
        self.origin = origin
        self.policy = policy
        self._name = name
        self.rules = [
            rule
            for rule in policy.rules
            if label and rule.peer in ("", label) and rule.origin in (None, origin)
        ]

    @property
    def protected(self) -> Protected:
        return self._protected()

    @property
    def base(self) -> str:
        """Where relative paths start."""
        return self.peer.folders[0] if self.peer.folders else user_home()

    @property
    def like_ssh(self) -> bool:
        """Someone who may run anything, in person, can also copy a whole repository in."""
        return self.peer.access == "admin" and self.origin == "direct"

    def call(self, tool: str, reach: Reach, arguments: Any) -> Verdict:
        site = site_of(arguments.url) if isinstance(arguments, WebFetch) else None
        named = self.rules and [
            rule
            for rule in self.rules
            if rule.names(tool) and not (rule.path or rule.command) and rule.reaches(site)
        ]
        if reach is Reach.COMMAND and tool != "run":
            return self._agent(tool, arguments)
        if reach is Reach.COMMAND:
            return self._command(arguments, named)
        if reach is Reach.DEVICE:
            verdict = self._ruled(named) or self._preset(0, "read")
        elif reach is Reach.NAMED:
            remedy = f"meshd policy allow {self._name} --tool {shlex.quote(tool)}"
            reason = f"no rule names this tool{f' for {site.host}' if site else ''}"
            verdict = self._ruled(named) or Verdict("deny", reason, remedy)
        else:
            path = resolve(arguments.path, self.base)
            verdict = self.path(tool, path, write=reach is Reach.WRITE)._replace(path=path)
            top = getattr(arguments, "within", "")
            if top and not within(os.path.dirname(path), resolve(top, self.base)):
                verdict = Verdict("deny", f"this call may write only within {top}")
        return verdict._replace(timeout=_shortest(named, verdict.timeout)) if named else verdict

    def path(self, tool: str, path: str, *, write: bool, is_folder: bool = False) -> Verdict:
        """The verdict on a real path. With no `tool`, only rules for every tool count."""
        if self.protected.is_state(path):
            return Verdict("deny", "it is meshd's own state, which no rule can open")
        shared = self.peer.shares(path)
        rules = self.rules and [r for r in self.rules if _covers(r, tool, path, write, shared)]
        ruled = rules and self._ruled(rules)
        if ruled and ruled.effect == "deny":
            return ruled
        part, what = self._protected_part(path, write)
        if part and not any(rule.path and within(rule.root, part) for rule in rules):
            flags = f"--path {shlex.quote(part)}{' --write' if write else ''}"
            remedy = f"meshd policy allow {self._name} {flags}"
            return Verdict("deny", f"{shorten(part)} {what}", remedy)
        if ruled:
            return ruled._replace(timeout=_shortest(rules))
        if shared or self.peer.access == "none":
            return self._preset(int(write), "work" if write else "read", routine=shared)
        parent = os.path.dirname(path)
        return self._outside(path if is_folder or parent == os.sep else parent)

    def _protected_part(self, path: str, write: bool) -> tuple[str, str]:
        if part := self.protected.secret(path):
            return part, "holds secrets"
        if write and not (part := self.protected.runs_later(path)) and not self.like_ssh:
            part = self.protected.runs_with_git(path)
        return part, "would run later, outside the sandbox"

    def _agent(self, tool: str, run: Run) -> Verdict:
        """It needs a rule that names it, and all that its command line would need."""
        as_run, named = self.call("run", Reach.COMMAND, run), self.call(tool, Reach.NAMED, None)
        verdict = _strongest([as_run, named])
        return verdict._replace(
            path=as_run.path,
            sandboxed=as_run.sandboxed,
            online=as_run.online,
            timeout=min(filter(None, [as_run.timeout, named.timeout]), default=None),
            routine=as_run.routine and not verdict.by_rule,
        )

    def _command(self, run: Run, named: list[Rule]) -> Verdict:
        folder = resolve(run.cwd, self.base)
        verdict, applied = self._rule_on_line(run, named, folder)
        admin, direct = self.peer.access == "admin", self.origin == "direct"
        # Only a line that the rules allow whole may leave the sandbox on their word.
        freed = verdict.effect == "allow" and all(
            not rule.sandbox and (direct or rule.origin == "model") for rule in applied
        )
        free = freed or self.like_ssh
        needs_sandbox = not free or run.network is False or bool(run.within)
        sandboxed = needs_sandbox if run.sandbox is None else run.sandbox
        online = not sandboxed or (direct if run.network is None else run.network)
        verdicts = [verdict]
        if not sandboxed and not free:
            wider = self._preset(2, "admin")
            verdicts.append(wider._replace(reason=f"it asks for no sandbox, and {wider.reason}"))
        elif sandboxed and online and not direct:
            wider = self._preset(1, "work")
            verdicts.append(wider._replace(reason=f"it asks for the network, and {wider.reason}"))
        if run.cwd and (sandboxed or not admin):
            there = self.path("", folder, write=False, is_folder=True)
            if there.effect != "allow":
                reason = f"it cannot start in {shorten(folder)}, since {there.reason}"
                verdicts.append(there._replace(effect="deny", reason=reason))
        verdict = _strongest(verdicts)
        return verdict._replace(
            path=folder,
            sandboxed=sandboxed,
            online=online,
            timeout=_shortest(applied, run.timeout),
            routine=sandboxed and not verdict.by_rule,
        )

    def _rule_on_line(self, run: Run, named: list[Rule], folder: str) -> tuple[Verdict, list[Rule]]:
        """The strongest verdict on any part of the line, and the rules behind it."""
        otherwise = self._ruled(named) or self._preset(1, "work")
        rules = [rule for rule in self.rules if rule.command]
        if not rules:
            return otherwise, named
        line = shell.parse(run.command) if run.command else shell.Line([[*run.argv]])
        matches = matches_in(line, rules)
        guards = [rule for rule in rules if rule.effect != "allow"]
        doubt = doubt_about(run, line, matches, guards)
        files = [(path, False) for path in line.reads] + [(path, True) for path in line.writes]
        opened = (self.path("", resolve(path, folder), write=write) for path, write in files)
        whole = not doubt and matches and all(matches) and all(v.effect == "allow" for v in opened)
        matched = (rule for matching in matches for rule in matching)
        applied = named + [rule for rule in matched if whole or rule.effect != "allow"]
        verdicts = [*filter(None, [self._ruled(applied)])]
        if not whole:
            verdicts.append(otherwise)
        if doubt and guards:
            reason = f"because of {doubt}, it cannot be shown to keep the rule `{guards[0]}`"
            verdicts.append(Verdict("ask", reason, by_rule=True))
        return _strongest(verdicts), applied

    def _ruled(self, rules: list[Rule]) -> Verdict | None:
        if not rules:
            return None
        rule = max(rules, key=lambda rule: _STRENGTH[rule.effect])
        reason = f"rule {self.policy.rules.index(rule) + 1} says `{rule}`"
        return Verdict(rule.effect, reason, "meshd policy edit", by_rule=rule.effect == "ask")

    def _preset(self, column: int, enough: str, *, routine: bool = False) -> Verdict:
        return _by_preset(self._name, self.peer.access, column, enough, routine)

    def _outside(self, folder: str) -> Verdict:
        reason = f"it is outside the shared folders ({', '.join(self.peer.share) or 'none'})"
        remedy = f"meshd grant {self._name} --share {shlex.quote(folder)}"
        return Verdict(_PRESETS[self.peer.access][2], reason, remedy)


@lru_cache
def _by_preset(name: str, access: str, column: int, enough: str, routine: bool) -> Verdict:
    reason, remedy = f"{name} has `{access}` access", f"meshd grant {name} --access {enough}"
    return Verdict(_PRESETS[access][column], reason, remedy, routine=routine)


def _covers(rule: Rule, tool: str, path: str, write: bool, shared: bool) -> bool:
    if rule.command or (rule.tool and not (tool and rule.names(tool))):
        return False
    allows = rule.effect == "allow"
    if not rule.path:
        return shared or not allows
    # `write` widens an allow to writing, and narrows a deny or an ask to it.
    in_scope = (rule.write or bool(rule.tool) or not write) if allows else (write or not rule.write)
    return in_scope and rule.covers(path)


def _shortest(rules: list[Rule], asked: float | None = None) -> float | None:
    for rule in rules:
        if rule.timeout:
            asked = min(asked or rule.timeout, rule.timeout)
    return asked
