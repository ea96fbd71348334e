"""Trains an intent model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from adversharing.data.tables import Source
from adversharing.data.utterances import Layout, Utterance
from adversharing.errors import InputError
from adversharing.intent.classifier import IntentClassifier, table_of
from adversharing.intent.report import write_intent_report
from adversharing.intent.settings import (
    PRESETS,
    WITH_PRETRAINED_ENCODER,
    IntentSettings,
    table_3_condition,
)
from adversharing.intent.splits import cell_of, inventory, read_splits
from adversharing.intent.stage import IntentStage
from adversharing.intent.vocabulary import LearnedVocabulary, PretrainedVocabulary
from adversharing.models.embeddings import SparseTable
from adversharing.models.pretrained import PretrainedEncoder, download
from adversharing.training.loop import Run, RunOptions, run_id, seeded
from adversharing.training.settings import from_preset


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
    rows, dev_rows = read_splits(source, dev, unlabelled, layout, options)

    with seeded(settings.seed, options.workers.device):
        classifier = _build(rows, settings, encoder)
        examples = [classifier.examples(part, quiet=options.quiet) for part in (rows, dev_rows)]
        stage = IntentStage(classifier, examples[0], dev_rows, examples[1])
        identity = run_id(settings, [encoder, len(rows), *(row[:4] for row in rows + dev_rows)])
        run = Run(
            classifier.model, "intent", classifier.settings, options, identity, classifier.saved
        )
        history = run.fit([stage])
    run.conclude(
        "Dev accuracy",
        lambda: classifier.score(dev_rows, stage.dev),
        lambda out, scores: write_intent_report(out, classifier, stage.dev, scores, history),
    )
    return classifier


def _build(
    rows: list[Utterance], settings: IntentSettings, encoder: str | None
) -> IntentClassifier:
    cells, labels = inventory(rows)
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
        [table_of(settings, cell_of(row)) for row in rows],
        ngrams=settings.features == "ngrams",
        min_count=settings.min_count,
        max_tokens=settings.max_tokens,
    )
    table = SparseTable(
        torch.randn(len(vocabulary), settings.embedding_size) * settings.embedding_spread
    )
    return IntentClassifier(table, vocabulary, cells, labels, settings)
