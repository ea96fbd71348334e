"""ADR-RES, ADR and RES, for the model and for what it should beat."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adversharing.chat.corpus import Windows
from adversharing.training.console import Table
from adversharing.training.statistics import proportion_interval

SYSTEMS = ("model", "chance", "recent_speaker", "last_addresser")


class Accuracies(NamedTuple):
    adr_res: float
    adr: float
    res: float


@dataclass(frozen=True)
class LanguageScore:
    language: str
    samples: int
    systems: dict[str, Accuracies]

    @property
    def interval(self) -> tuple[float, float]:
        """95% around the model's ADR-RES."""
        return proportion_interval(self.systems["model"].adr_res, self.samples)


@dataclass(frozen=True)
class ChatScores:
    """What `evaluate` returns: each language's scores, beside chance and two heuristics.

    Both heuristics pick the response with the highest TF-IDF cosine to the context's lines.
    """

    cells: list[LanguageScore]
    candidates: int
    loss: float

    def macro_of(self, system: str) -> Accuracies:
        return Accuracies(*np.mean([cell.systems[system] for cell in self.cells], 0).tolist())

    @property
    def macro(self) -> Accuracies:
        """The model's, averaged over languages."""
        return self.macro_of("model")

    def table(self, title: str = "Scores") -> Table:
        def rows(
            language: str, samples: int, systems: dict[str, Accuracies]
        ) -> Iterator[list[str]]:
            for name, scores in systems.items():
                lead = [language, f"{samples:,}"] if name == "model" else ["", ""]
                yield [*lead, name.replace("_", " "), *(f"{score:.1%}" for score in scores)]

        listed = [
            row for cell in self.cells for row in rows(cell.language, cell.samples, cell.systems)
        ]
        if len(self.cells) > 1:
            listed += rows(
                "macro", sum(c.samples for c in self.cells), {n: self.macro_of(n) for n in SYSTEMS}
            )
        header = ["language", "samples", "system", "ADR-RES", "ADR", "RES"]
        note = "How often the addressee (ADR), the response (RES) and both (ADR-RES) were right."
        return Table(f"{title} with {self.candidates} candidates", header, listed, note=note)

    def to_json(self) -> dict[str, Any]:
        def described(systems: dict[str, Accuracies]) -> dict[str, Any]:
            baselines = {name: systems[name]._asdict() for name in SYSTEMS[1:]}
            return systems["model"]._asdict() | {"baselines": baselines}

        return {
            "macro": described({name: self.macro_of(name) for name in SYSTEMS}),
            "cells": [
                {"language": cell.language, "samples": cell.samples, "interval": cell.interval}
                | described(cell.systems)
                for cell in self.cells
            ],
            "candidates": self.candidates,
        }


def correctness(
    windows: Windows,
    truth: np.ndarray,
    overlaps: np.ndarray,
    agent: np.ndarray,
    response: np.ndarray,
) -> np.ndarray:
    """`[samples, SYSTEMS, 3]`: how right each system is, given the model's choices."""
    target, others = windows.target, (windows.people[:, 1:] >= 0).sum(1)
    by_words = (overlaps[..., :2].sum(3) * windows.mask[:, None]).sum(2).argmax(1) == truth
    to_responder = windows.mask & (windows.addressees == 0) & (windows.speakers != 0)
    latest = windows.speakers[np.arange(len(target)), -1 - to_responder[:, ::-1].argmax(1)]
    pairs = [
        (agent == target, response == truth),
        ((target > 0) / others.clip(1), np.full(len(target), 1 / overlaps.shape[1])),
        (target == 1, by_words),
        (np.where(to_responder.any(1), latest, 1) == target, by_words),
    ]
    return np.stack([np.stack([adr * res, adr, res], 1) for adr, res in pairs], 1)
