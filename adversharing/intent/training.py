"""Trains an intent model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adversharing.data.tables import Source
from adversharing.data.utterances import Layout
from adversharing.errors import InputError
from adversharing.intent.building import SHAPE, build
from adversharing.intent.classifier import IntentClassifier, load
from adversharing.intent.report import write_intent_report
from adversharing.intent.settings import (
    PRESETS,
    WITH_BOTH,
    WITH_PRETRAINED_ENCODER,
    WITH_SELF_TRAINING,
    IntentSettings,
    table_3_condition,
)
from adversharing.intent.splits import read_splits
from adversharing.intent.stage import IntentStage
from adversharing.training.loop import Run, seeded
from adversharing.training.options import RunOptions, fingerprint, run_id
from adversharing.training.settings import from_preset
from adversharing.training.workers import Device


def train(
    source: Source,
    *,
    dev: Source | None = None,
    unlabelled: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    layout: Layout = Layout(),
    encoder: str | None = None,
    start: IntentClassifier | str | os.PathLike[str] | None = None,
    preset: str = "default",
    condition: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    trackers: Sequence[str] = (),
    device: Device = None,
    quiet: bool = False,
    **changes: Any,
) -> IntentClassifier:
    """Trains an intent model, and saves it with a report if there is an `out`.

    Args:
        source: Files, records, data frames or datasets. Rows may have an empty label.
        dev: By default the rows whose `partition` is dev, or else a tenth of each large cell.
        unlabelled: More rows without labels. Those that name no task serve every task.
        out: The folder for the model.
        layout: How to read the tables.
        encoder: A Hugging Face text encoder, by name or folder, to build on.
        start: A model to train on from. The rows may bring new labels, languages and tasks.
        preset: `default` or `paper`.
        condition: One of the nine rows of the paper's Table 3.
        resume: Whether to go on with the interrupted run in `out`.
        overwrite: Whether to replace a model in `out`, once the new one is finished.
        trackers: Accelerate's names for where else to send metrics, such as `tensorboard`.
        device: By default a GPU if there is one.
        quiet: Whether to show nothing.
        **changes: Any of `IntentSettings`.

    Example:
        >>> from adversharing import intent
        >>> rows = [{"text": f"{w} {i}", "label": w} for w in ("yes", "no") for i in range(9)]
        >>> intent.train(rows, min_steps=40, quiet=True).predict("oh no").label
        'no'
    """
    if start is not None:
        if encoder is not None:
            raise InputError("there is both an encoder and a model to start from; give one of them")
        start = start if isinstance(start, IntentClassifier) else load(start, device="cpu")
    settings = _settings(preset, changes, condition, encoder, start)
    options = RunOptions(
        None if out is None else Path(out), resume, overwrite, trackers, device, quiet
    )
    with options.started() as context:
        rows, dev_rows = read_splits(source, dev, unlabelled, layout, context.say)
        if settings.learns_from_unlabelled and any(row.label is None for row in rows):
            settings = _settings(preset, changes, condition, encoder, start, self_trains=True)
        with seeded(settings.seed, context.workers.device):
            if earlier := context.earlier_format_to_resume():
                classifier = load(earlier, device="cpu")
            else:
                classifier = build(rows, settings, encoder, start)
            examples = [classifier.examples(part, quiet=context.quiet) for part in (rows, dev_rows)]
            stage = IntentStage(classifier, examples[0], dev_rows, examples[1])
            given = start.model if start else classifier.pretrained
            data = [fingerprint(given), len(rows), *(row[:4] for row in rows + dev_rows)]
            run = Run(classifier.model, classifier, settings, context, run_id(settings, data))
            history = run.fit([stage])
        run.conclude(
            "Dev accuracy",
            lambda: classifier.score(dev_rows, stage.dev),
            lambda out, scores: write_intent_report(
                out, classifier, dev_rows, rows, scores, history
            ),
        )
    return classifier


def _settings(
    preset: str,
    changes: dict[str, Any],
    condition: int | None,
    encoder: str | None,
    start: IntentClassifier | None,
    self_trains: bool = False,
) -> IntentSettings:
    usual = WITH_SELF_TRAINING if self_trains else {}
    if encoder or (start and start.pretrained):
        usual = WITH_PRETRAINED_ENCODER | (WITH_BOTH if self_trains else {})
    presets, shape = PRESETS | {"default": PRESETS["default"].updated(**usual)}, {}
    if start is not None:
        shape = start.settings.model_dump(include=SHAPE) | {"vector_size": start.model.vector_size}
        changes = (
            shape | start.settings.model_dump(include={"max_tokens", "exact_labels"}) | changes
        )
    settings = from_preset(presets, preset, changes)
    if condition is not None:
        settings = table_3_condition(condition, settings)
    for name, value in shape.items():
        if getattr(settings, name) != value:
            raise InputError(f"the model to start from has {name}={value}, which cannot be changed")
    return settings
