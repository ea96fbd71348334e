"""The rows that an intent model trains on and is chosen by, and the cells and labels in them."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from adversharing.data.spellings import Spellings
from adversharing.data.tables import Source
from adversharing.data.utterances import Layout, Utterance, in_partition, read_labelled, read_rows
from adversharing.errors import InputError
from adversharing.intent.classifier import IntentClassifier
from adversharing.portable.answers import UNNAMED, Cell
from adversharing.portable.words import wording

MAX_LABELS = 10_000  # of one task
MAX_LANGUAGES = MAX_TASKS = 256
_HELD_OUT = 0.1
_CAN_SPARE = 200  # different texts, from which a cell gives some to dev


def cell_of(row: Utterance) -> Cell:
    return row.language or UNNAMED, row.task or UNNAMED


def read_splits(
    source: Source,
    dev: Source | None,
    unlabelled: Source | None,
    layout: Layout,
    say: Callable[[str], None],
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
        listed = [row for _, row in read_rows(unlabelled, layout) if row.text.strip()]
        kept = [row for row in listed if row.partition not in ("dev", "test")]
        if len(kept) < len(listed):
            say(f"{len(listed) - len(kept):,} unlabelled rows are dev or test rows, and left out")
        for row in kept:
            rows += [row._replace(task=task) for task in ([row.task] if row.task else tasks)]
    blank = sum(row.label is None for row in rows)
    aside = f" ({blank:,} have no label)" * bool(blank)
    say(f"Training rows: {len(rows):,}{aside}; dev: {len(dev_rows):,}")
    _warn(rows, dev_rows, say)
    return rows, dev_rows


def _warn(rows: list[Utterance], dev_rows: list[Utterance], say: Callable[[str], None]) -> None:
    """Tells of rows that cannot pseudo_label, or cannot test."""
    labels: dict[tuple[str, str], dict[tuple[str, str], None]] = defaultdict(dict)
    of_task = defaultdict(set)
    for row in rows:
        if row.label is not None:
            language, task = cell_of(row)
            labels[task, wording(row.text)][language, row.label] = None
            of_task[task].add(row.label)
    if repeated := sum((cell_of(row)[1], wording(row.text)) in labels for row in dev_rows):
        say(f"Warning: {repeated:,} dev rows also occur in training, so dev scores will flatter")
    if torn := [key for key, own in labels.items() if len(dict(own.keys())) < len(own)]:
        names = sorted({label for _, label in labels[torn[0]]})[:5]
        say(f"Warning: {len(torn):,} texts have several labels, as {torn[0][1][:80]!r}: {names}")
    for task, own in of_task.items():
        if len(own) == 1:
            say(f"Warning: the task {task!r} has only the label {min(own)!r} to learn")


def _hold_out(rows: list[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """A tenth of the texts of each cell that can spare them, and of each task's largest cell.

    The choice is the same for every seed, and never takes a label's last row. A text's copies stay
    together, in whatever language and for whatever task.
    """
    wordings = [wording(row.text) for row in rows]
    copies: dict[str, list[Utterance]] = defaultdict(list)
    texts: dict[Cell, set[str]] = defaultdict(set)
    for row, text in zip(rows, wordings, strict=True):
        if row.label is not None:
            copies[text].append(row)
            texts[cell_of(row)].add(text)
    largest = {cell[1]: cell for cell in sorted(texts, key=lambda cell: len(texts[cell]))}
    giving = [
        cell for cell, own in texts.items() if len(own) >= _CAN_SPARE or cell == largest[cell[1]]
    ]
    left = Counter((cell_of(row), row.label) for row in rows)
    held: set[str] = set()
    for cell in giving:
        wanted = max(1, round(len(texts[cell]) * _HELD_OUT)) - len(texts[cell] & held)
        for text in sorted(texts[cell] - held, key=lambda text: (zlib.crc32(text.encode()), text)):
            if wanted <= 0:
                break
            taken = Counter((cell_of(row), row.label) for row in copies[text])
            if all(left[key] > count for key, count in taken.items()):
                held.add(text)
                left.subtract(taken)
                wanted -= 1
    is_dev = [row.label is not None and t in held for row, t in zip(rows, wordings, strict=True)]
    return (
        [row for row, dev in zip(rows, is_dev, strict=True) if not dev],
        [row for row, dev in zip(rows, is_dev, strict=True) if dev],
    )


def inventory(
    rows: Sequence[Utterance], start: IntentClassifier | None, exact: bool
) -> tuple[list[Cell], dict[str, list[str]]]:
    """The cells, and each task's labels, with those of any model to start from."""
    languages, tasks = Spellings("language"), Spellings("task")
    labels: dict[str, Spellings] = defaultdict(lambda: Spellings("label", exact))
    for language, task in start.cells if start else ():
        languages.add(language, trusted=True)
        tasks.add(task, trusted=True)
        for label in start.labels[task] if start else ():
            labels[task].add(label, trusted=True)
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
    cells = sorted({*map(cell_of, rows), *(start.cells if start else ())})
    return cells, {task: sorted(labels[task].names) for task in sorted(labels)}
