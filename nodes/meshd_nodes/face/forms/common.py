"""The fields that several forms have, each with how it is read."""

from typing import Final

from meshd_nodes.face.forms.fields import Field, Option, Typed, Values, choice, whole_number, wrong
from meshd_nodes.face.forms.lookup import Lookup
from meshd_nodes.face.text.modes import MEANINGS
from meshd_nodes.face.text.values import device_and_folder, duration
from meshd_protocol.conversation.requests import MODES, Mode, Send
from meshd_protocol.workflows.specs import Place

NO_PLACE: Final = "Choose a device and a folder, as in study:site."
NO_NAME: Final = "Give it a short name, of letters, digits, '.', '-' and '_'."
_MODES: Final = [
    Option("", "As the Mind is set"),
    *(Option(mode, f"{mode}: {MEANINGS[mode]}") for mode in MODES),
]
BUDGET: Final = [
    Field("tokens", "Token budget", example="The default, or such as 500000", code=True, rare=True),
    Field("seconds", "Time budget", example="The default, or such as 2h", code=True, rare=True),
]


def checks_field(help: str) -> Field:
    help += " One shell line each, which must exit with 0."
    return Field("checks", "Checks", "text", help.strip(), "make test", code=True)


def mode_field(values: Values) -> Field:
    return choice("mode", "Approvals", values, _MODES)


async def model_field(lookup: Lookup, values: Values) -> Field:
    names = await lookup.models()
    default = Option("", f"The default ({names[0]})" if names else "The default")
    return choice("model", "Model", values, [default, *map(Option, names, names)], rare=True)


async def turn_fields(lookup: Lookup, values: Values) -> list[Field]:
    """What `first_input` reads, besides the text."""
    return [mode_field(values), await model_field(lookup, values), *BUDGET]


async def project_fields(lookup: Lookup, values: Values) -> list[Field]:
    """The choice of a project, if there is any to choose."""
    field = choice("project", "Project", values, [Option("", "None"), *await lookup.projects()])
    return [field] if field.options[1:] else []


async def place_field(lookup: Lookup, values: Values, help: str = "") -> Field:
    options = await lookup.places(values.get("place", ""))
    return Field("place", "Folder", "line", help, "device:folder", options, code=True, steers=True)


def place(text: str) -> Place:
    """Parse `PEER:FOLDER`. Raises `ValueError`."""
    return Place(*device_and_folder(text))


def mode(typed: Typed) -> Mode | None:
    if (chosen := typed.line("mode")) and chosen not in MODES:
        raise wrong("mode", f"Choose one of {', '.join(MODES)}.")
    return next((each for each in MODES if each == chosen), None)


def first_input(id: str, typed: Typed) -> Send:
    return Send(
        id,
        typed.text("text", "Say what is to be done."),
        mode=mode(typed),
        tokens=typed.optional("tokens", whole_number),
        seconds=typed.optional("seconds", duration),
        model=typed.line("model"),
        attended=True,
    )
