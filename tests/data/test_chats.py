import gzip
from collections import Counter

import pytest

from adversharing.data.chats import ChatLayout, Line, read_chats
from adversharing.errors import InputError

LOG = """\
[10:01] <Ann> my wifi drops
=== bob has joined
[10:02] <bob> ann: which driver, Ann?
[10:03] <Ann> note: it is an old card
[10:04] <@cy> Bob , thanks
"""
LINES = [
    Line("ann", None, "my wifi drops"),
    Line("bob", "ann", "which driver, ?"),
    Line("ann", None, "note: it is an old card"),
    Line("cy", "bob", "thanks"),
]


def read(source, **layout):
    skipped = Counter()
    return read_chats(source, ChatLayout(**layout), skipped), skipped


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", LOG.encode()),
        ("a.log", ("\ufeff" + LOG).replace("\n", "\r\n\r\n").encode()),
        ("a.txt.gz", gzip.compress(LOG.encode())),
        ("a", LOG.replace("[", "2024-01-02 ").replace("]", ":00").encode()),
    ],
)
def test_irc_logs(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (document,), skipped = read(f"en={tmp_path}")
    assert (document.language, document.lines, skipped.total()) == ("en", LINES, 1)


def test_each_log_s_language_can_be_detected(tmp_path):
    (tmp_path / "a").write_text(LOG)
    (tmp_path / "b").write_text(
        "[10:01] <a> mein Drucker funktioniert nicht mehr, was soll ich tun?"
    )
    assert [document.language for document in read(tmp_path, language="auto")[0]] == ["en", "de"]


def test_tables_with_their_own_column_names(tmp_path):
    (tmp_path / "a.csv").write_text("Room;User;Addressee;Text\n1;a;;hi\n2;c;;yo\n1;b;a;@a hello\n")
    documents, _ = read(tmp_path / "a.csv", columns={"conversation": "room", "speaker": "user"})
    assert [d.lines for d in documents] == [
        [Line("a", None, "hi"), Line("b", "a", "hello")],
        [Line("c", None, "yo")],
    ]


CORPUS = (
    "[10:01]\t<ann>\t-\tmy wifi drops\t-\t-\n[10:02]\t<bob>\t<ann>\tthanks all\twhich driver ?\t1\n"
)


def test_the_authors_corpus(tmp_path):
    (tmp_path / "a.tsv").write_text(f"# 1\n{CORPUS}\n{CORPUS}")
    lines = [LINES[0], Line("bob", "ann", "which driver ?", ("thanks all", "which driver ?"))]
    assert [document.lines for document in read(tmp_path / "a.tsv")[0]] == [lines, lines]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tsv", CORPUS.replace("\t1", "\t2"), "row 2: the last field is '2'"),
        ("a.tsv", CORPUS.replace("<bob>", ""), "row 2: the speaker is empty"),
        ("a.csv", "language,speaker,text\nen,a,b\nEN,a,b", "'en' and 'EN' look like one"),
        ("a.jsonl", '{"speaker": "", "text": "a"}', "row 1: the speaker is empty"),
        ("a.jsonl", '{"speaker": "a"}', "row 1: no 'text' column"),
        ("a.txt", "nothing like a log", "no conversation found"),
    ],
)
def test_bad_files(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(str(tmp_path / name))


@pytest.mark.parametrize(
    "times",
    [
        ["2026-03-02T10:00:00Z", "2026-03-01T23:00:00Z", "2026-03-01T22:00:00Z"],
        ["1700000003.5", "1700000002", "1700000002"],
        ["[10:03]", "[10:02]", "[10:01]"],
        ["13/1/2026 9:00", "12/1/2026 23:00", "12/1/2026 8:00"],
    ],
)
def test_an_export_with_at_signs_and_the_newest_row_first(tmp_path, times):
    said = [("cy", "ask a@bob.org"), ("bob", "try this @ann lee"), ("Ann Lee", "help")]
    rows = [
        ["Time", "speaker", "text", *"xyz"],
        *([t, *s, *"..."] for t, s in zip(times, said, strict=True)),
    ]
    (tmp_path / "a.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    assert read(tmp_path / "a.tsv")[0][0].lines == [
        Line("Ann Lee", None, "help"),
        Line("bob", "Ann Lee", "try this"),
        Line("cy", None, "ask a@bob.org"),
    ]


def test_a_clock_that_passes_midnight_is_not_sorted_by():
    rows = [{"time": time, "speaker": "a", "text": time} for time in ("23:58", "23:59", "00:01")]
    assert [line.text for line in read(rows)[0][0].lines] == ["23:58", "23:59", "00:01"]
