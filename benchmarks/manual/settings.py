"""The tables of settings, from their definitions."""

from collections.abc import Iterator, Mapping
from functools import partial

from adversharing.chat.settings import PRESETS as CHAT
from adversharing.intent.settings import PRESETS as INTENT
from adversharing.settings import Settings


def _table(presets: Mapping[str, Settings]) -> Iterator[list[str]]:
    yield ["setting", "default", "`paper`", "meaning"]
    for name, field in type(presets["default"]).model_fields.items():
        default, paper = (f"`{getattr(presets[preset], name)}`" for preset in ("default", "paper"))
        meaning = " ".join((field.description or "").split())
        yield [f"`{name}`", default, paper * (paper != default), meaning]


TABLES = {"intent-settings": partial(_table, INTENT), "chat-settings": partial(_table, CHAT)}
