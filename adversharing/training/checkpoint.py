"""What an interrupted run needs to end exactly as an unbroken one."""

import dataclasses
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
from torch import Tensor

from adversharing.errors import InputError
from adversharing.training import folder

NAME = "checkpoint.safetensors"
_FORMAT_1_CRITIC = re.compile(r"^critic\.(?=inner\.|bias\.|outer\.|directions)")


@dataclass
class Position:
    """How far a run has come. Random state is not kept: every step is seeded from these numbers."""

    stage: int = 0
    epoch: int = 0
    batch: int = 0
    halvings: int = 0
    best_score: float | None = None
    best_loss: float | None = None
    sums: dict[str, list[float]] = field(default_factory=dict)
    """The epoch's training metrics so far, each as a total and a count."""
    history: list[dict[str, Any]] = field(default_factory=list)


def kept_epoch(history: list[dict[str, Any]]) -> str:
    """Says which epoch's weights a finished run's model has."""
    kept = [record for record in history if record["best"]][-1]
    stage = f" of the stage {kept['stage']!r}" * bool(kept["stage"])
    return f"The model is that of epoch {kept['epoch']} of {history[-1]['epoch']}{stage}."


class Checkpoint(NamedTuple):
    position: Position
    model: dict[str, Tensor]
    best: dict[str, Tensor]
    optimizer: dict[str, Tensor]


def save(out: Path, run_id: str, checkpoint: Checkpoint) -> None:
    tensors = {
        f"{part}/{name}": tensor
        for part in Checkpoint._fields[1:]
        for name, tensor in getattr(checkpoint, part).items()
    }
    metadata = {
        "format_version": str(folder.FORMAT_VERSION),
        "run": run_id,
        "position": json.dumps(dataclasses.asdict(checkpoint.position)),
    }
    folder.write_atomically(out / NAME, folder.serialise(tensors, metadata))


def version_in(out: Path) -> int:
    """The format version of the folder's checkpoint, or 0 if it has none."""
    if not (out / NAME).exists():
        return 0
    try:
        with safetensors.safe_open(out / NAME, "pt") as file:
            return int(file.metadata()["format_version"])
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{out}: holds a {NAME} that is damaged or that adversharing did not write; remove "
            "it, or choose another folder"
        ) from None


def load(out: Path, run_id: str) -> Checkpoint | None:
    if not (out / NAME).exists():
        return None
    with folder.blaming(out), safetensors.safe_open(out / NAME, "pt") as file:
        check_same_run(out, file.metadata()["run"], run_id)
        parts: dict[str, dict[str, Tensor]] = {part: {} for part in Checkpoint._fields[1:]}
        for key in file.keys():  # noqa: SIM118 (not a dict)
            part, _, name = key.partition("/")
            name = _FORMAT_1_CRITIC.sub("critic.critics.", name)
            parts[part][name] = file.get_tensor(key).clone()
        return Checkpoint(Position(**json.loads(file.metadata()["position"])), **parts)


def check_same_run(out: Path, found: str | None, run_id: str) -> None:
    if found != run_id:
        raise InputError(
            f"{out}: was trained on other data or with other settings; resume with the same ones, "
            "or pass --overwrite instead to start again"
        )
