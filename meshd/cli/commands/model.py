"""`model`: which model this device's Mind uses."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Final, TypeVar

import click

from meshd.cli.terminal import output
from meshd.launch import keep_proxies
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

if TYPE_CHECKING:
    from meshd_nodes.mind.models import Models, ModelSettings
    from meshd_nodes.mind.models.probe import ProbeResult

T = TypeVar("T")

_NO_TOOLS: Final = (
    "so the Mind can talk but cannot use your devices. Choose a model that has tool calling, "
    "and turn that on in its server (llama-server: --jinja; vLLM: --enable-auto-tool-choice)."
)
_CALLING: Final = {
    "works": "Tool calling works.",
    "unused": "It did not call a tool when asked to, so it may be of little use on your devices.",
    "dropped": f"The server drops tools without a word, {_NO_TOOLS}",
    "refused": f"The server refuses tools, {_NO_TOOLS}",
}
_SMALL_WINDOW: Final = 16_000


@click.group()
@output.json_option
def model() -> None:
    """Choose the model that answers `meshd ask`."""


@model.command("set")
@click.option("--provider", type=click.Choice(["openai", "anthropic", "gemini"], False))
@click.option("--url", help="A compatible server, such as http://localhost:11434/v1.")
@click.option("--name", help="The model. Without it, the server's models are offered.")
@click.option("--window", type=click.IntRange(1), help="In tokens, if the server does not tell.")
@click.option("--key-stdin", is_flag=True, help="Read the API key from stdin.")
@output.json_option
def choose(provider: Any, url: str | None, name: str | None, window: int, key_stdin: bool) -> None:
    """Try a model with one request, and use it from now on.

    With no options, offers the servers on this machine and the services whose key it finds.
    """
    from attrs import evolve

    from meshd_nodes.mind.models import choice, keys
    from meshd_nodes.mind.models.probe import probe

    home = Home()
    if not (provider or url or name or window or key_stdin):
        if not (offer := _offer(home)):
            return
        provider, url, name = offer.provider, offer.url, offer.name
    settings = choice.proposed(home, provider, url or "", name or "")
    session = _ServerSession(home, settings.base_url, key_stdin)
    if settings.name == choice.UNNAMED:
        settings = choice.proposed(home, settings.provider, settings.url, _name(session, settings))
    output.tell(f"Trying {one_line(settings.name)} at {settings.base_url} ...")
    found = session.run(lambda models: probe(models, settings))
    if window:
        found = evolve(found, settings=evolve(found.settings, window=window), window_is_known=True)
    home.create()
    if session.key:
        keys.store_key(home, settings.base_url, session.key)
    keep_proxies(home)  # The daemon must reach the model as this command did.
    choice.save(home, found.settings)
    facts, text = _description(home, found.settings)
    output.show({**facts, "calling": found.calling}, "\n".join([text, *_remarks(found)]))


@model.command()
@output.json_option
def show() -> None:
    """Show the model. Exits with 1 if none is set."""
    from meshd_nodes.mind.models.settings import load_settings

    home = Home()
    output.show(*_description(home, load_settings(home)))


class _ServerSession:
    """Requests to one server, with a key that is asked for when it is needed."""

    def __init__(self, home: Home, url: str, key_stdin: bool) -> None:
        from meshd_nodes.mind.models.keys import checked, environment_key

        self._home, self._url = home, url
        if not key_stdin:
            self.key = environment_key(url)
        elif sys.stdin.isatty():
            self._ask_for_key()
        elif key := checked(sys.stdin.buffer.read().decode("utf-8-sig", "replace")):
            self.key = key
        else:
            raise click.UsageError("--key-stdin was given, but stdin is empty.")

    def run(self, job: "Callable[[Models], Awaitable[T]]") -> T:
        import trio

        while True:
            try:
                return trio.run(self._run, job)
            except MeshError as error:
                if error.code != Code.BAD_KEY or not _can_ask():
                    raise
                output.tell(f"{error.message.partition('. ')[0]}.")
                self._ask_for_key()

    async def _run(self, job: "Callable[[Models], Awaitable[T]]") -> T:
        from meshd_nodes.mind.models import Models

        async with aclosing(Models(self._home, {self._url: self.key})) as models:
            return await job(models)

    def _ask_for_key(self) -> None:
        from meshd_nodes.mind.models.keys import checked

        self.key = checked(click.prompt("API key (not shown)", hide_input=True, err=True))


def _can_ask() -> bool:
    return sys.stdin.isatty() and not output.as_json


def _pick(labels: Sequence[str]) -> int:
    output.tell("\n".join(f"{n:>3}  {one_line(label)}" for n, label in enumerate(labels, 1)))
    number: int = click.prompt("Which one", type=click.IntRange(1, len(labels)), err=True)
    return number - 1


def _offer(home: Home) -> Any:
    """Find models, and return the one that a person picks. With nobody to ask, print them."""
    import trio
    from attrs import asdict

    from meshd_nodes.mind.models.discovery import offers
    from meshd_nodes.mind.models.settings import set_command

    if not (found := trio.run(offers, home)):
        raise MeshError(
            Code.NO_MODEL,
            "Found no model server on this machine and no API key. Start Ollama, llama-server, "
            "LM Studio or vLLM, or run: meshd model set --provider openai|anthropic|gemini",
        )
    if _can_ask():
        return found[_pick([f"{o.name or 'Any model'} at {o.url} ({o.found})" for o in found])]
    lines = (one_line(f"{set_command(o.provider, o.url, o.name)}  # {o.found}") for o in found)
    text = "\n".join(["Nothing was changed. To choose, run one of these:", *lines])
    output.show({"offers": [asdict(offer) for offer in found]}, text)
    return None


def _name(session: _ServerSession, settings: "ModelSettings") -> str:
    """The server's only model, or the one that a person picks."""
    from meshd_nodes.mind.models.discovery import model_names

    async def listing(models: "Models") -> list[str]:
        return await model_names(await models.server(settings), settings)

    if not (names := sorted(session.run(listing))):
        raise MeshError(Code.NO_MODEL, f"{settings.base_url} has no models. Load one there first.")
    if len(names) == 1:
        return names[0]
    if _can_ask():
        return names[_pick(names)]
    shown = one_line(", ".join(names[:30])) + (", ..." if names[30:] else "")
    raise MeshError(Code.USAGE, f"Choose a model with --name. {settings.base_url} has: {shown}")


def _description(home: Home, settings: "ModelSettings") -> tuple[dict[str, Any], str]:
    """The model's settings, as values for `--json` and as text."""
    from attrs import asdict

    from meshd_nodes.mind.models.keys import stored_key, variables

    url = settings.base_url
    service = variables().get(url)
    key = "stored" if stored_key(home, url) else service.variable if service else "none"
    rows = {
        "Model": one_line(f"{settings.name} at {url} ({settings.provider})"),
        "Window": f"{settings.window:,} tokens",
        "Tools": "yes" if settings.tools else "no",
        "Key": "stored, readable by you only" if key == "stored" else key,
    }
    text = "\n".join(f"{label + ':':<8}{value}" for label, value in rows.items())
    return {**asdict(settings), "url": url, "key": key}, text


def _remarks(found: "ProbeResult") -> list[str]:
    remarks = [_CALLING[found.calling]]
    if not found.window_is_known:
        remarks.append("The server does not tell its window. To correct it, add --window TOKENS.")
    elif found.settings.window < _SMALL_WINDOW:
        remarks.append(
            "That window is small for work with tools. Raise it in the server "
            "(Ollama: OLLAMA_CONTEXT_LENGTH; llama-server: -c), then set the model again."
        )
    return remarks
