"""A trained intent model with its vocabulary and labels: what users load, score and ask."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import torch

from adversharing.data.bags import EncodedTexts
from adversharing.data.tables import UNNAMED, Source
from adversharing.data.utterances import Layout, Utterance, in_partition, read_labelled, read_rows
from adversharing.errors import InputError
from adversharing.intent.scores import CellScore, IntentScores
from adversharing.intent.settings import IntentSettings
from adversharing.intent.vocabulary import Vocabulary, vocabulary_from_json
from adversharing.models.embeddings import SparseTable, embed_bags, pad
from adversharing.models.intent import IntentModel, IntentOutput, OneCell
from adversharing.models.pretrained import PretrainedEncoder
from adversharing.training import folder
from adversharing.training.console import say
from adversharing.training.workers import Workers, default_device

Cell = tuple[str, str]
_TOKENS_AT_ONCE = 8192


class Prediction(NamedTuple):
    label: str
    probability: float


class Examples(NamedTuple):
    """Utterances, ready for the model."""

    cells: list[Cell]
    texts: EncodedTexts
    rows: np.ndarray
    columns: np.ndarray
    labels: np.ndarray
    """Negative where there is none, or one that the model lacks."""


class IntentClassifier:
    """Labels utterances. Get one from `intent.train` or `intent.load`.

    Attributes:
        cells: The (language, task) pairs that it was trained on.
        labels: Each task's.
    """

    def __init__(
        self,
        table: SparseTable,
        vocabulary: Vocabulary,
        cells: list[Cell],
        labels: dict[str, list[str]],
        settings: IntentSettings,
        pretrained: PretrainedEncoder | None = None,
    ) -> None:
        self.vocabulary, self.cells, self.labels = vocabulary, cells, labels
        self.settings, self.pretrained = settings, pretrained
        self.languages = sorted({language for language, _ in cells})
        counts = {task: len(names) for task, names in labels.items()}
        self.model = IntentModel(table, cells, counts, settings, pretrained)
        self._served = {
            (language, task)
            for language in self.languages
            for task in labels
            if settings.row(language, task) in self.model.grid.rows
            and settings.column(language, task) in self.model.grid.columns
        }
        self._one_cells: dict[Cell, OneCell] = {}

    @property
    def device(self) -> torch.device:
        return self.model.table.weight.device

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        folder.check_free(Path(path), overwrite)
        folder.save(Path(path), "intent", self.saved())

    def saved(self) -> folder.Saved:
        config = {
            "settings": self.settings.model_dump(),
            "cells": self.cells,
            "labels": self.labels,
        }
        if self.pretrained:
            config["encoder"] = self.pretrained.config()
        return folder.Saved(config, self.vocabulary.to_json(), self.model.state_dict())

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, texts: str, language: str | None = None, task: str | None = None
    ) -> Prediction: ...
    @overload
    def predict(
        self, texts: Sequence[str], language: str | None = None, task: str | None = None
    ) -> list[Prediction]: ...
    def predict(
        self, texts: str | Sequence[str], language: str | None = None, task: str | None = None
    ) -> Prediction | list[Prediction]:
        """Labels one text or many. `language` and `task` are needed if the model has several."""
        listed = [texts] if isinstance(texts, str) else list(texts)
        predictions = self._predict(listed, [self.cell(language, task)] * len(listed))
        return predictions[0] if isinstance(texts, str) else predictions

    def predict_rows(self, source: Source, layout: Layout = Layout()) -> Iterator[dict[str, Any]]:
        """Streams each row with `prediction` and `probability` added.

        For a row that names no task, a model with several gives both as a dict over its tasks.
        """
        rows = read_rows(source, layout)
        while chunk := list(itertools.islice(rows, 4096)):
            asked = [self._cells_asked(utterance) for _, utterance in chunk]
            texts = [u.text for (_, u), cells in zip(chunk, asked, strict=True) for _ in cells]
            predictions = iter(self._predict(texts, [cell for cells in asked for cell in cells]))
            for (row, utterance), cells in zip(chunk, asked, strict=True):
                own = {task: next(predictions) for _, task in cells}
                answer: list[Any] = list(own[cells[0][1]])
                if utterance.task is None and len(self.labels) > 1:
                    answer = [{task: p[field] for task, p in own.items()} for field in (0, 1)]
                yield {**row.values, "prediction": answer[0], "probability": answer[1]}

    def evaluate(
        self,
        source: Source,
        layout: Layout = Layout(),
        *,
        partition: str = "test",
        quiet: bool = False,
    ) -> IntentScores:
        """Scores the labelled rows; where rows name their partition, only those of this one."""
        rows = in_partition(read_labelled(source, layout), partition)
        labelled = [utterance for utterance in rows if utterance.label is not None]
        if not labelled:
            raise InputError(f"there is no labelled {partition} row to score")
        if len(labelled) < len(rows) and not quiet:
            say(f"{len(rows) - len(labelled):,} rows have no label, and are not scored")
        return self.score(labelled, self.examples(labelled, quiet=quiet))

    def cell(self, language: str | None, task: str | None) -> Cell:
        """Checks that the model can do this task in this language; None is its only one."""
        if language is not None and task is not None and (language, task) in self._served:
            return language, task
        chosen = []
        for noun, name, known in (
            ("language", language, self.languages),
            ("task", task, list(self.labels)),
        ):
            if (name is None and len(known) == 1) or known == [UNNAMED]:
                name = known[0]
            if name is None or name not in known:
                problem = f"no {noun} is given" if name is None else f"unknown {noun} {name!r}"
                raise InputError(f"{problem}; the model knows {known}")
            chosen.append(name)
        language, task = chosen
        if (language, task) not in self._served:
            raise InputError(
                f"the model has no encoder for {task!r} in {language!r}; it has {self.cells}"
            )
        return language, task

    def examples(self, utterances: Sequence[Utterance], *, quiet: bool = False) -> Examples:
        cells = [self._cell_of(utterance) for utterance in utterances]
        numbers = {
            task: {label: i for i, label in enumerate(names)} for task, names in self.labels.items()
        }
        labels = [
            numbers[task].get(u.label or "", -1)
            for u, (_, task) in zip(utterances, cells, strict=True)
        ]
        grid, settings = self.model.grid, self.settings
        rows = [grid.row_names.position(settings.row(*cell)) for cell in cells]
        columns = [grid.column_names.position(settings.column(*cell)) for cell in cells]
        texts = self._encode([utterance.text for utterance in utterances], cells, quiet)
        return Examples(cells, texts, *np.array([rows, columns, labels], dtype=np.int64))

    def one_cell(self, cell: Cell) -> OneCell:
        if cell not in self._one_cells:
            row, column = self.settings.row(*cell), self.settings.column(*cell)
            self._one_cells[cell] = OneCell(self.model, row, column)
        return self._one_cells[cell]

    def outputs(
        self, examples: Examples, workers: Workers = Workers()
    ) -> Iterator[tuple[np.ndarray, IntentOutput]]:
        """Runs the model on batches of like length, and yields each with its examples' numbers."""
        batches = [
            batch[np.argsort(examples.columns[batch], kind="stable")]
            for batch in _batches(np.arange(len(examples.cells)), examples.texts.lengths)
        ]
        for batch in workers.share(batches):
            rows, columns = (
                torch.from_numpy(part[batch]) for part in (examples.rows, examples.columns)
            )
            with torch.inference_mode():
                output = self.model(examples.texts.bags(batch).to(self.device), rows, columns)
            yield batch, output

    def score(
        self, utterances: Sequence[Utterance], examples: Examples, workers: Workers = Workers()
    ) -> IntentScores:
        results = []
        for batch, output in self.outputs(examples, workers):
            for places, logits in output.logits:
                numbers = batch[places.cpu().numpy()]
                chances, labels = logits.log_softmax(1).cpu().numpy(), examples.labels[numbers]
                losses = np.where(labels < 0, 0, -chances[np.arange(len(labels)), labels])
                results.append((numbers, chances.argmax(1) == labels, losses))
        numbers, right, losses = map(np.concatenate, zip(*workers.gather(results), strict=True))
        totals = Counter(examples.cells[i] for i in numbers)
        hits = Counter(examples.cells[i] for i in numbers[right])
        unseen = {cell: Counter[str]() for cell in totals}
        for i in np.flatnonzero(examples.labels < 0).tolist():
            unseen[examples.cells[i]][utterances[i].label or ""] += 1
        cells = [
            CellScore(*cell, n, hits[cell] / n, dict(unseen[cell]))
            for cell, n in sorted(totals.items())
        ]
        return IntentScores(cells, float(losses.mean()))

    def _cell_of(self, utterance: Utterance) -> Cell:
        try:
            return self.cell(utterance.language, utterance.task)
        except InputError as error:
            raise utterance.error(str(error)) from None

    def _cells_asked(self, utterance: Utterance) -> list[Cell]:
        language = utterance.language or self.languages[0]
        tasks = [
            task
            for task in self.labels
            if utterance.task is None and (language, task) in self._served
        ]
        return [self._cell_of(utterance._replace(task=task)) for task in tasks] or [
            self._cell_of(utterance)
        ]

    def _encode(self, texts: Sequence[str], cells: Sequence[Cell], quiet: bool) -> EncodedTexts:
        limit = self.settings.max_tokens
        encoded = self.vocabulary.encode(texts, [table_of(self.settings, c) for c in cells], limit)
        if encoded.cut and not quiet:
            say(f"{encoded.cut:,} of {len(texts):,} texts are cut to {limit} tokens")
        return encoded

    @torch.inference_mode()
    def _predict(self, texts: Sequence[str], cells: Sequence[Cell]) -> list[Prediction]:
        encoded, table = self._encode(texts, cells, quiet=False), self.model.table
        found: dict[int, Prediction] = {}
        numbers: dict[Cell, list[int]] = {}
        for number, cell in enumerate(cells):
            numbers.setdefault(cell, []).append(number)
        for cell, own in numbers.items():
            model, names = self.one_cell(cell), self.labels[cell[1]]
            for batch in _batches(np.array(own), encoded.lengths):
                bags = encoded.bags(batch).to(table.weight.device)
                logits = model(pad(embed_bags(table, bags), bags.mask), bags.mask)
                chances, labels = logits.softmax(1).max(1)
                predictions = map(
                    Prediction, map(names.__getitem__, labels.tolist()), chances.tolist()
                )
                found.update(zip(batch.tolist(), predictions, strict=True))
        return [found[number] for number in range(len(texts))]


def _batches(numbers: np.ndarray, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """These texts' numbers, in batches of like length."""
    order = numbers[(-lengths[numbers]).argsort(kind="stable")]
    while len(order):
        size = max(1, _TOKENS_AT_ONCE // max(1, lengths[order[0]]))
        yield order[:size]
        order = order[size:]


def table_of(settings: IntentSettings, cell: Cell) -> str:
    """The part of the vocabulary that a cell uses. Separate parts are separate embedding tables."""
    return "" if settings.shares_all else settings.row(*cell)


def load(
    path: str | os.PathLike[str], *, device: torch.device | str | None = None
) -> IntentClassifier:
    """Opens a saved model, on a GPU if there is one. No code in the folder is run."""
    config, words, weights = folder.load(Path(path), "intent")
    with folder.blaming(Path(path)), torch.random.fork_rng([]):
        pretrained = (
            PretrainedEncoder.from_config(config["encoder"]) if "encoder" in config else None
        )
        classifier = IntentClassifier(
            SparseTable(weights["table.weight"], frozen=pretrained is not None),
            vocabulary_from_json(words),
            [(language, task) for language, task in config["cells"]],
            config["labels"],
            IntentSettings.model_validate(config["settings"]),
            pretrained,
        )
        classifier.model.load_state_dict(weights)
    classifier.model.to(device or default_device()).eval()
    return classifier
