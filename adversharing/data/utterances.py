"""Labelled utterances, from long or wide tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adversharing.data.tables import Row, Source, read_table
from adversharing.errors import InputError

_PARTITIONS = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "development": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Layout:
    """How to read a table of utterances. Column names match in any letter case.

    Example:
        >>> from adversharing import intent
        >>> layout = intent.Layout(label_columns=["topic", "act"])  # a column for each task
        >>> rows = [{"text": f"{w} {i}", "topic": w, "act": w} for w in "ab" for i in range(9)]
        >>> sorted(intent.train(rows, layout=layout, epochs=1, quiet=True).labels)
        ['act', 'topic']
    """

    text_column: str | None = None
    """By default `text`, `utt` or `utterance`."""
    language_column: str | None = None
    """By default `language`, `locale` or `lang`."""
    task_column: str | None = None
    """By default `task`."""
    label_columns: Sequence[str] = ()
    """By default `label`, or failing that `intent`. Without a task column, each names a task."""
    language: str | None = None
    """The language of rows that name none."""
    task: str | None = None
    """The task of rows that name none."""
    encoding: str = "utf-8"


class Utterance(NamedTuple):
    text: str
    language: str | None
    task: str | None
    label: str | None
    partition: str | None
    origin: str
    number: int

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.origin}, row {self.number}: {cause}")


def _column(row: Row, chosen: str | None, usual: Sequence[str]) -> str | None:
    return row.require([chosen]) if chosen else row.find(usual)


def _name(row: Row, column: str | None, otherwise: str | None) -> str | None:
    name = row.name(column) or otherwise
    if name is None and column is not None:
        raise row.error(f"{column!r} is empty")
    return name


def read_rows(source: Source, layout: Layout) -> Iterator[tuple[Row, Utterance]]:
    """Each row with its text, language and task, whether or not it has a label."""
    text_names = [layout.text_column] if layout.text_column else ["text", "utt", "utterance"]
    keys = None
    for row in read_table(source, text_names, layout.encoding):
        if row.values.keys() != keys:
            keys = row.values.keys()
            text_column = row.require(text_names, "; name it with --text-column")
            language = _column(row, layout.language_column, ["language", "locale", "lang"])
            task = _column(row, layout.task_column, ["task"])
            partition = row.find(["partition", "split"])
        part = row.text(partition).strip().lower()
        yield (
            row,
            Utterance(
                row.text(text_column),
                _name(row, language, layout.language),
                _name(row, task, layout.task),
                None,
                _PARTITIONS.get(part, part) or None,
                row.origin,
                row.number,
            ),
        )


def read_labelled(source: Source, layout: Layout) -> list[Utterance]:
    """An utterance per row and label column. An empty label is None."""
    utterances = []
    keys = None
    for row, utterance in read_rows(source, layout):
        if row.values.keys() != keys:
            keys = row.values.keys()
            wanted = [[name] for name in layout.label_columns] or [["label", "intent"]]
            columns = [row.require(names, "; name it with --label-column") for names in wanted]
            implied = None if row.find(["label"]) else "intent"
            tasks: Sequence[str | None] = layout.label_columns or (implied,)
        if not utterance.text.strip():
            raise row.error("the text is empty")
        if len(columns) > 1 and utterance.task:
            raise row.error("there is a task and several label columns; give one or the other")
        if utterance.partition is not None and utterance.partition not in _PARTITIONS:
            raise row.error(
                f"the partition is {utterance.partition!r}; expected train, dev or test"
            )
        for task, column in zip(tasks, columns, strict=True):
            label = row.name(column) or None
            # A gap in a wide table is a task that was not asked, and no unlabelled example of it.
            if label is not None or len(columns) == 1:
                utterances.append(utterance._replace(task=utterance.task or task, label=label))
    return utterances


def in_partition(utterances: Sequence[Utterance], partition: str) -> list[Utterance]:
    """The utterances of this partition, with those that are of none."""
    partition = _PARTITIONS.get(partition.lower(), partition)
    return [u for u in utterances if u.partition in (partition, None)]
