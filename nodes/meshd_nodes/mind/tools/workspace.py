"""Where a turn works: the folder and the devices that a workflow gives its calls."""

import posixpath
from typing import Any

from attrs import Factory, frozen

from meshd_protocol import tools
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.workflows.agents import PREFIX, AgentStep
from meshd_protocol.workflows.specs import Place


@frozen
class Workspace:
    """A turn's folder, devices and added instructions. The default sets no bounds."""

    instructions: list[str] = Factory(list)
    place: Place | None = None
    devices: list[str] = Factory(list)  # With none, all.
    within: str = ""  # The one folder that calls may write in.

    def require(self, device: str) -> None:
        """Raise unless `device` may be used. For the Mind's own tools that take a device."""
        if self.devices and device not in self.devices:
            raise MeshError(Code.DENIED, f"You may use only: {', '.join(self.devices)}.")

    def folder_on(self, device: str) -> str:
        """Where relative paths start on that device. Empty for its first shared folder."""
        return self.place.folder if self.place and self.place.device == device else ""

    def placed(self, device: str, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments, with a relative path made to start in the workspace's folder."""
        key = "cwd" if tool in ("run", "git_commit") else "path"
        declared, given = tools.TOOLS.get(tool), args.get(key, "")
        folder = self.folder_on(device)
        if not (folder and declared and hasattr(declared.arguments, key)):
            return args
        if not isinstance(given, str) or given.startswith("~"):
            return args
        return {**args, key: posixpath.join(folder, given) if given else folder}

    def confined(self, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments, with `within`. The Hand enforces it: only it knows where links lead."""
        kind = (
            AgentStep
            if tool.startswith(PREFIX)
            else getattr(tools.TOOLS.get(tool), "arguments", None)
        )
        return {**args, "within": self.within} if self.within and hasattr(kind, "within") else args

    @property
    def description(self) -> list[str]:
        """What the system prompt says of it, in paragraphs. Some may be empty."""
        where = (
            f"You work in the folder {self.place.folder} on {self.place.device}. On that device, "
            "commands and relative paths start there, and not in the first shared folder."
            if self.place
            else ""
        )
        return [where, *self.instructions]
