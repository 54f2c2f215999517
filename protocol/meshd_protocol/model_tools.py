"""The Hands' tools as a model sees them: each once, with one more argument, `device`."""

import hashlib
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, Final, Literal

from attrs import evolve, frozen

from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.model_arguments import as_meant
from meshd_protocol.tools import TOOLS, Reach, argument
from meshd_protocol.wire.convert import require

BACKGROUND: Final = "start_run"  # `run`, answered as soon as it has started.
HARMLESS: Final = (Reach.DEVICE.value, Reach.READ.value)

_IN_BACKGROUND: Final = "Like `run`, but it goes on in the background. For servers and long jobs."
_FOR_PROGRAMS: Final = ("argv", "stdin")  # Arguments of `run`.
_RUN: Final = (
    "Run a shell line, with stdin closed. Unless it asks, it is sandboxed and offline, and .git is "
    "read-only: commit with git_commit."
)
_IMAGE_NAME: Final = re.compile(r"\.(png|jpe?g|jfif|gif|webp|bmp|tiff?|avif|hei[cf])$", re.I)
_NAME: Final = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # What every provider accepts.


@frozen
class ModelTool:
    """One tool as it is offered to a model, standing for that tool on every device that has it."""

    name: str
    description: str
    schema: dict[str, Any]
    tool: str  # Its name on a Hand.
    reach: dict[str, str]  # By device. The keys are the devices that have it.
    device_key: str = "device"
    shows_images: frozenset[str] = frozenset()  # The devices whose `read_file` can.

    def route(self, arguments: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """Split a model's arguments into the device and the arguments for its Hand.

        They are taken `as_meant`. Raises `MeshError` if they name no such device, or lack what
        is required, so that nobody is asked about such a call.
        """
        args = as_meant(arguments, self.schema)
        wanted = args.pop(self.device_key, None)
        if wanted is None and len(self.reach) == 1:
            wanted = next(iter(self.reach))
        if not isinstance(wanted, str):
            devices = ", ".join(self.reach)
            raise MeshError(Code.INVALID, f"'{self.device_key}' must be one of: {devices}.")
        device = next((each for each in self.reach if each.casefold() == wanted.casefold()), None)
        if device is None:
            complaint = f"No device called '{wanted:.70}' has the tool {self.name}."
            raise MeshError(Code.UNKNOWN_PEER, complaint + nearest(wanted, self.reach))
        if self.tool == "run" and args.keys() & _FOR_PROGRAMS:
            raise MeshError(Code.INVALID, "Give a shell line as 'command', without argv or stdin.")
        for name in self.schema["required"]:
            if name not in args and name != self.device_key:
                others = [each for each in args if each not in self.schema["properties"]]
                hint = (
                    f" Unknown key '{others[0]:.70}'.{nearest(others[0], [name])}" if others else ""
                )
                raise MeshError(Code.INVALID, f"{self.name} needs '{name}'.{hint}")
        is_image = _IMAGE_NAME.search(str(args.get("path"))) and args.get("encoding") != "base64"
        if is_image and device in self.shows_images:
            args["image"] = True
        return device, args


def model_tools(
    offers: Mapping[str, Sequence[ToolInfo]], taken: Container[str] = ()
) -> dict[str, ModelTool]:
    """Merge each device's tools into one set, by the names that a model calls them.

    Names in `taken` are left out. Where Hands differ about a tool, the first one's form is shown.
    """
    by_tool: dict[str, dict[str, ToolInfo]] = {}
    for device, infos in offers.items():
        for info in infos:
            if not (info.streams or info.direct_only):
                by_tool.setdefault(info.name, {})[device] = info
    tools = (_merged(infos) for _, infos in sorted(by_tool.items()))
    found = {tool.name: tool for tool in tools if tool.name not in taken}
    if "run" in found:
        found[BACKGROUND] = evolve(found["run"], name=BACKGROUND, description=_IN_BACKGROUND)
    return found


def _merged(infos: dict[str, ToolInfo]) -> ModelTool:
    info = next(iter(infos.values()))
    properties, required = info.schema.get("properties"), info.schema.get("required")
    properties = dict(properties) if isinstance(properties, dict) else {}
    required = required if isinstance(required, list) else []
    description = info.description
    if info.name in TOOLS:
        properties.pop("within", None)  # Whoever gives a model its task sets that.
    if info.name == "run":
        properties = {key: value for key, value in properties.items() if key not in _FOR_PROGRAMS}
        description, required = _RUN, ["command"]
    key = "mesh_device" if "device" in properties else "device"
    device = {"type": "string", "enum": list(infos), "description": "The device to use."}
    schema = {
        **info.schema,
        "type": "object",
        "properties": {key: device, **properties},
        "required": [key, *required],
    }
    reach = {name: each.reach for name, each in infos.items()}
    showing = frozenset(name for name, each in infos.items() if _shows_images(each))
    return ModelTool(_plain_name(info.name), description, schema, info.name, reach, key, showing)


def _shows_images(info: ToolInfo) -> bool:
    properties = info.schema.get("properties")
    return info.name == "read_file" and isinstance(properties, dict) and "image" in properties


def _plain_name(name: str) -> str:
    """`SERVER.TOOL` becomes `SERVER__TOOL`. Anything odder gets a hash, to stay distinct."""
    plain = name.replace(".", "__")
    if "__" not in name and _NAME.fullmatch(plain):
        return plain
    mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', plain)[:55]}_{mark}"


# Whoever offers the tools above to a model serves these itself.


@frozen
class Devices:
    """List the devices, and whether each is online. `info` tells more about one."""


@frozen
class CheckRun:
    """Show the state and output of a background run."""

    id: str = argument("The run's id.")
    wait: float = argument("Seconds to wait for it to end first.", default=0.0)

    def __attrs_post_init__(self) -> None:
        require(self.wait >= 0, "wait", "cannot be below 0")


@frozen
class CancelRun:
    """Stop a background run, with all its processes."""

    id: str = argument("The run's id.")


@frozen
class ReadOutput:
    """Read the part of a long result or attachment that was left out."""

    id: str = argument("The id that the result gave.")
    offset: int = argument("The byte to start at.", default=0)
    stream: Literal["stdout", "stderr"] = argument("For a command's output.", default="stdout")

    def __attrs_post_init__(self) -> None:
        require(0 <= self.offset < 2**62, "offset", "cannot be below 0")
