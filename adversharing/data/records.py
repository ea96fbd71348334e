"""Data frames, datasets and Parquet files as dicts, with their labels' names."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from adversharing.errors import InputError, require


def is_missing(value: Any) -> bool:
    """None, NaN, NaT and pandas' NA, which alone is neither equal nor unequal to itself."""
    return value is None or str(value == value) != "True"


def records_of(source: Any) -> Iterator[Any]:
    if hasattr(source, "iter_rows"):  # Polars
        yield from source.iter_rows(named=True)
    elif hasattr(source, "notna"):  # pandas
        yield from source.astype(object).where(source.notna(), None).to_dict("records")
    elif hasattr(source, "features"):  # Hugging Face
        names = {
            k: kind.names for k, kind in (source.features or {}).items() if hasattr(kind, "names")
        }
        yield from _named(source.with_format(None), names)
    else:
        yield from source


def read_parquet(path: Path) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "train")
    try:
        file = parquet.ParquetFile(path)
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        kinds = described.get("info", {}).get("features", {})
        names = {key: kind["names"] for key, kind in kinds.items() if "names" in kind}
        rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
        yield from _named(rows, names)
    except Exception as error:  # Arrow has many kinds
        raise InputError(f"{path}: not a readable Parquet file ({error})") from error


def _named(records: Iterable[dict[str, Any]], names: Mapping[str, Sequence[str]]) -> Iterator[Any]:
    """Hugging Face stores a class label as its number, and a missing one as -1."""
    for record in records:
        for key in names.keys() & record.keys():
            if isinstance(record[key], int):
                record[key] = names[key][record[key]] if record[key] >= 0 else None
        yield record
