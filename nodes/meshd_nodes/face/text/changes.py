"""The wording of what a turn has changed, and of an undo, which all Faces share."""

from collections.abc import Iterable, Iterator
from typing import Final

from meshd_nodes.face.changes import DeviceChanges, Review, Undone
from meshd_protocol.conversation.state import title_from
from meshd_protocol.messages.changes import ChangedFile
from meshd_protocol.text import one_line, printable

_OTHER_TURNS: Final = 10
_UNDOING: Final = {"added": "delete", "modified": "restore", "deleted": "restore"}
_REDOING: Final = {"added": "create", "modified": "change", "deleted": "delete"}


def title(shown: Review) -> str:
    if not shown.turn:
        return one_line(f"All turns of {shown.work}")
    which = f"Turn {shown.number} of {shown.turns} in {shown.work}"
    running = ", still running" if shown.running else ""
    return one_line(f"{which}{running}: {title_from(shown.turn.text)}".rstrip(": "))


def size(shown: Review) -> str:
    """How many files and lines were changed, or that none were."""
    if not (files := [file for _, file in shown.files]):
        if any(device.error for device in shown.devices):
            return "No change is known."
        others = "…, " * (len(shown.other_turns) > _OTHER_TURNS)
        others += ", ".join(map(str, shown.other_turns[-_OTHER_TURNS:]))
        return "No change is recorded." + (f" Other turns to look at: {others}." if others else "")
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    paths = {(device, file.path) for device, file in shown.files}
    return f"{_count(len(paths))}, +{added:,} -{removed:,}"


def counts(file: ChangedFile) -> str:
    return f"+{file.added} -{file.removed}" if file.added or file.removed else ""


def remark(file: ChangedFile) -> str:
    """What a person should know of a file besides its diff."""
    if file.standing == "unkept":
        verb = "undone" if file.kind == "added" else "restored"
        return one_line(f"cannot be {verb}: it {file.remark}")
    said = [one_line(f"it {file.remark}")] if file.remark else []
    if file.stays:
        verb = "a redo" if file.standing == "undone" else "an undo"
        said.append(one_line(f"{verb} leaves it: it {file.stays}"))
    return ", ".join(["undone", *said] if file.standing == "undone" else said)


def caveats(devices: Iterable[DeviceChanges]) -> Iterator[str]:
    """The devices that could not say, and what the others' records do not cover."""
    for device in devices:
        if device.error:
            yield one_line(f"{device.name} could not be asked. {device.error.message}")
        yield from (one_line(f"{device.name}: {note}") for note in device.changes.notes)


def diff_lines(file: ChangedFile) -> list[str]:
    return printable(file.diff).removesuffix("\n").split("\n")


def report(shown: Review, *, diffs: bool = True) -> str:
    """The files and, with `diffs`, their lines, for a terminal."""
    lines = [title(shown), ""]
    for device, file in shown.files:
        lines.append(_row(f"{file.kind:8}  {counts(file):11}", device, file, remark(file)))
    lines += [size(shown), *caveats(shown.devices)]
    for device, file in shown.files if diffs else ():
        if file.diff:
            name = one_line(f"{device}:{file.path}")
            old, new = ("/dev/null" if file.kind == kind else name for kind in ("added", "deleted"))
            lines += ["", f"--- {old}", f"+++ {new}", *diff_lines(file)]
    return "\n".join(lines)


def report_or_cause(shown: Review | str) -> str:
    """A `report` without its title, for a section of another."""
    return one_line(shown) if isinstance(shown, str) else report(shown).partition("\n\n")[2]


def plan(shown: Review, *, redo: bool) -> str:
    """What an undo or a redo will do with each file, and what it cannot."""
    lines, verbs = [title(shown), ""], _REDOING if redo else _UNDOING
    for device, file in shown.due(redo=redo):
        lines.append(_row(verbs[file.kind], device, file, file.remark and f"it {file.remark}"))
    for device, file in shown.left(redo=redo):
        lines.append(
            _row("leave", device, file, f"it {file.stays}" if file.stays else remark(file))
        )
    return "\n".join([*lines, *(() if shown.files else [size(shown)]), *caveats(shown.devices)])


def question(shown: Review, *, redo: bool) -> str:
    files = shown.due(redo=redo)
    devices = one_line(", ".join(dict.fromkeys(device for device, _ in files)))
    left = len(shown.left(redo=redo))
    leaves = f", and leave {left:,} as {'it is' if left == 1 else 'they are'}" if left else ""
    return f"{'Redo' if redo else 'Undo'} {_count(len(files))} on {devices}{leaves}?"


def outcome(result: Undone, *, redo: bool) -> str:
    verb = "redone" if redo else "undone"
    if result.error:
        return one_line(f"{result.device}: not {verb}. {result.error.message}")
    left = f", {result.left:,} left: {result.why}" if result.left else "."
    return one_line(f"{result.device}: {_count(result.changed)} {verb}{left}")


def _row(what: str, device: str, file: ChangedFile, said: str) -> str:
    return one_line(f"{what:7}  {device}:{file.path}" + (f"  ({said})" if said else ""))


def _count(files: int) -> str:
    return f"{files:,} {'file' if files == 1 else 'files'}"
