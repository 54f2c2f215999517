"""What `policy.toml` holds."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Final, Literal
from unicodedata import normalize

from attrs import Factory, frozen

from meshd_nodes.files.paths import folded
from meshd_nodes.hand.mounts import is_stalled, remote_mounts
from meshd_nodes.hand.paths import prefix_of, slashed, within
from meshd_protocol.errors import nearest
from meshd_protocol.messages.links import LOCAL, Access, FaceGrant, Grant
from meshd_protocol.messages.runs import Origin
from meshd_protocol.text import one_line
from meshd_protocol.tools import TOOLS, restricts
from meshd_protocol.urls import Site, site_pattern
from meshd_protocol.wire.convert import ShapeError, require

Effect = Literal["allow", "ask", "deny"]
DEFAULT_SHARE: Final = "~/Mesh"
TRUSTED: Final = ("work", "admin")
_WITH_HOSTS: Final = ("web_fetch", "run", "forward", "listen")


def _require_absolute(path: str, field: str) -> None:
    absolute = "\0" not in path and os.path.isabs(os.path.expanduser(path))
    require(absolute, field, f"must start with / or ~/, which '{path}' does not")


def real(path: str) -> str:
    """The real path of a folder that the policy names.

    On a mount that hangs, it is taken as written, so that other folders can still be used.
    """
    path = os.path.expanduser(path)
    return os.path.normpath(path) if is_stalled(path, remote_mounts()) else os.path.realpath(path)


@frozen
class PeerPolicy:
    """A `[peers.LABEL]` table: one device's access, shared folders and roles."""

    id: str = ""
    access: Access = "none"
    share: list[str] = Factory(list)
    approver: bool | None = None  # By default, under `work` and `admin`.
    face: FaceGrant = "none"
    relay: bool = False
    accept: list[Literal["review", "auto"]] = Factory(list)  # Besides a person's approvals.

    def __attrs_post_init__(self) -> None:
        for folder in self.share:
            _require_absolute(folder, "share")

    @cached_property
    def folders(self) -> list[str]:
        """The real paths of its shared folders. The first use looks at the file system."""
        return [real(folder) for folder in self.share] if self.access != "none" else []

    def shares(self, path: str) -> bool:
        return (path + os.sep).startswith(self._prefixes)

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(map(prefix_of, self.folders))

    def make_default_share(self) -> None:
        """Create ~/Mesh if it is shared. That waits for a first use, to litter no home folder."""
        if DEFAULT_SHARE in self.share and self.folders:
            folder = self.folders[self.share.index(DEFAULT_SHARE)]
            with suppress(FileExistsError):  # Unlike a look, this asks nothing of a mount there.
                os.mkdir(folder)

    @cached_property
    def grant(self) -> Grant:
        approver = self.access in TRUSTED if self.approver is None else self.approver
        return Grant(self.access, self.share, approver, self.face, self.relay)


@frozen
class Rule:
    """A `[[rules]]` table. It applies to the calls that fit every field which it sets."""

    effect: Effect
    peer: str = ""
    origin: Origin | None = None
    tool: str = ""
    path: str = ""
    write: bool = False
    command: str = ""
    host: str = ""
    timeout: float | None = None
    sandbox: bool = True

    def __attrs_post_init__(self) -> None:
        for name, text in (("tool", self.tool), ("path", self.path), ("command", self.command)):
            require(len(text) <= 4096, name, "must be at most 4,096 characters")
        require(self.tool or self.path or self.command, "effect", "needs a tool, path or command")
        require(not (self.path and self.command), "path", "cannot share a rule with 'command'")
        require(not self.path or self.tool != "run", "path", "does not go with the tool 'run'")
        require(self.path or not self.write, "write", "needs a 'path'")
        require(self.timeout is None or self.timeout > 0, "timeout", "must be above 0 seconds")
        frees = self.effect == "allow" and not self.path
        require(self.sandbox or frees, "sandbox", "goes only with a rule that allows commands")
        if self.path:
            _require_absolute(self.path, "path")
        if self.command:
            require(self.tool in ("", "run"), "command", "goes only with the tool 'run'")
            complaint = f"holds an invisible character: {one_line(self.command):.200}"
            require(self.command.replace("\t", "").isprintable(), "command", complaint)
            require(self.words, "command", "must be words, with balanced quotes")
            joined = re.search(r"[|&;<>*$`]", re.sub(r"""\\.|'[^']*'|"[^"]*\"""", "", self.command))
            complaint = "is the first words of one command, with no operator, variable or wildcard"
            require(not joined, "command", complaint)
        if self.host:
            is_fitting = self.tool in _WITH_HOSTS and not (self.path or self.command)
            require(is_fitting, "host", "goes only with the tool run, web_fetch, forward or listen")
            require(self.sandbox, "sandbox", "does not go with 'host'")
            require(
                self.site, "host", "must be like example.org, *.example.org, 10.0.0.5:8080 or *:22"
            )
        # The owner's own tools are SERVER.TOOL, and are not known until their server runs.
        if self.tool and "." not in self.tool and not any(map(self.names, TOOLS)):
            raise ShapeError(
                ("tool",), f"No tool is called '{self.tool}'.{nearest(self.tool, TOOLS)}"
            )

    def names(self, tool: str) -> bool:
        """Whether it is about `tool`. A deny or an ask also binds tools that can do the same."""
        if self.effect == "allow":
            return fnmatchcase(tool, self.tool)
        # A forward can fetch from a host that web_fetch is kept from.
        is_way_round = self.host and (self.tool, tool) == ("web_fetch", "forward")
        return bool(is_way_round) or restricts(self.tool, tool)

    @cached_property
    def site(self) -> Site | None:
        return site_pattern(self.host)

    def reaches(self, site: Site | None) -> bool:
        """Whether its `host` covers the site. A rule with no host covers all."""
        return not self.site or (site is not None and self.site.covers(site))

    @cached_property
    def words(self) -> list[str]:
        try:
            return shlex.split(self.command)
        except ValueError:
            return []

    @cached_property
    def root(self) -> str:
        """The part of `path` before any wildcard."""
        fixed = re.split(r"[*?]", self.path)[0]
        return real(fixed if fixed == self.path else os.path.dirname(fixed))

    @cached_property
    def wildcards(self) -> str:
        """The part of `path` after `root`. Empty if it has no wildcard."""
        fixed = re.split(r"[*?]", self.path)[0]
        rest = slashed(self.path)[slashed(fixed).rfind("/") + 1 :]
        return "" if fixed == self.path else rest.rstrip("/")

    def covers(self, path: str) -> bool:
        """A path covers all that is beneath it. `*` stays within one name and `**/` does not."""
        if not self.wildcards and self.effect == "allow":
            return within(path, self.root)
        return any(pattern.match(spell(slashed(path))) for spell, pattern in self.patterns)

    @property
    def is_for_any_depth(self) -> bool:
        """Whether it covers a name wherever that lies beneath the root."""
        return self.wildcards.startswith("**/") and "/" not in self.wildcards[3:]

    def existing(self) -> Iterator[str]:
        """What it covers now. With wildcards, that takes a walk as deep as they reach."""
        if not self.wildcards or self.covers(self.root):
            yield self.root
            return
        deepest = os.path.join(self.root, self.wildcards).count(os.sep)
        remote = remote_mounts()
        for folder, inner, files in os.walk(self.root):
            paths = (os.path.join(folder, name) for name in (*inner, *files))
            covered = {path for path in paths if self.covers(path)}
            yield from (path for path in covered if not os.path.islink(path))
            goes_on = "**" in self.wildcards or folder.rstrip(os.sep).count(os.sep) + 1 < deepest
            ends = covered.union(remote)
            inner[:] = [n for n in inner if goes_on and os.path.join(folder, n) not in ends]

    @cached_property
    def patterns(self) -> list[tuple[Callable[[str], str], re.Pattern[str]]]:
        """Each way to spell a path, with the pattern for it.

        Another spelling must be no way round a deny or an ask. Folding makes two letters of `ß`,
        which `?` would miss, so those also match with only case and accents evened out.
        """
        spellings: list[Callable[[str], str]]
        spellings = [str] if self.effect == "allow" else [folded, partial(normalize, "NFC")]
        return [(spell, self._pattern(spell)) for spell in spellings]

    def _pattern(self, spell: Callable[[str], str]) -> re.Pattern[str]:
        meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        parts = re.split(r"(\*\*/|\*\*|\*|\?)", self.wildcards and f"/{spell(self.wildcards)}")
        rest = "".join(meanings.get(part) or re.escape(part) for part in parts)
        flags = re.DOTALL | (0 if self.effect == "allow" else re.IGNORECASE)
        root = re.escape(spell(slashed(self.root)).rstrip("/"))
        return re.compile(rf"{root}{rest}(?:/|\Z)", flags)

    def __str__(self) -> str:
        return " ".join(filter(None, (self.effect, self.tool, self.path, self.command, self.host)))


OWN_POLICY: Final = PeerPolicy(access="admin", share=[DEFAULT_SHARE])
_NOTHING: Final = PeerPolicy()


@frozen
class Policy:
    """The whole file. A label names a device only in this file, and stands for the key in `id`."""

    peers: dict[str, PeerPolicy] = Factory(dict)
    rules: list[Rule] = Factory(list)

    def __attrs_post_init__(self) -> None:
        for label, peer in self.peers.items():
            if label == LOCAL and peer.id:
                raise ShapeError(("peers", label, "id"), "`local` is this device, and has no 'id'.")
            if label != LOCAL and not re.fullmatch("[0-9a-f]{64}", peer.id):
                complaint = f"'id' must be the id of {label}, as `meshd peers --json` gives it."
                raise ShapeError(("peers", label, "id"), complaint)
            if self._labels[peer.id] != label:
                raise ShapeError(("peers", label, "id"), "Two devices here have this id.")
        for index, rule in enumerate(self.rules):
            if rule.peer and rule.peer not in (known := {LOCAL, *self.peers}):
                complaint = f"There is no [peers.{rule.peer}] here.{nearest(rule.peer, known)}"
                raise ShapeError(("rules", index, "peer"), complaint)

    @cached_property
    def _labels(self) -> dict[str, str]:
        return {peer.id: label for label, peer in self.peers.items()}

    @cached_property
    def writable(self) -> tuple[str, ...]:
        """Where some device's sandboxed commands may write."""
        peers = map(self.of, {LOCAL, *self.peers})
        shared = {folder for peer in peers if peer.access in TRUSTED for folder in peer.folders}
        return (*shared, *(r.root for r in self.rules if r.write and r.effect == "allow"))

    def label_of(self, device: str, own_id: str) -> str:
        return LOCAL if device == own_id else self._labels.get(device, "")

    def of(self, label: str) -> PeerPolicy:
        return self.peers.get(label, OWN_POLICY if label == LOCAL else _NOTHING)
