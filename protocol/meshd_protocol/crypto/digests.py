"""What identifies a call, and the signatures that approve one."""

import hashlib
import shlex
from typing import Any, Final

from meshd_protocol.crypto.identity import Identity, signed_by
from meshd_protocol.messages.approvals import Approval, Decider, Pending
from meshd_protocol.messages.runs import Call
from meshd_protocol.text import one_line
from meshd_protocol.wire.codec import canonical

_APPROVAL: Final = "meshd approval 1"
_SUMMARY_LENGTH: Final = 300


def digest(caller: str, call: Call) -> bytes:
    """The hash that identifies a call of the device `caller`. An approval signs it."""
    facts = ["meshd call 1", caller, call.id, call.origin, call.scope, call.tool, call.args]
    return hashlib.sha256(canonical(facts)).digest()


def is_same(one: Call, other: Call) -> bool:
    """Whether one approval would sign both. An older Hand drops the fields that none signs."""
    return digest("", one) == digest("", other)


def terms(device: str, pending: Pending) -> str:
    """A hash of what a person is shown of a waiting call, on the Hand listed as `device`."""
    how = [pending.folder, pending.sandboxed, pending.online]
    facts = ["meshd terms 1", device, digest(pending.caller, pending.call), *how]
    of_call = hashlib.sha256(canonical(facts)).hexdigest()
    if not pending.basis:
        return of_call
    return f"{of_call}-{hashlib.sha256(canonical(pending.basis)).hexdigest()[:16]}"


def without_basis(shown: str) -> str:
    """The part of `terms` that stays when the file under a call changes."""
    return shown.partition("-")[0]


def approve(
    approver: Identity,
    call_digest: bytes,
    hand: str,
    epoch: bytes,
    *,
    allow: bool = True,
    by: Decider = "person",
    lasts: float = 0.0,
    via: str = "",
) -> Approval:
    """Sign a decision. It is good only for that call, on that Hand, in that epoch of the Hand."""
    decision = (allow, by, float(lasts), via)
    signature = approver.sign(_APPROVAL, call_digest, hand, epoch, *decision)
    return Approval(approver.id, signature, *decision)


def is_genuine(approval: Approval, call_digest: bytes, hand: str, epoch: bytes) -> bool:
    """Whether its approver signed just this. The caller checks that it is an approver."""
    facts = (call_digest, hand, epoch, approval.allow, approval.by, approval.lasts, approval.via)
    return signed_by(approval.approver, approval.signature, _APPROVAL, *facts)


def subject(args: dict[str, Any], longest: int | None = None) -> str:
    """What a call is about, such as its command or path. It is whole up to `longest` characters."""
    argv = args.get("argv") or args.get("ports")
    if isinstance(argv, list):
        return shlex.join(str(word)[:longest] for word in argv[:longest])
    names = None if "pattern" in args else args.get("names")  # A copy's, and not grep's.
    if isinstance(names, list) and "path" in args:  # That is mostly `.`.
        place = "the shared folder" if args["path"] == "." else args["path"]
        flags = (f" --{key.replace('_', '-')}" for key in ("delete", "dry_run") if args.get(key))
        shown = shlex.join(str(name)[:longest] for name in names[:longest])
        shown = "a folder's contents" if names == ["."] else shown
        return f"{shown} to {place}{''.join(flags)}"
    if args.keys() == {"host", "run"}:
        return f"{args['host']} for {args['run']}"
    subjects = map(
        args.get, ("command", "path", "url", "peer", "approval", "message", "work", "query")
    )
    return str(next(filter(None, subjects), ""))


def summary(call: Call) -> str:
    """A call as one short line for lists. It is kept after the arguments have expired."""
    text = subject(call.args, _SUMMARY_LENGTH + 1)
    return one_line(text if len(text) <= _SUMMARY_LENGTH else text[:_SUMMARY_LENGTH] + "…")
