"""The form that adds or edits a schedule."""

import shlex
from collections.abc import Sequence
from typing import Any, ClassVar, Final

from attrs import evolve

from meshd_nodes.client.requests import run_arguments
from meshd_nodes.face.forms import common, times
from meshd_nodes.face.forms.fields import Field, Option, Typed, Values, choice, toggles
from meshd_nodes.face.forms.form import Accepted, Editor
from meshd_nodes.face.text.values import duration, setting
from meshd_nodes.timing import interval_text
from meshd_protocol import methods
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.links import Empty
from meshd_protocol.tools import Run
from meshd_protocol.wire.convert import ShapeError, structure
from meshd_protocol.workflows.schedules import AddSchedule, BySchedule, EditSchedule, Plan

_KINDS: Final = [
    Option("question", "Ask the model"),
    Option("command", "Run a command"),
    Option("monitor", "Run a command, and tell me of a change"),
]
_RUN_AS: Final = [Option("", "A shell line"), Option("argv", "A program and its words, no shell")]
_SHOWN_ARGUMENTS: Final = ("command", "argv", "cwd", "env", "timeout")


class ScheduleForm(Editor[Plan]):
    noun, record = "schedule", Plan
    aliases: ClassVar = {"argv": "command"}
    blank: ClassVar = {"what": "question", **times.BLANK}

    async def fields(self, values: Values) -> list[Field]:
        lookup, what = self.lookup, values.get("what")
        kinds = choice("what", "What", values, _KINDS)
        if lookup.mind != "local":
            why = f"Only {lookup.mind} itself can schedule a command there."
            kinds = evolve(choice("what", "What", values, _KINDS[:1]), help=why)
        stored = (
            await lookup.ask(methods.SCHEDULE_SHOW, BySchedule(self.key, 0)) if self.key else None
        )
        if stored and stored.plan.target:
            why = "For a question alone, add another schedule."
            kinds = evolve(choice("what", "What", values, _KINDS[1:]), help=why)
        fields = [
            Field("name", "Name", example="backup", code=True),
            kinds,
            *(await self._command_fields(values) if what != "question" else ()),
            *(await self._question_fields(values) if what != "command" else ()),
            *times.fields(values, stored),
        ]
        return sorted(fields, key=lambda each: each.rare)

    async def stored(self) -> Plan:
        return (await self.request(methods.SCHEDULE_SHOW, BySchedule(self.key, 0))).plan

    def values_of(self, record: Plan) -> Values:
        args, timeout = record.args, record.args.get("timeout") or 0
        env = (f"{shlex.quote(k)}={shlex.quote(v)}" for k, v in args.get("env", {}).items())
        return {
            "name": record.name,
            "what": "monitor" if record.monitor else "command" if record.target else "question",
            "target": record.target,
            "command": args.get("command") or shlex.join(args.get("argv", ())),
            "run_as": "argv" if args.get("argv") else "",
            "cwd": args.get("cwd", ""),
            "env": "\n".join(env),
            "timeout": f"{timeout:f}".rstrip("0") if timeout % 1 else interval_text(int(timeout)),
            "ask": record.ask,
            "conversation": record.conversation,
            "mode": record.mode or "",
            "model": record.model,
            **times.values_of(record),
        }

    def read(self, values: Values, typed: Typed, before: Plan | None) -> Plan:
        name, what = typed.line("name", common.NO_NAME), typed.line("what")
        target, ask, args = "", "", {}
        if what != "question":
            target = typed.line("target", "Choose a device, or a tag such as @all.")
            args = _arguments(typed, before.args if before else {})
        if what != "command":
            ask = typed.text("ask", "Say what to ask." if what == "question" else "")
        plan = evolve(
            before or Plan(name, every=1, ask="any"),
            name=name,
            target=target,
            args=args,
            monitor=what == "monitor",
            ask=ask,
            conversation=ask and typed.line("conversation"),
            mode=common.mode(typed) if ask else None,
            model=ask and typed.line("model"),
        )
        return times.read(typed, plan)

    def culprit(self, error: MeshError, values: Values, fields: Sequence[Field]) -> str:
        if not isinstance(error, ShapeError) and values.get("what") != "question":
            if error.code == Code.UNKNOWN_PEER:
                return "target"
            if error.code in (Code.DENIED, Code.NOT_FOUND, Code.NO_SANDBOX):
                others = [each for each in fields if each.name in ("cwd", "conversation", "model")]
                return super().culprit(error, values, others) or "command"
        return super().culprit(error, values, fields)

    async def save(self, id: str, record: Plan, before: Plan | None) -> Accepted:
        if before:
            detail = await self.request(methods.SCHEDULE_EDIT, EditSchedule(record, before))
        else:
            detail = await self.request(methods.SCHEDULE_ADD, AddSchedule(id, record))
        return Accepted(f"Saved {record.name}.", "schedule", record.name, " ".join(detail.warnings))

    async def _command_fields(self, values: Values) -> list[Field]:
        hands, target = await self.lookup.hands(), values.get("target", "").strip()
        listed = await self.lookup.ask(methods.PEERS, Empty()) if hands[1:] else None
        tags = {"@all", *(f"@{t}" for peer in listed.peers for t in peer.tags)} if listed else set()
        targets = toggles(target, [*hands, *sorted(tags)])
        folders = await self.lookup.paths(target, values.get("cwd", "")) if target in hands else []
        first, env = "The first shared folder", 'One to a line, as in GREETING="hello there"'
        return [
            Field("target", "On", example="device", options=targets, code=True, steers=True),
            Field("command", "Command", "text", example="./backup.sh", code=True),
            choice("run_as", "Run as", values, _RUN_AS, rare=True),
            Field("cwd", "Folder", "line", "", first, folders, code=True, steers=True, rare=True),
            Field("env", "Environment", "text", env, code=True, rare=True),
            Field("timeout", "Timeout", example="None, or such as 10m", code=True, rare=True),
        ]

    async def _question_fields(self, values: Values) -> list[Field]:
        is_monitor = values.get("what") == "monitor"
        help = "Asked at each change. With none, you get a notification." if is_monitor else ""
        places = [Option("", "A new one each time"), *await self.lookup.conversations()]
        return [
            Field("ask", "Question", "text", help),
            choice("conversation", "Conversation", values, places, rare=True),
            evolve(common.mode_field(values), rare=True),
            await common.model_field(self.lookup, values),
        ]


def _arguments(typed: Typed, before: dict[str, Any]) -> dict[str, Any]:
    """Those of the tool `run`, with all of `before` that the form does not show."""
    line = typed.text("command", "Give the command to run.")
    shell = not typed.line("run_as")
    shown = run_arguments(
        line if shell else typed.parsed("command", _words),
        shell=shell,
        cwd=typed.line("cwd"),
        env=typed.parsed("env", lambda text: dict(map(setting, _words(text)))),
        timeout=typed.optional("timeout", duration),
    )
    args = {key: value for key, value in before.items() if key not in _SHOWN_ARGUMENTS} | shown
    structure(args, Run)  # The Mind's refusal would name no field.
    return args


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("A quote is not closed, or it ends in a backslash. Mend that.") from None
