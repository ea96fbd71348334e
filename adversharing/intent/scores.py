"""Accuracy in each cell of the grid, and for each label."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from adversharing.training.console import Table
from adversharing.training.statistics import proportion_interval

_CONFUSIONS = 10  # that are listed for each task


class LabelScore(NamedTuple):
    """How well one label of one task is found, over all languages."""

    task: str
    label: str
    samples: int
    precision: float
    recall: float
    f1: float


class Confusion(NamedTuple):
    """How many samples of one label were taken for another."""

    task: str
    label: str
    predicted: str
    samples: int


@dataclass(frozen=True)
class CellScore:
    """The accuracy in one language and task."""

    language: str
    task: str
    samples: int
    accuracy: float
    unseen_labels: dict[str, int]
    """Labels that training never saw, with their counts. Those samples count as wrong."""
    pairs: dict[tuple[str, str], int]
    """How often each true label got each prediction."""

    @classmethod
    def of(
        cls, language: str, task: str, pairs: Counter[tuple[str, str]], labels: Sequence[str]
    ) -> Self:
        known, unseen = set(labels), Counter[str]()
        for (label, _), count in pairs.items():
            unseen[label] += count * (label not in known)
        right = sum(count for (label, predicted), count in pairs.items() if label == predicted)
        return cls(language, task, pairs.total(), right / pairs.total(), dict(+unseen), dict(pairs))

    @property
    def interval(self) -> tuple[float, float]:
        """95% around `accuracy`."""
        return proportion_interval(self.accuracy, self.samples)


@dataclass(frozen=True)
class IntentScores:
    """What `evaluate` returns. Accuracies and the like are from 0 to 1."""

    cells: list[CellScore]
    loss: float
    """The mean cross-entropy."""
    calibration_error: float
    """The mean gap between `probability` and how often such answers are right."""

    @property
    def macro(self) -> float:
        """The mean of the cells' accuracies."""
        return sum(cell.accuracy for cell in self.cells) / len(self.cells)

    def _pairs(self) -> dict[str, Counter[tuple[str, str]]]:
        pairs: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        for cell in sorted(self.cells, key=lambda cell: cell.task):
            pairs[cell.task].update(dict(sorted(cell.pairs.items())))
        return pairs

    @property
    def labels(self) -> list[LabelScore]:
        """Precision, recall and F1 for each label that occurs or is predicted."""
        scores = []
        for task, pairs in self._pairs().items():
            true, found = Counter[str](), Counter[str]()
            for (label, predicted), count in pairs.items():
                true[label] += count
                found[predicted] += count
            for label in sorted(true | found):
                right, both = pairs[label, label], true[label] + found[label]
                precision, recall = right / max(found[label], 1), right / max(true[label], 1)
                scores.append(
                    LabelScore(task, label, true[label], precision, recall, 2 * right / both)
                )
        return scores

    @property
    def confusions(self) -> list[Confusion]:
        """Each task's ten commonest mistakes."""
        found = []
        for task, pairs in self._pairs().items():
            wrong = Counter({pair: n for pair, n in pairs.items() if pair[0] != pair[1]})
            found += [Confusion(task, *pair, n) for pair, n in wrong.most_common(_CONFUSIONS)]
        return found

    def details(self) -> list[Table]:
        """`labels` and `confusions`, for showing."""
        labels = [[*s[:2], f"{s.samples:,}", *(f"{x:.1%}" for x in s[3:])] for s in self.labels]
        mistakes = [[*confusion[:3], f"{confusion.samples:,}"] for confusion in self.confusions]
        tables = [
            Table("Each label", ["task", "label", "rows", "precision", "recall", "F1"], labels),
            Table("The commonest confusions", ["task", "label", "predicted", "rows"], mistakes),
        ]
        return [table for table in tables if table.rows]

    def table(self, title: str = "Accuracy") -> Table:
        rows = [
            [
                c.language,
                c.task,
                f"{c.samples:,}",
                f"{c.accuracy:.1%}",
                "{:.1%} to {:.1%}".format(*c.interval),
            ]
            for c in self.cells
        ]
        rows.append(
            ["macro", "", f"{sum(c.samples for c in self.cells):,}", f"{self.macro:.1%}", ""]
        )
        unseen = sum((Counter(cell.unseen_labels) for cell in self.cells), Counter[str]())
        names = ", ".join(repr(label) for label, _ in unseen.most_common(10))
        note = f"{unseen.total():,} rows count as wrong; training never saw their labels: {names}"
        return Table(
            title,
            ["language", "task", "rows", "accuracy", "95% interval"],
            rows,
            f"The calibration error is {self.calibration_error:.3f}. " + note * bool(unseen),
        )

    def to_json(self) -> dict[str, Any]:
        cells = [vars(cell) | {"interval": cell.interval} for cell in self.cells]
        return {
            "macro": {"accuracy": self.macro},
            "calibration_error": self.calibration_error,
            "cells": [{key: cell[key] for key in cell if key != "pairs"} for cell in cells],
            "labels": [score._asdict() for score in self.labels],
            "confusions": [confusion._asdict() for confusion in self.confusions],
        }
