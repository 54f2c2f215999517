"""The method table: every request, its reply, and who may send it.

Each row gives the name on the wire, the request's record, the reply's record and the audience. The
tables in spec/ say what each method does, and a test holds them to this one.
"""

from enum import Enum
from typing import Any, Final, Generic, TypeVar

from attrs import frozen

from meshd_protocol.conversation.requests import (
    AnswerQuestion,
    ByConversation,
    Compact,
    Conversations,
    Create,
    Drop,
    Files,
    ImageData,
    ListConversations,
    Matches,
    NamedModels,
    Questions,
    ReachPeer,
    ReadFiles,
    ReadImage,
    Saved,
    Search,
    Send,
    SendFiles,
    SetMode,
    SetTitle,
    Signed,
    StopTurn,
    Subscribe,
    Summary,
)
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
    HandRun,
    HandRuns,
    Left,
    MergeTrails,
    Pair,
    Paired,
    PeerList,
    Problems,
    Restart,
    Restarted,
    Revocations,
    StopRun,
    Tag,
    Targets,
    Trails,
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
from meshd_protocol.messages.changes import EndRecording, Turns
from meshd_protocol.messages.enrolment import (
    Contacts,
    DecideNewcomer,
    Dropped,
    Introduce,
    Introduced,
    Introduction,
    Introductions,
    Invitation,
    Invitations,
    Invite,
    Invited,
    Newcomers,
    Rekey,
    Rename,
    Replace,
    TokenUsed,
    UseToken,
)
from meshd_protocol.messages.forwards import Connect, OpenForward, Splice
from meshd_protocol.messages.links import ById, Empty, Problem, Reachable
from meshd_protocol.messages.runs import (
    Attach,
    Cancel,
    Jobs,
    ListJobs,
    Nudge,
    Overview,
    Rehearse,
    Resume,
    Status,
    Stop,
    Submit,
    Survey,
    Tools,
)
from meshd_protocol.messages.storage import ConversationSizes, DiskUsage, Free, Holdings
from meshd_protocol.wire.convert import structure, unstructure
from meshd_protocol.workflows.agents import Agents, AskAgent
from meshd_protocol.workflows.artifacts import (
    Artifact,
    Artifacts,
    ArtifactStart,
    ListArtifacts,
    ReadArtifact,
    StartDigest,
)
from meshd_protocol.workflows.candidates import ByCandidate, Diff, Order, Trial, Trials, Try
from meshd_protocol.workflows.missions import Amend, Mission, Missions, RemoveCheck, StartMission
from meshd_protocol.workflows.notes import CatchUp, Correct, Dictate, Dictation, Recent, RecentStart
from meshd_protocol.workflows.projects import (
    AskProject,
    Browse,
    EditProject,
    EditTeam,
    Named,
    Names,
    Passages,
    Projects,
    RunTeam,
    SearchProject,
    Teams,
)
from meshd_protocol.workflows.schedules import (
    AddSchedule,
    ByFiring,
    BySchedule,
    EditSchedule,
    FiringStanding,
    ScheduleDetail,
    Schedules,
)
from meshd_protocol.workflows.specs import Latest, ListWork, Project, Team
from meshd_protocol.workflows.teams import TeamRun, TeamRuns

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Audience(Enum):
    """Who may send a request. The dispatcher checks this before any handler runs."""

    PEER = "peer"  # Any paired device. The handler applies its own policy.
    OBSERVER = "observer"  # A paired device with that grant, or a higher one.
    OPERATOR = "operator"  # A paired device with that grant.
    ADMIN = "admin"  # A paired device, for no model. The handler checks its grant, and audits.
    CLIENT = "client"  # Any client on the local socket.
    OWNER = "owner"  # A client on the local socket whose origin is direct.


PEER: Final = Audience.PEER
OBSERVER: Final = Audience.OBSERVER
OPERATOR: Final = Audience.OPERATOR
ADMIN: Final = Audience.ADMIN
CLIENT: Final = Audience.CLIENT
OWNER: Final = Audience.OWNER
LOCAL: Final = (CLIENT, OWNER)  # The audiences on the local socket.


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
        """The request as plain values, ready to be packed."""
        return unstructure(request)

    def load_reply(self, reply: Any) -> Reply:
        """The record for a plain reply. Raises `MeshError` if it has the wrong shape."""
        return structure(reply, self.reply)


METHODS: Final[dict[str, Method[Any, Any]]] = {}  # Every row below, by its name on the wire.

# Between paired devices: links and relays.
PING = Method("ping", Empty, Empty, PEER, forwarded=True)
HEALTH = Method("health", Empty, Problems, PEER)
PEER_LEAVE = Method("peer.leave", Empty, Empty, PEER)
LINK_PROBE = Method("link.probe", Empty, Empty, PEER)
LINK_CLONE = Method("link.clone", Problem, Empty, PEER)
LINK_PAUSE = Method("link.pause", Empty, Empty, PEER)
RELAY_OFFER = Method("relay.offer", Reachable, Empty, PEER)
RELAY_OPEN = Method("relay.open", ById, Empty, PEER)
RELAY_ACCEPT = Method("relay.accept", Empty, Empty, PEER)

# From a paired device to a Hand: runs, approvals and revocation.
TOOL_LIST = Method("tool.list", Empty, Tools, PEER, forwarded=True, of_hand=True)
OVERVIEW = Method("overview", Survey, Overview, PEER, of_hand=True)
RUN_ATTACH = Method("run.attach", Attach, Status, PEER, of_hand=True)
RUN_CANCEL = Method("run.cancel", Cancel, Status, PEER, of_hand=True)
RUN_NUDGE = Method("run.nudge", Nudge, Empty, PEER, forwarded=True, repeatable=False, of_hand=True)
RUN_REHEARSE = Method("run.rehearse", Rehearse, Checked, PEER, of_hand=True)
RECORDING_END = Method("recording.end", EndRecording, Empty, PEER, forwarded=True, of_hand=True)
APPROVAL_LIST = Method("approval.list", ListPending, Inbox, PEER, of_hand=True)
APPROVAL_DECIDE = Method("approval.decide", Decide, Empty, PEER, of_hand=True)
APPROVAL_REVOKE = Method("approval.revoke", ById, Empty, PEER, of_hand=True)
APPROVAL_RECALL = Method("approval.recall", ById, Empty, PEER, of_hand=True)
AUDIT_READ = Method("audit.read", AuditQuery, Audit, PEER, of_hand=True)
PEER_REVOKE = Method("peer.revoke", ById, Empty, PEER, of_hand=True)
RESTART = Method("restart", Restart, Restarted, ADMIN, forwarded=True)

# Forwarded ports: from the owner to their own daemon, and between the two ends.
FORWARD_OPEN = Method("forward.open", OpenForward, Empty, OWNER)
FORWARD_SPLICE = Method("forward.splice", Splice, Empty, OWNER, repeatable=False)
FORWARD_CONNECT = Method("forward.connect", Connect, Empty, PEER)

# From any client to its own daemon: devices and calls.
STATUS = Method("status", Empty, DaemonStatus, CLIENT)
PEERS = Method("peers", Empty, PeerList, CLIENT)
PEERS_CHECK = Method("peers.check", Empty, PeerList, CLIENT)
TARGETS = Method("targets", ByName, Targets, CLIENT)
PEER_REACH = Method("peer.reach", ReachPeer, Empty, CLIENT)
CALL_SUBMIT = Method("call.submit", Submit, Status, CLIENT)
CALL_RESUME = Method("call.resume", Resume, Status, CLIENT)
CALL_STOP = Method("call.stop", Stop, Status, CLIENT)
CALL_LIST = Method("call.list", ListJobs, Jobs, CLIENT)

# From the owner to their own daemon: pairing and grants.
DOWN = Method("down", Down, Empty, OWNER)
WEB_APPLY = Method("web.apply", Empty, Empty, OWNER)
PAIR = Method("pair", Pair, Paired, OWNER)
GRANT = Method("grant", ChangeGrant, Granted, OWNER)
UNPAIR = Method("unpair", ByName, ByName, OWNER)
UNPAIR_EVERYWHERE = Method("unpair.everywhere", ByName, Revocations, OWNER)
UNPAIR_GIVE_UP = Method("unpair.give_up", ByName, Revocations, OWNER)
LEAVE = Method("leave", Empty, Left, OWNER)
TAG = Method("tag", Tag, Empty, OWNER)

# Invitations, introductions, and changes of name and key.
INVITE = Method("invite", Invite, Invited, OWNER, repeatable=False)
INVITE_LIST = Method("invite.list", Empty, Invitations, OWNER)
INVITE_WITHDRAW = Method("invite.withdraw", ById, Invitation, OWNER)
TOKEN_USE = Method("token.use", UseToken, TokenUsed, OWNER)
TOKEN_GIVE_UP = Method("token.give_up", Empty, Dropped, OWNER)
INTRODUCE = Method("introduce", Introduce, Introductions, OWNER)
INTRODUCE_GIVE_UP = Method("introduce.give_up", ByName, Dropped, OWNER)
PEER_INTRODUCE = Method("peer.introduce", Introduction, Introduced, PEER, of_hand=True)
PEER_MEET = Method("peer.meet", Contacts, Empty, PEER)
NEWCOMER_LIST = Method("newcomer.list", Empty, Newcomers, OWNER, of_hand=True)
NEWCOMER_DECIDE = Method("newcomer.decide", DecideNewcomer, Empty, OWNER, of_hand=True)
ACCEPT = Method("accept", ByName, Targets, OWNER)
RENAME = Method("rename", Rename, Rename, OWNER, repeatable=False)
REPLACE = Method("replace", Replace, Introductions, OWNER, repeatable=False)
REKEY = Method("rekey", Rekey, Empty, OWNER, repeatable=False)

# From the owner to their own daemon: approvals, policy and the audit trail.
APPROVALS = Method("approvals", ListApprovals, Inboxes, OWNER)
ANSWER = Method("answer", Answer, Answered, OWNER)
MIND_ANSWER = Method("conversation.answer", AnswerQuestion, Empty, OWNER)
ATTEND = Method("attend", Attend, Empty, OWNER)
POLICY_CHECK = Method("policy.check", Check, Checked, OWNER, of_hand=True)
POLICY_ADD = Method("policy.add", AddRule, Empty, OWNER, of_hand=True)
AUDIT = Method("audit", AuditQuery, Audit, OWNER, of_hand=True)
AUDIT_MERGE = Method("audit.merge", MergeTrails, Trails, OWNER)
HAND_RUNS = Method("hand.runs", Empty, HandRuns, OWNER, of_hand=True)
HAND_CANCEL = Method("hand.cancel", StopRun, HandRun, OWNER, of_hand=True)

# From a Face to a Mind: conversations.
MIND_LIST = Method("conversation.list", ListConversations, Conversations, OBSERVER, forwarded=True)
MIND_SEARCH = Method("conversation.search", Search, Matches, OBSERVER, forwarded=True)
MIND_SUBSCRIBE = Method("conversation.subscribe", Subscribe, Empty, OBSERVER, forwarded=True)
MIND_MODELS = Method("conversation.models", Empty, NamedModels, OBSERVER, forwarded=True)
MIND_TURNS = Method("conversation.turns", ByConversation, Turns, OBSERVER, forwarded=True)
MIND_QUESTIONS = Method("conversation.questions", Empty, Questions, OBSERVER, forwarded=True)
MIND_IMAGE = Method("conversation.image", ReadImage, ImageData, OBSERVER, forwarded=True)
MIND_FILES = Method("conversation.files", ReadFiles, Files, OPERATOR, forwarded=True)
MIND_CREATE = Method("conversation.create", Create, Summary, OPERATOR, forwarded=True)
MIND_SEND = Method("conversation.send", Send, Saved, OPERATOR, forwarded=True)
MIND_ATTACH = Method("conversation.attach", SendFiles, Saved, OPERATOR, forwarded=True)
MIND_COMPACT = Method("conversation.compact", Compact, Saved, OPERATOR, forwarded=True)
MIND_STOP = Method("conversation.stop", StopTurn, Summary, OPERATOR, forwarded=True)
MIND_RESUME = Method("conversation.resume", ByConversation, Summary, OPERATOR, forwarded=True)
MIND_DROP = Method("conversation.drop", Drop, Summary, OPERATOR, forwarded=True, repeatable=False)
MIND_MODE = Method("conversation.mode", SetMode, Summary, OPERATOR, forwarded=True)
MIND_DECIDE = Method("conversation.decide", Signed, Empty, OPERATOR)

# What is stored: from a Face to a Mind, and from the owner to their own daemon.
MIND_SIZES = Method("conversation.sizes", Latest, ConversationSizes, OBSERVER, forwarded=True)
MIND_HOLDINGS = Method("conversation.holdings", ByConversation, Holdings, OBSERVER, forwarded=True)
MIND_RENAME = Method("conversation.rename", SetTitle, Summary, OPERATOR, forwarded=True)
MIND_DELETE = Method("conversation.delete", ByConversation, Empty, OPERATOR, forwarded=True)
STORAGE_SHOW = Method("storage.show", Empty, DiskUsage, OWNER)
STORAGE_FREE = Method("storage.free", Free, DiskUsage, OWNER, of_hand=True)

# From a Face to a Mind: missions.
MISSION_START = Method("mission.start", StartMission, Saved, OPERATOR, forwarded=True)
MISSION_AMEND = Method("mission.amend", Amend, Mission, OPERATOR, forwarded=True)
MISSION_REMOVE_CHECK = Method(
    "mission.remove_check", RemoveCheck, Mission, OPERATOR, forwarded=True
)
MISSION_SHOW = Method("mission.show", ByConversation, Mission, OBSERVER, forwarded=True)
MISSION_LIST = Method("mission.list", ListWork, Missions, OBSERVER, forwarded=True)

# From a Face to a Mind: projects.
PROJECT_SAVE = Method("project.save", Project, Project, OPERATOR, forwarded=True)
PROJECT_EDIT = Method("project.edit", EditProject, Project, OPERATOR, forwarded=True)
PROJECT_REMOVE = Method("project.remove", Named, Project, OPERATOR, forwarded=True)
PROJECT_LIST = Method("project.list", Empty, Projects, OBSERVER, forwarded=True)
PROJECT_SEARCH = Method("project.search", SearchProject, Passages, OPERATOR, forwarded=True)
PROJECT_ASK = Method("project.ask", AskProject, Saved, OPERATOR, forwarded=True)
PLACE_LIST = Method("place.list", Browse, Names, OPERATOR, forwarded=True)

# From a Face to a Mind: teams.
TEAM_SAVE = Method("team.save", Team, Team, OPERATOR, forwarded=True)
TEAM_EDIT = Method("team.edit", EditTeam, Team, OPERATOR, forwarded=True)
TEAM_REMOVE = Method("team.remove", Named, Team, OPERATOR, forwarded=True)
TEAM_LIST = Method("team.list", Empty, Teams, OBSERVER, forwarded=True)
TEAM_RUNS = Method("team.runs", ListWork, TeamRuns, OBSERVER, forwarded=True)
TEAM_SHOW = Method("team.show", ByConversation, TeamRun, OBSERVER, forwarded=True)
TEAM_RUN = Method("team.run", RunTeam, Saved, OPERATOR, forwarded=True)

# From a Face to a Mind: candidates.
CANDIDATES_START = Method("candidates.start", Try, Saved, OPERATOR, forwarded=True)
CANDIDATES_ORDER = Method("candidates.order", Order, Saved, OPERATOR, forwarded=True)
CANDIDATES_SHOW = Method("candidates.show", ByConversation, Trial, OBSERVER, forwarded=True)
CANDIDATES_DIFF = Method("candidates.diff", ByCandidate, Diff, OBSERVER, forwarded=True)
CANDIDATES_LIST = Method("candidates.list", ListWork, Trials, OBSERVER, forwarded=True)

# From a Face to a Mind: other agents.
AGENT_LIST = Method("agent.list", Empty, Agents, OBSERVER, forwarded=True)
AGENT_ASK = Method("agent.ask", AskAgent, Saved, OPERATOR, forwarded=True)

# From a Face to a Mind: live notes.
NOTES_START = Method("notes.start", Create, Summary, OPERATOR, forwarded=True)
NOTES_DICTATE = Method("notes.dictate", Dictate, Saved, OPERATOR, forwarded=True)
NOTES_RESUME = Method("notes.resume", CatchUp, Saved, OPERATOR, forwarded=True)
NOTES_DISCARD = Method("notes.discard", Drop, Summary, OPERATOR, forwarded=True)
NOTES_CORRECT = Method("notes.correct", Correct, Saved, OPERATOR, forwarded=True)
NOTES_DICTATION = Method("notes.dictation", Empty, Dictation, OBSERVER, forwarded=True)
NOTES_FIND = Method("notes.find", ByConversation, Summary, OBSERVER, forwarded=True)
NOTES_RECENT = Method("notes.recent", Recent, RecentStart, OBSERVER, forwarded=True)
NOTES_LIST = Method("notes.list", Latest, Conversations, OBSERVER, forwarded=True)

# From a Face to a Mind: schedules.
SCHEDULE_LIST = Method("schedule.list", Empty, Schedules, OBSERVER, forwarded=True)
SCHEDULE_SHOW = Method("schedule.show", BySchedule, ScheduleDetail, OBSERVER, forwarded=True)
SCHEDULE_FIRING = Method("schedule.firing", ByFiring, FiringStanding, OBSERVER, forwarded=True)
SCHEDULE_CANCEL = Method("schedule.cancel", ByFiring, FiringStanding, OPERATOR, forwarded=True)
SCHEDULE_ADD = Method("schedule.add", AddSchedule, ScheduleDetail, OPERATOR, forwarded=True)
SCHEDULE_EDIT = Method("schedule.edit", EditSchedule, ScheduleDetail, OPERATOR, forwarded=True)
SCHEDULE_PAUSE = Method("schedule.pause", BySchedule, ScheduleDetail, OPERATOR, forwarded=True)
SCHEDULE_RESUME = Method("schedule.resume", BySchedule, ScheduleDetail, OPERATOR, forwarded=True)
SCHEDULE_REMOVE = Method("schedule.remove", BySchedule, ScheduleDetail, OPERATOR, forwarded=True)

# From a Face to a Mind: artifacts.
ARTIFACT_LIST = Method("artifact.list", ListArtifacts, Artifacts, OBSERVER, forwarded=True)
ARTIFACT_FIND = Method("artifact.find", ById, Artifact, OBSERVER, forwarded=True)
ARTIFACT_READ = Method("artifact.read", ReadArtifact, Empty, OBSERVER, forwarded=True)
ARTIFACT_DIGEST = Method("artifact.digest", ArtifactStart, StartDigest, OBSERVER, forwarded=True)
ARTIFACT_REMOVE = Method("artifact.remove", ById, Artifact, OPERATOR, forwarded=True)
