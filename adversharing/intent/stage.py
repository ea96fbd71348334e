"""The intent model's batches and losses."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from adversharing import AdaptiveHead, GridOutput
from adversharing._runtime.transfers import download, upload
from adversharing.data.bags import bags_of
from adversharing.data.utterances import Utterance
from adversharing.intent.classifier import IntentClassifier
from adversharing.intent.examples import Examples
from adversharing.intent.scores import IntentScores
from adversharing.intent.scoring import calibrate
from adversharing.models.embeddings import text_norms
from adversharing.models.intent import IntentOutput
from adversharing.training.loop import Backward, DevScore, Metrics
from adversharing.training.optimization import ParameterGroup, parameter_groups
from adversharing.training.workers import Workers

_FULL_VOTE = 200  # dev rows, from which a cell counts fully in choosing the epoch


class IntentStage:
    name = ""

    def __init__(
        self,
        classifier: IntentClassifier,
        train: Examples,
        dev_rows: Sequence[Utterance],
        dev: Examples,
    ) -> None:
        self.classifier, self.settings = classifier, classifier.settings
        self.train, self.dev_rows, self.dev = train, dev_rows, dev
        self.steps_per_epoch = -(-len(train.cells) // self.settings.batch_size)
        self.epochs = self.settings.epochs_for(self.steps_per_epoch, self.settings.epochs)
        sizes = Counter(train.cells)
        repeats = np.array([sizes[cell] for cell in train.cells]) ** (
            1 / self.settings.temperature - 1
        )
        self.repeats = repeats / repeats.mean()
        self.heads = [head for head in classifier.model.outputs if isinstance(head, AdaptiveHead)]
        for head in self.heads:
            head.progress.total_steps = self.epochs * self.steps_per_epoch
        guessed = (train.labels < 0) & bool(self.heads)
        rates = self.settings.unlabelled_word_dropout, self.settings.word_dropout
        self.word_dropouts = np.where(guessed, *rates)

    def plan(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Evenly spaced draws: a row that is due 2.3 times comes twice or three times."""
        order = rng.permutation(len(self.repeats))
        draws = np.searchsorted(self.repeats[order].cumsum(), np.arange(len(order)) + 0.5)
        batches = np.array_split(rng.permutation(order[draws]), self.steps_per_epoch)
        # In the columns' order, a batch needs no shuffling on its way through the grid.
        return [batch[np.argsort(self.train.columns[batch], kind="stable")] for batch in batches]

    def parameter_groups(self) -> list[ParameterGroup]:
        classifier = self.classifier
        model = classifier.model
        return parameter_groups(model, self.settings, model.table, classifier.pretrained)

    def compute_gradients(
        self, model: nn.Module, samples: np.ndarray, rng: np.random.Generator, backward: Backward
    ) -> Callable[[], Metrics]:
        settings, train, device = self.settings, self.train, self.classifier.device
        noise = rng, settings.feature_dropout, self.word_dropouts[samples]
        bags = bags_of(train.texts, samples, *noise).to(device)
        rows, columns, labels = (
            torch.from_numpy(part[samples]) for part in (train.rows, train.columns, train.labels)
        )
        labelled, labels = int((labels >= 0).sum()), upload(labels, device)
        factor, clean = len(samples) if settings.summed_loss else 1, None
        if self.heads:
            with torch.no_grad():
                whole = bags_of(train.texts, samples).to(device)
                clean = self.classifier.model.eval()(whole, rows, columns).vectors
            self.classifier.model.train()

        def backpropagate(nudge: Tensor | None, weight: float) -> tuple[Tensor, GridOutput]:
            output = model(bags, rows, columns, labels, nudge, clean)
            total = _summed_loss(output, labels, labelled, settings.label_smoothing)
            backward(weight * factor * (total / max(labelled, 1) + output.grid.loss))
            return total, output.grid

        if settings.perturbation:
            # Miyato et al. 2017: the first pass shows which way each text's embeddings should not
            # move, and the second trains on them moved that way.
            width = self.classifier.model.table.embedding_dim
            nudge = torch.zeros(len(bags.starts), width, device=device, requires_grad=True)
            total, grid = backpropagate(nudge, 0.5)
            assert nudge.grad is not None
            worst = nudge.grad / text_norms(nudge.grad, bags.mask).clamp(min=1e-20)
            backpropagate(settings.perturbation * worst, 0.5)
        else:
            total, grid = backpropagate(None, 1.0)
        for head in self.heads:
            head.progress.step()
        return partial(_metrics, download(total), labelled, _guesses(grid))

    def score(self, workers: Workers) -> DevScore:
        self.classifier.model.calibration.reset_parameters()  # The loss steers the learning rate.
        scores = self.classifier.score(self.dev_rows, self.dev, workers)
        parts = {f"{cell.language} {cell.task}": cell.accuracy for cell in scores.cells}
        accuracy, error = _weighted_accuracy(scores)
        # Dev rows say nothing of the languages without labels, which gain until the very end.
        return DevScore(accuracy, scores.loss, parts, math.inf if self.heads else 2 * error)

    def prepare_to_keep(self) -> None:
        calibrate(self.classifier.model, self.dev)


def _weighted_accuracy(scores: IntentScores) -> tuple[float, float]:
    """The cells' mean accuracy, in which those with few rows count less, and its standard error."""
    sizes = np.array([cell.samples for cell in scores.cells])
    accuracies = np.array([cell.accuracy for cell in scores.cells])
    weights = sizes.clip(max=_FULL_VOTE) / sizes.clip(max=_FULL_VOTE).sum()
    softened = (accuracies * sizes + 2) / (sizes + 4)
    return float(weights @ accuracies), math.sqrt(weights**2 @ (softened * (1 - softened) / sizes))


def _summed_loss(output: IntentOutput, labels: Tensor, labelled: int, smoothing: float) -> Tensor:
    """The tasks' losses, summed over the labelled rows."""
    totals = []
    for place, (rows, logits) in enumerate(output.logits):
        if place in output.adapted_losses:
            share = len(rows) / len(labels)
            totals.append(output.adapted_losses[place] * (share * max(labelled, 1)))
        else:
            options: dict[str, Any] = {"ignore_index": -1, "label_smoothing": smoothing}
            totals.append(cross_entropy(logits, labels[rows], reduction="sum", **options))
    return torch.stack(totals).sum()


def _guesses(grid: GridOutput) -> dict[str, tuple[Tensor, Tensor]]:
    """Each adversary's true domains and logits, on their way to the host."""
    return {
        f"{side} {name}": (download(domain), download(output.logits))
        for side, judgements in (("row", grid.row_judgements), ("column", grid.column_judgements))
        for name, (_, domain, output) in judgements.items()
        if output.logits is not None
    }


def _metrics(total: Tensor, labelled: int, guesses: dict[str, tuple[Tensor, Tensor]]) -> Metrics:
    """Each adversary's recall of each of its domains, and the loss."""
    metrics = {}
    for name, (domain, logits) in guesses.items():
        truth = domain.numpy()
        hits = np.bincount(truth, logits.argmax(1).numpy() == truth)
        for index, count in enumerate(np.bincount(truth).tolist()):
            metrics[f"adversary/{name}/{index}"] = (float(hits[index]), float(count))
    return metrics | {"train/loss": (total.item(), float(labelled))}
