"""The baseline: the loop that anyone would write first, with six plain tools.

Only its commands go through meshd, to have the same sandbox.
"""

import re
from functools import partial
from inspect import getdoc, signature

import trio

from evaluation.attempt import Attempt
from meshd_nodes.home import Home
from meshd_nodes.mind.models import Message, Models, Prompt, ToolResult, ToolSpec
from meshd_protocol.errors import MeshError

_SYSTEM = "You are an assistant that works on the user's files. Use the tools to do what is asked."
_LONGEST_RESULT = 16_000


class Tools:
    def __init__(self, rig, device):
        self._rig, self._device = rig, device
        self._top = rig.devices[device].shared.resolve()

    def _at(self, path):
        if not (found := (self._top / path).resolve()).is_relative_to(self._top):
            raise ValueError(f"{path} is outside the working folder")
        return found

    def read_file(self, path):
        """Read a file."""
        return self._at(path).read_text(errors="replace")

    def write_file(self, path, content):
        """Create or overwrite a file."""
        self._at(path).parent.mkdir(parents=True, exist_ok=True)
        self._at(path).write_text(content)
        return f"Wrote {path}"

    def edit_file(self, path, old, new):
        """Replace the text `old` with `new` in a file."""
        if old not in (text := self.read_file(path)):
            raise ValueError(f"{old!r} is not in {path}")
        self._at(path).write_text(text.replace(old, new, 1))
        return f"Edited {path}"

    def list_dir(self, path="."):
        """List a folder."""
        found = sorted(self._at(path).iterdir())
        return "\n".join(each.name + ("/" if each.is_dir() else "") for each in found)

    def grep(self, pattern, path="."):
        """Search files for a regular expression."""
        top = self._at(path)
        lines = (
            f"{file.relative_to(self._top)}:{number}:{line}"
            for file in (sorted(top.rglob("*")) if top.is_dir() else [top])
            if not file.is_dir()
            for number, line in enumerate(self.read_file(file).splitlines(), 1)
            if re.search(pattern, line)
        )
        return "\n".join(lines) or "No matches"

    def run(self, command):
        """Run a shell command."""
        args = {"command": command, "sandbox": True, "network": False, "timeout": 60}
        with self._rig.laptop.connect() as mesh:
            done = mesh.start(self._device, "run", args).wait()
        output = (done.stdout + done.stderr).decode(errors="replace")
        return f"{output}\nexit code {done.exit_code}".strip()


_NAMES = ("read_file", "write_file", "edit_file", "list_dir", "grep", "run")


def _spec(name, devices):
    _, *parameters = signature(tool := getattr(Tools, name)).parameters.values()
    device = {"device": {"type": "string", "enum": devices}} if len(devices) > 1 else {}
    schema = {
        "type": "object",
        "properties": device | {each.name: {"type": "string"} for each in parameters},
        "required": [*device, *(each.name for each in parameters if each.default is each.empty)],
    }
    return ToolSpec(name, getdoc(tool), schema)


def _result(rig, call):
    try:
        if call.name not in _NAMES:
            raise ValueError(f"there is no tool {call.name}")
        arguments = call.parsed()
        text = getattr(Tools(rig, arguments.pop("device", "laptop")), call.name)(**arguments)
    except (OSError, ValueError, TypeError, KeyError, re.error, MeshError) as error:
        return ToolResult(call.id, str(error), failed=True)
    return ToolResult(call.id, text[:_LONGEST_RESULT])


async def _converse(rig, text, steps):
    made, models, messages = Attempt(), Models(Home()), [Message("user", text)]
    tools = [_spec(name, [*rig.devices]) for name in _NAMES]
    for _ in range(steps):
        try:
            reply = await models.reply(rig.model, Prompt(_SYSTEM, messages, tools))
        except MeshError as error:
            made.transcript.append(error.message)
            break
        said, usage = reply.message, reply.usage
        calls = (f"> {call.name} {call.arguments}" for call in said.calls)
        made.add_reply(said.text, calls, usage.input, usage.output)
        if not said.calls:
            break
        results = [await trio.to_thread.run_sync(_result, rig, call) for call in said.calls]
        made.transcript += (result.text for result in results)
        messages += [said, Message("user", results=results)]
    return made


attempt = partial(trio.run, _converse)
