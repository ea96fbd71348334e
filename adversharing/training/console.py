"""What the terminal shows. Users' text is never read as markup or as escape codes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import rich.table
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from adversharing.errors import printable

_messages = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    """Progress and warnings go to standard error, which leaves standard output to results."""
    _messages.print(printable(message), soft_wrap=True)


class Table(NamedTuple):
    """Results, for the terminal or the report."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def show(self) -> None:
        table = rich.table.Table(
            title=Text(printable(self.title)), box=box.SIMPLE_HEAD, title_justify="left"
        )
        for name in self.header:
            table.add_column(Text(name), overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        Console().print(table, *[Text(printable(self.note))] * bool(self.note))


class EpochBar:
    def __init__(self, title: str, total: int, done: int, quiet: bool) -> None:
        self.progress = Progress(console=_messages, transient=True, refresh_per_second=2)
        self.task = self.progress.add_task(title, total=total, completed=done)
        self.shown = _messages.is_terminal and not quiet

    def __enter__(self) -> Self:
        if self.shown:
            self.progress.start()
        return self

    def advance(self) -> None:
        self.progress.advance(self.task)

    def __exit__(self, *_: object) -> None:
        if self.shown:
            self.progress.stop()
