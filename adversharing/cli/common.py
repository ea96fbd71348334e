"""The options and the output that both models' commands have."""

import io
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adversharing.errors import InputError

Model = Annotated[Path, Argument(metavar="DIR", help="A saved model.")]
Out = Annotated[Path, Option(help="The folder for the model and its report.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same model.")]
Epochs = Annotated[int | None, Option(help="Passes over the training data.")]
Preset = Annotated[str, Option(help="default, or paper.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any setting in the manual; repeatable."),
]
Resume = Annotated[bool, Option("--resume", help="Go on with the interrupted run in --out.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the model in --out.")]
Trackers = Annotated[
    list[str] | None, Option("--track", help="Also send metrics to tensorboard, wandb, mlflow...")
]
Encoding = Annotated[str, Option(help="Of text files, such as cp932 or utf-16.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]


def assignments(pairs: list[str] | None, option: str) -> dict[str, str]:
    found = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"{option} got {pair!r}; expected NAME=VALUE")
        found[name.strip().replace("-", "_")] = value.strip()
    return found


def settings_from(kind: Any, changes: list[str] | None, **options: Any) -> dict[str, Any]:
    """The settings given by `--set`, and by options of their own."""
    given = {
        k: None if v.lower() == "none" else v for k, v in assignments(changes, "--set").items()
    }
    kind().updated(**given)  # Only settings may be set, and not the trainer's other arguments.
    return given | {name: value for name, value in options.items() if value not in (None, [])}


def print_json_lines(records: Iterable[dict[str, Any]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for record in records:
        print(json.dumps(record, ensure_ascii=False, default=str))
