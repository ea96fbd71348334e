"""Errors that a user can mend, which the command line shows as one line."""

import contextlib
import importlib
import importlib.util
import re
from collections.abc import Iterator
from types import ModuleType

# What a terminal obeys, breaks a line at, or reorders the line for.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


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


@contextlib.contextmanager
def as_input_error() -> Iterator[None]:
    """For the errors of `adversharing.portable`, which cannot import this module."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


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
