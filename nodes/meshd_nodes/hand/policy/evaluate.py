"""The policy's verdict on one caller's calls, with the rule behind it and what would change it."""

import os
import shlex
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Final, NamedTuple

from attrs import evolve

from meshd_nodes import shell
from meshd_nodes.hand.git.repository import Repository, top_around
from meshd_nodes.hand.paths import resolve, shorten, user_home, within
from meshd_nodes.hand.policy import hosts
from meshd_nodes.hand.policy.command_rules import doubt_about, matches_in
from meshd_nodes.hand.policy.protected import Protected, is_project_secret
from meshd_nodes.hand.policy.rules import Effect, Policy, Rule
from meshd_nodes.mesh.forwards.sockets import addresses_of
from meshd_protocol.messages.runs import Origin
from meshd_protocol.ports import parse_endpoint
from meshd_protocol.tools import LOGIN_FOLDER, Reach, Run, WebFetch, restricts
from meshd_protocol.urls import Site, site_of

_RUNS_LATER: Final = "would run later, outside the sandbox"
_STRENGTH: Final = {"allow": 0, "ask": 1, "deny": 2}
# For each preset: reading in a shared folder, writing or running there, and anything else.
_PRESETS: Final[dict[str, tuple[Effect, Effect, Effect]]] = {
    "none": ("deny", "deny", "deny"),
    "read": ("allow", "deny", "deny"),
    "work": ("allow", "ask", "deny"),
    "admin": ("allow", "ask", "ask"),
}


class Verdict(NamedTuple):  # Quicker to make than a frozen record, and a copy asks for each file.
    """Whether a call is allowed, denied or needs approval, why, and on which terms it runs."""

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
    proxied: bool = False  # The command has a loopback that it shares, and the proxy.
    hosts: tuple[str, ...] = ()  # What it may reach through that, once this call is approved.
    ruled_hosts: tuple[str, ...] = ()  # What the rules let it reach anyway.
    lent: tuple[str, ...] = ()  # The owner's logins that it can read.


def _strongest(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (_STRENGTH[verdict.effect], verdict.by_rule))


class Evaluator:
    """Applies one policy to the calls of one caller from one origin.

    Among rules, deny beats ask beats allow. Where no rule applies, the caller's access preset
    decides. Most methods look at the file system, so they are for a thread.
    """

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
        self.name = name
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
        """Whether these are an admin's direct calls, which need no sandbox."""
        return self.peer.access == "admin" and self.origin == "direct"

    @property
    def is_person(self) -> bool:
        """Whether the call is a person's own, who could as well change a Makefile."""
        return self.like_ssh or (self.origin == "direct" and self.peer.grant.approver)

    @cached_property
    def guards_git(self) -> bool:
        """Whether what git and editors would run is read-only for this caller."""
        closing = (rule for rule in self.rules if rule.effect != "allow" and not rule.tool)
        return not self.is_person or any(rule.wildcards == "**/.git" for rule in closing)

    @property
    def host_rules(self) -> list[Rule]:
        """Those for a command's connections. A command can fetch what web_fetch is kept from."""
        return [
            rule
            for rule in self.rules
            if rule.site
            and (rule.tool == "run" or (rule.tool == "web_fetch" and rule.effect != "allow"))
        ]

    @property
    def may_ask_for_hosts(self) -> bool:
        return self._preset(1, "work").effect != "deny"

    def opens(self, path: str) -> bool:
        """Whether a rule allows writing to that very path. One for the whole project does not."""
        rules = (r for r in self.rules if r.write and r.effect == "allow" and not r.tool)
        named = any(within(rule.root, path) and rule.covers(path) for rule in rules)
        return named and self.path("", path, write=True).effect == "allow"

    def call(self, tool: str, reach: Reach, arguments: Any) -> Verdict:
        """The verdict on a call. `reach` says which of its parsed `arguments` matter."""
        if reach is Reach.NETWORK:
            return self._ports(tool, arguments.ports)
        site = site_of(arguments.url) if isinstance(arguments, WebFetch) else None
        named = self.rules and [
            rule
            for rule in self.rules
            if rule.names(tool) and not (rule.path or rule.command) and rule.reaches(site)
        ]
        if tool == "git_commit":
            return self._commit(arguments, named)
        if reach is Reach.COMMAND and tool not in ("run", "sftp"):
            return self._agent(tool, arguments)
        if reach is Reach.COMMAND:
            return self._command(arguments, named)
        if reach is Reach.DEVICE:
            verdict = self._ruled(named) or self._preset(0, "read")
        elif reach is Reach.NAMED:
            remedy = f"meshd policy allow {self.name} --tool {shlex.quote(tool)}"
            reason = "no rule names this tool"
            if site:  # A rule with no host would open every public site, and no private one.
                remedy = hosts.allowing_command(self.name, site, "--tool", tool)
                reason += f" for {site}"
            verdict = self._ruled(named) or Verdict("deny", reason, remedy)
        else:
            path = resolve(arguments.path, self.base)
            write = reach is Reach.WRITE
            lists = tool in ("list_dir", "find_files")
            is_folder = lists or arguments.path.endswith(("/", "~", "."))
            verdict = self.path(tool, path, write=write, is_folder=is_folder)._replace(path=path)
            top = getattr(arguments, "within", "")
            if top and not within(os.path.dirname(path), resolve(top, self.base)):
                verdict = Verdict("deny", f"this call may write only within {top}")
        return verdict._replace(timeout=_shortest(named, verdict.timeout)) if named else verdict

    def path(self, tool: str, path: str, *, write: bool, is_folder: bool = False) -> Verdict:
        """The verdict on a real path. With no `tool`, only rules for every tool count."""
        is_ordinary = self.protected.is_ordinary(path)
        if not is_ordinary and self.protected.is_state(path):
            return Verdict("deny", "it is meshd's own state, which no rule can open")
        shared = self.peer.shares(path)
        rules = self.rules and [r for r in self.rules if _covers(r, tool, path, write, shared)]
        ruled = rules and self._ruled(rules)
        if ruled and ruled.effect == "deny":
            return ruled
        part, what = ("", "") if is_ordinary else self._protected_part(path, write)
        # A sandbox guards repositories by itself, since a command may have asked for them.
        if write and not part and tool and self.guards_git:
            part, what = self.protected.runs_with_git(path), _RUNS_LATER
        if part and not any(rule.path and within(rule.root, part) for rule in rules):
            flags = f"--path {shlex.quote(part)}{' --write' if write else ''}"
            remedy = f"meshd policy allow {self.name} {flags}"
            return Verdict("deny", f"{shorten(part)} {what}", remedy)
        if ruled:
            verdict = ruled._replace(timeout=_shortest(rules))
        elif shared or self.peer.access == "none":
            verdict = self._preset(int(write), "work" if write else "read", routine=shared)
        else:
            verdict = self._outside(tool, path, write, is_folder)
        if self._is_secret_to_model(tool, path, rules) and verdict.effect != "deny":
            reason = f"{shorten(path)} may hold secrets"
            return verdict._replace(effect="ask", reason=reason, by_rule=True, routine=False)
        return verdict

    def endpoint(self, tool: str, text: str) -> tuple[Verdict, list[str]]:
        """The verdict on one endpoint of `forward` or `listen`, and the addresses that it is for.

        A deny or an ask on one address of a name holds for all. An allow holds for that one.
        """
        listens, rules = tool == "listen", self._network_rules(tool)
        place = parse_endpoint(text, listens=listens)
        if isinstance(place, str):  # A sandboxed command could not reach a socket of the system.
            path, wider = resolve(place, self.base), self._preset(2, "admin")
            verdicts = [
                self._online([rule for rule in rules if not rule.site]),
                wider._replace(reason=f"it is a Unix socket, and {wider.reason}"),
                self.path("", path, write=True),
            ]
            return _strongest(verdicts)._replace(routine=False), [path]
        allowing = [rule for rule in rules if rule.effect == "allow"]
        if (verdict := self._online(allowing)).effect == "deny":
            return verdict, []  # Nothing is looked up for a caller who may reach nothing.
        addresses = addresses_of(place)
        binding = [
            rule
            for rule in rules
            if rule.effect != "allow" and hosts.binds(rule, place, addresses, listens=listens)
        ]
        by_address = {
            address: self._online(
                binding + [r for r in allowing if hosts.allows(r, place, address)]
            )
            for address in addresses or [""]
        }
        verdict = min(by_address.values(), key=lambda each: _STRENGTH[each.effect])
        return verdict, [each for each in addresses if by_address[each].effect == verdict.effect]

    def _ports(self, tool: str, ports: list[str]) -> Verdict:
        """The verdict on a forward. With no ports, on whether any connection could be allowed."""
        if ports:
            verdicts = [self.endpoint(tool, each)[0] for each in ports]
            timeout = min(filter(None, (each.timeout for each in verdicts)), default=None)
            return _strongest(verdicts)._replace(timeout=timeout)
        rules = self._network_rules(tool)
        verdict = self._online([rule for rule in rules if not rule.site])
        if verdict.effect == "deny":
            return self._online([r for r in rules if not r.site or r.effect == "allow"])
        return verdict

    def _network_rules(self, tool: str) -> list[Rule]:
        return [r for r in self.rules if r.names(tool) and not (r.path or r.command)]

    def _online(self, rules: list[Rule]) -> Verdict:
        """The verdict that a command with the network would get, under these rules."""
        preset = self._preset(1, "work")
        verdict = self._ruled(rules) or preset
        if self.origin != "direct":
            verdict = _strongest([verdict, preset])
        return verdict._replace(timeout=_shortest(rules))

    def _protected_part(self, path: str, write: bool) -> tuple[str, str]:
        if part := self.protected.secret(path):
            return part, "holds secrets"
        return self.protected.runs_later(path) if write else "", _RUNS_LATER

    def _is_secret_to_model(self, tool: str, path: str, rules: list[Rule]) -> bool:
        """Whether a model must ask for this file. Only a rule that names it lifts that."""
        if self.origin != "model" or tool in ("", "list_dir", "find_files", "apply_changes"):
            return False
        if not (restricts("read_file", tool) or os.path.lexists(path)):  # A new one loses nothing.
            return False
        naming = (r for r in rules if r.path and r.effect == "allow")
        return is_project_secret(path) and all(r.covers(os.path.dirname(path)) for r in naming)

    def _commit(self, run: Run, named: list[Rule]) -> Verdict:
        """As for a command, but a person decides if the commit would run a hook or a filter."""
        verdict = self._command(run, named)._replace(proxied=False, ruled_hosts=())
        if verdict.effect == "deny" or not (self.guards_git and (top := top_around(verdict.path))):
            return verdict
        if program := Repository(os.path.join(top, ".git")).run_by_commit():
            return self._with_git(verdict, f"it would run {shorten(program):.200}")
        return verdict

    def _with_git(self, verdict: Verdict, why: str) -> Verdict:
        """A command that can write in `.git` can have its code run outside, so a person decides."""
        wider = self._preset(1, "work")
        if "deny" in (verdict.effect, wider.effect):
            return _strongest([verdict, wider._replace(reason=f"{why}, and {wider.reason}")])
        return verdict._replace(
            effect="ask", reason=why, by_rule=True, routine=False, git=True, needs_person=True
        )

    def _agent(self, tool: str, run: Run) -> Verdict:
        """An agent needs a rule that names it, and all that its command line would need."""
        as_run, named = self.call("run", Reach.COMMAND, run), self.call(tool, Reach.NAMED, None)
        verdict = _strongest([as_run, named])
        return verdict._replace(
            path=as_run.path,
            sandboxed=as_run.sandboxed,
            online=as_run.online,
            proxied=as_run.proxied,
            hosts=as_run.hosts,
            ruled_hosts=as_run.ruled_hosts,
            lent=getattr(run, "lent", ()),
            timeout=min(filter(None, [as_run.timeout, named.timeout]), default=None),
            routine=as_run.routine and not verdict.by_rule,
        )

    def _command(self, run: Run, named: list[Rule]) -> Verdict:
        """The verdict on a command, with its folder, sandbox, network and timeout."""
        is_login = run.cwd == LOGIN_FOLDER and self.origin == "direct"
        folder = resolve("~" if is_login else run.cwd, self.base)
        verdict, applied = self._rule_on_line(run, named, folder)
        admin, direct = self.peer.access == "admin", self.origin == "direct"
        # Only a line that the rules allow whole may leave the sandbox on their word.
        freed = verdict.effect == "allow" and all(
            not rule.sandbox and (direct or rule.origin == "model") for rule in applied
        )
        free = freed or self.like_ssh
        needs_sandbox = not free or run.network is False or bool(run.within or run.hosts)
        sandboxed = needs_sandbox if run.sandbox is None else run.sandbox
        online = not sandboxed or (
            (direct and not run.hosts) if run.network is None else run.network
        )
        proxied = not online and (not direct or bool(run.hosts))
        rules = self.host_rules if proxied else []
        asked = [*dict.fromkeys(hosts.patterns(run.hosts))] if proxied else []
        asked = [site for site in asked if not hosts.is_named(rules, (), site)]
        verdicts = [verdict, *self._on_hosts(asked, online)]
        if not sandboxed and not free:
            wider = self._preset(2, "admin")
            verdicts.append(wider._replace(reason=f"it asks for no sandbox, and {wider.reason}"))
        elif sandboxed and online and not direct:
            wider = self._preset(1, "work")
            verdicts.append(wider._replace(reason=f"it asks for the network, and {wider.reason}"))
        if is_login and not (sandboxed or admin):  # A rule has freed it only for shared folders.
            return self._command(evolve(run, cwd=""), named)
        if run.cwd and not is_login and (sandboxed or not admin):
            there = self.path("", folder, write=False, is_folder=True)
            if there.effect != "allow":
                reason = f"it cannot start in {shorten(folder)}, since {there.reason}"
                verdicts.append(there._replace(effect="deny", reason=reason))
        verdict = _strongest(verdicts)
        verdict = verdict._replace(
            path=folder,
            sandboxed=sandboxed,
            online=online,
            proxied=proxied,
            hosts=tuple(map(str, asked)),
            ruled_hosts=tuple(dict.fromkeys(str(r.site) for r in rules if r.effect == "allow")),
            timeout=_shortest(applied, run.timeout),
            routine=sandboxed and not verdict.by_rule,
        )
        if run.git and sandboxed and self.guards_git:
            return self._with_git(verdict, "it asks to write in .git")
        return verdict

    def _on_hosts(self, asked: list[Site], online: bool) -> Iterator[Verdict]:
        """The verdicts on where a command may connect: the hosts that it asks for, or anywhere."""
        for rule in self.host_rules:
            if not rule.site or rule.effect == "allow":
                continue
            if online and rule.tool == "run":
                reason = f"with all of the network, it cannot be shown to keep the rule `{rule}`"
                yield Verdict("ask", reason, by_rule=True)
            # The proxy keeps a deny that is about only a part of what is asked for.
            if any(map(rule.site.covers if rule.effect == "deny" else rule.site.overlaps, asked)):
                yield from filter(None, [self._ruled([rule])])
        if asked:
            wider = self._preset(1, "work")
            yield wider._replace(reason=f"it asks for hosts, and {wider.reason}")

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
        """The verdict of the strongest of these rules. None if there are none."""
        if not rules:
            return None
        rule = max(rules, key=lambda rule: _STRENGTH[rule.effect])
        reason = f"rule {self.policy.rules.index(rule) + 1} says `{rule}`"
        return Verdict(rule.effect, reason, "meshd policy edit", by_rule=rule.effect == "ask")

    def _preset(self, column: int, enough: str, *, routine: bool = False) -> Verdict:
        """The verdict of the caller's access, by a column of `_PRESETS`.

        `enough` is the access that the remedy suggests.
        """
        return _by_preset(self.name, self.peer.access, column, enough, routine)

    def _outside(self, tool: str, path: str, write: bool, is_folder: bool) -> Verdict:
        """The verdict on a path outside the shared folders.

        Its remedy opens no more than was asked for, and is given only if nothing shared was meant.
        """
        effect = _PRESETS[self.peer.access][2]
        reason = f"it is outside the shared folders ({', '.join(self.peer.share) or 'none'})"
        if effect == "deny" and (meant := self._meant(path, write)):
            return Verdict(effect, f"{reason}. Perhaps you meant {shorten(meant)}")
        if effect == "deny" and self._is_private(path):
            return Verdict(effect, f"{reason}. Your commands have a private one: use `meshd run`")
        if is_folder and within(self.protected.user, path):
            return Verdict(effect, f"{reason}. Name a path in one of those")
        if is_folder and (write or not tool):  # To work in.
            return Verdict(effect, reason, f"meshd grant {self.name} --share {shlex.quote(path)}")
        flags = f"--path {shlex.quote(path)}{' --write' if write else ''}"
        return Verdict(effect, reason, f"meshd policy allow {self.name} {flags}")

    def _is_private(self, path: str) -> bool:
        """Whether the caller's direct commands have made a file at that path in their sandbox."""
        folders = self.protected.home.private_folders(self.peer.id)
        for top, name in ((self.protected.user, "home"), ("/tmp", "tmp"), ("/var/tmp", "var-tmp")):
            if self.origin == "direct" and path != top and within(path, top):
                private = os.path.join(folders, name, os.path.relpath(path, top))
                return os.path.realpath(private) == private and os.path.isfile(private)
        return False

    def _meant(self, path: str, write: bool) -> str:
        """What is shared under the same name, as `~/site/a` is for `/site/a`."""
        start = self.protected.user if within(path, self.protected.user) else os.sep
        rest = path[len(start) :].strip(os.sep)
        for folder in self.peer.folders if rest else ():
            for meant in (os.path.join(top, rest) for top in (os.path.dirname(folder), folder)):
                there = os.path.dirname(meant) if write and os.sep in rest else meant
                is_near = self.peer.shares(there) and self.peer.shares(os.path.realpath(meant))
                is_open = is_near and self.path("list_dir", meant, write=False).effect == "allow"
                if is_open and os.path.lexists(there):
                    return meant
        return ""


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
