"""Following one input to the end of its turn, with prompts in line and Ctrl-C as stop."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Final

from attrs import evolve

from meshd import connect
from meshd.cli.options import mind_flag
from meshd.cli.terminal import output
from meshd.cli.terminal.transcript import display
from meshd_nodes.client.blocking import Mesh
from meshd_nodes.client.conversation import RetriedRequest
from meshd_nodes.client.events import Events
from meshd_nodes.client.run import new_id
from meshd_nodes.face.pending import (
    ALLOW,
    ALLOW_FOR_AN_HOUR,
    DENY,
    PendingCall,
    answer,
    hold_notifications,
)
from meshd_nodes.face.text.approvals import describe
from meshd_nodes.face.view import View, apply
from meshd_nodes.platforms import host
from meshd_protocol import methods
from meshd_protocol.conversation import events
from meshd_protocol.conversation.requests import Drop, Saved, Send, StopTurn, Subscribe, TurnState
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Problem
from meshd_protocol.methods import Method, Request
from meshd_protocol.text import one_line

_DECISIONS: Final = {"y": ALLOW, "yes": ALLOW, "h": ALLOW_FOR_AN_HOUR, "n": DENY, "no": DENY}
_PASTE_GAP: Final = 0.1  # Lines that come within this many seconds are one answer.


def is_attended() -> bool:
    """Whether a person reads what is printed, and can type an answer."""
    return _has_keyboard() and sys.stdout.isatty()


def _has_keyboard() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and not output.as_json


def follow_turn(method: Method[Request, Saved], request: Request, id: str, mind: str) -> int:
    """Send a request that queues the input `id`, and show its turn. Returns the exit status."""
    with connect() as mesh:
        return TurnFollower(mesh, mind, id).follow(method, request)


class TurnFollower:
    """Sends one input to a Mind, and shows its turn in this terminal until the turn ends.

    It waits out a dropped link. The first Ctrl-C takes the input back or stops its turn, and a
    second one leaves at once. If stdin is a terminal, approvals are asked for there. So is the
    answer to a model's question, and then that answer's turn is followed too.
    """

    def __init__(self, mesh: Mesh, mind: str, id: str) -> None:
        self._mesh = mesh
        self._mind = mind
        self._id = id
        self._conversation = self._turn = self._stopped_by = ""
        self._view = View()
        self._saved = threading.Event()
        self._stale = False
        self._interrupted = self._said_queued = False
        self._announced: set[str] = set()
        self._prompts = _has_keyboard()
        self._prompted: PendingCall | None = None
        self._input: events.Input | None = None
        self._awaits_answer = False  # The turn has ended with a question.
        self._typed: list[bytes] | None = None  # Of that answer, while its prompt stands.
        self._keyboard = threading.Thread(target=self._read_answers, daemon=True)
        self._display = display()

    def follow(self, method: Method[Request, Saved], request: Request) -> int:
        """Send the input and show its turn. Returns 0 if it is done, 130 after Ctrl-C, else 1."""
        mesh, body = self._mesh, method.dump_request(request)
        signal.signal(signal.SIGINT, self._interrupt)
        try:
            sending = mesh.act(RetriedRequest, mesh.session, method.name, body, self._mind)
            for _, news in mesh.events([sending]):
                if news:
                    self._tell_link(news["stale"])
            saved = method.load_reply(sending.result())
            self._conversation = saved.conversation
            self._saved.set()
            ended = self._follow_from(saved.seq)
        except MeshError as error:
            if error.code != Code.NO_DAEMON:
                raise
            again = f"To learn how it ended, repeat the command with --id {self._id}"
            raise MeshError(error.code, f"{error} {again}") from None
        finally:
            self._display.pause(True)
        self._sum_up(ended)
        if ended.state is TurnState.DONE:
            return 0
        return 130 if self._interrupted else 1

    def _follow_from(self, seq: int) -> events.Ended:
        if self._prompts:  # Its questions need no desktop notification.
            hold_notifications(self._mesh, self._conversation)
        request = Subscribe(self._conversation, after=seq - 1, last=0)
        with Events(self._mesh, request, self._mind) as subscription:
            return self._show_events(subscription)

    def _show_events(self, subscription: Events) -> events.Ended:
        """Show the events of the input and its turn, up to the one that ends it."""
        for event in subscription:
            view = self._view = apply(self._view, event)
            if self._awaits_answer and not view.head.inquiry:  # Perhaps from another Face.
                self._close_inquiry()
                if isinstance(event, events.Halted):
                    self._stopped_by = "" if self._interrupted else event.who
                    return events.Ended(state=TurnState.STOPPED, text="")
                self._id = event.message
            if isinstance(event, events.Input) and event.message == self._id:
                self._input = event
            if isinstance(event, events.Taken) and event.message == self._id:
                self._turn = event.turn
            if isinstance(event, events.Halted) and self._turn and not self._interrupted:
                self._stopped_by = event.who
            if isinstance(event, events.Reachable):
                self._tell_link(event.stale)
            if event.message == self._id or (self._turn and event.turn == self._turn):
                if output.as_json:
                    output.emit(subscription.plain)
                for item in () if output.as_json else view.changed:
                    self._display.show(item)
                if isinstance(event, events.Ended):
                    asks = view.head.inquiry and event.state is TurnState.DONE
                    self._awaits_answer = bool(asks and is_attended())
                    if not self._awaits_answer:
                        return event
            if isinstance(event, events.Dropped) and event.message == self._id:
                return self._never_ran(Code.CANCELLED, event.reason)
            if view.current and self._id in view.head.held:
                resume = f"meshd queue {self._conversation}{mind_flag(self._mind)} --resume"
                return self._never_ran(
                    Code.BUSY, f"A stop has paused the queue. To go on: {resume}"
                )
            if view.current and self._awaits_answer:
                self._open_inquiry()
            elif view.current and self._turn:
                self._show_questions()
            elif view.current:
                self._say_queued()
        raise MeshError(Code.FAILED, "The Mind ended the subscription before the turn ended.")

    def _never_ran(self, code: Code, why: str) -> events.Ended:
        """Make up the ending of an input that was dropped or held, and so has no turn."""
        error = MeshError(code, f"The input has not run. {why}")
        where = {"type": "ended", "conversation": self._conversation, "seq": self._view.head.seq}
        state = "dropped" if code is Code.CANCELLED else "held"
        if output.as_json:
            output.emit({**where, "state": state, "text": "", "error": error.as_dict()})
        return events.Ended(state=TurnState.STOPPED, text="", error=Problem.of(error))

    def _sum_up(self, ended: events.Ended) -> None:
        if output.as_json:
            return
        if ended.state is not TurnState.DONE:
            by = one_line(f" by {self._stopped_by}") if self._stopped_by else ""
            output.tell(f"meshd: {ended.error.message if ended.error else f'Stopped{by}.'}")
        if sys.stderr.isatty() and ended.state is not TurnState.FAILED:
            more = one_line(f"meshd ask --in {self._conversation}{mind_flag(self._mind)}")
            print(f"\x1b[2m{ended.spent.text}. To go on: {more} …\x1b[0m", file=sys.stderr)

    def _tell_link(self, stale: bool) -> None:
        self._stale = stale
        away = "is out of reach. The turn goes on there, and this waits for the link."
        self._display.say(f"meshd: {self._mind or 'the Mind'} {away if stale else 'is back.'}")

    def _say_queued(self) -> None:
        if self._view.head.in_turn and not self._said_queued:
            self._said_queued = True
            joins = any(e.interject for e in self._view.head.queue if e.message == self._id)
            fate = (
                "It joins the running turn at its next step."
                if joins
                else "It waits for the turn that is running."
            )
            self._display.say(f"meshd: Saved. {fate}")

    def _show_questions(self) -> None:
        questions = self._view.head.questions
        if self._prompted and self._prompted.question not in questions:
            self._prompted = None
            output.tell("")
            self._display.pause(False)
        self._announced &= {question.id for question in questions}
        for question in questions:
            if not (self._prompted or question.id in self._announced):
                self._announced.add(question.id)
                self._put(PendingCall.of_question(question, self._mind))

    def _put(self, call: PendingCall) -> None:
        """Show a pending call, and prompt for an answer if there is a keyboard."""
        if not self._prompts:
            how = "  meshd approve {0}    meshd deny {0}".format(output.as_word(call.id))
            self._display.say(f"{describe(call)}\n{how}")
            return
        self._display.pause(True)
        host.discard_typed()  # What was typed before it was shown is no answer.
        output.tell(describe(call))
        self._prompted = call
        self._prompt(call)
        self._listen()

    def _listen(self) -> None:
        if not self._keyboard.ident:
            self._keyboard.start()

    def _open_inquiry(self) -> None:
        if self._typed is None:
            self._display.pause(True)
            host.discard_typed()
            self._prompt_for_answer()
            self._listen()

    def _close_inquiry(self) -> None:
        if self._typed is not None:
            output.tell("")
            self._display.pause(False)
        self._awaits_answer, self._typed = False, None

    def _prompt_for_answer(self) -> None:
        self._typed = []
        print("Your answer: ", end="", file=sys.stderr, flush=True)

    def _send_answer(self, lines: list[bytes]) -> None:
        """Send it with the mode and the budgets of the input that led to the question."""
        assert self._input
        if text := b"".join(lines).decode(errors="replace").strip():
            first, mesh = self._input, self._mesh
            send = Send(new_id(), text, self._conversation, mode=first.mode, attended=True)
            send = evolve(send, tokens=first.tokens, seconds=first.seconds)
            try:
                mesh.send_until_answered(methods.MIND_SEND, send, self._mind, reached=True)
                return
            except MeshError as error:
                output.tell(f"meshd: {error}")
        if self._typed is lines:
            self._prompt_for_answer()

    def _prompt(self, call: PendingCall) -> None:
        hour = ", or such calls for an [h]our" if call.may_last else ""
        print(f"Allow it? [y]es, [n]o{hour}: ", end="", file=sys.stderr, flush=True)

    def _read_answers(self) -> None:
        """In a thread of its own: answer what is prompted for with each line that is typed."""
        while (line := os.read(0, 1024)) or os.isatty(0):  # Ctrl-D is no hang-up.
            if line and (typed := self._typed) is not None:
                typed.append(line)
                if len(typed) == 1:
                    sending = threading.Timer(_PASTE_GAP, self._send_answer, [typed])
                    sending.daemon = True
                    sending.start()
            if not (call := self._prompted):
                continue
            decision = _DECISIONS.get(line.decode(errors="replace").strip().lower())
            if decision in call.decisions:
                try:
                    self._mesh.send(*answer(call, decision, via="cli"))
                    continue
                except MeshError as error:
                    output.tell(f"meshd: {error}")
                    if error.code == Code.CONFLICT and call.pending.basis:
                        continue  # A fresh question follows.
            if self._prompted is call:
                self._prompt(call)

    def _interrupt(self, *_: object) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        self._interrupted = True
        threading.Thread(target=self._stop, daemon=True).start()

    def _stop(self) -> None:
        """Take the input out of the queue, or if it has left the queue, stop its turn."""
        if self._stale:
            self._display.say("meshd: The stop waits for the link. Ctrl-C again leaves without it.")
        self._saved.wait()
        mesh, mind = self._mesh, self._mind
        try:
            drop = Drop(self._conversation, self._id)
            mesh.send_until_answered(methods.MIND_DROP, drop, mind, reached=True)
        except MeshError:
            stop = StopTurn(self._conversation, self._turn or self._id)
            with suppress(MeshError):
                mesh.send_until_answered(methods.MIND_STOP, stop, mind, reached=True)
