"""Trains an intent model."""

import os
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from adversharing.data.tables import UNNAMED, Source
from adversharing.data.utterances import Layout, Utterance, in_partition, read_labelled, read_rows
from adversharing.errors import InputError
from adversharing.intent.classifier import Cell, IntentClassifier, table_of
from adversharing.intent.report import write_intent_report
from adversharing.intent.settings import (
    PRESETS,
    WITH_PRETRAINED_ENCODER,
    IntentSettings,
    table_3_condition,
)
from adversharing.intent.stage import IntentStage
from adversharing.intent.vocabulary import LearnedVocabulary, PretrainedVocabulary
from adversharing.models.embeddings import SparseTable
from adversharing.models.pretrained import PretrainedEncoder, download
from adversharing.training.loop import Run, RunOptions, run_id, seeded
from adversharing.training.settings import from_preset

MAX_LABELS = 10_000  # of one task
MAX_LANGUAGES = MAX_TASKS = 256
_HELD_OUT = 0.1


def train(
    source: Source,
    *,
    dev: Source | None = None,
    unlabelled: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    layout: Layout = Layout(),
    encoder: str | None = None,
    preset: str = "default",
    condition: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    trackers: Sequence[str] = (),
    quiet: bool = False,
    **changes: Any,
) -> IntentClassifier:
    """Returns the model with the best dev score, and saves it with a report if there is an `out`.

    Args:
        source: Files, records, data frames or datasets. Rows with an empty label feed only the
            adversaries.
        dev: By default the rows whose `partition` is dev, or else a tenth of each cell.
        unlabelled: More rows for the adversaries. Those that name no task serve every task.
        encoder: A Hugging Face text encoder, by name or folder, to build on.
        preset: `default` or `paper`.
        condition: One of the nine rows of the paper's Table 3.
        trackers: Accelerate's names for where else to send metrics, such as `tensorboard`.
        **changes: Any of `IntentSettings`.
    """
    presets = PRESETS | (
        {"default": PRESETS["default"].updated(**WITH_PRETRAINED_ENCODER)} if encoder else {}
    )
    settings = from_preset(presets, preset, changes)
    if condition is not None:
        settings = table_3_condition(condition, settings)
    options = RunOptions(None if out is None else Path(out), resume, overwrite, trackers, quiet)
    rows, dev_rows = _read(source, dev, unlabelled, layout, options)

    with seeded(settings.seed, options.workers.device):
        classifier = _build(rows, settings, encoder)
        examples = [classifier.examples(part, quiet=options.quiet) for part in (rows, dev_rows)]
        stage = IntentStage(classifier, examples[0], dev_rows, examples[1])
        identity = run_id(settings, [encoder, len(rows), *(row[:4] for row in rows + dev_rows)])
        run = Run(
            classifier.model, "intent", classifier.settings, options, identity, classifier.saved
        )
        history = run.fit([stage])
    if options.writes_to or not options.quiet:
        scores = classifier.score(dev_rows, stage.dev)
        if not options.quiet:
            scores.table("Dev accuracy").show()
        if options.writes_to:
            write_intent_report(options.writes_to, classifier, stage.dev, scores, history)
            options.say(f"Saved the model and its report in {options.writes_to}")
    return classifier


def _cell(row: Utterance) -> Cell:
    return row.language or UNNAMED, row.task or UNNAMED


def _read(
    source: Source,
    dev: Source | None,
    unlabelled: Source | None,
    layout: Layout,
    options: RunOptions,
) -> tuple[list[Utterance], list[Utterance]]:
    """The training rows and the dev rows."""
    everything = read_labelled(source, layout)
    rows = in_partition(everything, "train")
    if dev is not None:
        dev_rows = in_partition(read_labelled(dev, layout), "dev")
    elif not (dev_rows := [row for row in everything if row.partition == "dev"]):
        rows, dev_rows = _hold_out(rows)
    dev_rows = [row for row in dev_rows if row.label is not None]
    if not any(row.label for row in rows):
        raise InputError("there is no labelled row to train on")
    if not dev_rows:
        raise InputError(
            "there is no labelled dev row, and too few rows to hold any out; give --dev"
        )

    if unlabelled is not None:
        tasks = sorted({row.task for row in rows}, key=str)
        for _, row in read_rows(unlabelled, layout):
            if row.partition in (None, "train"):
                rows += [row._replace(task=task) for task in ([row.task] if row.task else tasks)]
    blank = sum(row.label is None for row in rows)
    aside = f" ({blank:,} have no label, and feed only the adversaries)" * bool(blank)
    options.say(f"Training rows: {len(rows):,}{aside}; dev: {len(dev_rows):,}")
    seen = {(row.text, row.task) for row in rows if row.label}
    if repeated := sum((row.text, row.task) in seen for row in dev_rows):
        options.say(
            f"Warning: {repeated:,} dev rows also occur in training, so dev scores will flatter"
        )
    return rows, dev_rows


def _hold_out(rows: list[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """A tenth of each cell's texts, the same for every seed, and never a label's last."""
    texts: dict[Cell, dict[str, list[Utterance]]] = defaultdict(lambda: defaultdict(list))
    left: dict[tuple[Cell, str | None], int] = defaultdict(int)
    for row in rows:
        if row.label is not None:
            texts[_cell(row)][row.text].append(row)
            left[_cell(row), row.label] += 1
    held: set[tuple[Cell, str]] = set()
    for cell, copies in texts.items():
        wanted = max(1, round(len(copies) * _HELD_OUT))
        for text in sorted(copies, key=lambda text: zlib.crc32(text.encode())):
            if wanted and all(left[cell, row.label] > len(copies[text]) for row in copies[text]):
                held.add((cell, text))
                wanted -= 1
                for row in copies[text]:
                    left[cell, row.label] -= 1
    return (
        [row for row in rows if (_cell(row), row.text) not in held],
        [row for row in rows if (_cell(row), row.text) in held],
    )


def _inventory(rows: list[Utterance]) -> tuple[list[Cell], dict[str, list[str]]]:
    """The cells, and each task's labels."""
    languages: set[str] = set()
    labels: dict[str, set[str]] = {}
    for row in rows:
        language, task = _cell(row)
        if (row.language is None, row.task is None) != (
            rows[0].language is None,
            rows[0].task is None,
        ):
            raise row.error(
                "only some rows name their language and task; give --language or --task"
            )
        languages.add(language)
        labels.setdefault(task, set()).update([row.label] if row.label else [])
        for what, count, limit in (
            ("languages", len(languages), MAX_LANGUAGES),
            ("tasks", len(labels), MAX_TASKS),
            ("labels for one task", len(labels[task]), MAX_LABELS),
        ):
            if count > limit:
                raise row.error(
                    f"there are over {limit:,} {what}; check that the columns are the right ones"
                )
    for row in rows:
        if not labels[_cell(row)[1]]:
            raise row.error(f"the task {_cell(row)[1]!r} has no labelled row")
    return sorted(set(map(_cell, rows))), {task: sorted(labels[task]) for task in sorted(labels)}


def _build(
    rows: list[Utterance], settings: IntentSettings, encoder: str | None
) -> IntentClassifier:
    cells, labels = _inventory(rows)
    if encoder is not None:
        if not settings.share_tasks:
            raise InputError(
                "a pretrained encoder is shared by all tasks; share_tasks cannot be off"
            )
        body, vectors, tokenizer, max_tokens = download(encoder)
        settings = settings.updated(max_tokens=min(settings.max_tokens, max_tokens))
        pieces = PretrainedVocabulary(tokenizer, len(vectors))
        return IntentClassifier(
            SparseTable(vectors, frozen=True),
            pieces,
            cells,
            labels,
            settings,
            PretrainedEncoder(body),
        )
    vocabulary = LearnedVocabulary.count(
        [row.text for row in rows],
        [table_of(settings, _cell(row)) for row in rows],
        ngrams=settings.features == "ngrams",
        min_count=settings.min_count,
        max_tokens=settings.max_tokens,
    )
    table = SparseTable(
        torch.randn(len(vocabulary), settings.embedding_size) * settings.embedding_spread
    )
    return IntentClassifier(table, vocabulary, cells, labels, settings)
