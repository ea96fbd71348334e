"""Which language and task a request is for, and what is answered."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

UNNAMED = "default"  # the language or task of a file that names none
Cell = tuple[str, str]
"""A language and a task."""


class Prediction(NamedTuple):
    """One answer for one text."""

    label: str | None
    """None where the probability is under the threshold that was asked for."""
    probability: float
    """The chance that the label is right, as calibrated on the dev rows."""


@dataclass
class Menu:
    """What a model can be asked."""

    languages: Sequence[str]
    labels: Mapping[str, Sequence[str]]
    """Each task's labels, in the order of its logits."""
    served: Collection[Cell]
    any_language: bool
    """Whether all languages go through the same weights, so that any language is served."""

    def cell(self, language: str | None, task: str | None) -> Cell:
        """The cell whose weights serve this request. None stands for the model's only one."""
        language = self.languages[0] if self.any_language else language
        cell = _chosen("language", language, self.languages), _chosen("task", task, self.labels)
        if cell not in self.served:
            raise ValueError(
                f"the model has no encoder for {cell[1]!r} in {cell[0]!r}; it has "
                f"{sorted(self.served)}"
            )
        return cell


def _chosen(noun: str, name: str | None, known: Collection[str]) -> str:
    if len(known) == 1 and (name is None or UNNAMED in known):
        return next(iter(known))
    if name is None or name not in known:
        problem = f"no {noun} is given" if name is None else f"unknown {noun} {name!r}"
        raise ValueError(f"{problem}; the model knows {list(known)}")
    return name


def check_request(top: int | None, threshold: float) -> None:
    if top is not None and top < 1:
        raise ValueError(f"top is {top}; expected at least 1")
    if not 0 <= threshold <= 1:
        raise ValueError(f"the threshold is {threshold}; expected a probability from 0 to 1")


def ranked(logits: np.ndarray, labels: Sequence[str], top: int) -> list[list[Prediction]]:
    """For each row of logits, its `top` likeliest labels, the likeliest first."""
    weights = np.exp(logits - logits.max(1, keepdims=True))
    order = logits.argmax(1)[:, None] if top == 1 else (-logits).argsort(1, kind="stable")[:, :top]
    probabilities = weights[np.arange(len(order))[:, None], order] / weights.sum(1, keepdims=True)
    return [
        [Prediction(labels[index], share) for index, share in zip(*row, strict=True)]
        for row in zip(order.tolist(), probabilities.tolist(), strict=True)
    ]


def answer(
    ranking: list[Prediction], top: int | None, threshold: float
) -> Prediction | list[Prediction]:
    """With `top`, the labels that reach the threshold. Without, the best one or a null label."""
    if top is not None:
        return [prediction for prediction in ranking if prediction.probability >= threshold]
    return ranking[0] if ranking[0].probability >= threshold else ranking[0]._replace(label=None)
