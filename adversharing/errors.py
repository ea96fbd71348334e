"""Errors that a user can mend, which the command line shows as one line."""

import importlib
import importlib.util
import re
from types import ModuleType


class InputError(ValueError):
    """A file, a folder or a setting cannot be used. The message says where, and why."""


class TrainingError(RuntimeError):
    """A run had to stop. The best model so far is kept."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""

    def __init__(self, module: str | None, extra: str) -> None:
        super().__init__(
            f"this needs {module}, which comes with the {extra!r} extra: in adversharing's "
            f'checkout, run pip install ".[{extra}]"'
        )


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def require(module: str, extra: str) -> ModuleType:
    """Imports a module, or says which extra brings what it lacks."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name, extra) from error


def require_training() -> None:
    """Says what to install before a trainer's first import fails."""
    for module in (
        "accelerate",
        "pydantic",
        "rich",
        "safetensors",
        "sklearn",
        "tokenizers",
        "typer",
    ):
        if importlib.util.find_spec(module) is None:
            raise MissingExtraError(module, "train")
