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

from adversharing.data.files import MAX_LINE, format_of, is_encodable, read_lines
from adversharing.errors import InputError, require

Source = str | os.PathLike[str] | Iterable[Any]
"""A path, records, a data frame or a Hugging Face dataset; or a list of any of these."""

MAX_TEXT = 100_000  # characters in one value
UNNAMED = "default"  # the language or task of a file that names none
_HEADER_WITHIN = 20  # rows
_SEPARATORS = ",\t;|"
JSON_FORMATS = (".jsonl", ".ndjson", ".json")
TABLE_FORMATS = (*JSON_FORMATS, ".csv", ".tsv", ".parquet", ".xlsx")


@functools.lru_cache(maxsize=1024)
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
        value = None if column is None else self.values[column]
        if value is None or (isinstance(value, float) and value != value):
            return ""
        if isinstance(value, list | dict | bytes):
            raise self.error(f"{column!r} holds a {type(value).__name__}; expected text")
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
        origin, rows = "the records", enumerate(_records(source), 1)
    empty = True
    for number, values in rows:
        row = Row(origin, number, values)
        if not isinstance(values, Mapping):
            raise row.error(f"a {type(values).__name__}; expected an object with named fields")
        empty = False
        yield row
    if empty:
        raise InputError(f"{origin}: no rows")


def _records(source: Any) -> Iterator[Any]:
    if hasattr(source, "iter_rows"):  # Polars
        yield from source.iter_rows(named=True)
    elif hasattr(source, "notna"):  # pandas
        yield from source.astype(object).where(source.notna(), None).to_dict("records")
    elif hasattr(source, "features"):  # Hugging Face, which stores class labels as numbers
        names = {
            key: kind.names
            for key, kind in (source.features or {}).items()
            if hasattr(kind, "names")
        }
        for record in source:
            known = {key: record[key] is not None and record[key] >= 0 for key in names}
            yield record | {key: names[key][record[key]] if known[key] else None for key in names}
    else:
        yield from source


def _read_file(path: Path, header: set[str], encoding: str) -> Iterator[tuple[int, Any]]:
    kind = format_of(path)
    if kind in (".parquet", ".xlsx"):
        return _read_binary(path, kind, header)
    lines = read_lines(path, encoding)
    start = list(itertools.islice(lines, _HEADER_WITHIN))
    lines = itertools.chain(start, lines)
    if kind in JSON_FORMATS or "".join(start).lstrip().startswith('{"'):
        return _read_json_lines(path, lines)

    def header_width(separator: str) -> int:
        rows = (next(csv.reader([line[:10_000]], delimiter=separator), []) for line in start)
        return max((len(row) for row in rows if header & set(map(fold, row))), default=0)

    separator = max("\t" * (kind == ".tsv") + _SEPARATORS, key=header_width)
    return _under_header(path, _read_delimited(path, lines, separator), header)


def _read_json_lines(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    decode = json.JSONDecoder(parse_float=_Decimal, strict=False).decode
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, decode(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(
                    f"{path}, row {number}: not JSON ({cause}); expected one object on each line"
                ) from error


def _read_delimited(
    path: Path, lines: Iterable[str], separator: str
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    number = 1
    try:
        for cells in reader:
            if (
                reader.line_num > number
                and separator == "\t"
                and any("\t" in cell for cell in cells)
            ):
                raise csv.Error("a quote runs on into later rows")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: {error}; a value that starts with a quote must be put in "
            "quotes as a whole, with its own quotes doubled".replace("\t", "\\t")
        ) from error


def _read_binary(path: Path, kind: str, header: set[str]) -> Iterator[tuple[int, Any]]:
    library = require("pyarrow.parquet" if kind == ".parquet" else "python_calamine", "train")
    try:
        if kind == ".parquet":
            batches = library.ParquetFile(path).iter_batches(4096)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
            return
        book = library.CalamineWorkbook.from_path(path)
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except Exception as error:  # each library has its own kinds
        raise InputError(f"{path}: not a readable {kind} file ({error})") from error
    tables = [
        name
        for name, rows in sheets.items()
        if any(header & set(map(fold, row)) for row in rows[:_HEADER_WITHIN])
    ]
    if len(tables) > 1:
        raise InputError(f"{path}: the sheets {tables} each hold a table; save one to a file")
    yield from _under_header(path, enumerate(sheets[(tables or list(sheets))[0]], 1), header)


def _under_header(
    path: Path, rows: Iterable[tuple[int, list[Any]]], header: set[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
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
        if len(cells) < width or any(str(cell).strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} values under a header of {width}; a value "
                "that holds the separator needs quotes"
            )
        if [str(cell).strip() for cell in cells[:width]] != names[:width]:  # joined files repeat it
            yield number, {name: cell for name, cell in zip(names, cells, strict=False) if name}
