"""What Faces ask about projects and teams."""

from attrs import frozen

from meshd_protocol.conversation.requests import Send
from meshd_protocol.workflows.specs import Place, Project, Team


@frozen
class Named:
    """A request that only names a project or a team."""

    name: str


@frozen
class Projects:
    """All of a Mind's projects, by name."""

    projects: list[Project]


@frozen
class EditProject:
    """Saves a project in place of `before`, unless that has changed. With none, it adds one."""

    project: Project
    before: Project | None = None


@frozen
class Browse:
    """Asks for the folders within `place`, or with none for the Hands."""

    place: Place | None = None


@frozen
class Names:
    """The reply to `Browse`."""

    names: list[str]


@frozen
class AskProject:
    """Starts a conversation in a project."""

    send: Send
    project: str


@frozen
class SearchProject:
    """Asks for the passages of a project's documents that best match these words."""

    name: str
    words: str


@frozen
class Passage:
    """A part of a document that a search has found."""

    path: str
    line: int
    text: str


@frozen
class Passages:
    """The reply to `SearchProject`."""

    passages: list[Passage]  # The best first.
    partial: bool = False  # Some files or matches were not looked at.


@frozen
class Teams:
    """All of a Mind's teams, by name."""

    teams: list[Team]


@frozen
class EditTeam:
    """Saves a team in place of `before`, unless that has changed. With none, it adds one."""

    team: Team
    before: Team | None = None


@frozen
class RunTeam:
    """Starts a conversation whose turns are a team's, in a project if one is named."""

    send: Send
    team: str
    project: str = ""
