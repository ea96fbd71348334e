"""Excel's workbooks as rows of cells, each as the spreadsheet shows it."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import Any

from adversharing.errors import InputError, require

_DIGITS = re.compile(r"(?P<grouped>#,#+)?#*(?P<whole>0*)(?:\.(?P<fraction>0+))?(?P<percent>%?)")


class ErrorCell(str):
    """A cell that shows an error, such as `#N/A`, where a value should be."""


def read_workbook(
    path: Path, is_header: Callable[[list[Any]], bool], within: int
) -> Iterator[tuple[int, list[Any]]]:
    """Streams the sheet that has a header `within` its first rows, or else the first sheet."""
    openpyxl = require("openpyxl", "train")
    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # of styles and the like that it lacks
                sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            tables = [s for s in sheets if any(map(is_header, itertools.islice(_rows(s), within)))]
            if len(tables) > 1:
                names = [sheet.title for sheet in tables]
                raise InputError(
                    f"{path}: the sheets {names} each hold a table; save one to a file"
                )
            rows = enumerate(_rows((tables or sheets)[0]), 1)
            yield from ((number, cells) for number, cells in rows if cells)
    except InputError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have their own kinds
        raise InputError(f"{path}: not a readable workbook ({error})") from error


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # or one stray cell would widen every row
    return ([_shown(cell) for cell in row] for row in sheet.iter_rows())


def _shown(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return ErrorCell(value)
    if isinstance(value, str):
        return value.replace("_x000D_", "")  # how Excel stores the CR of a line break
    if type(value) not in (int, float):
        return value
    form = _DIGITS.fullmatch(cell.number_format or "General")
    if not form:
        return int(value) if value == int(value) else float(f"{value:.15g}")
    places = len(form["fraction"] or "")
    number = Decimal(f"{abs(value):.15g}").scaleb(2 * len(form["percent"]) + places)
    whole, fraction = divmod(int(number.to_integral_value(ROUND_HALF_UP)), 10**places)
    text = f"{whole:,}" if form["grouped"] else str(whole).zfill(len(form["whole"]))
    return "-" * (value < 0) + text + f".{fraction:0{places}}" * bool(places) + form["percent"]
