"""Who may enter: one-use links, and the browsers that they have let in.

Each is a file named by the hash of its secret, so the state folder holds nothing to enter with,
and the server and `meshd web revoke` agree without talking to each other.
"""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal

from attrs import asdict, frozen

from meshd_nodes.home import Home, replace_file
from meshd_protocol.errors import Code, MeshError, nearest
from meshd_protocol.wire.convert import structure

Rights = Literal["observer", "operator"]
LINK_SECONDS: Final = 600
BROWSER_SECONDS: Final = 30 * 86400
_ID_LENGTH: Final = 8


@frozen
class Pass:
    """The rights of one link or one browser, and when they end."""

    id: str
    rights: Rights
    created: float
    expires: float
    address: str = ""
    agent: str = ""
    tls: bool = False


class Passes:
    """Issues, finds and revokes passes. Each use reads the disk, so a revocation holds at once."""

    def __init__(self, home: Home) -> None:
        self._links = Path(home.path("web", "links"))
        self._browsers = Path(home.path("web", "browsers"))

    def invite(self, rights: Rights) -> str:
        """Make a link for one use, and return its secret."""
        return _issue(self._links, rights, LINK_SECONDS)

    def admit(self, link: str, address: str, agent: str, *, tls: bool) -> str:
        """Use up a link, and give the secret of a browser."""
        path = _path(self._links, link)
        if not (invited := _read(path)):
            raise MeshError(
                Code.EXPIRED,
                "This link has been used, or is more than 10 minutes old. "
                "For a new one, run: meshd web link",
            )
        path.unlink()
        about = {"address": address, "agent": agent[:300], "tls": tls}
        return _issue(self._browsers, invited.rights, BROWSER_SECONDS, **about)

    def find(self, secret: str) -> Pass | None:
        return _read(_path(self._browsers, secret))

    def forget(self, secret: str) -> None:
        _path(self._browsers, secret).unlink(missing_ok=True)

    def browsers(self) -> list[Pass]:
        return sorted(_valid(self._browsers).values(), key=lambda each: each.created)

    def revoke(self, id: str) -> None:
        paths = {each.id: path for path, each in _valid(self._browsers).items()}
        if not (path := paths.get(id.strip().lower())):
            hint = nearest(id, paths) or " `meshd web list` shows them."
            raise MeshError(Code.NOT_FOUND, f"No browser has the id '{id:.70}'.{hint}")
        path.unlink(missing_ok=True)

    def start_afresh(self) -> None:
        """Revoke the links, and the browsers that came without TLS.

        While no server ran, anyone could have taken its port and been sent their secrets.
        """
        for path, each in (_valid(self._links) | _valid(self._browsers)).items():
            if not each.tls:
                path.unlink(missing_ok=True)

    def revoke_all(self) -> list[str]:
        """Revoke every browser and every unused link. Returns the ids of the browsers."""
        ids = [each.id for each in self.browsers()]
        for path in (*self._links.glob("*.json"), *self._browsers.glob("*.json")):
            path.unlink(missing_ok=True)
        return ids


def _path(folder: Path, secret: str) -> Path:
    return folder / f"{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}.json"


def _issue(folder: Path, rights: Rights, seconds: int, **about: Any) -> str:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in folder.glob("*.json"):
        if not _read(path):
            path.unlink(missing_ok=True)
    secret, now = secrets.token_urlsafe(32), time.time()
    path = _path(folder, secret)
    issued = Pass(path.name[:_ID_LENGTH], rights, now, now + seconds, **about)
    replace_file(str(path), json.dumps(asdict(issued)).encode())
    return secret


def _read(path: Path) -> Pass | None:
    with suppress(FileNotFoundError, ValueError, MeshError):
        found = structure(json.loads(path.read_bytes()), Pass)
        # One that was issued while the clock was ahead must not last until that time comes.
        if abs(time.time() - found.created) < found.expires - found.created:
            return found
    return None


def _valid(folder: Path) -> dict[Path, Pass]:
    return {path: found for path in folder.glob("*.json") if (found := _read(path))}
