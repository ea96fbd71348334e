"""The training loop of both models."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from adversharing._runtime.checks import full_precision
from adversharing.errors import InputError, TrainingError
from adversharing.training import checkpoint, folder
from adversharing.training.checkpoint import Checkpoint, Position, kept_epoch
from adversharing.training.console import EpochBar, Table
from adversharing.training.optimization import Optimization, ParameterGroup
from adversharing.training.options import RunContext
from adversharing.training.settings import TrainingSettings
from adversharing.training.workers import Workers, has_bf16

Metrics = dict[str, tuple[float, float]]
"""For each metric's name, a total and the count that it is to be divided by."""
Backward = Callable[[Tensor], None]


class Tabled(Protocol):
    def table(self, title: str) -> Table: ...


class DevScore(NamedTuple):
    score: float
    """The best model is the one where this is highest."""
    loss: float
    parts: dict[str, float]
    margin: float = 0.0
    """How far under the best score may be chance. Within it, the later epoch is kept."""


class Stage(Protocol):
    """A stretch of training with its own data and optimizer. The next starts from its best."""

    name: str
    steps_per_epoch: int
    epochs: int

    def plan(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """An epoch's batches, as sample numbers."""

    def parameter_groups(self) -> list[ParameterGroup]: ...

    def compute_gradients(
        self, model: nn.Module, samples: np.ndarray, rng: np.random.Generator, backward: Backward
    ) -> Callable[[], Metrics]:
        """Calls `backward` on each of a step's losses.

        It returns what reads the step's metrics. That is called once the optimizer has waited for
        the device, so values that were sent to the host with `download` cost no wait of their own.
        """

    def score(self, workers: Workers) -> DevScore: ...

    def prepare_to_keep(self) -> None:
        """Is called when the model as it stands has been chosen, before it is copied."""


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Makes what follows repeatable, and gives the caller's random state back afterwards."""
    before = torch.are_deterministic_algorithms_enabled()
    force = device.type == "cuda" and not before  # what we use of the CPU repeats already
    deterministic: Any = torch.utils.deterministic
    filled = deterministic.fill_uninitialized_memory
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        _seed_torch(np.random.default_rng(seed), device)
        if force:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
            deterministic.fill_uninitialized_memory = False  # or each new tensor costs a launch
        try:
            yield
        finally:
            if force:
                torch.use_deterministic_algorithms(False)
                deterministic.fill_uninitialized_memory = filled


def backward(loss: Tensor) -> None:
    """Backpropagates outside autocast, as torch asks."""
    with full_precision(loss):
        loss.backward()


def _seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Run:
    """Trains a model through its stages, and leaves it with the last stage's best weights.

    Args:
        model: What is optimised.
        owner: Saves it.
        identity: The `run_id`.
    """

    def __init__(
        self,
        model: nn.Module,
        owner: folder.Savable,
        settings: TrainingSettings,
        context: RunContext,
        identity: str,
    ) -> None:
        self.model, self.owner, self.settings, self.context = model, owner, settings, context
        self.identity, self.options, self.workers = identity, context.options, context.workers
        self.position = Position()
        self.best: dict[str, Tensor] = {}
        self.saved_at = time.monotonic()
        self.trackers: list[Any] = []
        self.migrated = context.earlier_format_to_resume() is not None
        out = self.options.out
        present = folder.read_config(out, None) if out and (out / folder.CONFIG).exists() else {}
        if self.migrated:
            _check_same_settings(out, present["settings"], settings)
            self.identity = present["run"]  # That release's way of telling the data is gone.
        self.same_run = self.options.resume and present.get("run") == self.identity
        # Another run's model stays until this one is finished. The checkpoint has our best so far.
        self.replacing = bool(present) and not self.same_run

    def fit(self, stages: Sequence[Stage]) -> list[dict[str, Any]]:
        """Returns a record of each epoch."""
        out = self.context.writes_to
        self.model.to(self.workers.device)
        optimizer_state = self._resume(len(stages)) if self.options.resume else {}
        if out and not self.options.resume:
            (out / checkpoint.NAME).unlink(missing_ok=True)
        if out and self.replacing and not (out / checkpoint.NAME).exists():
            checkpoint.save(out, self.identity, Checkpoint(self.position, {}, {}, {}))
        self.trackers, wrapped = self.workers.start_trackers(out), self.workers.wrap(self.model)

        for stage in stages[self.position.stage :]:
            optimization = Optimization(
                stage.parameter_groups(), self.settings, stage.epochs * stage.steps_per_epoch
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
        for tracker in self.trackers:
            tracker.finish()
        self.model.eval()
        return self.position.history

    def conclude[Scores: Tabled](
        self, title: str, score: Callable[[], Scores], report: Callable[[Path, Scores], None]
    ) -> None:
        """Shows the finished model's scores and writes its report, where either is wanted."""
        context = self.context
        if context.quiet and not context.writes_to:
            return
        context.say(kept_epoch(self.position.history))
        scores = score()
        if not context.quiet:
            scores.table(title).show()
        if context.writes_to:
            report(context.writes_to, scores)
            context.say(f"Saved the model and its report in {context.writes_to}")

    def _resume(self, stages: int) -> dict[str, Tensor]:
        """Restores the run, and returns the optimizer's state."""
        out, found = self.options.out, None
        assert out is not None
        try:
            found = checkpoint.load(out, self.identity)
            if not found and self.replacing:
                checkpoint.check_same_run(out, None, self.identity)
        except InputError:
            if not self.options.overwrite:
                raise
            if self.context.writes_to:
                (out / checkpoint.NAME).unlink(missing_ok=True)
        if found and found.model:
            self.position, self.best = found.position, found.best
            self.model.load_state_dict(found.model, strict=False)
        elif self.same_run and (config := folder.read_config(out, None)).get("finished"):
            self.position = Position(stages, history=config["history"])
            self.model.load_state_dict(folder.load(out, self.owner.kind).weights, strict=False)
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
        with EpochBar(title, len(batches), at.batch, self.context.quiet) as bar:
            while at.batch < len(batches):
                rng = np.random.default_rng([*key, at.batch + 1, workers.rank])
                _seed_torch(rng, workers.device)
                # A batch too small to share out is repeated, so that no process is left waiting.
                samples = np.resize(batches[at.batch], max(len(batches[at.batch]), workers.count))
                own = samples[workers.rank :: workers.count]
                with autocast:
                    read_metrics = stage.compute_gradients(wrapped, own, rng, backward)
                norm = optimization.step(at.epoch * stage.steps_per_epoch + at.batch, at.halvings)
                for name, (total, count) in read_metrics().items():
                    before = at.sums.get(name, [0.0, 0.0])
                    at.sums[name] = [before[0] + total, before[1] + count]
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
        improved = at.best_score is None or dev.score >= at.best_score - dev.margin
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
        for tracker in self.trackers:
            tracker.log(metrics, step=len(at.history))
        if improved:
            at.best_score = max(dev.score, at.best_score or dev.score)
            stage.prepare_to_keep()
            self.best = {name: value.to("cpu", copy=True) for name, value in self._state().items()}
            if (out := self.context.writes_to) and not self.replacing:
                self._save(out, finished=False)
        self.context.say(
            f"{stage.name} epoch {at.epoch}/{stage.epochs}: ".lstrip()
            + f"loss {metrics.get('train/loss', 0):.3f}, "
            f"dev {dev.score:.2%}{' (kept)' * improved}"
        )

    def _save(self, out: Path, *, finished: bool) -> None:
        saved = self.owner.saved()
        saved.config.update(run=self.identity, finished=finished, history=self.position.history)
        saved.config.update({"migrated": True} if self.migrated and not finished else {})
        folder.save(out, self.owner.kind, saved)

    def _state(self) -> dict[str, Tensor]:
        """The model without its frozen parameters, which can be most of it and never change."""
        frozen = {name for name, p in self.model.named_parameters() if not p.requires_grad}
        return {
            name: value for name, value in self.model.state_dict().items() if name not in frozen
        }

    def _checkpoint(self, optimization: Optimization) -> None:
        if out := self.context.writes_to:
            state = Checkpoint(self.position, self._state(), self.best, optimization.state())
            checkpoint.save(out, self.identity, state)
        self.saved_at = time.monotonic()

    def _diverged(self, what: str) -> TrainingError:
        kept = (
            f"the best model so far is in {self.options.out}"
            if self.best and self.options.out and not self.replacing
            else "no model was saved"
        )
        return TrainingError(
            f"{what} of epoch {self.position.epoch + 1}, so training stopped; {kept}. A lower "
            "learning rate or adversary weight may help."
        )


def _check_same_settings(
    out: Path | None, saved: dict[str, Any], settings: TrainingSettings
) -> None:
    ours = settings.model_dump(mode="json")
    if any(ours[name] != value for name, value in saved.items() if name != "checkpoint_seconds"):
        raise InputError(f"{out}: was trained with other settings; resume with the same ones")
