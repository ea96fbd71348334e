"""CSV and TSV as rows of cells.

CSV is always quoted as spreadsheets do. TSV is written both so and with no quoting at all, and a
row is read in whichever way fits.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from adversharing.data.files import MAX_LINE
from adversharing.errors import InputError

_REMEDY = "a value that starts with a quote must be put in quotes as a whole, with its own doubled"
_MOST_REMEMBERED = 50_000  # cells


def read_delimited(
    path: Path, lines: Iterable[str], separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    return _read_tabs(path, iter(lines)) if separator == "\t" else _read_csv(path, lines, separator)


def _read_csv(path: Path, lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader, number = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: {error}; {_REMEDY}") from error


def _read_tabs(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    waiting: deque[str] = deque()
    taken: list[str] = []
    seen: set[str] = set()

    def feed() -> Iterator[str]:
        while (line := waiting.popleft() if waiting else next(lines, None)) is not None:
            taken.append(line)
            yield line

    number, width, reader = 1, 0, csv.reader(feed(), delimiter="\t", strict=True)
    while True:
        try:
            cells = next(reader, None)
        except csv.Error:
            cells = []
        if cells is None:
            return
        plain = taken[0].removesuffix("\n").split("\t")
        if not cells or (len(taken) > 1 and len(cells) != width == len(plain)):
            waiting.extendleft(reversed(taken[1:]))
            cells, reader = plain, csv.reader(feed(), delimiter="\t", strict=True)
            del taken[1:]
        elif len(taken) > 1 and _could_be_rows(taken, cells, seen):
            raise InputError(
                f"{path}, row {number}: a quote runs on into what may be later rows; {_REMEDY}, "
                "and one of several lines is safer in a CSV file"
            )
        yield number, cells
        number, width = number + len(taken), max(width, len(cells))
        taken.clear()
        if len(seen) < _MOST_REMEMBERED:
            seen.update(cell for cell in cells if len(cell) < 50)


def _could_be_rows(lines: list[str], cells: list[str], seen: set[str]) -> bool:
    """Whether the lines of one quoted row would do as well for rows of their own.

    They must have the right width; and if they are only two, hold a value that other rows have.
    """
    if any(line.count("\t") != len(cells) - 1 for line in lines if line.strip()):
        return False
    parts = {part for cell in cells if "\n" in cell for part in re.split("[\t\n]", cell) if part}
    return len(cells) == 1 or len(lines) > 2 or any(p in seen or p in cells for p in parts)
