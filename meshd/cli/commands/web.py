"""`web`, and the commands that let browsers in and out."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

import click

from meshd import connect
from meshd.cli.terminal import output
from meshd.launch import ask_daemon
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError

if TYPE_CHECKING:
    from meshd_nodes.face.web.address import Published
    from meshd_nodes.face.web.passes import Passes, Rights

_file: Final = click.Path(exists=True, dir_okay=False)
_rights: Final = click.option(
    "--rights",
    type=click.Choice(["observer", "operator"]),
    help="What the link gives: reading only, or everything (the default).",
)
_WHERE: Final = (
    click.option(
        "--listen", metavar="HOST:PORT", help="127.0.0.1:7421 by default. Others get TLS."
    ),
    click.option(
        "--host", metavar="NAME", multiple=True, help="A name by which browsers reach it."
    ),
    click.option("--cert", type=_file, help="Your own certificate, in PEM."),
    click.option("--key", type=_file, help="Its key, if that is in another file."),
)


def _where(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_WHERE):
        command = option(command)
    return command


@click.group(invoke_without_command=True)
@_where
@_rights
@output.json_option
@click.pass_context
def web(context: click.Context, /, rights: "Rights | None", **where: Any) -> None:
    """Serve the web page until Ctrl-C, and print a link that lets one browser in."""
    if context.invoked_subcommand:
        if rights or any(where.values()):
            raise MeshError(Code.USAGE, f"Put options after `{context.invoked_subcommand}`.")
        return
    if where["key"] and not where["cert"]:
        raise MeshError(Code.USAGE, "--key needs --cert.")
    from meshd_nodes.face.web.address import already_served, claim, open_port

    connect().close()
    home = Home()
    if _await_service(home) and any(where.values()):
        advice = "Give the options to `meshd web on`, or stop it with `meshd web off`."
        raise MeshError(Code.BUSY, f"The daemon serves the page. {advice}")
    if running := claim(home):
        if any(where.values()):
            raise already_served(running)
        _invite(running, rights)
        return
    names = [*where["host"]]
    listening = open_port(home, where["listen"] or "127.0.0.1", names, where["cert"], where["key"])
    _invite(listening.published, rights)
    from meshd_nodes.face.web.server import serve

    serve(home, listening)


@web.command()
@_where
@_rights
@output.json_option
def on(
    listen: str | None,
    host: tuple[str, ...],
    cert: str | None,
    key: str | None,
    rights: "Rights | None",
) -> None:
    """Have the daemon serve the page whenever it runs. The options are remembered."""
    from meshd.config import config_toml
    from meshd.services import installed_service
    from meshd_nodes.face.web.address import claim

    given = {"listen": listen, "hosts": [*host]}
    given |= {"cert": cert and os.path.abspath(cert), "key": key and os.path.abspath(key)}

    def change(document: dict[str, Any]) -> None:
        table = document.setdefault("web", {})
        table.update({name: value for name, value in given.items() if value})
        table["listen"] = table.get("listen") or "127.0.0.1"

    with connect() as mesh:
        file = config_toml(home := Home())
        before = file.text() or ""
        file.edit(change)
        try:
            mesh.request("web.apply")
        except MeshError:  # Options that do not work are not remembered.
            file.save(before)
            with suppress(MeshError):
                mesh.request("web.apply")
            raise
    if not (running := claim(home)):
        raise MeshError(Code.FAILED, "The page's server has ended. See: meshd status")
    _invite(running, rights)
    if not (output.as_json or installed_service(home)):
        output.tell("To have it back after a reboot: meshd service install")


@web.command()
@output.json_option
def off() -> None:
    """Stop the daemon's page, and forget its options."""
    from meshd.config import config_toml, load_config
    from meshd_nodes.face.web.address import claim

    if was_on := bool(load_config(home := Home(), {}).web.listen):
        config_toml(home).edit(lambda document: document.pop("web"))
    ask_daemon(home, "web.apply")
    if was_on:
        claim(home)  # That forgets its address, to which notifications would still link.
    output.show({}, "The daemon does not serve the page now.")


@web.command()
@_rights
@output.json_option
def link(rights: "Rights | None") -> None:
    """Print another one-use link to the page that is being served."""
    from meshd_nodes.face.web.address import claim

    home = Home()
    home.create()
    _await_service(home)
    if not (running := claim(home)):
        raise MeshError(Code.NOT_FOUND, "The page is not being served. Start it: meshd web")
    _invite(running, rights)


@web.command("list")
@output.json_option
def list_browsers() -> None:
    """List the browsers that have been let in."""
    from attrs import asdict

    found = _passes().browsers()
    rows = ((b.id, b.rights, output.moment(b.created), b.address, b.agent) for b in found)
    text = output.table(("ID", "RIGHTS", "ENTERED", "FROM", "BROWSER"), rows)
    output.show([*map(asdict, found)], text if found else "No browsers.")


@web.command()
@click.argument("id", required=False)
@click.option("--all", "everyone", is_flag=True, help="Every browser, and every unused link.")
@output.json_option
def revoke(id: str | None, everyone: bool) -> None:
    """Shut a browser out at once, open pages included."""
    if bool(id) == everyone:
        raise MeshError(Code.USAGE, "Give an id from `meshd web list`, or --all.")
    if id:
        _passes().revoke(id)
    ids = [id] if id else _passes().revoke_all()
    output.show({"revoked": ids}, f"Revoked {', '.join(ids) or 'the unused links'}.")


def _await_service(home: Home) -> bool:
    """Whether the daemon is to serve the page. If so, this returns once it does."""
    from meshd.config import load_config

    if is_on := bool(load_config(home, {}).web.listen):
        with connect() as mesh:
            mesh.request("web.apply")
    return is_on


def _passes() -> "Passes":
    from meshd_nodes.face.web.passes import Passes

    return Passes(Home())


def _invite(served: "Published", rights: "Rights | None") -> None:
    """Make a link that lets one browser in, and print it."""
    rights = rights or "operator"
    # A browser sends no fragment, so no log or link preview on the way sees the secret.
    url = f"{served.url}#enter={_passes().invite(rights)}"
    if not output.as_json:
        output.tell(f"This link lets one browser in as an {rights}, within 10 minutes:")
    facts = {"url": served.url, "link": url, "rights": rights, "fingerprint": served.fingerprint}
    output.show(facts, url)
    if output.as_json:
        return
    if served.loopback:
        output.tell("For a phone, serve it on your network: meshd web on --listen 0.0.0.0")
    elif sys.stderr.isatty():
        _draw_code(url)
    if served.fingerprint:
        output.tell(f"If the browser warns, compare the SHA-256 fingerprint:\n{served.fingerprint}")


def _draw_code(url: str) -> None:
    import segno

    segno.make_qr(url, error="l").terminal(drawn := io.StringIO(), compact=True)
    for line in drawn.getvalue().splitlines():
        print(f"\x1b[97;40m{line}\x1b[0m", file=sys.stderr)  # The same under any colour scheme.
