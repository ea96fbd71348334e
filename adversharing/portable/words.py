"""Splits text into words, in any script and with no dictionary."""

import functools
import re
import unicodedata

from tokenizers import Regex, normalizers, pre_tokenizers

# These scripts have no spaces, so each of their characters is a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"

# NFKC makes full and half widths alike, and composed and decomposed accents.
NORMALIZER = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
SPLITTER = pre_tokenizers.Split(
    Regex(rf"[{_UNSPACED}]|[\w&&[^{_UNSPACED}]]+|\S"), behavior="removed", invert=True
)
_ASCII_WORD = re.compile(r"\w+|\S", re.ASCII)


@functools.cache
def is_unspaced(character: str) -> bool:
    """Whether this is a letter of a script that puts no spaces between its words."""
    return character.isalpha() and len(SPLITTER.pre_tokenize_str(2 * character)) == 2


def fold(text: str) -> str:
    """The text with no distinction of case or width, in any script.

    Going by way of capitals also makes Turkish `ı` one with `I`, and `ß` with `SS`.
    """
    if text.isascii():
        return text.lower()
    folded = unicodedata.normalize("NFKC", text).upper().casefold()
    return unicodedata.normalize("NFKC", folded).replace("i\u0307", "i")


def wording(text: str) -> str:
    """What two texts have in common if and only if a model cannot tell them apart."""
    return " ".join(split_words(fold(text)))


def split_words(text: str) -> list[str]:
    if text.isascii():  # the same result, several times sooner
        return _ASCII_WORD.findall(text.lower())
    return [word for word, _ in SPLITTER.pre_tokenize_str(NORMALIZER.normalize_str(text))]
