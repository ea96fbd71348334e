"""What the intent model's report shows."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from adversharing.intent.classifier import Examples, IntentClassifier
from adversharing.intent.scores import IntentScores
from adversharing.training.console import Table
from adversharing.training.report import (
    History,
    Picture,
    adversary_accuracies,
    pictures,
    probe_cells,
    write_report,
)

_MOST_PICTURED = 8  # columns


class Features(NamedTuple):
    lower: np.ndarray
    """The mean of each example's lower encoder's output."""
    upper: np.ndarray
    """The vector that its classifier reads."""


def features_of(classifier: IntentClassifier, examples: Examples) -> Features:
    numbers, lower, upper = [], [], []
    for batch, output in classifier.outputs(examples):
        numbers.append(batch)
        lengths = examples.texts.lengths[batch, None]
        real = output.grid.row_features.new_tensor(
            np.arange(output.grid.row_features.shape[1]) < lengths
        )
        lower.append(
            (real[:, None] @ output.grid.row_features)[:, 0].cpu().numpy() / lengths.clip(1)
        )
        places = torch.cat([places for places, _ in output.logits])
        upper.append(torch.cat(output.vectors)[places.argsort()].cpu().numpy())
    order = np.concatenate(numbers).argsort()
    return Features(np.concatenate(lower)[order], np.concatenate(upper)[order])


def write_intent_report(
    out: Path, classifier: IntentClassifier, dev: Examples, scores: IntentScores, history: History
) -> None:
    settings, features = classifier.settings, features_of(classifier, dev)
    guessed = adversary_accuracies([record for record in history if record["best"]][-1]["metrics"])
    sides: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, cell in enumerate(dev.cells):
        sides["column", settings.column(*cell)].append(number)
        if settings.task_adversary:
            sides["row", settings.row(*cell)].append(number)

    rows = []
    drawn: list[Picture] = []
    for (side, name), numbers in sorted(sides.items()):
        hidden, vectors = (
            ("language", features.upper) if side == "column" else ("task", features.lower)
        )
        domains = [dev.cells[i][side == "row"] for i in numbers]
        if len(set(domains)) > 1:
            own = f"{guessed[f'{side} {name}']:.1%}" if f"{side} {name}" in guessed else "none"
            rows.append([name, hidden, own, *probe_cells(vectors[numbers], domains)])
        if side == "column" and len(drawn) < 2 * _MOST_PICTURED:
            names = [*classifier.labels[dev.cells[numbers[0]][1]], "(unseen)"]
            labels = [names[dev.labels[i]] for i in numbers]
            drawn += pictures(name, vectors[numbers], {"language": domains, "label": labels})

    hiding = Table(
        "What the encoders still show",
        ["encoder", "guessed", "adversary", "probe", "95% interval", "chance"],
        rows,
        note="Balanced accuracies. The adversary's is on training batches, and can be low merely "
        "because the encoder outruns it. The probe is fitted afresh on dev rows: trust that one.",
    )
    write_report(
        out,
        "Intent model",
        settings,
        history,
        [scores.table("Dev accuracy"), *[hiding] * bool(rows)],
        drawn,
    )
