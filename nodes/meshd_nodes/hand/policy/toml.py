"""Reading `policy.toml`. A command can do that without the daemon's libraries."""

from typing import Final

from meshd_nodes.hand.policy.rules import DEFAULT_SHARE, Policy
from meshd_nodes.settings.tomlfile import TomlFile
from meshd_protocol.errors import Code, MeshError

BLANK: Final = f"""\
# What other devices may do on this one. Changes apply as soon as they are saved.
# access is none, read, work or admin. Among rules, deny beats ask beats allow. For example:
#
#   [[rules]]
#   effect = "allow"
#   peer = "local"
#   command = "git status"

[peers.local]
access = "admin"
share = ["{DEFAULT_SHARE}"]
"""


def policy_toml(path: str) -> TomlFile[Policy]:
    return TomlFile(path, Policy, Code.BAD_POLICY)


def policy_text(file: TomlFile[Policy]) -> str:
    """The file's text. Raises if it is missing or empty.

    An empty file is what a failed save leaves, and must not pass for one with no rules.
    """
    text = file.text()
    if not (text and text.strip()):
        how = "missing" if text is None else "empty"
        remedy = "`meshd policy edit` there starts a new one."
        raise MeshError(Code.BAD_POLICY, f"{file.path} is {how}. {remedy}")
    return text
