"""What the terminal shows. Users' text is never read as markup or as escape codes."""

import re
from collections.abc import Iterable, Sequence
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

_messages = Console(stderr=True, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    """Progress and warnings go to standard error, which leaves standard output to results."""
    _messages.print(printable(message), soft_wrap=True)


def show_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int
) -> None:
    """The first `labels` columns are text, and the rest numbers."""
    table = Table(title=Text(printable(title)), box=box.SIMPLE_HEAD, title_justify="left")
    for i, name in enumerate(header):
        table.add_column(Text(name), justify="left" if i < labels else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)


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
