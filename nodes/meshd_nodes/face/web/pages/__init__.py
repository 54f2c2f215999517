"""The pages, in the order of their tabs. To add one, write a module with a `PAGE` and list it."""

from typing import Final

from meshd_nodes.face.web.pages import (
    approvals,
    artifacts,
    audit,
    changes,
    chat,
    devices,
    notes,
    runs,
    schedules,
    storage,
    workflows,
)

PAGES: Final = {
    "chat": chat.PAGE,
    "approvals": approvals.PAGE,
    "runs": runs.PAGE,
    "work": workflows.PAGE,
    "changes": changes.PAGE,
    "schedules": schedules.PAGE,
    "notes": notes.PAGE,
    "artifacts": artifacts.PAGE,
    "devices": devices.PAGE,
    "audit": audit.PAGE,
    "storage": storage.PAGE,
}
ACTIONS: Final = {
    f"{name}.{action.__name__}": action for name, page in PAGES.items() for action in page.actions
}
