"""The daemon as a scheduled task that starts at its user's logon. It needs no administrator."""

import os
from subprocess import list2cmdline
from typing import Final
from xml.sax.saxutils import escape

from meshd.services.base import Service, State
from meshd_nodes.home import Home
from meshd_nodes.platforms.programs import attempt, powershell, run

# By default a task is stopped on battery and after three days, and runs at a low priority.
_TASK: Final = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="User"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="User">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""
_STATES: Final[dict[str, State]] = {"Running": "running", "Ready": "stopped", "Disabled": "stopped"}


class LogonTask(Service):
    """A task of the Windows scheduler, controlled through schtasks."""

    kind = "Windows logon task"
    encoding = "utf-16"

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.path = home.path("logon-task.xml")
        user = os.environ.get("USERNAME", "")
        self._user = "\\".join(filter(None, (os.environ.get("USERDOMAIN"), user)))
        self._task = f"{self.name} for {user}"  # All users share one list of tasks.

    @property
    def _program(self) -> str:
        return escape(os.path.join(os.path.dirname(self.python), "pythonw.exe"))  # No window.

    def definition(self) -> str:
        arguments = list2cmdline(["-P", "-c", self.keeper()])
        return _TASK.format(
            user=escape(self._user), program=self._program, arguments=escape(arguments)
        )

    def keeper(self) -> str:
        """Python code that sets the daemon's variables and restarts it, as a task cannot."""
        command = [self.python, *self.arguments]
        # The scheduler would expand %NAME%.
        command_text, variables = (
            ascii(x).replace("%", r"\x25") for x in (command, self.environment)
        )
        start = f"s.call({command_text}, env=os.environ | {variables}, creationflags=0x8000000)"
        return (
            f"import os, subprocess as s, time; [time.sleep(5) for _ in iter(lambda: {start}, 0)]"
        )

    def starts_this_python(self) -> bool:
        return f">{self._program}<" in self.saved()

    def register(self, definition: bytes) -> None:
        self._save(self.path, definition)
        run("schtasks", "/Create", "/F", "/TN", self._task, "/XML", self.path)

    def uninstall(self) -> None:
        self.stop()
        if attempt("schtasks", "/Query", "/TN", self._task)[0] == 0:
            run("schtasks", "/Delete", "/F", "/TN", self._task)
        os.unlink(self.path)

    def start(self) -> None:
        run("schtasks", "/Run", "/TN", self._task)

    def stop(self) -> None:
        attempt("schtasks", "/End", "/TN", self._task)

    def state(self) -> State:
        name = self._task.replace("'", "''")
        return _STATES.get(powershell(f"(Get-ScheduledTask -TaskName '{name}').State"), "unknown")
