"""Word vectors in the text format of word2vec, fastText, MUSE and MultiCCA."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from adversharing.data.files import is_encodable, read_lines, split_language
from adversharing.errors import InputError
from adversharing.portable.words import fold

_PREFIXED = re.compile(r"([a-z]{2,3})[^\w\s](.+)")


def read_vectors(
    files: Sequence[str],
    needed: Mapping[str, Collection[str]],
    *,
    spare: int,
) -> dict[str, dict[str, np.ndarray]]:
    """The vectors of each language's needed words; other lines are not even parsed.

    The files are UTF-8, as all these tools write them.

    Args:
        files: `LANG=PATH` for a file of one language, or a path to one with `en:word` prefixes.
        spare: How many of each language's first words to keep as well, for texts seen later.
            These files list the commonest words first.
    """
    found: dict[str, dict[str, np.ndarray]] = {language: {} for language in needed}
    width = None
    for file in files:
        named, path = split_language(file)
        width = _read_file(path, named or "", needed, spare, width, found)
    for language, vectors in found.items():
        if not vectors:
            raise InputError(
                f"{', '.join(files)}: no vector for the language {language!r}; give its file as "
                f"{language}=PATH, or one whose words look like {language}:word"
            )
    return found


def _read_file(
    path: Path,
    only_language: str,
    needed: Mapping[str, Collection[str]],
    spare: int,
    width: int | None,
    found: dict[str, dict[str, np.ndarray]],
) -> int:
    promised, seen, undecodable = None, Counter[str](), 0
    for number, line in enumerate(read_lines(path, strict=False), 1):
        line = line.replace("\t", " ").rstrip(" \n")
        word, _, values = line.partition(" ")
        if not line:
            continue
        if not seen and promised is None and word.isdecimal() and values.strip().isdecimal():
            promised = int(word)
            continue
        count = values.count(" ") + bool(values)
        if count != width:
            count = len(values.split())
        width = width or count
        if count > width and seen:  # a few published words have spaces in them
            word, *numbers = line.rsplit(None, width)
            values, count = " ".join(numbers), count if _is_number(word.split()[-1]) else width
        if count != width or not width:
            raise InputError(
                f"{path}, row {number}: {count} values where other words have {width}; the file "
                "may be cut short, or differ from the other files"
            )
        language = only_language
        if not language and (prefixed := _PREFIXED.fullmatch(word)):
            language, word = prefixed.groups()
        seen[language] += 1
        if not word.isascii() and not is_encodable(word):
            undecodable += 1  # word2vec cuts long words off in the middle of a character.
            continue
        key = fold(word)
        if language not in needed or key in found[language]:
            continue
        if key in needed[language] or seen[language] <= spare:
            try:
                found[language][key] = np.asarray_chkfinite(values.split(), dtype=np.float32)
            except ValueError as error:
                raise InputError(
                    f"{path}, row {number}: {error}; expected finite numbers"
                ) from error
    if undecodable > 1 + seen.total() // 1000:
        raise InputError(f"{path}: {undecodable:,} words are not UTF-8; save the file as UTF-8")
    if not seen or not width or seen.total() < (promised or 0):
        raise InputError(
            f"{path}: has {seen.total():,} of {promised or 'its'} words; it is cut short"
        )
    return width


def _is_number(text: str) -> bool:
    return re.fullmatch(r"-?\d*\.\d+(e[-+]?\d+)?", text) is not None
