"""`model`: which models this device's Mind has."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeVar

import click

from meshd.cli.server_session import ServerSession, can_ask
from meshd.cli.terminal import output
from meshd.launch import keep_proxies
from meshd_nodes.home import Home
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line

if TYPE_CHECKING:
    from meshd_nodes.mind.models import Models, ModelSettings
    from meshd_nodes.mind.models.probe import ProbeResult
    from meshd_nodes.mind.models.settings import Price

F = TypeVar("F", bound=Callable[..., Any])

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
    """Choose the models that answer `meshd ask`."""


def _price(text: str) -> "Price":
    """Parse `INPUT,OUTPUT[,CACHED[,WRITE]]`. Raises `ValueError`, which click reports."""
    from meshd_nodes.mind.models.settings import Price

    try:
        return Price(*(float(part.strip().lstrip("$")) for part in text.split(",")))
    except (ValueError, TypeError, MeshError):
        raise ValueError("Write the dollars for a million tokens in and out, as 3,15.") from None


def _model_options(command: F) -> F:
    option = click.option
    options = (
        option("--provider", type=click.Choice(["openai", "anthropic", "gemini"], False)),
        option("--url", help="A compatible server, such as http://localhost:11434/v1."),
        option("--name", help="The model. Without it, the server's models are offered."),
        option("--as", "alias", metavar="NAME", help="What to call it, if not by its own name."),
        option("--window", type=click.IntRange(1), help="In tokens, if the server does not tell."),
        option(
            "--price",
            type=_price,
            metavar="IN,OUT[,CACHED[,WRITE]]",
            help="US dollars for a million tokens, to show what a turn costs.",
        ),
        option("--key-stdin", is_flag=True, help="Read the API key from stdin."),
    )
    for each in reversed(options):
        command = each(command)
    return command


@model.command("set")
@_model_options
@output.json_option
def choose(**options: Any) -> None:
    """Try a model with one request, and make it the default. The others stay.

    With no options, offers the servers on this machine and the services whose key it finds.
    """
    _try_and_save(default=True, **options)


@model.command()
@_model_options
@output.json_option
def add(**options: Any) -> None:
    """Try a model with one request, and keep it for `meshd ask --model`. The default stays."""
    _try_and_save(default=False, **options)


@model.command()
@click.argument("name", default="")
@output.json_option
def show(name: str) -> None:
    """Show a model, or the default. Exits with 1 if it is not set."""
    from meshd_nodes.mind.models.model_file import find, load_all

    home = Home()
    output.show(*_description(home, find(load_all(home), name)))


@model.command("list")
@output.json_option
def list_all() -> None:
    """List the models that are set, the default first."""
    from meshd_nodes.mind.models.model_file import load_all
    from meshd_nodes.mind.models.settings import NO_MODEL

    models = load_all(home := Home())
    facts = [{**_description(home, each)[0], "default": each is models[0]} for each in models]
    rows = [
        (
            each.label + (" (default)" if each is models[0] else ""),
            each.name,
            each.base_url,
            f"{each.window:,}",
            _price_text(each.price) if each.price else "",
        )
        for each in models
    ]
    headings = ("NAME", "MODEL", "SERVER", "WINDOW", "PRICE")
    output.show(facts, output.table(headings, rows) if rows else NO_MODEL)


@model.command("default")
@click.argument("name")
@output.json_option
def make_default(name: str) -> None:
    """Make a model that is set the default: that of conversations in which none was chosen."""
    from meshd_nodes.mind.models.model_file import find, load_all, save

    settings = find(load_all(home := Home()), _named(name))
    save(home, settings)
    output.show(_description(home, settings)[0], one_line(f"The default is now {name}."))


@model.command()
@click.argument("name")
@output.json_option
def remove(name: str) -> None:
    """Forget a model. Its conversations and its server's key stay."""
    from meshd_nodes.mind.models import model_file

    model_file.remove(Home(), _named(name))
    output.show({"removed": name}, one_line(f"Removed {name}."))


def _named(name: str) -> str:
    if not name:  # As from a shell variable that is not set.
        raise MeshError(Code.USAGE, "Name a model. `meshd model list` lists them.")
    return name


def _try_and_save(
    *,
    default: bool,
    provider: Any,
    url: str | None,
    name: str | None,
    alias: str | None,
    window: int | None,
    price: "Price | None",
    key_stdin: bool,
) -> None:
    from attrs import evolve

    from meshd_nodes.mind.models import choice, keys, model_file
    from meshd_nodes.mind.models.probe import probe

    home, alias = Home(), alias or ""
    if not (provider or url or name or alias or window or price or key_stdin):
        if not (offer := _offer(home, "set" if default else "add")):
            return
        provider, url, name = offer.provider, offer.url, offer.name
    settings = choice.proposed(home, provider, url or "", name or "", alias)
    session = ServerSession(home, settings.base_url, key_stdin)
    if settings.name == choice.UNNAMED:
        name = _name(session, settings)
        settings = choice.proposed(home, settings.provider, settings.url, name, alias)
    if not default:
        _refuse_to_replace(model_file.load_all(home), settings)
    output.tell(f"Trying {one_line(settings.name)} at {settings.base_url} ...")
    found = session.run(
        lambda models: probe(models, evolve(settings, price=price or settings.price))
    )
    if window:
        found = evolve(found, settings=evolve(found.settings, window=window), window_is_known=True)
    home.create()
    if session.key:
        keys.store_key(home, settings.base_url, session.key)
    keep_proxies(home)  # The daemon must reach the model as this command did.
    model_file.save(home, found.settings, default=default)
    facts, text = _description(home, found.settings)
    use = [] if default else [f"To use it: meshd ask --model {output.as_word(settings.label)}"]
    output.show({**facts, "calling": found.calling}, "\n".join([text, *_remarks(found), *use]))


def _refuse_to_replace(models: "list[ModelSettings]", new: "ModelSettings") -> None:
    for old in models:
        if old.label == new.label and (old.base_url, old.name) != (new.base_url, new.name):
            text = f"'{old.label}' is already {old.name} at {old.base_url}."
            raise MeshError(
                Code.CONFLICT, one_line(f"{text} Give this one another name with --as.")
            )


def _price_text(price: "Price") -> str:
    rates = {
        "in": price.input,
        "out": price.output,
        "cached": price.cached,
        "to cache": price.cache_write,
    }
    return ", ".join(f"${rate:g} {what}" for what, rate in rates.items() if rate is not None)


def _pick(labels: Sequence[str]) -> int:
    output.tell("\n".join(f"{n:>3}  {one_line(label)}" for n, label in enumerate(labels, 1)))
    number: int = click.prompt("Which one", type=click.IntRange(1, len(labels)), err=True)
    return number - 1


def _offer(home: Home, verb: str) -> Any:
    """Find models, and return the one that a person picks. With nobody to ask, print them."""
    import trio
    from attrs import asdict

    from meshd_nodes.mind.models.discovery import offers
    from meshd_nodes.mind.models.settings import model_command

    if not (found := trio.run(offers, home)):
        raise MeshError(
            Code.NO_MODEL,
            "Found no model server on this machine and no API key. Start Ollama, llama-server, "
            "LM Studio or vLLM, or run: meshd model set --provider openai|anthropic|gemini",
        )
    if can_ask():
        return found[_pick([f"{o.name or 'Any model'} at {o.url} ({o.found})" for o in found])]
    lines = (
        one_line(f"{model_command(verb, o.provider, o.url, o.name)}  # {o.found}") for o in found
    )
    text = "\n".join(["Nothing was changed. To choose, run one of these:", *lines])
    output.show({"offers": [asdict(offer) for offer in found]}, text)
    return None


def _name(session: ServerSession, settings: "ModelSettings") -> str:
    """The server's only model, or the one that a person picks."""
    from meshd_nodes.mind.models.discovery import model_names

    async def listing(models: "Models") -> list[str]:
        return await model_names(await models.server(settings), settings)

    if not (names := sorted(session.run(listing))):
        raise MeshError(Code.NO_MODEL, f"{settings.base_url} has no models. Load one there first.")
    if len(names) == 1:
        return names[0]
    if can_ask():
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
    if settings.alias:
        rows = {"Name": one_line(settings.alias), **rows}
    if settings.price:
        rows["Price"] = f"{_price_text(settings.price)}, for a million tokens"
    text = "\n".join(f"{label + ':':<8}{value}" for label, value in rows.items())
    return {**asdict(settings), "alias": settings.label, "url": url, "key": key}, text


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
