"""The intent model's batches and losses."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from adversharing import GridOutput
from adversharing.data.utterances import Utterance
from adversharing.intent.classifier import Examples, IntentClassifier
from adversharing.models.embeddings import text_norms
from adversharing.training.loop import DevScore, Metrics
from adversharing.training.workers import Workers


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

    def plan(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Evenly spaced draws: a row that is due 2.3 times comes twice or three times."""
        order = rng.permutation(len(self.repeats))
        draws = np.searchsorted(self.repeats[order].cumsum(), np.arange(len(order)) + 0.5)
        batches = np.array_split(rng.permutation(order[draws]), self.steps_per_epoch)
        # In the columns' order, a batch needs no shuffling on its way through the grid.
        return [batch[np.argsort(self.train.columns[batch], kind="stable")] for batch in batches]

    def passes(
        self, model: nn.Module, samples: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Metrics]]:
        settings, train, device = self.settings, self.train, self.classifier.device
        bags = train.texts.bags(samples, rng, settings.feature_dropout, settings.word_dropout).to(
            device
        )
        rows, columns, labels = (
            torch.from_numpy(part[samples]) for part in (train.rows, train.columns, train.labels)
        )
        labels, labelled = labels.to(device), int((labels >= 0).sum())
        factor = len(samples) if settings.summed_loss else 1

        def run(nudge: Tensor | None, measure: bool = True) -> tuple[Tensor, Metrics]:
            output = model(bags, rows, columns, labels, nudge)
            losses = [
                nn.functional.cross_entropy(
                    logits,
                    labels[places],
                    ignore_index=-1,
                    reduction="sum",
                    label_smoothing=settings.label_smoothing,
                )
                for places, logits in output.logits
            ]
            total = torch.stack(losses).sum()
            metrics = {}
            if measure:
                metrics = _adversary_metrics(output.grid)
                metrics["train/loss"] = total.item(), float(labelled)
            return factor * (total / max(labelled, 1) + output.grid.loss), metrics

        if not settings.perturbation:
            yield run(None)
            return
        # Miyato et al. 2017: the first pass shows which way each text's embeddings should not move.
        width = self.classifier.model.table.embedding_dim
        nudge = torch.zeros(len(bags.starts), width, device=device, requires_grad=True)
        loss, metrics = run(nudge)
        yield loss / 2, metrics
        assert nudge.grad is not None
        worst = nudge.grad / text_norms(nudge.grad, bags.mask).clamp(min=1e-20)
        yield run(settings.perturbation * worst, measure=False)[0] / 2, {}

    def score(self, workers: Workers) -> DevScore:
        scores = self.classifier.score(self.dev_rows, self.dev, workers)
        parts = {f"{cell.language} {cell.task}": cell.accuracy for cell in scores.cells}
        return DevScore(scores.macro, scores.loss, parts)


def _adversary_metrics(grid: GridOutput) -> Metrics:
    """Each adversary's recall of each of its domains."""
    metrics = {}
    for side, judgements in (("row", grid.row_judgements), ("column", grid.column_judgements)):
        for name, (_, domain, output) in judgements.items():
            if output.logits is not None:
                truth = domain.cpu().numpy()
                hits = np.bincount(truth, output.logits.detach().argmax(1).cpu().numpy() == truth)
                for index, count in enumerate(np.bincount(truth).tolist()):
                    metrics[f"adversary/{side} {name}/{index}"] = (float(hits[index]), float(count))
    return metrics
