"""The training loop of both models."""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from adversharing.errors import InputError, TrainingError
from adversharing.training import checkpoint, folder
from adversharing.training.checkpoint import Checkpoint, Position
from adversharing.training.console import EpochBar, Table, say
from adversharing.training.optimization import Optimization
from adversharing.training.settings import TrainingSettings
from adversharing.training.workers import TrainingWorkers, Workers, has_bf16

Metrics = dict[str, tuple[float, float]]
"""Each a total and a count."""


class Tabled(Protocol):
    def table(self, title: str) -> Table: ...


Scores = TypeVar("Scores", bound=Tabled)


class DevScore(NamedTuple):
    score: float
    """The best model is the one where this is highest."""
    loss: float
    parts: dict[str, float]


class Stage(Protocol):
    """A stretch of training with its own data and optimizer. The next starts from its best."""

    name: str
    steps_per_epoch: int
    epochs: int

    def plan(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """An epoch's batches, as sample numbers."""

    def passes(
        self, model: nn.Module, samples: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Metrics]]:
        """A step's losses. Each is backpropagated before the next is asked for."""

    def score(self, workers: Workers) -> DevScore: ...


@dataclass
class RunOptions:
    """Where a run writes, and what it shows. None of it changes the model."""

    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    trackers: Sequence[str] = ()
    quiet: bool = False
    workers: TrainingWorkers = field(init=False)

    def __post_init__(self) -> None:
        if self.out is None and (self.resume or self.trackers):
            raise InputError("resuming and tracking need a folder; pass out=")
        if self.out is not None:
            folder.check_free(self.out, self.overwrite or self.resume)
            if (self.out / checkpoint.NAME).exists() and not (self.overwrite or self.resume):
                raise InputError(
                    f"{self.out}: holds an interrupted run; pass --resume or --overwrite"
                )
        self.workers = TrainingWorkers(self.trackers, str(self.out) if self.out else None)
        self.workers.accelerator.wait_for_everyone()  # nobody writes before all have looked
        self.quiet |= self.workers.rank > 0

    @property
    def writes_to(self) -> Path | None:
        return self.out if self.workers.rank == 0 else None

    def say(self, message: str) -> None:
        if not self.quiet:
            say(message)


def run_id(settings: TrainingSettings, data: Iterable[object]) -> str:
    """Tells whether a resume has the settings and data of the run that it continues."""
    digest = hashlib.sha256(settings.model_dump_json(exclude={"checkpoint_seconds"}).encode())
    for item in data:
        digest.update(repr(item).encode())
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Makes what follows repeatable, and gives the caller's random state back afterwards."""
    before = torch.are_deterministic_algorithms_enabled()
    force = device.type == "cuda" and not before  # what we use of the CPU repeats already
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        _seed_torch(np.random.default_rng(seed), device)
        if force:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            if force:
                torch.use_deterministic_algorithms(False)


def _seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Run:
    """Trains a model through its stages, and leaves it with the last stage's best weights.

    Args:
        saved: Gives the model as it is now, for saving.
    """

    def __init__(
        self,
        model: nn.Module,
        kind: str,
        settings: TrainingSettings,
        options: RunOptions,
        identity: str,
        saved: Callable[[], folder.Saved],
    ) -> None:
        self.model, self.kind, self.settings, self.options = model, kind, settings, options
        self.identity, self.saved, self.workers = identity, saved, options.workers
        self.position = Position()
        self.best: dict[str, Tensor] = {}
        self.saved_at = time.monotonic()

    def fit(self, stages: Sequence[Stage]) -> list[dict[str, Any]]:
        """Returns a record of each epoch."""
        accelerator, out = self.workers.accelerator, self.options.writes_to
        self.model.to(self.workers.device)
        if out:
            out.mkdir(parents=True, exist_ok=True)
            if not self.options.resume:
                (out / checkpoint.NAME).unlink(missing_ok=True)
        optimizer_state = self._resume(len(stages)) if self.options.resume else {}
        accelerator.init_trackers("logs")
        wrapped = accelerator.prepare_model(self.model, device_placement=False)

        for stage in stages[self.position.stage :]:
            optimization = Optimization(
                self.model, self.settings, stage.epochs * stage.steps_per_epoch
            )
            optimization.restore(optimizer_state)
            while self.position.epoch < stage.epochs:
                self._train_epoch(stage, wrapped, optimization)
                self._score_epoch(stage)
                self._checkpoint(optimization)
            self.model.load_state_dict(self.best, strict=False)
            self.position = Position(self.position.stage + 1, history=self.position.history)
            optimizer_state = {}

        if out:
            self._save(out, finished=True)
            (out / checkpoint.NAME).unlink(missing_ok=True)
        for tracker in accelerator.trackers:
            tracker.finish()
        self.model.eval()
        return self.position.history

    def conclude(
        self, title: str, score: Callable[[], Scores], report: Callable[[Path, Scores], None]
    ) -> None:
        """Shows the finished model's scores and writes its report, where either is wanted."""
        options = self.options
        if options.quiet and not options.writes_to:
            return
        scores = score()
        if not options.quiet:
            scores.table(title).show()
        if options.writes_to:
            report(options.writes_to, scores)
            options.say(f"Saved the model and its report in {options.writes_to}")

    def _resume(self, stages: int) -> dict[str, Tensor]:
        """Restores the run, and returns the optimizer's state."""
        out = self.options.out
        assert out is not None
        found = checkpoint.load(out, self.identity)
        if found:
            self.position, self.best = found.position, found.best
            self.model.load_state_dict(found.model, strict=False)
        elif (out / folder.CONFIG).exists():
            config = folder.read_config(out, self.kind)
            checkpoint.check_same_run(out, config.get("run"), self.identity)
            if config.get("finished"):
                self.position = Position(stages, history=config["history"])
                self.model.load_state_dict(folder.load(out, self.kind).weights, strict=False)
        place = (self.position.stage, self.position.epoch, self.position.batch)
        if len(set(self.workers.gather([place]))) > 1:
            raise InputError(f"{out}: differs between machines; a resume needs it on them all")
        return found.optimizer if found else {}

    def _train_epoch(self, stage: Stage, wrapped: nn.Module, optimization: Optimization) -> None:
        at, settings, workers = self.position, self.settings, self.workers
        key = [settings.seed, at.stage, at.epoch]
        batches = stage.plan(np.random.default_rng(key))
        narrow = settings.precision == "bf16" or (
            settings.precision == "auto" and has_bf16(workers.device)
        )
        autocast = torch.autocast(workers.device.type, torch.bfloat16, narrow)
        self.model.train()
        title = f"{stage.name} epoch {at.epoch + 1}/{stage.epochs}".strip()
        with EpochBar(title, len(batches), at.batch, self.options.quiet) as bar:
            while at.batch < len(batches):
                rng = np.random.default_rng([*key, at.batch + 1, workers.rank])
                _seed_torch(rng, workers.device)
                # A batch too small to share out is repeated, so that no process is left waiting.
                samples = np.resize(batches[at.batch], max(len(batches[at.batch]), workers.count))
                passes = stage.passes(wrapped, samples[workers.rank :: workers.count], rng)
                while True:
                    with autocast:
                        loss, metrics = next(passes, (None, {}))
                    if loss is None:
                        break
                    loss.backward()
                    for name, (total, count) in metrics.items():
                        before = at.sums.get(name, [0.0, 0.0])
                        at.sums[name] = [before[0] + total, before[1] + count]
                norm = optimization.step(at.epoch * stage.steps_per_epoch + at.batch, at.halvings)
                if not math.isfinite(norm):
                    raise self._diverged(
                        f"the loss's gradient became {norm} at step {at.batch + 1}"
                    )
                at.batch += 1
                bar.advance()
                if time.monotonic() - self.saved_at > settings.checkpoint_seconds:
                    self._checkpoint(optimization)

    def _score_epoch(self, stage: Stage) -> None:
        at = self.position
        self.model.eval()
        dev = stage.score(self.workers)
        if not math.isfinite(dev.loss):
            raise self._diverged(f"the dev loss became {dev.loss} at the end")
        improved = at.best_score is None or dev.score >= at.best_score
        if at.best_loss is None or dev.loss < at.best_loss:
            at.best_loss = dev.loss
        elif self.settings.schedule == "plateau":
            at.halvings += 1
        metrics = {name: total / count for name, (total, count) in at.sums.items() if count}
        metrics |= {"dev/score": dev.score, "dev/loss": dev.loss}
        metrics |= {f"dev/{name}": value for name, value in dev.parts.items()}
        at.epoch, at.batch, at.sums = at.epoch + 1, 0, {}
        at.history.append(
            {"stage": stage.name, "epoch": at.epoch, "best": improved, "metrics": metrics}
        )
        self.workers.accelerator.log(metrics, step=len(at.history))
        if improved:
            at.best_score = dev.score
            self.best = {name: value.to("cpu", copy=True) for name, value in self._state().items()}
            if out := self.options.writes_to:
                self._save(out, finished=False)
        self.options.say(
            f"{stage.name} epoch {at.epoch}/{stage.epochs}: ".lstrip()
            + f"loss {metrics.get('train/loss', 0):.3f}, "
            f"dev {dev.score:.2%}{' (best)' * improved}"
        )

    def _save(self, out: Path, *, finished: bool) -> None:
        saved = self.saved()
        saved.config.update(run=self.identity, finished=finished, history=self.position.history)
        folder.save(out, self.kind, saved)

    def _state(self) -> dict[str, Tensor]:
        """The model without its frozen parameters, which can be most of it and never change."""
        frozen = {name for name, p in self.model.named_parameters() if not p.requires_grad}
        return {
            name: value for name, value in self.model.state_dict().items() if name not in frozen
        }

    def _checkpoint(self, optimization: Optimization) -> None:
        if out := self.options.writes_to:
            state = Checkpoint(self.position, self._state(), self.best, optimization.state())
            checkpoint.save(out, self.identity, state)
        self.saved_at = time.monotonic()

    def _diverged(self, what: str) -> TrainingError:
        kept = (
            f"the best model so far is in {self.options.out}"
            if self.best and self.options.out
            else "no model was saved"
        )
        return TrainingError(
            f"{what} of epoch {self.position.epoch + 1}, so training stopped; {kept}. A lower "
            "learning rate or adversary weight may help."
        )
