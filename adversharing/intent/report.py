"""What the intent model's report shows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from adversharing.data.utterances import Utterance
from adversharing.intent.classifier import IntentClassifier
from adversharing.intent.examples import Examples
from adversharing.intent.scores import IntentScores
from adversharing.intent.scoring import outputs
from adversharing.intent.splits import cell_of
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
_MOST_UNLABELLED = 1000  # rows of a cell
_MOST_LISTED = 8  # labels of a cell


class Features(NamedTuple):
    lower: np.ndarray
    """The mean of each example's lower encoder's output."""
    upper: np.ndarray
    """The vector that its classifier reads."""


def features_of(classifier: IntentClassifier, examples: Examples) -> Features:
    numbers, lower, upper = [], [], []
    for batch, output in outputs(classifier.model, examples):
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
    out: Path,
    classifier: IntentClassifier,
    dev_rows: Sequence[Utterance],
    train_rows: Sequence[Utterance],
    scores: IntentScores,
    history: History,
) -> None:
    unlabelled = defaultdict(list)
    for row in train_rows:
        if row.label is None:
            unlabelled[cell_of(row)].append(row)
    sampled = {
        cell: own[:: -(-len(own) // _MOST_UNLABELLED)] for cell, own in sorted(unlabelled.items())
    }
    shown = [*dev_rows, *(row for own in sampled.values() for row in own)]
    dev = classifier.examples(shown, quiet=True)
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
            labels = [shown[i].label or "(no label)" for i in numbers]
            drawn += pictures(name, vectors[numbers], {"language": domains, "label": labels})

    hiding = Table(
        "What the encoders still show",
        ["encoder", "guessed", "adversary", "probe", "95% interval", "chance"],
        rows,
        note="How well the language or task can still be guessed from an encoder's output; the "
        "nearer to chance, the more is shared. The adversary guesses during training, and can do "
        "badly merely because the encoder outruns it. The probe is a fresh classifier, fitted on "
        "dev rows and unlabelled ones: trust that one.",
    )
    tables = scores.table("Dev accuracy"), _predicted_mixes(classifier, sampled, train_rows), hiding
    write_report(
        out,
        "Intent model",
        settings,
        history,
        [table for table in (*tables, *scores.details()) if table.rows],
        drawn,
    )


def _predicted_mixes(
    classifier: IntentClassifier,
    unlabelled: dict[tuple[str, str], list[Utterance]],
    train_rows: Sequence[Utterance],
) -> Table:
    known: dict[str, Counter[str | None]] = defaultdict(Counter)
    for row in train_rows:
        known[cell_of(row)[1]][row.label] += row.label is not None
    rows = []
    for (language, task), own in unlabelled.items():
        predictions = classifier.predict([row.text for row in own], language, task)
        for label, count in Counter(p.label for p in predictions).most_common(_MOST_LISTED):
            shares = count / len(own), known[task][label] / max(known[task].total(), 1)
            rows.append([language, task, str(label), *(f"{share:.1%}" for share in shares)])
    return Table(
        "What is predicted for the unlabelled rows",
        ["language", "task", "label", "predicted", "among the labelled rows"],
        rows,
        note="Each label's share. If one is far commoner than you expect of that language, the "
        "model has not learnt it: label a few dozen of its rows.",
    )
