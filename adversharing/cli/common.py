"""The options and the output that both models' commands have."""

import io
import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adversharing.errors import CONTROLS, InputError

Model = Annotated[Path, Argument(metavar="DIR", help="A saved model.")]
Out = Annotated[Path, Option(help="The folder for the model and its report.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same model.")]
Epochs = Annotated[int | None, Option(help="Passes over the training data.")]
Preset = Annotated[str, Option(help="default, or paper for the published model.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any setting in the manual; repeatable."),
]
Resume = Annotated[bool, Option("--resume", help="Go on with the interrupted run in --out.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the model in --out.")]
Trackers = Annotated[
    list[str] | None, Option("--track", help="Also send metrics to tensorboard, wandb, mlflow...")
]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1... By default a GPU if there is one.")
]
Encoding = Annotated[str, Option(help="The encoding of text files, such as cp932 or utf-16.")]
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
        line = json.dumps(_finite(record), ensure_ascii=False, default=str)
        print(CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", line))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
