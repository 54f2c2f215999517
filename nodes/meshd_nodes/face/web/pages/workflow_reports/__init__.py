"""The report on one mission, one task's candidates, or one team at work, with its actions."""

from functools import partial
from typing import Final

from meshd_nodes.face.web import parts
from meshd_nodes.face.web.markup import h
from meshd_nodes.face.web.page import Action
from meshd_nodes.face.web.pages.workflow_reports import mission, shared, team, trial
from meshd_nodes.face.web.screen import Screen

ACTIONS: Final[list[Action]] = [shared.pause, *mission.ACTIONS, trial.order]
_REPORTS: Final = {  # By the parameter of the route that has its conversation's id.
    "mission": ("Mission", mission.report),
    "candidates": ("Candidates", trial.report),
    "team_run": ("Team", team.report),
}


def show(screen: Screen, mind: str) -> bool:
    """Show the report that the route names. False if it names none."""
    for kind, (title, report) in _REPORTS.items():
        if id := screen.location.parameters.get(kind):
            back = h("a.back", "← All work", href=parts.route("work", mind=mind))
            delete = h("a.back", "Rename or delete", href=parts.route("storage", mind=mind, id=id))
            ways = h("div.adding", back, screen.operator and delete)
            screen.fill("page", parts.sheet(title, ways, parts.live("work", f"{mind}/{id}")))
            screen.poll("work", partial(report, screen, mind, id, {}), every=2)
            return True
    return False
