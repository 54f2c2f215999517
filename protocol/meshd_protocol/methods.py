"""The method table: every request, its reply, and who may send it."""

from enum import Enum
from typing import Any, Final, Generic, TypeVar

from attrs import frozen

from meshd_protocol.conversation import requests
from meshd_protocol.messages.admin import (
    AddRule,
    Audit,
    AuditQuery,
    ByName,
    ChangeGrant,
    Check,
    Checked,
    DaemonStatus,
    Down,
    Granted,
    Pair,
    Paired,
    PeerList,
    Revocations,
    Tag,
    Targets,
)
from meshd_protocol.messages.approvals import (
    Answer,
    Answered,
    Attend,
    Decide,
    Inbox,
    Inboxes,
    ListApprovals,
    ListPending,
)
from meshd_protocol.messages.links import ById, Empty, Reachable
from meshd_protocol.messages.runs import (
    Attach,
    Cancel,
    Jobs,
    ListJobs,
    Nudge,
    Rehearse,
    Resume,
    Status,
    Stop,
    Submit,
    Tools,
)
from meshd_protocol.wire.convert import structure, unstructure
from meshd_protocol.workflows import (
    agents,
    artifacts,
    candidates,
    missions,
    projects,
    schedules,
    specs,
)

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Audience(Enum):
    PEER = "peer"  # Any paired device. The handler applies its own policy.
    OBSERVER = "observer"  # A paired device with that grant, or a higher one.
    OPERATOR = "operator"
    CLIENT = "client"  # Any client on the local socket.
    OWNER = "owner"  # A client on the local socket whose origin is direct.


LOCAL: Final = (Audience.CLIENT, Audience.OWNER)


@frozen
class Method(Generic[Request, Reply]):
    """One request that a daemon serves. Making one adds it to `METHODS`.

    Its types bind both ends: the handler given to `Dispatcher.serve`, and `Mesh.send`.
    """

    name: str
    request: type[Request]
    reply: type[Reply]
    audience: Audience
    forwarded: bool = False  # A local client may have its daemon send it to a device.
    repeatable: bool = True  # If not, its daemon never forwards it a second time.
    of_hand: bool = False  # Only a device with that role serves it.

    def __attrs_post_init__(self) -> None:
        METHODS[self.name] = self

    def dump_request(self, request: Request) -> Any:
        return unstructure(request)

    def load_reply(self, reply: Any) -> Reply:
        return structure(reply, self.reply)


METHODS: Final[dict[str, Method[Any, Any]]] = {}
_PEER, _CLIENT, _OWNER = Audience.PEER, Audience.CLIENT, Audience.OWNER


def _of_hand(
    name: str, request: type[Request], reply: type[Reply], audience: Audience = _PEER, **how: bool
) -> Method[Request, Reply]:
    return Method(name, request, reply, audience, of_hand=True, **how)


RUN_ATTACH = _of_hand("run.attach", Attach, Status)
RUN_CANCEL = _of_hand("run.cancel", Cancel, Status)
RUN_NUDGE = _of_hand("run.nudge", Nudge, Empty, forwarded=True, repeatable=False)
RUN_REHEARSE = _of_hand("run.rehearse", Rehearse, Checked)
TOOL_LIST = _of_hand("tool.list", Empty, Tools, forwarded=True)
PING = Method("ping", Empty, Empty, _PEER, forwarded=True)
APPROVAL_LIST = _of_hand("approval.list", ListPending, Inbox)
APPROVAL_DECIDE = _of_hand("approval.decide", Decide, Empty)
APPROVAL_REVOKE = _of_hand("approval.revoke", ById, Empty)
APPROVAL_RECALL = _of_hand("approval.recall", ById, Empty)
LINK_PROBE = Method("link.probe", Empty, Empty, _PEER)
PEER_REVOKE = _of_hand("peer.revoke", ById, Empty)
RELAY_OFFER = Method("relay.offer", Reachable, Empty, _PEER)
RELAY_OPEN = Method("relay.open", ById, Empty, _PEER)
RELAY_ACCEPT = Method("relay.accept", Empty, Empty, _PEER)

STATUS = Method("status", Empty, DaemonStatus, _CLIENT)
PEERS = Method("peers", Empty, PeerList, _CLIENT)
TARGETS = Method("targets", ByName, Targets, _CLIENT)
CALL_SUBMIT = Method("call.submit", Submit, Status, _CLIENT)
CALL_RESUME = Method("call.resume", Resume, Status, _CLIENT)
CALL_STOP = Method("call.stop", Stop, Status, _CLIENT)
CALL_LIST = Method("call.list", ListJobs, Jobs, _CLIENT)

DOWN = Method("down", Down, Empty, _OWNER)
PAIR = Method("pair", Pair, Paired, _OWNER)
GRANT = Method("grant", ChangeGrant, Granted, _OWNER)
UNPAIR = Method("unpair", ByName, ByName, _OWNER)
UNPAIR_EVERYWHERE = Method("unpair.everywhere", ByName, Revocations, _OWNER)
UNPAIR_GIVE_UP = Method("unpair.give_up", ByName, Revocations, _OWNER)
TAG = Method("tag", Tag, Empty, _OWNER)
APPROVALS = Method("approvals", ListApprovals, Inboxes, _OWNER)
ANSWER = Method("answer", Answer, Answered, _OWNER)
ATTEND = Method("attend", Attend, Empty, _OWNER)
POLICY_CHECK = _of_hand("policy.check", Check, Checked, _OWNER)
POLICY_ADD = _of_hand("policy.add", AddRule, Empty, _OWNER)
AUDIT = _of_hand("audit", AuditQuery, Audit, _OWNER)

_READS: Final[tuple[Audience, bool]] = (Audience.OBSERVER, True)
_CHANGES: Final[tuple[Audience, bool]] = (Audience.OPERATOR, True)
_Named, _Detail = schedules.BySchedule, schedules.ScheduleDetail

SCHEDULE_LIST = Method("schedule.list", Empty, schedules.Schedules, *_READS)
SCHEDULE_SHOW = Method("schedule.show", _Named, _Detail, *_READS)
SCHEDULE_ADD = Method("schedule.add", schedules.AddSchedule, _Detail, *_CHANGES)
SCHEDULE_PAUSE = Method("schedule.pause", _Named, _Detail, *_CHANGES)
SCHEDULE_RESUME = Method("schedule.resume", _Named, _Detail, *_CHANGES)
SCHEDULE_REMOVE = Method("schedule.remove", _Named, _Detail, *_CHANGES)
ARTIFACT_LIST = Method("artifact.list", artifacts.ListArtifacts, artifacts.Artifacts, *_READS)
ARTIFACT_FIND = Method("artifact.find", ById, artifacts.Artifact, *_READS)
ARTIFACT_READ = Method("artifact.read", artifacts.ReadArtifact, Empty, *_READS)
ARTIFACT_DIGEST = Method("artifact.digest", artifacts.ArtifactStart, artifacts.StartDigest, *_READS)
ARTIFACT_REMOVE = Method("artifact.remove", ById, artifacts.Artifact, *_CHANGES)


def _of_mind(
    name: str, request: type[Request], reply: type[Reply], audience: Audience = Audience.OPERATOR
) -> Method[Request, Reply]:
    return Method(f"conversation.{name}", request, reply, audience, forwarded=True)


_OBSERVER = Audience.OBSERVER
_Summary, _Saved = requests.Summary, requests.Saved

MIND_LIST = _of_mind("list", requests.ListConversations, requests.Conversations, _OBSERVER)
MIND_SEARCH = _of_mind("search", requests.Search, requests.Matches, _OBSERVER)
MIND_SUBSCRIBE = _of_mind("subscribe", requests.Subscribe, Empty, _OBSERVER)
MIND_QUESTIONS = _of_mind("questions", Empty, requests.Questions, _OBSERVER)
MIND_CREATE = _of_mind("create", requests.Create, _Summary)
MIND_SEND = _of_mind("send", requests.Send, _Saved)
MIND_COMPACT = _of_mind("compact", requests.Compact, _Saved)
MIND_STOP = _of_mind("stop", requests.StopTurn, _Summary)
MIND_RESUME = _of_mind("resume", requests.ByConversation, _Summary)
MIND_DROP = _of_mind("drop", requests.Drop, _Summary)
MIND_MODE = _of_mind("mode", requests.SetMode, _Summary)
MIND_DECIDE = Method("conversation.decide", requests.Signed, Empty, Audience.OPERATOR)
MIND_ANSWER = Method("conversation.answer", requests.AnswerQuestion, Empty, _OWNER)
PEER_REACH = Method("peer.reach", requests.Reach, Empty, _CLIENT)


def _of_workflow(
    name: str, request: type[Request], reply: type[Reply], audience: Audience = Audience.OPERATOR
) -> Method[Request, Reply]:
    return Method(name, request, reply, audience, forwarded=True)


MISSION_START = _of_workflow("mission.start", missions.StartMission, _Saved)
MISSION_AMEND = _of_workflow("mission.amend", missions.Amend, missions.Mission)
MISSION_SHOW = _of_workflow("mission.show", requests.ByConversation, missions.Mission, _OBSERVER)
MISSION_LIST = _of_workflow("mission.list", specs.Latest, missions.Missions, _OBSERVER)
PROJECT_SAVE = _of_workflow("project.save", specs.Project, specs.Project)
PROJECT_REMOVE = _of_workflow("project.remove", projects.Named, specs.Project)
PROJECT_LIST = _of_workflow("project.list", Empty, projects.Projects, _OBSERVER)
PROJECT_SEARCH = _of_workflow("project.search", projects.SearchProject, projects.Passages)
PROJECT_ASK = _of_workflow("project.ask", projects.AskProject, _Saved)
TEAM_SAVE = _of_workflow("team.save", specs.Team, specs.Team)
TEAM_REMOVE = _of_workflow("team.remove", projects.Named, specs.Team)
TEAM_LIST = _of_workflow("team.list", Empty, projects.Teams, _OBSERVER)
TEAM_RUN = _of_workflow("team.run", projects.RunTeam, _Saved)
CANDIDATES_START = _of_workflow("candidates.start", candidates.Try, _Saved)
CANDIDATES_ORDER = _of_workflow("candidates.order", candidates.Order, _Saved)
CANDIDATES_SHOW = _of_workflow(
    "candidates.show", requests.ByConversation, candidates.Trial, _OBSERVER
)
CANDIDATES_DIFF = _of_workflow(
    "candidates.diff", candidates.ByCandidate, candidates.Diff, _OBSERVER
)
CANDIDATES_LIST = _of_workflow("candidates.list", specs.Latest, candidates.Trials, _OBSERVER)
AGENT_LIST = _of_workflow("agent.list", Empty, agents.Agents, _OBSERVER)
AGENT_ASK = _of_workflow("agent.ask", agents.AskAgent, _Saved)
