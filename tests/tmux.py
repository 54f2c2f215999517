"""A real terminal to judge by: the panes of a private tmux server."""

import shlex
import subprocess
from itertools import count

from tests.devices import eventually

_MODES = (
    *("alternate_on", "cursor_flag", "insert_flag", "keypad_cursor_flag", "keypad_flag"),
    *("mouse_any_flag", "mouse_button_flag", "mouse_sgr_flag", "wrap_flag"),
    *("scroll_region_upper", "scroll_region_lower"),
)


class Tmux:
    def __init__(self, folder, env=None):
        self._command = ["tmux", "-u", "-S", folder / "tmux", "-f", "/dev/null"]
        self._env = env
        self._names = count()
        self("start-server", ";", "set", "-s", "exit-empty", "off")  # Or it races with a new pane.

    def __call__(self, *words):
        return subprocess.check_output([*self._command, *map(str, words)], env=self._env, text=True)

    def pane(self, *argv, rows=24, columns=80):
        """A new terminal that runs a command, and then stays as that has left it."""
        name = f"pane{next(self._names)}"
        line = f"{shlex.join(map(str, argv))}; printf '\\033]2;ended\\007'; exec cat"
        self("new-session", "-d", "-s", name, "-x", columns, "-y", rows, "sh", "-c", line)
        return Pane(self, name)

    def close(self):
        subprocess.run([*self._command, "kill-server"], capture_output=True)


class Pane:
    def __init__(self, tmux, name):
        self._tmux, self._name = tmux, name

    def ask(self, command, *words):
        return self._tmux(command, "-t", f"{self._name}:", *words)

    def type(self, *keys):
        self.ask("send-keys", *keys)

    def text(self, *flags):
        return self.ask("capture-pane", "-p", *flags)

    def shows(self, text):
        eventually(lambda: text in self.text())
        return self

    def ended(self):
        eventually(lambda: self.ask("display", "-p", "#{pane_title}") == "ended\n")
        return self

    def modes(self):
        return self.ask("display", "-p", " ".join(f"{mode}=#{{{mode}}}" for mode in _MODES))

    def picture(self):
        """All that a person sees and that decides what keys do."""
        return self.text("-e"), self.ask("display", "-p", "#{cursor_x},#{cursor_y}"), self.modes()
