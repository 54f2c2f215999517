"""What a form is: its draft, its fields, the request that it becomes, and how it is refused."""

import json
import re
from collections.abc import Sequence
from typing import ClassVar, Final, Generic, Literal, TypeVar

from attrs import Factory, evolve, frozen

from meshd_nodes.client.run import new_id
from meshd_nodes.face.forms.fields import Field, Typed, Values
from meshd_nodes.face.forms.lookup import Lookup
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.methods import Method, Reply, Request
from meshd_protocol.wire.convert import ShapeError, structure, unstructure

R = TypeVar("R")

RESUMED: Final = "This is your draft from earlier."


@frozen
class Which:
    """Names a form. Each has a draft of its own."""

    form: str
    mind: str = "local"
    key: str = ""  # What it edits or gives a task to. Empty for something new.


@frozen
class Draft:
    """All that a Face keeps of a form until it is accepted, also over a reload."""

    id: str  # Of its request, so that sending it again starts nothing more.
    values: Values
    before: str = ""  # The record that it edits, in JSON, as it was when it was read.
    given: Values = Factory(dict)  # What was filled in for the person.


@frozen
class Accepted:
    """What to tell the person, and what to show them next."""

    say: str
    # With `nothing`, the form stays open and shows `say`.
    opens: Literal["conversation", "mission", "candidates", "schedule", "list", "nothing"]
    key: str = ""
    warning: str = ""


@frozen
class Refused:
    """Why a form was not accepted, and the draft to go on with."""

    draft: Draft
    message: str = ""  # What is about no one field.
    problems: dict[str, str] = Factory(dict)  # By field.


class Form:
    """One form on one Mind. Faces call `begin`, `fields` and `submit`."""

    verb: ClassVar[str] = "Start"
    heading: ClassVar[str]  # With {} for the key.
    blank: ClassVar[Values] = {}
    aliases: ClassVar[dict[str, str]] = {}  # From the fields of its request to its own.

    def __init__(self, key: str, lookup: Lookup) -> None:
        self.key = key
        self.lookup = lookup

    @classmethod
    def title(cls, key: str) -> str:
        return cls.heading.format(key)

    async def begin(self, given: Values) -> Draft:
        """A new draft, with `given` filled in. A Face gives the person's `zone` too."""
        return Draft(new_id(), self.blank | given, given=given)

    @classmethod
    def continues(cls, draft: Draft, given: Values) -> bool:
        """Whether an earlier draft is still about the same thing, when `given` is filled in."""
        return True

    async def fields(self, values: Values) -> list[Field]:
        """The fields to show for these values. It never fails for want of the Mind."""
        raise NotImplementedError

    async def send(self, draft: Draft) -> Accepted:
        raise NotImplementedError

    async def submit(self, draft: Draft) -> Accepted | Refused:
        try:
            return await self.send(draft)
        except MeshError as error:
            return await self.refusal(draft, error)

    async def refusal(self, draft: Draft, error: MeshError) -> Refused:
        message = error.message
        if error.code == Code.CONFLICT and draft.id in message:
            earlier = "An earlier try got through, as the form stood then."
            again = f"Press {self.verb} again only if you want a second one."
            return Refused(evolve(draft, id=new_id()), f"{earlier} {again}")
        if error.code in (Code.LINK_LOST, Code.NO_DAEMON):
            return Refused(draft, f"{message} Press {self.verb} again: it will not be done twice.")
        fields = {each.name: each for each in await self.fields(draft.values)}
        if (name := self.culprit(error, draft.values, [*fields.values()])) not in fields:
            return Refused(draft, message)
        if isinstance(error, ShapeError) and error.location:
            message = message.replace(f"'{error.location[-1]}' ", f"{fields[name].label} ", 1)
        elif error.code == Code.NOT_FOUND and not message.endswith("?"):
            message += " Name one that exists."
        return Refused(draft, problems={name: message})

    def culprit(self, error: MeshError, values: Values, fields: Sequence[Field]) -> str:
        """The field that an error is about, or nothing.

        An error from the Mind names no field, but it quotes the device, folder or name at fault.
        """
        if isinstance(error, ShapeError) and error.location:
            name = str(error.location[-1])
            return self.aliases.get(name, name)
        if error.code == Code.CONFLICT:
            return "name"
        said = error.message
        quoted = [
            (len(word), each.name)
            for each in fields
            if each.options or each.steers
            for word in re.split(r"[,:\n]", values.get(each.name, "")[:1000])
            if word.strip(" .") and re.search(rf"(?<!\w){re.escape(word.strip())}(?!\w)", said)
        ]
        return max(quoted, default=(0, ""))[1]

    async def request(self, method: Method[Request, Reply], request: Request) -> Reply:
        return await self.lookup.mesh.send(method, request, self.lookup.mind)


class Editor(Form, Generic[R]):
    """A form that adds a record, or with a key edits one, and overwrites nobody's change."""

    verb = "Save"
    noun: ClassVar[str]
    record: type[R]

    @classmethod
    def title(cls, key: str) -> str:
        return f"Edit the {cls.noun} {key}" if key else f"New {cls.noun}"

    async def stored(self) -> R:
        """The record that the key names. Raises `not_found`."""
        raise NotImplementedError

    def among(self, records: dict[str, R]) -> R:
        """For `stored`: the one that has the key as its name, in any case."""
        for name, record in records.items():
            if name.lower() == self.key.lower():
                return record
        raise MeshError(Code.NOT_FOUND, f"There is no {self.noun} '{self.key:.70}'.")

    def values_of(self, record: R) -> Values:
        raise NotImplementedError

    def read(self, values: Values, typed: Typed, before: R | None) -> R:
        """The record that was typed, with all of `before` that the form does not show."""
        raise NotImplementedError

    async def save(self, id: str, record: R, before: R | None) -> Accepted:
        raise NotImplementedError

    async def begin(self, given: Values) -> Draft:
        if not self.key:
            return await super().begin(given)
        record = await self.stored()
        return Draft(new_id(), given | self.values_of(record), _as_json(record))

    async def send(self, draft: Draft) -> Accepted:
        before = self._before(draft)
        typed = Typed(draft.values, self.values_of(before) if before else {})
        return await self.save(draft.id, self.read(draft.values, typed, before), before)

    async def refusal(self, draft: Draft, error: MeshError) -> Refused:
        if draft.before and error.code in (Code.CONFLICT, Code.NOT_FOUND):
            try:
                before, now = self._before(draft), await self.stored()
            except MeshError as cause:
                if cause.code != Code.NOT_FOUND:
                    return Refused(draft, cause.message)
                gone = f"The {self.noun} {self.key} was removed or renamed meanwhile."
                return Refused(evolve(draft, before=""), f"{gone} Save again to add it anew.")
            if before and now != before:
                values, notes = merged(self.values_of(before), draft.values, self.values_of(now))
                message = (
                    f"Not saved: the {self.noun} was changed elsewhere meanwhile. The form now has "
                    "those changes, and yours on top of them. Look it over, and save again."
                )
                return Refused(Draft(draft.id, values, _as_json(now)), message, notes)
        return await super().refusal(draft, error)

    def _before(self, draft: Draft) -> R | None:
        try:
            return structure(json.loads(draft.before), self.record) if draft.before else None
        except (ValueError, RecursionError, MeshError):
            raise MeshError(Code.INVALID, "This draft is damaged. Discard it.") from None


def merged(base: Values, mine: Values, theirs: Values) -> tuple[Values, dict[str, str]]:
    """My values on top of theirs, and a note for each field that they have changed."""
    values, notes = dict(mine), {}
    for name in base | theirs:
        old, new, typed = (each.get(name, "") for each in (base, theirs, mine))
        if new in (old, typed):
            continue
        if typed == old or name not in base:
            values[name], notes[name] = new, "This was changed elsewhere."
        else:
            notes[name] = f"Elsewhere this was changed to: {new or '(nothing)'}"
    return values, notes


def refilled(draft: Draft, given: Values) -> tuple[Draft, dict[str, str]]:
    """An earlier draft, for a form that is opened with `given` again. Nothing typed is replaced.

    Also returns a note for each field that is therefore out of date.
    """
    base = {name: draft.given.get(name, "") for name in given}
    values, _ = merged(base, draft.values, given)
    taken = {name: new for name, new in given.items() if values.get(name, "") == new}
    behind = [name for name, new in given.items() if name not in taken and new != base[name]]
    note = "You edited this before its source changed. To begin from that, discard the draft."
    return evolve(draft, values=values, given=draft.given | taken), dict.fromkeys(behind, note)


def _as_json(record: object) -> str:
    return json.dumps(unstructure(record))
