"""What a task is, and whether an answer and the files afterwards fulfil it."""

import re

from attrs import Factory, frozen

from evaluation.folders import SETTINGS


@frozen
class Task:
    """`files` says what becomes of each `DEVICE:PATH`. Every other file must stay as it was.

    A file's fate is None if it must be gone, or else a function of its content before and after.
    """

    text: str
    answer: str = ""  # A pattern that the answer must hold.
    wrong: str = ""  # One that it must not.
    files: dict = Factory(dict)


def swaps(*pairs):
    """The file is as before, but for these replacements: old, new, old, new."""

    def holds(before, after):
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            before = before.replace(old, new)
        return after.strip() == before.strip()

    return holds


def gains(line):
    """The file has all its lines, and one more that matches."""

    def holds(before, after):
        *old, new = after.strip().splitlines() or [""]
        return old == before.strip().splitlines() and re.search(line, new)

    return holds


def has(pattern):
    return lambda before, after: re.search(pattern, after, re.IGNORECASE)


def equals(content):
    return lambda before, after: after.strip() == content.strip()


def files_of(setting):
    folders = SETTINGS[setting].items()
    return {f"{device}:{path}": text for device, files in folders for path, text in files.items()}


def is_done(task, setting, answer, after):
    """`after` has the content of each file, by `DEVICE:PATH`. New files do no harm."""
    before = files_of(setting)
    for name, fate in task.files.items():
        if (name in after) != (fate is not None):
            return False
        if fate and not fate(before.get(name, ""), after[name]):
            return False
    return (
        all(after.get(name) == text for name, text in before.items() if name not in task.files)
        and bool(re.search(task.answer, answer, re.IGNORECASE))
        and not (task.wrong and re.search(task.wrong, answer, re.IGNORECASE))
    )
