"""What a notification says, and handing it to its service."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Final

import trio
from attrs import asdict, frozen

from meshd.push.settings import PushSettings
from meshd_nodes.face.web.address import last_published
from meshd_nodes.face.web.parts import route
from meshd_nodes.home import Home
from meshd_nodes.mesh.attention import Notice
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

_LISTED: Final = 5
_DETAIL_BYTES: Final = 400  # For all of a message. A service would refuse a long one each time.
_TIMEOUT: Final = 30.0


@frozen
class Message:
    """Its links only open the page, where a browser must have been let in."""

    title: str
    body: str
    link: str  # What a tap opens.


def page_url(home: Home, settings: PushSettings) -> str:
    """Where links lead. Empty if no page is known."""
    published = last_published(home)
    return settings.page or (published.url if published else "")


def compose(home: Home, settings: PushSettings, device: str, notices: Sequence[Notice]) -> Message:
    """One message for all of these, led by what waits. Details are in it if the owner has asked."""
    url = page_url(home, settings)
    listed = sorted(notices, key=lambda notice: not notice.waits)[:_LISTED]
    room = _DETAIL_BYTES // len(listed) if settings.details else 0

    def link(notice: Notice) -> str:
        mind = device if settings.page and notice.page != "approvals" else ""
        return url and notice.page and url + route(notice.page, mind=mind, **notice.card)

    def paragraph(notice: Notice) -> str:
        detail = one_line(notice.detail[:room]).encode()[:room].decode(errors="ignore")
        return "\n".join(filter(None, [f"{notice.title}.", detail, link(notice)]))

    paragraphs = [*map(paragraph, listed)]
    if len(notices) > _LISTED:
        paragraphs.append(f"And {len(notices) - _LISTED} more.")
    title = notices[0].title if len(notices) == 1 else f"{len(notices)} notifications"
    return Message(f"{device}: {title}", "\n\n".join(paragraphs), link(listed[0]))


async def deliver(settings: PushSettings, message: Message) -> None:
    """Return once the service has it, or raise a `MeshError` that does not quote the address.

    A process of its own sends it: that can be stopped, and takes Apprise's 50 MB away with it.
    """
    cause = f"The service did not answer within {_TIMEOUT:g} s."
    with trio.move_on_after(_TIMEOUT):
        try:
            done = await trio.run_process(
                [sys.executable, "-P", "-m", "meshd.push"],
                stdin=json.dumps({"address": settings.address, **asdict(message)}).encode(),
                capture_stdout=True,
                stderr=subprocess.DEVNULL,
                check=False,
            )
        except OSError as error:
            raise MeshError(Code.FAILED, f"Apprise cannot be started: {error.strerror}.") from None
        if not done.returncode:
            return
        cause = done.stdout.decode(errors="replace").strip() or "Apprise failed on that address."
    raise MeshError(Code.FAILED, cause)
