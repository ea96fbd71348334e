"""A table as people save it reads as the clean one does, or is refused with its file and row."""

import csv
import gzip
import io
import json

import pytest

from adversharing.data.utterances import Layout, read_labelled, read_rows
from adversharing.errors import InputError

HEADER = ["text", "language", "task", "label"]
ROWS = [
    ['say "hi", then; stop', "en", "act", "007"],
    ["明日の天気は？", "ja", "act", "NA"],
    ["=1+1\nand a second line", "no", "topic", "1.10"],
    ["null", "en", "topic", "TRUE"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(separator=",", header=HEADER, above=(), **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **{"lineterminator": "\n"} | options)
    writer.writerows([*above, header, *ROWS])
    return text.getvalue()


JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def read(source, **layout):
    return [list(utterance[:4]) for utterance in read_labelled(source, Layout(**layout))]


def saved(folder, name, content):
    content = content.encode() if isinstance(content, str) else content
    (folder / name).write_bytes(content)
    return folder / name


FILES = {
    "clean.csv": delimited(),
    "tabs.tsv": delimited("\t"),
    "tabs.txt": delimited("\t"),
    "semicolons.csv": delimited(";"),
    "commas.tsv": delimited(),
    "marked.csv": "\ufeff" + delimited(quoting=csv.QUOTE_ALL),
    "windows.csv": delimited().replace("\n", "\r\n"),
    "header.CSV": delimited(header=[" Text ", "LANGUAGE", "Task", "label "]),
    "titled.csv": delimited(above=[["Export of 3 May", "", "", ""], []]) + ",,,\n\n",
    "hinted.csv": "sep=;\n" + delimited(";"),
    "unfinished.csv": delimited().rstrip(),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "clean.jsonl": JSON_LINES,
    "windows.jsonl": "\ufeff" + JSON_LINES.replace("}\n", "}\r\n\r\n"),
    "array.json": json.dumps(RECORDS, indent=2),
    "long-array.json": json.dumps(RECORDS) + " " * 2_000_000,
    "numbers.jsonl": JSON_LINES.replace('"1.10"', "1.10"),
    "packed.jsonl.gz": gzip.compress(JSON_LINES.encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_text_files(tmp_path, name):
    assert read(saved(tmp_path, name, FILES[name])) == ROWS


@pytest.mark.parametrize("encoding", ["cp932", "utf-16"])
def test_another_encoding_is_an_option(tmp_path, encoding):
    path = saved(tmp_path, "a.csv", delimited().encode(encoding))
    assert read(path, encoding=encoding) == ROWS
    with pytest.raises(InputError, match=r"a\.csv, row \d: .*--encoding"):
        read(path)


def test_xlsx_with_a_title_and_a_sheet_of_notes(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["A title"], [], HEADER, *ROWS, ["seven", "en", "act", 7]]:
        sheet.append(row)
    sheet["A6"].data_type = "s"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [*ROWS, ["seven", "en", "act", "7"]]


@pytest.mark.parametrize("suffix", ["xlsx", "xlsm"])
def test_a_workbook_s_numbers_are_read_as_they_are_shown(tmp_path, suffix):
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / f"a.{suffix}"
    shown = {"1.10": (1.1, "0.00"), "1.1": (1.1, "General"), "007": (7, "000")}
    shown |= {"-1,234.5": (-1234.45, "#,##0.0"), "50%": (0.5, "0%")}
    book.active.append(["id", "text", "label"])
    for number, (value, form) in enumerate(shown.values(), 2):
        book.active.append([17, "a", value])
        book.active.cell(number, 3).number_format = form
    book.create_sheet()["Z1048576"] = "stray"
    book.save(path)
    assert [row[3] for row in read(path)] == list(shown)
    assert repr(next(read_rows(path, Layout()))[0].values["id"]) == "17"
    book.active["C3"] = "#N/A"
    book.save(path)
    with pytest.raises(InputError, match="row 3: 'label' shows the error #N/A"):
        read(path)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (
            '"Hey Jude" by the Beatles\tx\n"open\ty\nc\tz\n',
            ['"Hey Jude" by the Beatles', '"open', "c"],
        ),
        ('"a\tb\nc"\tx\nd\ty\n', ["a\tb\nc", "d"]),
    ],
)
def test_tsv_with_and_without_quoting(tmp_path, content, texts):
    assert [row[0] for row in read(saved(tmp_path, "a.tsv", "text\tlabel\n" + content))] == texts


def test_a_single_column_may_hold_its_own_name(tmp_path):
    rows = read_rows(saved(tmp_path, "a.csv", "text\ncall\ntext\n"), Layout())
    assert [utterance.text for _, utterance in rows] == ["call", "text"]


def test_a_split_column_is_a_partition():
    records = [{"text": "a", "label": "b", "Split": split} for split in ("Training", "val", "test")]
    assert [row.partition for row in read_labelled(records, Layout())] == ["train", "dev", "test"]


def test_no_spelling_of_missing_becomes_a_label():
    pandas, numpy = map(pytest.importorskip, ("pandas", "numpy"))
    labels = [pandas.NA, pandas.NaT, numpy.float32("nan"), None, numpy.float64(2)]
    assert [row[3] for row in read([{"text": "a", "label": x} for x in labels])] == [None] * 4 + [
        "2"
    ]


def test_a_dataset_reads_alike_in_any_format_and_from_its_own_file(tmp_path):
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_dict({"text": list("abc"), "label": [1, 0, -1]})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    dataset.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", *map(dataset.with_format, (None, "torch", "pandas"))):
        assert [row[3] for row in read(source)] == ["yes", "no", None]


def test_parquet(tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ROWS


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames(library):
    frame = pytest.importorskip(library).DataFrame([*RECORDS, RECORDS[0] | {"label": None}])
    assert read(frame) == [*ROWS, [*ROWS[0][:3], None]]


def test_a_hugging_face_dataset_gives_its_labels_names():
    dataset = pytest.importorskip("datasets").Dataset.from_list(RECORDS)
    assert read(dataset.class_encode_column("label")) == read(RECORDS) == ROWS


def test_a_wide_table_with_gaps():
    records = [
        {"Utterance": "a", "act": "x", "topic": "y"},
        {"Utterance": "b", "act": "", "topic": "z"},
    ]
    expected = [["a", "en", "act", "x"], ["a", "en", "topic", "y"], ["b", "en", "topic", "z"]]
    assert read(records, label_columns=["act", "topic"], language="en") == expected


def test_massive_s_own_fields():
    record = {
        "id": "1",
        "locale": "ja-JP",
        "partition": "dev",
        "scenario": "alarm",
        "intent": "alarm_set",
        "utt": "起こして",
    }
    assert read_labelled([record], Layout())[0][:5] == (
        "起こして",
        "ja-JP",
        "intent",
        "alarm_set",
        "dev",
    )


def test_named_columns():
    assert read(
        [{"q": "a", "l": "en", "y": 3}], text_column="q", language_column="l", label_columns=["y"]
    ) == [["a", "en", "y", "3"]]


BAD = {
    "empty.csv": ("", "no rows"),
    "header.csv": ("text,label\n", "no rows"),
    "unnamed.csv": ("sentence,label\na,b\n", "no header with a column named text"),
    "unlabelled.csv": ("text,class\na,b\n", "row 2: no 'label' column"),
    "twice.csv": ("text,label,Label\na,b,c\n", "could each be 'label'"),
    "unquoted.csv": ("text,label\na,b\nwell, no,b\n", "row 3: 3 values under a header of 2"),
    "open.csv": ('text,label\n"a,b\nc,d\n', "row 2: .*quote"),
    "runs-on.tsv": ('text\tlabel\n"a\tb\nc"\tb\n', "row 2: a quote runs on"),
    "one-column.tsv": ('text\n"Hey Jude\nwill it rain\nplay the 12"\n', "row 2: a quote runs on"),
    "blank.csv": ("text,label\n ,b\n", "row 2: the text is empty"),
    "cut.jsonl": (JSON_LINES[:-9], "row 4: not JSON"),
    "nested.jsonl": ('{"text": ["a"], "label": "b"}', "row 1: 'text' holds a list"),
    "deep.jsonl": ("[" * 100_000, "row 1: not JSON"),
    "cut.jsonl.gz": (gzip.compress(JSON_LINES.encode())[:-20], "ended before"),
    "long.csv": ("text,label\n" + "a" * 100_001 + ",b\n", "row 2: .*limit is 100,000"),
    "endless.csv": ("a" * 2_000_000, "row 1: over 1,000,000"),
    "not.parquet": ("text,label\n", "not a readable"),
    "not.xlsx": ("text,label\n", "not a readable"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files(tmp_path, name):
    content, cause = BAD[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(saved(tmp_path, name, content))
