"""`model.toml`: the default model at its top, and the others below it. It holds no key."""

import os
from collections.abc import Sequence
from typing import Any

from attrs import Factory, evolve, fields_dict, frozen

from meshd_nodes.home import Home
from meshd_nodes.mind.models.settings import NO_MODEL, ModelSettings
from meshd_nodes.settings.tomlfile import TomlFile
from meshd_protocol.errors import Code, MeshError
from meshd_protocol.text import one_line
from meshd_protocol.wire.convert import require, unstructure


@frozen
class _Contents(ModelSettings):
    others: list[ModelSettings] = Factory(list)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        labels = [each.label for each in (self, *self.others)]
        for label in labels:
            twice = f"has two models called '{label:.70}'. Give one of them another alias"
            require(labels.count(label) == 1, "others", twice)


def model_toml(home: Home) -> TomlFile[_Contents]:
    return TomlFile(os.path.join(home.settings, "model.toml"), _Contents, Code.BAD_CONFIG)


def load_all(home: Home) -> list[ModelSettings]:
    """The models that are set, the default first."""
    file = model_toml(home)
    if not (text := file.text()):
        return []
    contents = file.parse(text)
    default = {name: getattr(contents, name) for name in fields_dict(ModelSettings)}
    return [ModelSettings(**default), *contents.others]


def load_settings(home: Home, label: str = "") -> ModelSettings:
    """The model of that name, or the default. Raises a MeshError that says what there is."""
    models = load_all(home)
    found = find(models, label)
    return found if found is models[0] else evolve(found, alias=found.label)  # See `command`.


def find(models: Sequence[ModelSettings], label: str) -> ModelSettings:
    if not models:
        raise MeshError(Code.NO_MODEL, NO_MODEL)
    if found := next((each for each in models if label in ("", each.label)), None):
        return found
    labels = ", ".join(each.label for each in models)
    text = f"No model called '{label:.70}' is set. Choose one of: {labels}. Or: meshd model add"
    raise MeshError(Code.NOT_FOUND, one_line(text))


def save(home: Home, settings: ModelSettings, *, default: bool = True) -> None:
    """Add a model, in place of any of that name. Without `default`, the default stays."""
    models = {each.label: each for each in load_all(home)} | {settings.label: settings}
    _write(home, list(({settings.label: settings} | models if default else models).values()))


def remove(home: Home, label: str) -> None:
    """Forget a model. No other becomes the default by that, since it may be with another firm."""
    models = load_all(home)
    if (found := find(models, label)) is models[0] and models[1:]:
        text = f"{found.label} is the default. First choose another: meshd model default NAME"
        raise MeshError(Code.CONFLICT, one_line(text))
    _write(home, [each for each in models if each is not found])


def _write(home: Home, models: list[ModelSettings]) -> None:
    """Make these the file's models, and keep the comments that it has."""
    if not models:
        return model_toml(home).save("")
    values = unstructure(models[0]) | ({"others": unstructure(models[1:])} if models[1:] else {})

    def change(document: dict[str, Any]) -> None:
        for name in document.keys() - values.keys():
            del document[name]
        document.update(values)

    model_toml(home).edit(change, blank='provider = "openai"\nname = "-"\n')
    return None
