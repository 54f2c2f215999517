"""What Faces ask about projects and teams."""

from attrs import frozen

from meshd_protocol.conversation.requests import Send
from meshd_protocol.workflows.specs import Project, Team


@frozen
class Named:
    name: str


@frozen
class Projects:
    projects: list[Project]


@frozen
class AskProject:
    send: Send
    project: str


@frozen
class SearchProject:
    name: str
    words: str


@frozen
class Passage:
    path: str
    line: int
    text: str


@frozen
class Passages:
    passages: list[Passage]  # The best first.
    partial: bool = False  # Some files or matches were not looked at.


@frozen
class Teams:
    teams: list[Team]


@frozen
class RunTeam:
    send: Send
    team: str
    project: str = ""
