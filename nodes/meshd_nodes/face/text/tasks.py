"""The wording of a model's task list, and of its question."""

from meshd_protocol.conversation.requests import Inquiry, Tasks
from meshd_protocol.text import one_line, prose


def progress(tasks: Tasks) -> str:
    total = len(tasks.done) + len(tasks.to_do)
    return f"Tasks: {len(tasks.done)} of {total} done" if total else "No tasks"


def task_lines(tasks: Tasks) -> list[str]:
    """A line for each task: those that are done, the present one, and the rest."""
    marked = (("✓", tasks.done), ("▸", tasks.to_do[:1]), ("·", tasks.to_do[1:]))
    return [f"{mark} {one_line(task)}" for mark, some in marked for task in some]


def changed_lines(tasks: Tasks, before: Tasks) -> list[str]:
    """The lines that are new, or all if a task has gone. For what cannot be redrawn."""
    has_lost = not {*before.done, *before.to_do} <= {*tasks.done, *tasks.to_do}
    known = [] if has_lost else task_lines(before)
    return [line for line in task_lines(tasks) if line not in known]


def inquiry_text(inquiry: Inquiry) -> str:
    options = (f"  {n}. {one_line(option)}" for n, option in enumerate(inquiry.options, 1))
    return "\n".join([prose(inquiry.text), *options])
