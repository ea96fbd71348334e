"""Predicts a table's rows, as `intent predict` prints them."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from adversharing.data.tables import Source, with_fields
from adversharing.data.utterances import Layout, Utterance, read_rows
from adversharing.portable.answers import Cell, Prediction, answer

if TYPE_CHECKING:
    from adversharing.intent.classifier import IntentClassifier

_ROWS_AT_ONCE = 4096


def predict_rows(
    classifier: "IntentClassifier",
    source: Source,
    layout: Layout,
    top: int | None,
    threshold: float,
) -> Iterator[dict[str, Any]]:
    def fields(ranking: list[Prediction]) -> dict[str, Any]:
        label, probability = answer(ranking, None, threshold)
        listed = {} if top is None else {"top": [prediction._asdict() for prediction in ranking]}
        return {"prediction": label, "probability": probability} | listed

    rows = read_rows(source, layout)
    while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        asked = [_cells_asked(classifier, utterance) for _, utterance in chunk]
        texts = [u.text for (_, u), cells in zip(chunk, asked, strict=True) for _ in cells]
        rankings = iter(classifier.rank(texts, list(itertools.chain(*asked)), top or 1))
        for (row, utterance), cells in zip(chunk, asked, strict=True):
            own = {task: fields(next(rankings)) for _, task in cells}
            added = own[cells[0][1]]
            if utterance.task is None and len(classifier.labels) > 1:
                added = {name: {task: own[task][name] for task in own} for name in added}
            yield with_fields(row, added)


def _cells_asked(classifier: "IntentClassifier", utterance: Utterance) -> list[Cell]:
    """A row that names no task asks for all that its language has."""
    menu = classifier.menu
    language = utterance.language if utterance.language in menu.languages else menu.languages[0]
    tasks: list[str | None] = [
        t for t in menu.labels if utterance.task is None and (language, t) in menu.served
    ]
    return [classifier.cell_of(utterance._replace(task=t)) for t in tasks or [utterance.task]]
