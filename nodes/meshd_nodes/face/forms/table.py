"""Every form, by the name that `Which` has for it."""

from typing import Final

from meshd_nodes.client.asynchronous import AsyncMesh
from meshd_nodes.face.forms import notes, projects, schedules, tasks, teams
from meshd_nodes.face.forms.form import Form, Which
from meshd_nodes.face.forms.lookup import Listings, Lookup
from meshd_protocol.errors import Code, MeshError, nearest

FORMS: Final[dict[str, type[Form]]] = {
    "mission": tasks.MissionForm,
    "amend": tasks.AmendForm,
    "check": tasks.CheckForm,
    "candidates": tasks.CandidatesForm,
    "apply": tasks.ApplyForm,
    "project": projects.ProjectForm,
    "project-task": tasks.ProjectTaskForm,
    "project-search": projects.SearchForm,
    "team": teams.TeamForm,
    "team-task": tasks.TeamTaskForm,
    "agent-task": tasks.AgentTaskForm,
    "note": notes.NoteForm,
    "schedule": schedules.ScheduleForm,
}


def form_of(which: Which, mesh: AsyncMesh, listings: Listings) -> Form:
    """The form, for one drawing or one submission. `listings` lasts from one to the next."""
    if which.form not in FORMS:
        unknown = f"There is no form '{which.form:.70}'.{nearest(which.form, FORMS)}"
        raise MeshError(Code.NOT_FOUND, unknown)
    return FORMS[which.form](which.key, Lookup(mesh, which.mind, listings))
