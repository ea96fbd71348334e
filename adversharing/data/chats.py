"""Conversations from raw IRC logs, from tables, and from the second paper's own corpus files."""

import functools
import itertools
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from adversharing.data.files import format_of, read_lines, split_language
from adversharing.data.mentions import mentioned, without_name
from adversharing.data.spellings import Spellings
from adversharing.data.tables import BINARY_FORMATS, TABLE_FORMATS, Source, read_table
from adversharing.data.times import speaking_order
from adversharing.errors import InputError, require
from adversharing.portable.answers import UNNAMED
from adversharing.portable.words import fold

Chats = Source | Mapping[str, Source]
"""Files, folders or records; a string may be `LANG=PATH`, and a mapping's keys are languages."""

_COLUMNS = ["conversation", "language", "speaker", "addressee", "text", "time"]
_USUAL = {"time": ["time", "timestamp", "datetime", "created_at", "sent_at", "ts", "date"]}
# An optional date and time, then <nick> with an optional mode such as @ or +.
_MESSAGE = re.compile(
    r"\s*(?:\[[^\]<]{1,40}\]|[\d:./T+ -]{1,40})?\s*<[ @+%~&]?([^\s<>]+) ?>\s*(.*)"
)
_ADDRESS = re.compile(r"@?([^\s,:;]+)\s*[,:;]\s*")
_CORPUS_LINE = re.compile(r"\[[^\]\t]*\]\t(?:[^\t]*\t){4}")


class Line(NamedTuple):
    speaker: str
    addressee: str | None
    text: str
    """With the addressee's name taken out."""
    candidates: tuple[str, ...] = ()
    """Where the file fixes them, all the candidates, with this line's text among them."""


class _TableLine(NamedTuple):
    speaker: str
    addressee: str | None
    """None if the table has no such column."""
    text: str
    time: str


@dataclass
class Document:
    language: str
    lines: list[Line]


@dataclass(frozen=True)
class ChatLayout:
    """How to read conversations.

    Example:
        >>> from adversharing import chat
        >>> chat.ChatLayout("en", {"speaker": "user"}).language
        'en'
    """

    language: str | None = None
    """The language of documents that name none, or `auto` to detect each one's."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """A table's names for `conversation`, `language`, `speaker`, `addressee`, `text` and `time`."""
    encoding: str = "utf-8"

    def with_language(self, language: str | None) -> "ChatLayout":
        return replace(self, language=language or self.language)

    def column(self, name: str) -> list[str]:
        return [self.columns[name]] if name in self.columns else _USUAL.get(name, [name])


def read_chats(chats: Chats, layout: ChatLayout, skipped: Counter[str]) -> list[Document]:
    """Every document. `skipped` counts the lines that are left out, by cause."""
    if unknown := sorted(set(layout.columns) - set(_COLUMNS)):
        raise InputError(f"{unknown} cannot be renamed; the columns are {_COLUMNS}")
    documents, languages = [], Spellings("language")
    for language, source in _sources(chats, None):
        for document in _read_source(source, layout, skipped):
            document.language = language or document.language or layout.language or UNNAMED
            if document.language == "auto":
                document.language = detect_language(document.lines)
            try:
                languages.add(document.language)
            except InputError as error:
                where = source if isinstance(source, Path) else "the records"
                raise InputError(f"{where}: {error}") from None
            documents.append(document)
    if not documents:
        raise InputError(f"{str(chats)[:200]}: no conversation found")
    return documents


def detect_language(lines: Sequence[Line]) -> str:
    sample = lines[:: len(lines) // 500 + 1]
    return str(
        require("py3langid", "train").classify(" ".join(line.text[:200] for line in sample))[0]
    )


def _sources(chats: Any, language: str | None) -> Iterator[tuple[str | None, Any]]:
    if isinstance(chats, Mapping):
        for name, part in chats.items():
            yield from _sources(part, name)
    elif isinstance(chats, list | tuple) and chats and not isinstance(chats[0], Mapping):
        for part in chats:
            yield from _sources(part, language)
    elif isinstance(chats, str | Path):
        named, path = split_language(chats)
        language = named or language
        if not path.is_dir():
            yield language, path
            return
        inside = [
            p
            for p in sorted(path.rglob("*"))
            if p.is_file() and "/." not in f"/{p.relative_to(path)}"
        ]
        if not inside:
            raise InputError(f"{path}: an empty folder")
        yield from ((language, file) for file in inside)
    else:
        yield language, chats


def _read_source(source: Any, layout: ChatLayout, skipped: Counter[str]) -> Iterable[Document]:
    if not isinstance(source, Path) or format_of(source) in BINARY_FORMATS:
        return _read_table(source, layout)
    lines = read_lines(source, layout.encoding)
    start = list(itertools.islice(lines, 50))
    lines = itertools.chain(start, lines)
    header = {fold(layout.column(name)[0]) for name in ("speaker", "text")}
    if any(header <= {fold(cell.strip(' "\n')) for cell in line.split("\t")} for line in start):
        return _read_table(source, layout)
    if any(_CORPUS_LINE.match(line) for line in start):
        return _read_corpus(source, lines)
    if format_of(source) in TABLE_FORMATS or "".join(start).lstrip().startswith('{"'):
        return _read_table(source, layout)
    return _read_log(source, lines, skipped)


def _read_log(path: Path, lines: Iterable[str], skipped: Counter[str]) -> list[Document]:
    """A line is addressed if it starts with a nick of this log and then `,`, `:` or `;`."""
    messages, others = [], 0
    for line in lines:
        if match := _MESSAGE.match(line):
            messages.append((sys.intern(match[1].lower()), match[2]))
        else:
            others += bool(line.strip())
    if not messages:  # A quiet day's log is as good as any, so long as others have something.
        skipped[f"are in {path}, which has no line like '[10:01] <nick> text'"] += max(others, 1)
        return []
    skipped["are not messages (joins, notices, actions)"] += others
    nicks = {nick: nick for nick, _ in messages}
    parsed = []
    for speaker, text in messages:
        address = _ADDRESS.match(text)
        addressee = nicks.get(address[1].lower()) if address else None
        rest = text[address.end() :] if address and addressee else text
        parsed.append(Line(speaker, addressee, without_name(rest, addressee)))
    return [Document("", parsed)]


def _read_table(source: Any, layout: ChatLayout) -> Iterable[Document]:
    documents: dict[tuple[str, str], list[_TableLine]] = {}
    keys = None
    for row in read_table(source, layout.column("speaker"), layout.encoding):
        if row.values.keys() != keys:
            keys = row.values.keys()
            needed = [
                row.require(layout.column(n), "; name it with --column")
                for n in ("speaker", "text")
            ]
            optional = [
                (row.require if name in layout.columns else row.find)(layout.column(name))
                for name in ("addressee", "conversation", "language", "time")
            ]
        speaker, text = sys.intern(row.name(needed[0])), row.text(needed[1])
        addressee, conversation, language, time = map(row.name, optional)
        if not speaker:
            raise row.error("the speaker is empty")
        key = unicodedata.normalize("NFKC", conversation), language
        line = _TableLine(speaker, None if optional[0] is None else addressee, text, time)
        documents.setdefault(key, []).append(line)
    return [Document(language, _in_order(lines)) for (_, language), lines in documents.items()]


def _in_order(rows: list[_TableLine]) -> list[Line]:
    """Without a column of addressees, a line is for the first speaker that it names with `@`."""
    people, lines = {fold(row.speaker): row.speaker for row in rows}, []
    for number in speaking_order([row.time for row in rows]):
        speaker, addressee, text, _ = rows[number]
        addressee = mentioned(text, people) if addressee is None else addressee
        lines.append(Line(speaker, addressee or None, without_name(text, addressee)))
    return lines


def _read_corpus(path: Path, lines: Iterable[str]) -> Iterator[Document]:
    """Time, speaker, addressee, candidates and the true one's index. Short lines end documents."""
    parsed: list[Line] = []
    shared = functools.cache(str)  # False candidates repeat other lines; keep one copy of each.
    for number, line in enumerate(itertools.chain(lines, [""]), 1):
        fields = line.rstrip().split("\t")
        if len(fields) < 6:
            if parsed:
                yield Document("", parsed)
            parsed = []
            shared.cache_clear()
            continue
        _, speaker, addressee, *texts, answer = (value.strip() for value in fields)
        speaker, addressee = sys.intern(speaker.strip("<>")), sys.intern(addressee.strip("<>"))
        if not speaker:
            raise InputError(f"{path}, row {number}: the speaker is empty")
        if answer == "-":
            parsed.append(Line(speaker, None if addressee == "-" else addressee, shared(texts[0])))
        elif answer.isdecimal() and int(answer) < len(texts):
            candidates = tuple(shared(without_name(text, addressee)) for text in texts)
            parsed.append(Line(speaker, addressee, candidates[int(answer)], candidates))
        else:
            raise InputError(
                f"{path}, row {number}: the last field is {answer[:40]!r}; expected '-' or a "
                f"candidate's index from 0 to {len(texts) - 1}"
            )
