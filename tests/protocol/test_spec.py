"""The tables in spec/ say what the code does. A failure shows the rows that are missing."""

import json
import re
from enum import EnumType
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import attrs

from meshd_protocol import handover
from meshd_protocol.conversation import events, requests, state
from meshd_protocol.conversation.events import EVENTS, Event
from meshd_protocol.conversation.requests import NEXT_TURN
from meshd_protocol.crypto import pairing
from meshd_protocol.errors import Code
from meshd_protocol.messages import (
    admin,
    approvals,
    changes,
    enrolment,
    forwards,
    links,
    runs,
    storage,
)
from meshd_protocol.methods import METHODS
from meshd_protocol.states import NEXT, State
from meshd_protocol.wire import frames
from meshd_protocol.workflows import (
    agents,
    artifacts,
    candidates,
    missions,
    notes,
    projects,
    schedules,
    specs,
    teams,
)
from tests.devices import ROOT

SPEC = "\n".join(page.read_text() for page in sorted((ROOT / "spec").glob("*.md")))
TYPES = {str: "str", int: "int", float: "float", bool: "bool", bytes: "bin", Any: "any"}


def rows(*headings):
    """The rows of all the tables whose first columns have these headings, without backticks."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", SPEC, re.MULTILINE):
        head, _, *body = (
            [cell.strip() for cell in line.replace("`", "").strip("|").split("|")]
            for line in table.splitlines()
        )
        if tuple(head[: len(headings)]) == headings:
            found += [tuple(row[: len(headings)]) for row in body]
    return found


def type_text(declared):
    origin, parts = get_origin(declared), get_args(declared)
    if origin is Literal:
        return "/".join(parts)
    if origin is list:
        return f"[{type_text(parts[0])}]"
    if origin is dict:
        return "map"
    if NoneType in parts:
        return f"{type_text(parts[0])}?"
    return "state" if isinstance(declared, EnumType) else TYPES.get(declared) or declared.__name__


def field_text(field):
    text, default = f"{field.name}: {type_text(field.type)}", field.default
    if default is attrs.NOTHING:
        return text
    default = default.factory() if isinstance(default, attrs.Factory) else default
    default = {} if attrs.has(type(default)) else default
    shown = "nil" if default is None else json.dumps(default, default=bytes.decode)
    return f"{text} = {shown}"


def record_rows(*modules):
    return [
        (name, ", ".join(map(field_text, attrs.fields(record))))
        for module in modules
        for name, record in vars(module).items()
        if isinstance(record, type) and attrs.has(record) and record.__module__ == module.__name__
    ]


def method_row(method):
    sender = method.audience.value + (", forwarded" if method.forwarded else "")
    return method.name, method.request.__name__, method.reply.__name__, sender


def test_the_states_and_their_transitions_are_those_of_the_code():
    tabled = {state: set(re.findall(r"\w+", next)) for state, next in rows("Run state", "Next")}
    assert tabled == {state: NEXT.get(state, set()) for state in State}


def test_the_states_of_a_turn_and_its_events_are_those_of_the_code():
    tabled = {state: set(re.findall(r"\w+", next)) for state, next in rows("Turn state", "Next")}
    assert tabled == NEXT_TURN
    shared = len(attrs.fields(Event))
    assert set(rows("Event", "Fields")) == {
        (name, ", ".join(map(field_text, attrs.fields(event)[shared:])))
        for name, event in EVENTS.items()
    }
    records = record_rows(requests, events, state)
    names = {event.__name__ for event in EVENTS.values()} | {"Event"}
    assert not {row for row in records if row[0] not in names} - set(rows("Record", "Fields"))


def test_every_method_is_tabled_and_no_other():
    assert sorted(name for (name,) in rows("Method")) == sorted(METHODS)
    in_full = rows("Method", "Request", "Reply", "Sender")
    assert in_full
    assert in_full == [method_row(METHODS[name]) for name, *_ in in_full]


def test_every_error_code_is_tabled_and_no_other():
    assert {code for (code,) in rows("Error code")} == set(Code)


def test_the_kinds_of_frame_are_those_of_the_code():
    tabled = {name: int(number) for number, name in rows("Kind", "Frame")}
    assert tabled == {name: getattr(frames, name) for name in tabled}
    assert sorted(tabled.values()) == [*range(frames.MORE + 1)]


def test_every_record_is_tabled_with_its_fields():
    assert not set(record_rows(admin, approvals, enrolment, forwards, links, runs, pairing)) - set(
        rows("Record", "Fields")
    )


def test_the_records_of_changes_and_storage_are_tabled():
    assert not set(record_rows(changes, storage)) - set(rows("Record", "Fields"))


def test_what_a_daemon_hands_over_is_tabled():
    assert not set(record_rows(handover)) - set(rows("Record", "Fields"))


def test_the_records_of_long_work_are_tabled():
    names = {event.__name__ for event in EVENTS.values()}
    records = record_rows(specs, missions, notes, projects, teams, candidates, agents)
    assert not {row for row in records if row[0] not in names} - set(rows("Record", "Fields"))


def test_the_records_of_schedules_and_artifacts_are_tabled():
    assert not set(record_rows(schedules, artifacts)) - set(rows("Record", "Fields"))
