"""Following the open conversation: events go through `apply`, and what changed is drawn again."""

import json
from functools import partial
from typing import Final

import anyio

from meshd_nodes.client.events import AsyncEvents
from meshd_nodes.face.excerpts import Excerpt, Part, locate
from meshd_nodes.face.pending import PendingCall, pending_in_inboxes
from meshd_nodes.face.text.blocks import settled_length
from meshd_nodes.face.text.cuts import cut
from meshd_nodes.face.text.states import turn_state
from meshd_nodes.face.text.tasks import progress, task_lines
from meshd_nodes.face.text.turns import MindClock, retry, waiting
from meshd_nodes.face.view import Item, ModelAnswer, TaskChange, View, apply
from meshd_nodes.face.web.markup import Content, h
from meshd_nodes.face.web.pages import transcript
from meshd_nodes.face.web.pages.approvals import card
from meshd_nodes.face.web.pages.models import ModelPicker
from meshd_nodes.face.web.parts import (
    asking_button,
    badge,
    button,
    doing,
    empty,
    long_text,
    options,
    problem,
    route,
)
from meshd_nodes.face.web.prose import markdown
from meshd_nodes.face.web.screen import Screen
from meshd_protocol import methods
from meshd_protocol.conversation.events import Input
from meshd_protocol.conversation.requests import MODES, Question, TurnState
from meshd_protocol.crypto.digests import terms
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.approvals import ListApprovals

_REPORTS: Final = {"mission": "mission", "candidates": "candidates", "team": "team_run"}


def send_button(label: str = "Send") -> Content:
    return h("button.primary", label, id="send")


def question_terms(question: Question) -> str:
    """A digest of a question's card and of the Hand that an answer would be signed for."""
    return terms(question.hand + question.device, question.pending)


def _standing(view: View) -> object:
    return view.head.state, len(view.head.questions), bool(view.head.inquiry)


class ConversationFollower:
    """Keeps the slots of the chat page current with one conversation.

    After the first frame it sends only the items that an event has changed.
    """

    def __init__(self, screen: Screen, models: ModelPicker, mind: str, id: str, part: Part) -> None:
        self._models = models
        self._screen = screen
        self._mind, self._id, self._part = mind, id, part
        self._to = {"mind": mind, "conversation": id}
        self._entries = transcript.Entries(screen, mind, id)
        self._found: Excerpt | None = None
        self._clock = MindClock()
        self._view = View()
        self._listed: list[PendingCall] = []
        self._settled: str | None = None  # The start of the draft, which need not be drawn again.

    async def follow(self) -> None:
        try:
            await self._follow()
        except MeshError as error:
            if error.code == Code.NOT_FOUND:  # It was deleted.
                self._view = View()
                for slot in ("draft", "head", "questions", "tasks", "queue"):
                    self._screen.fill(slot, None)
                new = h("a.button", "New conversation", href=route("chat", mind=self._mind))
                gone = empty("This conversation is deleted, or never was here", new)
                return self._screen.fill("transcript", h("div", gone, id="gone"))
            raise

    async def tick(self) -> None:
        """Keep counting how long the turn has waited."""
        while True:
            await anyio.sleep(1)
            if self._view.head.in_turn:
                self._screen.fill("working", self._working)

    async def questions(self) -> Content:
        """What the turn asks of the person, after a look at what this device may approve."""
        if self._view.head.questions:
            inboxes = await self._screen.mesh.send(methods.APPROVALS, ListApprovals(polling=True))
            self._listed = pending_in_inboxes(inboxes.hands)
        return self._questions()

    async def _follow(self) -> None:
        screen, view = self._screen, View()
        self._found, wanted = await locate(screen.mesh, self._mind, self._id, self._part)
        with AsyncEvents(screen.mesh, wanted, self._mind) as events:
            async for event in events:
                self._clock.note(event)
                before, view = view, apply(view, event)
                if view.current:
                    self._view = view
                    self._draw(before)
                elif view.stale:
                    away = f"{self._mind} is out of reach. Its work goes on, and this waits for it."
                    screen.fill("transcript-problem", problem(away))
                    if self._view.current:
                        screen.fill("head", partial(self._head, stale=True))

    def _draw(self, before: View) -> None:
        screen, view, found = self._screen, self._view, self._found
        if not before.current:
            screen.mended("transcript")
        if not found or found.reaches_end:
            self._draw_transcript(before)
        elif not before.current:
            screen.fill("transcript", partial(self._whole, found.view))
            screen.fill("draft", self._later)
        screen.fill("working", self._working)
        if view.head is not before.head or not before.current:
            screen.fill("head", self._head)
            screen.fill("questions", self._questions)
            screen.fill("tasks", self._tasks)
            screen.fill("queue", self._queue)
            screen.fill("controls", self._controls)
            self._models.show(view.head.model)
            screen.fill("announcement", f"Turn: {turn_state(view.head.summary())}.")
        if before.current and _standing(view) != _standing(before):
            screen.site.refresh()  # For the lists beside it.

    def _draw_transcript(self, before: View) -> None:
        screen, view = self._screen, self._view
        if not before.current:
            self._settled = None
            screen.fill("transcript", partial(self._whole, view))
        else:
            for item in view.changed:
                is_draft = isinstance(item, ModelAnswer) and item.state in ("streaming", "void")
                if not (is_draft or isinstance(item, TaskChange)):
                    screen.put("transcript", transcript.entry_id(item), partial(self._entry, item))
        if view.draft is not before.draft or not before.current:
            self._draw_draft(view.draft.text if view.draft else "")

    def _draw_draft(self, text: str) -> None:
        """Draw the answer that is streaming. Its whole blocks are sent only once."""

        def put(start: int, end: int) -> None:
            id = f"draft-{start}"
            self._screen.put("draft", id, lambda: h("div.prose", markdown(text[start:end]), id=id))

        if self._settled is None or not (text and text.startswith(self._settled)):
            self._settled = ""
            self._screen.fill("draft", None)
        start = len(self._settled)
        if (end := start + settled_length(text[start:])) > start:
            put(start, end)
            self._settled = text[:end]
        if text:
            put(end, len(text))

    def _whole(self, view: View) -> Content:
        more = self._with(last=self._part.last * 3)
        return (
            view.after > 0 and h("a.button.earlier", "Show earlier", href=more, id="earlier"),
            [self._entry(item) for item in view.items if item is not view.draft],
        )

    def _entry(self, item: Item) -> Content:
        return self._entries.draw(item, is_match=bool(self._found and self._found.is_match(item)))

    def _later(self) -> Content:
        more = h("a.button", "Show later", href=self._with(later=self._part.later * 3), id="later")
        end = h("a.button", "Go to the end", href=self._with(at=0, last=0, later=0), id="to-end")
        return h("p.more", "The conversation goes on.", more, end)

    def _with(self, **changed: int) -> str:
        return route("chat", **{**self._screen.location.parameters, **changed})

    def _working(self) -> Content:
        words = waiting(self._view, self._clock.now())
        return words and h("p.working", words)

    def _head(self, *, stale: bool = False) -> Content:
        head = self._view.head
        changes = self._screen.operator and not head.root
        setting = doing("chat.mode", **self._to)
        mode = h("select", options(MODES, head.mode), id="mode", aria_label="Mode", **setting)
        used = f"{head.context:,} of {head.window:,} tokens of context in use"
        parent = route("chat", mind=self._mind, id=head.root)
        diff = route("changes", mind=self._mind, id=head.id)
        title, edit = head.title or "Untitled", route("storage", mind=self._mind, id=head.id)
        editable = h("a", title, href=edit, title="Rename or delete")
        return h("h1", editable if changes else title), h(
            "div.standing",
            badge(turn_state(head.summary(), stale=stale)),
            self._mind != "local" and h("span.mind", f"on {self._mind}"),
            head.root and h("a", "part of a conversation", href=parent),
            mode if changes else h("span", f"{head.mode} mode"),
            h("span.spent", head.spent.text),
            head.window > 0
            and h("progress", value=head.context, max=head.window, title=used, aria_label=used),
            self._report("a", "Report") or (not head.root and h("a", "Diff", href=diff)),
            changes and button("Compact", "chat.compact", "quiet", **self._to),
        )

    def _questions(self) -> Content:
        head = self._view.head
        report = not head.in_turn and self._report("a.button", "Open the report")
        return [*map(self._question, head.questions)], self._options(), self._retry(), report

    def _report(self, tag: str, label: str) -> Content:
        head = self._view.head
        name = _REPORTS.get(head.workflow)
        return name and h(tag, label, href=route("work", mind=self._mind, **{name: head.id}))

    def _retry(self) -> Content:
        """composer.js sends it as it does typed input, with the model that is chosen."""
        if not (self._screen.operator and (again := retry(self._view))):
            return None
        input = json.dumps({"id": again.id, "text": again.text, "retry": True})
        return h("button", "Retry", id="retry", type="button", data_input=input)

    def _options(self) -> Content:
        inquiry = self._view.head.inquiry
        if not (inquiry and self._screen.operator):
            return None
        chosen = [button(each, "chat.choose", **self._to, text=each) for each in inquiry.options]
        return h("div.options", chosen, h("p.note", "Waiting for your answer."), id="options")

    def _tasks(self) -> Content:
        tasks = self._view.head.tasks
        if not (lines := task_lines(tasks)):
            return None
        done = len(tasks.done)
        listed = [h("li.done" if n < done else "li", line) for n, line in enumerate(lines)]
        summary = h("summary", " · ".join([progress(tasks), *tasks.to_do[:1]]))
        return h("details", summary, h("ul", listed), id="task-list")

    def _question(self, question: Question) -> Content:
        call = PendingCall.of_question(question, self._mind, self._listed)
        answering = "chat.answer", {"mind": self._mind, "terms": question_terms(question)}
        elsewhere = f"This device is not an approver there. Answer it on {call.peer}."
        return card(self._screen, call, answering, call.note if call.answerable else elsewhere)

    def _queue(self) -> Content:
        head = self._view.head
        resume = self._screen.operator and button("Resume", "chat.resume", **self._to)
        paused = bool(head.held) and h("div.queued", h("span", "A stop paused the queue."), resume)
        return paused, [*map(self._queued, head.queue)]

    def _queued(self, input: Input) -> Content:
        held = input.message in self._view.head.held
        start, rest = cut(input.text, 3, 300)
        sure = f"Remove this from the queue? {' '.join(start.split())}{rest and f' … ({rest})'}"
        names = ", ".join([*(image.name for image in input.images), *input.files])
        drop = asking_button("Remove", sure, "chat.drop", "quiet", **self._to, value=input.message)
        return h(
            "div.queued",
            badge("held" if held else "queued", "interjects" if input.interject else ""),
            h(
                "div.words",
                long_text(input.text, lines=1, characters=80),
                h("p.note", names),
            ),
            self._screen.operator and drop,
            id=f"queued-{input.message}",
        )

    def _controls(self) -> Content:
        head = self._view.head
        stop = doing("chat.stop", **self._to, value=head.turn)
        if head.inquiry and not head.in_turn:
            return h("button", "Stop", id="withdraw", type="button", **stop), send_button("Answer")
        if not head.in_turn:
            return send_button()
        stopping = head.state is TurnState.STOPPING
        label, joins = "Stopping…" if stopping else "Stop", "Join the turn at its next step"
        return (
            h("button.danger", label, id="stop", type="button", disabled=stopping, **stop),
            h("button", "Interject", id="interject", title=joins),
            send_button("Queue"),
        )
