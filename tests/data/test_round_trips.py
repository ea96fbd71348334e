"""A table that a common library writes reads back as it was written."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adversharing.data.tables import read_table
from adversharing.errors import InputError

HEADER = ["text", "label"]
cells = st.text("a1é日,;|\t\n\"' .", min_size=1, max_size=8).filter(lambda s: s == s.strip())
tables = st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1, max_size=5)


def by_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(
            [HEADER, *rows]
        )


def by_pandas(path, rows):
    frame = pytest.importorskip("pandas").DataFrame(rows, columns=HEADER)
    writers = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
    writers[".json"] = lambda path, index: frame.to_json(path, orient="records", indent=1)
    writers[path.suffix](path, index=False)


WAYS = [
    (by_csv, "csv"),
    (by_csv, "tsv"),
    *((by_pandas, s) for s in ("csv", "xlsx", "parquet", "json")),
]


@pytest.mark.parametrize(("write", "suffix"), WAYS)
@given(rows=tables)
def test_any_table(tmp_path, write, suffix, rows):
    path = tmp_path / f"a.{suffix}"
    write(path, rows)
    try:
        found = [[row.text(name) for name in HEADER] for row in read_table(path, HEADER)]
    except InputError as error:
        if suffix != "tsv" or "may be later rows" not in str(error):
            raise
        found = rows  # Those same bytes are another table in a TSV file with no quoting.
        assert any("\t" in cell and "\n" in cell for row in rows for cell in row)
    assert found == rows
