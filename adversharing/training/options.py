"""Where a run writes and what it shows, and how it claims its folder."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from adversharing.errors import InputError
from adversharing.training import checkpoint, folder
from adversharing.training.console import say
from adversharing.training.settings import TrainingSettings
from adversharing.training.workers import Device, TrainingWorkers


@dataclass(frozen=True)
class RunOptions:
    """What a caller chooses beside the settings. None of it changes the model."""

    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    trackers: Sequence[str] = ()
    device: Device = None
    quiet: bool = False

    @contextlib.contextmanager
    def started(self) -> Iterator["RunContext"]:
        """Joins any other processes, and holds the folder until the run ends."""
        if self.out is None and (self.resume or self.trackers):
            raise InputError("resuming and tracking need a folder; pass out=")
        context = RunContext(self, TrainingWorkers(self.device, self.trackers))
        with _locked(context.writes_to):
            if self.out is not None:
                folder.check_free(self.out, self.overwrite or self.resume)
                if checkpoint.version_in(self.out) and not (self.overwrite or self.resume):
                    raise InputError(
                        f"{self.out}: holds an interrupted run; pass --resume or --overwrite"
                    )
            context.workers.gather([])  # Nobody writes before all have looked.
            yield context


@dataclass(frozen=True)
class RunContext:
    """A run that has started, as one of its processes sees it."""

    options: RunOptions
    workers: TrainingWorkers

    @property
    def quiet(self) -> bool:
        return self.options.quiet or self.workers.rank > 0

    @property
    def writes_to(self) -> Path | None:
        return self.options.out if self.workers.rank == 0 else None

    def say(self, message: str) -> None:
        if not self.quiet:
            say(message)

    def earlier_format_to_resume(self) -> Path | None:
        """The folder, if an earlier release left an interrupted run in it that is to go on.

        That release made another vocabulary from the same data, so the run must take its model's.
        """
        out = self.options.out
        if out is None or not self.options.resume or not (out / folder.CONFIG).exists():
            return None
        config = folder.read_config(out, None)
        is_earlier = config["format_version"] < folder.FORMAT_VERSION or config.get("migrated")
        return out if is_earlier and config.get("finished") is False else None


@contextlib.contextmanager
def _locked(out: Path | None) -> Iterator[None]:
    """The lock is the system's, so it goes when its process does, however that ends."""
    if out is None or out.is_file():
        yield
        return
    existed = out.exists()
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(out, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{out}: another run is writing here; choose another folder") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.
        try:
            yield
        finally:
            if not existed and not any(out.iterdir()):
                out.rmdir()


def run_id(settings: TrainingSettings, data: Iterable[object]) -> str:
    """Tells whether a resume has the settings and data of the run that it continues."""
    digest = hashlib.sha256(settings.model_dump_json(exclude={"checkpoint_seconds"}).encode())
    for item in data:
        digest.update(repr(item).encode())
    return digest.hexdigest()[:16]


def fingerprint(given: nn.Module | None) -> str:
    """Stands, in a `run_id`, for weights that a run was given."""
    digest = hashlib.sha256()
    for value in () if given is None else given.parameters():
        digest.update(value.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
