"""The policy as it stands on disk now, and the changes that pairing and grants make to it."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, Final

import trio

from meshd_nodes.hand.paths import shorten
from meshd_nodes.hand.policy.rules import DEFAULT_SHARE, TRUSTED, PeerPolicy, Policy, Rule, real
from meshd_nodes.hand.policy.toml import policy_text, policy_toml
from meshd_nodes.hand.threads import read_in_thread
from meshd_nodes.mesh.device import Device
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.admin import GrantChange
from meshd_protocol.messages.links import LOCAL, Grant
from meshd_protocol.wire.convert import structure

_SETTLE: Final = 0.15

# Says why commands cannot be sandboxed here, given a way to learn where they could write.
SandboxProblem = Callable[[Callable[[], tuple[str, ...]]], Awaitable[str]]


class PolicyFile:
    """Reads `policy.toml` again whenever it has changed, and edits it for the mesh.

    `on_change` is called after each valid new version. An edit is refused while the file is broken
    or missing.
    """

    def __init__(self, device: Device, sandbox_problem: SandboxProblem) -> None:
        self.on_change: list[Callable[[], None]] = []
        self._device = device
        self._sandbox_problem = sandbox_problem
        self._file = policy_toml(device.home.policy)
        self._stamp: object = ()
        self._reading = trio.Lock()
        self._loaded: Policy | MeshError = Policy()

    async def current(self) -> Policy:
        """The policy in force. Raises `bad_policy` while the file is broken or missing."""
        while (stamp := self._stamp_now()) != self._stamp:
            # An editor may be halfway through, and half a policy can lack its deny rules.
            age = time.time() - stamp[0] / 1e9 if stamp else 0
            await trio.sleep(min(_SETTLE, max(0, _SETTLE - age)))
            async with self._reading:  # Once, however many calls wait.
                if stamp == self._stamp_now() != self._stamp:
                    loaded = await read_in_thread(self._read)
                    if stamp == self._stamp_now():
                        self._adopt(loaded)
        if isinstance(self._loaded, MeshError):
            raise MeshError(self._loaded.code, self._loaded.message)
        return self._loaded

    async def of(self, device: str) -> Grant:
        """What the policy grants to a device."""
        policy = await self.current()
        return policy.of(policy.label_of(device, self._device.id)).grant

    async def changed(self, grant: Grant, change: GrantChange) -> Grant:
        """`grant` with the owner's changes and the defaults that follow. It saves nothing."""
        return await read_in_thread(self._changed, grant, change)

    def _changed(self, grant: Grant, change: GrantChange) -> Grant:
        for folder in change.share:
            if not os.path.isdir(real(folder)):
                raise MeshError(Code.NOT_FOUND, f"Cannot share {folder}: there is no such folder.")
        for folder in change.unshare:
            if real(folder) not in map(real, grant.share):
                raise MeshError(Code.NOT_FOUND, f"{folder} is not shared with that device.")
        # Sharing a folder with a device that has no access would do nothing.
        access = change.access or ("read" if change.share and grant.access == "none" else None)
        access = access or grant.access
        folders = dict.fromkeys(map(real, grant.share + change.share))
        share = [shorten(each) for each in folders if each not in map(real, change.unshare)]
        if access != "none" and not (share or grant.share):
            share = [DEFAULT_SHARE]
        approver = change.approver
        if approver is None:
            trust_changed = (access in TRUSTED) != (grant.access in TRUSTED)
            approver = access in TRUSTED if trust_changed else grant.approver
        relay = grant.relay if change.relay is None else change.relay
        return Grant(access, share, approver, change.face or grant.face, relay)

    async def prepare(self, grant: Grant) -> list[str]:
        """Make what a device needs to use `grant` here, and say what is in its way."""
        name, given = self._device.name, PeerPolicy(access=grant.access, share=grant.share)
        with suppress(OSError):
            await read_in_thread(given.make_default_share)
        if grant.access != "none" and "hand" not in self._device.roles:
            return [f"{name} is not a Hand, so it runs nothing. To mend: meshd up --role hand"]
        policy = self._loaded if isinstance(self._loaded, Policy) else Policy()
        if grant.access in TRUSTED and (
            problem := await self._sandbox_problem(lambda: (*policy.writable, *given.folders))
        ):
            refused = "commands" if grant.access == "work" else "a model's commands"
            return [f"{name} has no sandbox, so it will refuse {refused}. {problem}"]
        return []

    def give(self, device: str, name: str, grant: Grant) -> None:
        """Save a device's grant. A new device gets a label made from `name`."""

        def change(document: Any) -> None:
            peers = document.setdefault("peers", {})
            label = LOCAL if device == self._device.id else _label_in(peers, device)
            if not label:
                labels = (name if number == 1 else f"{name}-{number}" for number in count(1))
                label = next(each for each in labels if each not in peers)
            entry = peers.setdefault(label, {} if label == LOCAL else {"id": device})
            wanted: dict[str, object] = {"access": grant.access, "share": grant.share}
            if (
                "approver" in entry
                or grant.approver != PeerPolicy(access=grant.access).grant.approver
            ):
                wanted["approver"] = grant.approver
            if "face" in entry or grant.face != "none":
                wanted["face"] = grant.face
            if "relay" in entry or grant.relay:
                wanted["relay"] = grant.relay
            entry.update(wanted)

        self._edit(change)

    def revoke(self, device: str) -> None:
        """Remove a device, and the rules that name it."""

        def change(document: Any) -> None:
            if label := _label_in(document.get("peers", {}), device):
                del document["peers"][label]
                rules = document.pop("rules", [])
                if others := [rule for rule in rules if rule.get("peer") != label]:
                    document["rules"] = others

        self._edit(change)

    async def lists(self, device: str) -> bool:
        """Whether the policy has a table for the device. Without one, no rule applies to it."""
        return bool((await self.current()).label_of(device, self._device.id))

    async def is_closed_to(self, device: str) -> bool:
        policy = await self.current()
        label = policy.label_of(device, self._device.id)
        opening = (rule for rule in policy.rules if rule.effect != "deny")
        has_rule = label and any(rule.peer in ("", label) for rule in opening)
        return policy.of(label).access == "none" and not has_rule

    async def relabel(self, device: str, name: str) -> None:
        """Call a device `name` in its table and its rules, unless another has that label."""
        from meshd_nodes.settings.toml_edits import with_table_renamed

        policy = await self.current()
        if not (label := policy.label_of(device, self._device.id)) or name in policy.peers:
            return

        def change(document: Any) -> None:
            document["peers"][name] = document["peers"].pop(label)
            _move_rules(document, label, name)

        self._edit(change, lambda text: with_table_renamed(text, ("peers", label), name))

    def transfer(self, old: str, new: str) -> None:
        """Give the table and rules of the device `old` to `new`, whose own rules stay too."""

        def change(document: Any) -> None:
            peers = document.get("peers", {})
            label, other = _label_in(peers, old), _label_in(peers, new)
            if label and other:
                del peers[other]
                _move_rules(document, other, label)
            if label:
                peers[label]["id"] = new
            elif other:  # The old one had nothing.
                peers[other] = {"id": new}

        self._edit(change)

    def add_rule(self, rule: dict[str, Any]) -> None:
        structure(rule, Rule, closed=True)  # So that its error names no line of the file.

        def change(document: Any) -> None:
            if rule not in (rules := document.setdefault("rules", [])):
                rules.append(rule)

        self._edit(change)

    def _edit(self, change: Callable[[Any], None], draft: Callable[[str], str] = str) -> None:
        policy_text(self._file)  # Starting afresh would silently drop the owner's rules.
        self._adopt(self._file.edit(change, draft=draft))

    def _read(self) -> Policy | MeshError:
        try:
            return self._file.parse(policy_text(self._file))
        except MeshError as error:
            return error

    def _adopt(self, loaded: Policy | MeshError) -> None:
        self._stamp, self._loaded = self._stamp_now(), loaded
        if isinstance(loaded, Policy):
            for listener in self.on_change:
                listener()

    def _stamp_now(self) -> tuple[int, ...] | None:
        try:
            stat = os.stat(self._file.path)
        except OSError:
            return None
        return stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino


def _move_rules(document: Any, old: str, new: str) -> None:
    for rule in document.get("rules", []):
        if rule.get("peer") == old:
            rule["peer"] = new


def _label_in(peers: Any, device: str) -> str:
    return next((label for label, entry in peers.items() if entry.get("id") == device), "")
