"""Tables in any supported format, as a stream of rows that know where they came from."""

import csv
import functools
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adversharing.blocks.names import plain
from adversharing.data.delimited import read_delimited
from adversharing.data.files import MAX_LINE, format_of, is_encodable, read_lines
from adversharing.data.records import is_missing, read_parquet, records_of
from adversharing.data.workbooks import ErrorCell, read_workbook
from adversharing.errors import InputError

Source = str | os.PathLike[str] | Iterable[Any]
"""A path, records, a data frame or a Hugging Face dataset; or a list of any of these."""

MAX_TEXT = 100_000  # characters in one value
_MAX_JSON = 256_000_000  # characters on one line of a .json file, which may be a whole array
_HEADER_WITHIN = 20  # rows
_SEPARATORS = ",\t;|"
JSON_FORMATS = (".jsonl", ".ndjson", ".json")
BINARY_FORMATS = (".parquet", ".xlsx", ".xlsm")
TABLE_FORMATS = (*JSON_FORMATS, *BINARY_FORMATS, ".csv", ".tsv")


@functools.lru_cache(maxsize=1024, typed=True)
def fold(name: object) -> str:
    """What two spellings of a column's name have in common."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


class _Decimal(float):
    """A JSON number that remembers how it was typed, so that 1.10 and 1.1 stay two labels."""

    def __init__(self, typed: str) -> None:
        self.typed = typed

    def __str__(self) -> str:
        return self.typed


@dataclass(slots=True)
class Row:
    origin: str
    number: int
    values: Mapping[str, Any]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.origin}, row {self.number}: {cause}")

    def find(self, names: Sequence[str]) -> str | None:
        """The row's own spelling of the first of these columns that it has."""
        for name in names:
            matches = [key for key in self.values if fold(key) == fold(name)]
            if len(matches) > 1:
                raise self.error(f"the columns {matches} could each be {name!r}; rename one")
            if matches:
                return matches[0]
        return None

    def require(self, names: Sequence[str], remedy: str = "") -> str:
        column = self.find(names)
        if column is None:
            raise self.error(f"no {names[0]!r} column among {list(self.values)[:20]}{remedy}")
        return column

    def text(self, column: str | None) -> str:
        """The value as text. A missing one is empty."""
        value: Any = None if column is None else self.values[column]
        if type(value) is not str:
            value = plain(value)
            if isinstance(value, list | dict | bytes):
                raise self.error(f"{column!r} holds a {type(value).__name__}; expected text")
            if isinstance(value, ErrorCell):
                raise self.error(f"{column!r} shows the error {value}; mend or empty that cell")
            if is_missing(value):
                return ""
        if isinstance(value, bool):
            return json.dumps(value)
        # Spreadsheets and data frames keep whole numbers as floats.
        text = str(int(value) if type(value) is float and value.is_integer() else value)
        if len(text) > MAX_TEXT:
            raise self.error(f"{column!r} has {len(text):,} characters; the limit is {MAX_TEXT:,}")
        if not text.isascii() and not is_encodable(text):
            raise self.error(
                f"{column!r} holds half of a surrogate pair; expected whole characters"
            )
        return text

    def name(self, column: str | None) -> str:
        """The value without spaces around it, and with its accents composed."""
        return unicodedata.normalize("NFC", self.text(column).strip())


def with_fields(row: Row, added: Mapping[str, Any]) -> dict[str, Any]:
    """The row's values and these. One of its own whose name is taken gets the prefix `input_`."""
    kept = {}
    for name, value in row.values.items():
        if name in added:
            while name in added or name in row.values:
                name = f"input_{name}"
        kept[name] = value
    return kept | dict(added)


def read_table(source: Source, header: Collection[str], encoding: str = "utf-8") -> Iterator[Row]:
    """Streams the rows that are not blank. The header is the first row with one of these names."""
    if isinstance(source, list | tuple) and source and not isinstance(source[0], Mapping):
        for part in source:
            yield from read_table(part, header, encoding)
        return
    if isinstance(source, str | os.PathLike):
        origin, rows = (
            str(source),
            _read_file(Path(source), {fold(name) for name in header}, encoding),
        )
    else:
        origin, rows = "the records", enumerate(records_of(source), 1)
    empty = True
    for number, values in rows:
        row = Row(origin, number, values)
        if not isinstance(values, Mapping):
            raise row.error(f"a {type(values).__name__}; expected an object with named fields")
        empty = False
        yield row
    if empty:
        raise InputError(f"{origin}: no rows")


def _read_file(path: Path, header: set[str], encoding: str) -> Iterator[tuple[int, Any]]:
    kind = format_of(path)
    if kind == ".parquet":
        return enumerate(read_parquet(path), 1)
    if kind in BINARY_FORMATS:
        rows = read_workbook(path, lambda row: bool(header & set(map(fold, row))), _HEADER_WITHIN)
        return _under_header(path, rows, header, ragged=True)
    lines = read_lines(path, encoding, limit=_MAX_JSON if kind == ".json" else MAX_LINE)
    start = list(itertools.islice(lines, _HEADER_WITHIN))
    lines = itertools.chain(start, lines)
    if kind in JSON_FORMATS and "".join(start).lstrip().startswith("["):
        return enumerate(_decoded(path, 1, "".join(lines)), 1)
    if kind in JSON_FORMATS or "".join(start).lstrip().startswith('{"'):
        return _read_json_lines(path, lines)

    def header_width(separator: str) -> int:
        rows = (next(csv.reader([line[:10_000]], delimiter=separator), []) for line in start)
        return max((len(row) for row in rows if header & set(map(fold, row))), default=0)

    separator = max("\t" * (kind == ".tsv") + _SEPARATORS, key=header_width)
    return _under_header(path, read_delimited(path, lines, separator), header)


def _read_json_lines(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    return ((n, _decoded(path, n, line)) for n, line in enumerate(lines, 1) if line.strip())


_DECODER = json.JSONDecoder(parse_float=_Decimal, strict=False)


def _decoded(path: Path, number: int, text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        number += getattr(error, "lineno", 1) - 1 if "\n" in text.strip() else 0
        raise InputError(
            f"{path}, row {number}: not JSON ({getattr(error, 'msg', error)}); expected one object "
            "on each line, or an array of them"
        ) from error


def _under_header(
    path: Path, rows: Iterable[tuple[int, list[Any]]], header: set[str], ragged: bool = False
) -> Iterator[tuple[int, dict[str, Any]]]:
    """If `ragged`, a row may end at its last value."""
    filled = ((number, cells) for number, cells in rows if any(str(cell).strip() for cell in cells))
    above = []
    for _, cells in itertools.islice(filled, _HEADER_WITHIN):
        if header & set(map(fold, cells)):
            names = [str(cell).strip() for cell in cells]
            break
        above.append(cells)
    else:
        if not above:
            return
        raise InputError(
            f"{path}: no header with a column named {' or '.join(sorted(header))}; the first row "
            f"is {str(above[0])[:200]}"
        )
    width = max(i + 1 for i, name in enumerate(names) if name)
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path}: the header has {repeated} more than once; rename one")
    for number, cells in filled:
        cells += [""] * (ragged * (width - len(cells)))
        if len(cells) < width or any(str(cell).strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} values under a header of {width}; a value "
                "that holds the separator needs quotes"
            )
        # Joined files repeat their header. In a single column, that word may well be a value.
        if sum(map(bool, names)) == 1 or [str(c).strip() for c in cells[:width]] != names[:width]:
            yield number, {name: cell for name, cell in zip(names, cells, strict=False) if name}
