"""Finds where a chat line names the person that it is for."""

import functools
import re
import unicodedata
from collections.abc import Mapping

from adversharing.portable.words import fold, is_unspaced

_MARKS = ",:;、，：；"
_AT_SIGN = re.compile(r"(?<![\w@])[@＠](?=\S)")
_LONGEST_NAME = 64  # characters, after an at sign
_HONORIFICS = "さん|さま|様|くん|君|ちゃん"


def _continues_word(text: str, place: int, step: int) -> bool:
    """Whether the word or number that ends or starts beside this place runs on through it."""
    if not 0 <= place < len(text):
        return False
    here, inner = text[place], text[place - step]
    if is_unspaced(here) or is_unspaced(inner):
        return False
    if here.isalnum() or here == "_" or unicodedata.category(here).startswith("M"):
        return True
    beyond = text[place + step] if 0 <= place + step < len(text) else " "
    joins = here in "'’-./" or (here in ",:" and inner.isdigit() and beyond.isdigit())
    return joins and beyond.isalnum() and text[place + 1 : place + 3].rstrip() != "s"


@functools.lru_cache(maxsize=4096)
def _pattern(name: str) -> re.Pattern[str]:
    mark = rf"(?P<title>{_HONORIFICS})?(?P<mark>\s*[{_MARKS}])?"
    return re.compile(rf"(?P<at>[@＠])?(?P<name>{re.escape(name)}){mark}\s*", re.IGNORECASE)


def without_name(text: str, name: str | None) -> str:
    """The text with its mentions of this name taken out, and nothing else changed.

    A response that names its addressee would give the answer away. But a name may also be an
    ordinary word, a part of one, or a number, and so it goes only where it is surely a mention.
    """
    text = text.strip()
    if not name or fold(name) not in fold(text):
        return text

    def replace(match: re.Match[str]) -> str:
        start, end = match.start(), match.end("name")
        if _continues_word(text, start - 1, -1) or _continues_word(text, end, 1):
            return match[0]
        before, after = text[:start].rstrip(), text[match.end() :]
        called = match["mark"] or not any(map(str.isalnum, after))
        if match["at"] or match["title"] or (called and (not before or before[-1] in _MARKS)):
            return ""
        return "" if _is_unmistakable(name, match["name"], bool(before)) else match[0]

    return _pattern(name).sub(replace, text).strip()


def _is_unmistakable(name: str, typed: str, inside: bool) -> bool:
    """Whether no word is spelled so: it mixes letters with other signs, or has an inner capital,
    or is typed with its capital in the middle of a line. At a line's start, three letters do."""
    if len(name) < 3 or not any(map(str.isalpha, name)):
        return False
    cased = typed != typed.upper() and (
        typed[1:] != typed[1:].lower() or (inside and typed.istitle())
    )
    return (
        cased
        or not inside
        or not all(c.isalpha() or unicodedata.category(c)[0] == "M" for c in name)
    )


def mentioned(text: str, people: Mapping[str, str]) -> str | None:
    """The first of these people, who are listed by `fold` of their name, to follow an at sign."""
    for sign in _AT_SIGN.finditer(text):
        for end in range(min(len(text), sign.end() + _LONGEST_NAME), sign.end(), -1):
            name = people.get(fold(text[sign.end() : end]))
            if name is not None and not _continues_word(text, end, 1):
                return name
    return None
