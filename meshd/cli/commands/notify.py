"""`notify`: where this device sends notifications for a phone."""

import re
import sys
import time
from typing import Final

import click
from attrs import evolve

from meshd.cli.terminal import output
from meshd.launch import keep_proxies
from meshd.push.settings import PUSH_FILE, PushSettings
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.urls import site_of

_EXAMPLE: Final = "ntfys://ntfy.sh/TOPIC"


@click.group()
@output.json_option
def notify() -> None:
    """Send notifications to your phone, through ntfy, Telegram, e-mail or another service."""


@notify.command("set")
@click.argument("misplaced", nargs=-1, metavar="")
@click.option("--details", is_flag=True, help="Also send commands, titles, questions and output.")
@click.option("--page", metavar="URL", help="The web page to link to, if not this device's.")
@output.json_option
def choose(misplaced: tuple[str, ...], details: bool, page: str | None) -> None:
    """Try an Apprise address with one message, and use it from now on.

    The address, such as ntfys://ntfy.sh/TOPIC, is asked for or read from stdin.
    """
    if misplaced:
        why = "The address is a secret, and others can see a command's words."
        raise MeshError(Code.USAGE, f"{why} Leave it out, and type it when asked or pipe it in.")
    if page is not None:
        page = re.split("[#?]", page.strip())[0].rstrip("/") + "/"  # A link's secret stays here.
        if not site_of(page):
            raise MeshError(Code.USAGE, "--page must be like https://study.example.net:7421")
    _try(PushSettings(_address(), details, page or ""))
    keep_proxies(Home())  # The daemon must reach the service as this command did.


@notify.command()
@output.json_option
def test() -> None:
    """Send a message now."""
    _try(_settings())


@notify.command()
@output.json_option
def show() -> None:
    """Show the service, without the address. Exits with 1 if none is set."""
    _show(_settings())


@notify.command()
@output.json_option
def off() -> None:
    """Send no more, and delete the address."""
    PUSH_FILE.forget(Home())
    output.show({}, "No address for notifications is set now.")


def _settings() -> PushSettings:
    if not (settings := PUSH_FILE.load(Home())):
        raise MeshError(Code.NOT_FOUND, "No address is set. Give one: meshd notify set")
    return settings


def _address() -> str:
    if sys.stdin.isatty():
        typed: str = click.prompt(f"Address, as {_EXAMPLE} (not shown)", hide_input=True, err=True)
    else:
        typed = sys.stdin.buffer.read(8192).decode("utf-8-sig", "replace")
    if not re.fullmatch(r"[A-Za-z0-9]{1,32}://\S+", address := typed.strip()):
        raise MeshError(Code.USAGE, f"Give one Apprise address, with no spaces, as {_EXAMPLE}")
    return address


def _try(settings: PushSettings) -> None:
    """Send a message, and save the settings if it goes through."""
    import trio

    from meshd.config import load_config
    from meshd.push.message import compose, deliver
    from meshd_nodes.mesh.attention import Notice

    home = Home()
    notice = Notice("Notifications from meshd arrive here", "", "approvals", {})
    trio.run(deliver, settings, compose(home, settings, load_config(home, {}).name, [notice]))
    PUSH_FILE.save(home, evolve(settings, tried=time.time()))
    _show(settings, "A test message was sent. ")


def _show(settings: PushSettings, first: str = "") -> None:
    from meshd.push.message import page_url

    url = page_url(Home(), settings)
    holding = "with" if settings.details else "without"
    text = f"{first}Notifications go through {settings.service}, {holding} commands and content.\n"
    text += f"They link to {url}" if url else "For links in them: meshd web on --listen 0.0.0.0"
    output.show({"service": settings.service, "details": settings.details, "page": url}, text)
