"""Accuracy in each cell of the grid."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from adversharing.training.console import Table
from adversharing.training.statistics import proportion_interval


@dataclass(frozen=True)
class CellScore:
    language: str
    task: str
    samples: int
    accuracy: float
    unseen_labels: dict[str, int]
    """Labels that training never saw, with their counts. Those samples count as wrong."""

    @property
    def interval(self) -> tuple[float, float]:
        """95% around `accuracy`."""
        return proportion_interval(self.accuracy, self.samples)


@dataclass(frozen=True)
class IntentScores:
    cells: list[CellScore]
    loss: float

    @property
    def macro(self) -> float:
        """The mean of the cells' accuracies."""
        return sum(cell.accuracy for cell in self.cells) / len(self.cells)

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
            note * bool(unseen),
        )

    def to_json(self) -> dict[str, Any]:
        cells = [asdict(cell) | {"interval": cell.interval} for cell in self.cells]
        return {"macro": {"accuracy": self.macro}, "cells": cells}
