"""What all Faces say before something stored is deleted."""

from typing import Final

from meshd_protocol.messages.storage import ConversationSizes, Freeable, Holdings
from meshd_protocol.text import one_line

FREEING: Final[dict[Freeable, str]] = {
    "output": "Delete the long output of all runs that have ended? Their outcomes stay.",
    "undo": "Delete the records for undo? No earlier turn can be shown or undone after that.",
    "homes": "Delete the models' private folders that are not in use, with all that is in them?",
}


def question(held: Holdings) -> str:
    """What would go, and that it is for good."""
    counts = ((held.subtasks, "subtask"), (held.artifacts, "artifact"))
    owned = " and ".join(f"{n} {word}{'' if n == 1 else 's'}" for n, word in counts if n)
    title = one_line(held.title or held.id)
    sentences = [f"Delete “{title}”{f', with {owned}' if owned else ''}?"]
    if held.running:
        sentences.append("Its work is stopped first.")
    return " ".join([*sentences, "This cannot be taken back."])


def aftermath(held: Holdings) -> list[str]:
    """What deleting it leaves behind."""
    lines = [f"The schedule {name} wrote into it, and stops." for name in held.schedules]
    if held.devices:
        lines.append(
            f"The audit trail on {', '.join(held.devices)} keeps its calls: the start of each "
            "command for good, and arguments, output and undo records until they expire."
        )
    return [*map(one_line, lines)]


def retention(sizes: ConversationSizes) -> str:
    if days := sizes.keep_days:
        return f"A conversation is deleted after {days:g} idle days (keep_days in config.toml)."
    return "Conversations stay until you delete them, or set keep_days under [mind] in config.toml."
