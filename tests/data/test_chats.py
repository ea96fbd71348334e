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
