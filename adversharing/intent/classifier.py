"""A trained intent model with its vocabulary and labels: what users load, score and ask."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from adversharing.data.bags import bags_of
from adversharing.data.tables import Source
from adversharing.data.utterances import Layout, Utterance, in_partition, read_labelled
from adversharing.errors import InputError, as_input_error
from adversharing.intent import requests, scoring
from adversharing.intent.examples import Examples, table_of
from adversharing.intent.scores import IntentScores
from adversharing.intent.settings import IntentSettings
from adversharing.models.embeddings import SparseTable, embed_bags, pad
from adversharing.models.intent import IntentModel, OneCell
from adversharing.models.pretrained import PretrainedEncoder
from adversharing.portable.answers import (
    UNNAMED,
    Cell,
    Menu,
    Prediction,
    answer,
    check_request,
    ranked,
)
from adversharing.portable.encoded import EncodedTexts
from adversharing.portable.vocabulary import Vocabulary, vocabulary_from_json
from adversharing.training import folder
from adversharing.training.console import say
from adversharing.training.workers import Device, Workers, chosen_device

_BEFORE_FORMAT_2 = {"self_training": False, "align": "distributions"}


class IntentClassifier(folder.Savable):
    """Labels utterances. Get one from `intent.train` or `intent.load`.

    Attributes:
        cells: The (language, task) pairs that it was trained on.
        labels: The labels of each task.

    Example:
        >>> from adversharing import intent
        >>> rows = [{"text": f"{w} {i}", "label": w} for w in ("yes", "no") for i in range(9)]
        >>> model = intent.train(rows, min_steps=40, quiet=True)
        >>> [prediction.label for prediction in model.predict(["yes", "no"])]
        ['yes', 'no']
        >>> model.evaluate(rows).macro
        1.0
    """

    kind = "intent"

    def __init__(
        self,
        table: SparseTable,
        vocabulary: Vocabulary,
        cells: list[Cell],
        labels: dict[str, list[str]],
        settings: IntentSettings,
        pretrained: PretrainedEncoder | None = None,
        adapted: Sequence[str] = (),
    ) -> None:
        self.vocabulary, self.cells, self.labels = vocabulary, cells, labels
        self.settings, self.pretrained, self.adapted = settings, pretrained, list(adapted)
        self.languages = sorted({language for language, _ in cells})
        counts = {task: len(names) for task, names in labels.items()}
        self.model = IntentModel(table, cells, counts, settings, pretrained, adapted)
        grid = self.model.grid
        served = {
            (language, task)
            for language in self.languages
            for task in labels
            if settings.row(language, task) in grid.rows
            and settings.column(language, task) in grid.columns
        }
        shared = settings.shares_all or (pretrained is not None and settings.share_languages)
        self.menu = Menu(self.languages, labels, served, shared and not len(grid.private))
        self._one_cells: dict[Cell, OneCell] = {}

    @property
    def device(self) -> torch.device:
        return self.model.table.weight.device

    def saved(self) -> folder.Saved:
        config = {"settings": self.settings.model_dump(), "cells": self.cells}
        config |= {"labels": self.labels, "adapted": self.adapted}
        if self.pretrained:
            config["encoder"] = self.pretrained.config()
        return folder.Saved(config, self.vocabulary.to_json(), self.model.state_dict())

    @overload
    def predict(  # type: ignore[overload-overlap]
        self,
        texts: str,
        language: str | None = ...,
        task: str | None = ...,
        *,
        threshold: float = ...,
    ) -> Prediction: ...
    @overload
    def predict(
        self,
        texts: Sequence[str],
        language: str | None = ...,
        task: str | None = ...,
        *,
        threshold: float = ...,
    ) -> list[Prediction]: ...
    @overload
    def predict(
        self,
        texts: str | Sequence[str],
        language: str | None = ...,
        task: str | None = ...,
        *,
        top: int | None,
        threshold: float = ...,
    ) -> Any: ...
    def predict(
        self,
        texts: str | Sequence[str],
        language: str | None = None,
        task: str | None = None,
        *,
        top: int | None = None,
        threshold: float = 0.0,
    ) -> Any:
        """Returns a `Prediction` for one text, or a list of them for many.

        Args:
            texts: One or many.
            language: Needed only if the model has an encoder for each, which the default has not.
            task: Needed if the model has several.
            top: Gives each text a list of this many predictions at most, the likeliest first.
            threshold: The probability under which a label is None, or left out of such a list.
        """
        with as_input_error():
            check_request(top, threshold)
            cell = self.menu.cell(language, task)
        listed = [texts] if isinstance(texts, str) else list(texts)
        answers = [
            answer(r, top, threshold) for r in self.rank(listed, [cell] * len(listed), top or 1)
        ]
        return answers[0] if isinstance(texts, str) else answers

    def predict_rows(
        self,
        source: Source,
        layout: Layout = Layout(),
        *,
        top: int | None = None,
        threshold: float = 0.0,
    ) -> Iterator[dict[str, Any]]:
        """Streams each row with `prediction` and `probability` added.

        For a row that names no task, a model with several gives each as a dict over its tasks.

        Args:
            source: Files, records, a data frame or a dataset.
            layout: How to read them.
            top: Also adds `top`, a list of this many labels with their probabilities.
            threshold: The probability under which `prediction` is None.
        """
        with as_input_error():
            check_request(top, threshold)
        return requests.predict_rows(self, source, self._lenient(layout), top, threshold)

    def evaluate(
        self,
        source: Source,
        layout: Layout = Layout(),
        *,
        partition: str = "test",
        quiet: bool = False,
    ) -> IntentScores:
        """Scores the labelled rows.

        Args:
            source: Files, records, a data frame or a dataset.
            layout: How to read them.
            partition: Which rows to score, where rows name their partition.
            quiet: Whether to keep silent about rows that are cut or have no label.
        """
        rows = in_partition(read_labelled(source, self._lenient(layout)), partition)
        labelled = [utterance for utterance in rows if utterance.label is not None]
        if not labelled:
            raise InputError(f"there is no labelled {partition} row to score")
        if len(labelled) < len(rows) and not quiet:
            say(f"{len(rows) - len(labelled):,} rows have no label, and are not scored")
        return self.score(labelled, self.examples(labelled, quiet=quiet))

    def score(
        self, utterances: Sequence[Utterance], examples: Examples, workers: Workers = Workers()
    ) -> IntentScores:
        return scoring.score(self.model, self.labels, utterances, examples, workers)

    def cell(self, language: str | None, task: str | None) -> Cell:
        """The cell whose weights serve this task in this language; None is the only one."""
        with as_input_error():
            return self.menu.cell(language, task)

    def cell_of(self, utterance: Utterance) -> Cell:
        try:
            return self.menu.cell(utterance.language, utterance.task)
        except ValueError as error:
            raise utterance.error(str(error)) from None

    def examples(self, utterances: Sequence[Utterance], *, quiet: bool = False) -> Examples:
        shown, routes = [], []
        for utterance in utterances:
            language, task = self.cell_of(utterance)
            named = (utterance.language or UNNAMED) if self.menu.any_language else language
            shown.append((named, task))
            routes.append(shown[-1] if shown[-1] in self.menu.served else (language, task))
        numbers = {
            task: {label: i for i, label in enumerate(names)} for task, names in self.labels.items()
        }
        labels = [
            numbers[task].get(u.label or "", -1)
            for u, (_, task) in zip(utterances, routes, strict=True)
        ]
        grid, settings = self.model.grid, self.settings
        rows = [grid.row_names.position(settings.row(*cell)) for cell in routes]
        columns = [grid.column_names.position(settings.column(*cell)) for cell in routes]
        texts = self._encode([utterance.text for utterance in utterances], routes, quiet)
        return Examples(shown, texts, *np.array([rows, columns, labels], dtype=np.int64))

    def one_cell(self, cell: Cell) -> OneCell:
        if cell not in self._one_cells:
            row, column = self.settings.row(*cell), self.settings.column(*cell)
            self._one_cells[cell] = OneCell(self.model, row, column)
        return self._one_cells[cell]

    @torch.inference_mode()
    def rank(self, texts: Sequence[str], cells: Sequence[Cell], top: int) -> list[list[Prediction]]:
        """Each text's likeliest labels, in its own cell."""
        encoded, table = self._encode(texts, cells, quiet=False), self.model.table
        found: dict[int, list[Prediction]] = {}
        numbers: Mapping[Cell, list[int]] = defaultdict(list)
        for number, cell in enumerate(cells):
            numbers[cell].append(number)
        for cell, own in numbers.items():
            for batch in encoded.batches(np.array(own)):
                bags = bags_of(encoded, batch).to(table.weight.device)
                logits = self.one_cell(cell)(pad(embed_bags(table, bags), bags.mask), bags.mask)
                rankings = ranked(logits.float().cpu().numpy(), self.labels[cell[1]], top)
                found.update(zip(batch.tolist(), rankings, strict=True))
        return [found[number] for number in range(len(texts))]

    def _lenient(self, layout: Layout) -> Layout:
        """Where the language changes nothing, a row need not have one."""
        lacking = self.menu.any_language and layout.language is None
        only = self.languages[0] if len(self.languages) == 1 else UNNAMED
        return replace(layout, language=only) if lacking else layout

    def _encode(self, texts: Sequence[str], cells: Sequence[Cell], quiet: bool) -> EncodedTexts:
        limit = self.settings.max_tokens
        encoded = self.vocabulary.encode(texts, [table_of(self.settings, c) for c in cells], limit)
        if encoded.cut and not quiet:
            say(f"{encoded.cut:,} of {len(texts):,} texts are cut to {limit} tokens")
        return encoded


def load(path: str | os.PathLike[str], *, device: Device = None) -> IntentClassifier:
    """Opens a saved model. No code in the folder is run.

    Args:
        path: The folder that `train` or `save` wrote.
        device: By default a GPU if there is one.

    Example:
        >>> from adversharing import intent
        >>> rows = [{"text": f"{w} {i}", "label": w} for w in ("yes", "no") for i in range(9)]
        >>> model = intent.train(rows, min_steps=40, quiet=True)
        >>> model.save("model")
        >>> intent.load("model").predict("yes").label
        'yes'
    """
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
            IntentSettings.model_validate(_BEFORE_FORMAT_2 | config["settings"]),
            pretrained,
            config.get("adapted", ()),
        )
        classifier.model.load_state_dict(weights)
    classifier.model.to(chosen_device(device)).eval()
    return classifier
