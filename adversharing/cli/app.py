"""The tree of commands."""

import io
import sys
from typing import Annotated

import typer

import adversharing
from adversharing.cli import chat, intent
from adversharing.cli.demo import demo

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.add_typer(intent.app, name="intent")
app.add_typer(chat.app, name="chat")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"adversharing {adversharing.__version__} {adversharing.build_info()}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, help="Show the version and the build."),
    ] = False,
) -> None:
    """Train one model across languages and tasks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
