"""Tools of one purpose and few arguments, for a small window. Each is a call of a Hand's own tool.

A small model picks a tool by its name, and seldom thinks of `mv` or of a second step. People, rules
and the log see the Hand's call.
"""

import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, Final

from attrs import evolve, frozen

from meshd_protocol.errors import Code, MeshError
from meshd_protocol.messages.runs import ToolInfo
from meshd_protocol.model_tools import ModelTool

Args = dict[str, Any]


@frozen
class Shorthand:
    """The parameters of `expand` are what a model gives. It returns the arguments of `tool`."""

    tool: str
    description: str
    expand: Callable[..., Args]
    needs: str = ""  # An argument of `tool` that older Hands lack.

    def suits(self, offers: Mapping[str, Sequence[ToolInfo]]) -> bool:
        infos = [info for infos in offers.values() for info in infos if info.name == self.tool]
        return all(not self.needs or self.needs in it.schema.get("properties", ()) for it in infos)

    def standing_for(self, full: ModelTool, name: str) -> ModelTool:
        device = {"type": "string", "enum": [*full.reach]}
        texts = {each: {"type": "string"} for each in signature(self.expand).parameters}
        properties = {full.device_key: device, **texts}
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        return evolve(full, name=name, description=self.description, schema=schema)

    def expanded(self, name: str, args: Args) -> Args:
        wanted = [*signature(self.expand).parameters]
        if args.keys() != {*wanted} or not all(isinstance(each, str) for each in args.values()):
            raise MeshError(Code.INVALID, f"{name} takes only these, as text: {', '.join(wanted)}.")
        return self.expand(**args)


def _quoted(path: str) -> str:
    """For a shell. Only `*` and a leading `~/` keep their meaning."""
    if not path:
        raise MeshError(Code.INVALID, "A path cannot be empty.")
    home, rest = ("~/", path[2:]) if path.startswith("~/") else ("", path)
    return home + "*".join(part and shlex.quote(part) for part in rest.split("*"))


def _transfer(program: str, path: str, new_path: str) -> str:
    """With its input closed, `-i` replaces no file. Not every version then fails, so we do."""
    if path == new_path:
        remedy = "Give the new name, or use send_file for another device."
        raise MeshError(Code.INVALID, f"path and new_path are the same. {remedy}")
    new, folder = _quoted(new_path), posixpath.dirname(new_path)
    making = f"mkdir -p -- {_quoted(folder)} && " if folder else ""
    guard = f"test -f {new} && echo {new} exists already && exit 1"
    return f"{guard}; {making}{program} -- {_quoted(path)} {new}"


def _rename(path: str, new_path: str) -> Args:
    return {"command": _transfer("mv -iv", path, new_path)}


def _copy(path: str, new_path: str) -> Args:
    return {"command": _transfer("cp -Riv", path, new_path)}


def _replace(path: str, old_line: str, new_line: str) -> Args:
    if old_line == new_line:
        raise MeshError(
            Code.INVALID, "old_line and new_line are the same, so nothing would change."
        )
    return {"path": path, "old": old_line, "new": new_line}


def _search(word: str) -> Args:
    parts = word.replace("*", " ").split()
    words = [each for each in parts if len(each) > 3] or parts or [word]
    how = {"literal": True, "ignore_case": True, "limit": 30}
    return {"pattern": word, "names": words[:10], **how}


SHORTHANDS: Final = {
    "run_command": Shorthand(
        "run",
        "Run a shell command, a script or tests, and get the output.",
        lambda command: {"command": command},
    ),
    "read_file": Shorthand(
        "read_file",
        "Read a file, to answer a question about it or before changing it.",
        lambda path: {"path": path},
    ),
    "search": Shorthand("grep", "Find a file, a folder, or a word in the files.", _search, "names"),
    "replace_line": Shorthand(
        "edit_file",
        "Edit a file: change, set or update one line. Give the whole line.",
        _replace,
    ),
    "create_file": Shorthand(
        "write_file",
        "Write a new file or script.",
        lambda file_path, content: {"path": file_path, "content": content, "existing": "refuse"},
        "existing",
    ),
    "append_to_file": Shorthand(
        "write_file",
        "Add a new line to the end of a file.",
        lambda path, line: {"path": path, "content": line, "existing": "append"},
        "existing",
    ),
    "rename_or_move_file": Shorthand("run", "Rename or move a file.", _rename),
    "copy_file": Shorthand("run", "Copy a file.", _copy),
    "delete_file": Shorthand(
        "run",
        "Delete or remove files. The path may have *.",
        lambda path: {"command": f"rm -dv -- {_quoted(path)}"},
    ),
}
