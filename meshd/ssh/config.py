"""The configuration under which ssh reaches peers, and its line in the user's own."""

import codecs
import os
import re
import shlex
import sys
from typing import Final

from meshd.ssh.files import DOMAIN, HOST_KEY_ALIAS, SshFiles
from meshd_nodes.home import Home, private, replace_file
from meshd_nodes.platforms import host
from meshd_protocol.errors import Code, MeshError

_MARKS: Final = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def configuration(home: Home) -> str:
    """One block for all peers, so that it holds for those that are paired later too."""
    if sys.platform == "win32":
        raise MeshError(Code.INVALID, "Windows's ssh cannot use meshd. Use `meshd rsh`, or WSL.")
    program = shlex.join([sys.executable, "-P", "-m", "meshd.ssh.proxy"])
    folder = f" {shlex.quote(home.state)}" if home.chosen else ""
    known_hosts = SshFiles(home).known_hosts
    if unusable := re.search(r"[\x00-\x1f]|\$\{", program + known_hosts):
        raise MeshError(
            Code.INVALID,
            f"ssh cannot take a path with {unusable[0]!r} in it. Move meshd or its state folder.",
        )
    # A shell gets the host's name in quotes, which only a quote could leave.
    return f"""\
Host *{DOMAIN} "!*'*" !*\\\\*
    HostName %h
    ProxyCommand {_literal(program)} '%h'{_literal(folder)}
    ProxyUseFdpass no
    CanonicalizeHostname no
    HostKeyAlias {HOST_KEY_ALIAS}
    UserKnownHostsFile {_quoted(_literal(known_hosts))}
    CheckHostIP no
    UpdateHostKeys no
    Ciphers aes128-gcm@openssh.com
"""


def user_config() -> str:
    return os.path.expanduser(os.path.join("~", ".ssh", "config"))


def install(home: Home) -> bool:
    """Store the configuration, and include it in the user's. False if it was included already.

    The line comes first, since after a `Host` or `Match` it would hold only for that block.
    """
    text, files, path = configuration(home), SshFiles(home), user_config()
    line, old = _include(home), _read(path)
    if old.startswith(_MARKS):
        raise MeshError(
            Code.INVALID,
            f"{path} starts with a byte order mark, which ssh cannot read. "
            "Save it as UTF-8 without one.",
        )
    home.create()
    with files.locked():
        replace_file(files.config, os.fsencode(text))
        old = _read(path)
        before_blocks = re.split(rb"(?im)^[ \t]*(?:host|match)[\s=]", old, maxsplit=1)[0]
        if _pattern(line).search(before_blocks):
            return False
        end = b"\r\n" if old.partition(b"\n")[0].endswith(b"\r") else b"\n"
        _rewrite(path, old, line + end + old, f"Add this as its first line: {os.fsdecode(line)}")
    return True


def uninstall(home: Home) -> bool:
    """Take the line of `install` out of the user's configuration. False if it has none."""
    path, line = user_config(), _include(home)
    old = _read(path)
    new, found = _pattern(line).subn(b"", old)
    if found:
        _rewrite(path, old, new, f"Remove this line from it: {os.fsdecode(line)}")
    return bool(found)


def _include(home: Home) -> bytes:
    unglobbed = re.sub(r"[][*?\\]", r"\\\g<0>", SshFiles(home).config)
    return os.fsencode(f"Include {_quoted(unglobbed)}")


def _pattern(line: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(?m)^[ \t]*" + re.escape(line) + rb"[ \t\r]*(?:\n|\Z)")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def _rewrite(path: str, old: bytes, new: bytes, by_hand: str) -> None:
    """Change a file in place, so that it keeps its owner, mode and links of both kinds."""
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(path, "r+b", opener=lambda path, how: private(path, how | os.O_CREAT)) as file:
            try:  # Take the room first, so that a full disk changes nothing.
                host.write_at(file.fileno(), b"\n" * max(len(new) - len(old), 0), len(old))
                os.fsync(file.fileno())
            except OSError:
                file.truncate(len(old))
                raise
            file.write(new)
            file.truncate()
            os.fsync(file.fileno())
    except OSError as error:
        raise MeshError(Code.FAILED, f"Cannot change {path}: {error.strerror}. {by_hand}") from None


def _literal(text: str) -> str:
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'
