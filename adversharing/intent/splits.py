"""The rows that an intent model trains on and is chosen by, and the cells and labels in them."""

import zlib
from collections import defaultdict

from adversharing.data.spellings import Spellings
from adversharing.data.tables import UNNAMED, Source
from adversharing.data.utterances import Layout, Utterance, in_partition, read_labelled, read_rows
from adversharing.errors import InputError
from adversharing.intent.classifier import Cell
from adversharing.training.loop import RunOptions

MAX_LABELS = 10_000  # of one task
MAX_LANGUAGES = MAX_TASKS = 256
_HELD_OUT = 0.1


def cell_of(row: Utterance) -> Cell:
    return row.language or UNNAMED, row.task or UNNAMED


def read_splits(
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
            texts[cell_of(row)][row.text].append(row)
            left[cell_of(row), row.label] += 1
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
        [row for row in rows if (cell_of(row), row.text) not in held],
        [row for row in rows if (cell_of(row), row.text) in held],
    )


def inventory(rows: list[Utterance]) -> tuple[list[Cell], dict[str, list[str]]]:
    """The cells, and each task's labels."""
    languages, tasks = Spellings("language"), Spellings("task")
    labels: dict[str, Spellings] = defaultdict(lambda: Spellings("label"))
    named = rows[0].language is None, rows[0].task is None
    for row in rows:
        language, task = cell_of(row)
        if (row.language is None, row.task is None) != named:
            raise row.error(
                "only some rows name their language and task; give --language or --task"
            )
        for known, name, limit in (
            (languages, language, MAX_LANGUAGES),
            (tasks, task, MAX_TASKS),
            (labels[task], row.label, MAX_LABELS),
        ):
            try:
                if name:
                    known.add(name)
            except InputError as error:
                raise row.error(str(error)) from None
            if len(known.names) > limit:
                raise row.error(f"there are over {limit:,} {known.noun}s; check the columns")
    for row in rows:
        if not labels[cell_of(row)[1]].names:
            raise row.error(f"the task {cell_of(row)[1]!r} has no labelled row")
    cells = sorted(set(map(cell_of, rows)))
    return cells, {task: sorted(labels[task].names) for task in sorted(labels)}
