"""Runs an intent model over labelled examples, to score it and to calibrate it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from adversharing.data.bags import bags_of
from adversharing.data.utterances import Utterance
from adversharing.intent.calibration import best_log_scale, calibration_error, confidences
from adversharing.intent.examples import Examples
from adversharing.intent.scores import CellScore, IntentScores
from adversharing.models.intent import IntentModel, IntentOutput
from adversharing.portable.answers import Cell
from adversharing.training.workers import Workers

_MOST_CALIBRATED = 20_000  # rows


def outputs(
    model: IntentModel, examples: Examples, workers: Workers = Workers(), every: int = 1
) -> Iterator[tuple[np.ndarray, IntentOutput]]:
    """Runs the model on batches of like length, and yields each with its examples' numbers."""
    batches = examples.texts.batches(np.arange(0, len(examples.cells), every))
    for batch in workers.share(list(batches)):
        batch = batch[np.argsort(examples.columns[batch], kind="stable")]
        rows, columns = (torch.from_numpy(p[batch]) for p in (examples.rows, examples.columns))
        with torch.inference_mode():
            bags = bags_of(examples.texts, batch).to(model.table.weight.device)
            output = model(bags, rows, columns)
        yield batch, output


def calibrate(model: IntentModel, dev: Examples) -> None:
    """Sets the scale of each column's logits from these examples."""
    model.calibration.reset_parameters()
    found = defaultdict(list)
    for batch, output in outputs(model, dev, every=-(-len(dev.cells) // _MOST_CALIBRATED)):
        for places, logits in output.logits:
            numbers = batch[places.cpu().numpy()]
            right = logits.argmax(1).cpu().numpy() == dev.labels[numbers]
            found[dev.columns[numbers[0]]].append((confidences(logits), right))
    for column, parts in found.items():
        model.log_scales[column] = best_log_scale(*map(np.concatenate, zip(*parts, strict=True)))


def score(
    model: IntentModel,
    labels: Mapping[str, Sequence[str]],
    utterances: Sequence[Utterance],
    examples: Examples,
    workers: Workers,
) -> IntentScores:
    results = []
    for batch, output in outputs(model, examples, workers):
        for places, logits in output.logits:
            numbers = batch[places.cpu().numpy()]
            logs, truth = logits.log_softmax(1).cpu().numpy(), examples.labels[numbers]
            losses = np.where(truth < 0, 0, -logs[np.arange(len(truth)), truth])
            results.append((numbers, logs.argmax(1), np.exp(logs.max(1)), losses))
    gathered = zip(*workers.gather(results), strict=True)
    numbers, predicted, confidence, losses = map(np.concatenate, gathered)
    pairs: dict[Cell, Counter[tuple[str, str]]] = defaultdict(Counter)
    for number, index in zip(numbers.tolist(), predicted.tolist(), strict=True):
        cell = examples.cells[number]
        pairs[cell][utterances[number].label or "", labels[cell[1]][index]] += 1
    cells = [CellScore.of(*cell, pairs[cell], labels[cell[1]]) for cell in sorted(pairs)]
    error = calibration_error(np.nan_to_num(confidence), predicted == examples.labels[numbers])
    return IntentScores(cells, float(losses.mean()), error)
