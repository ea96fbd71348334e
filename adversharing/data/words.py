"""Splits text into words, in any script and with no dictionary."""

import re

from tokenizers import Regex, normalizers, pre_tokenizers

# These scripts have no spaces, so each of their characters is a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"

# NFKC makes full and half widths alike, and composed and decomposed accents.
NORMALIZER = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
SPLITTER = pre_tokenizers.Split(
    Regex(rf"[{_UNSPACED}]|[\w&&[^{_UNSPACED}]]+|\S"), behavior="removed", invert=True
)
_ASCII_WORD = re.compile(r"\w+|\S", re.ASCII)


def split_words(text: str) -> list[str]:
    if text.isascii():  # the same result, several times sooner
        return _ASCII_WORD.findall(text.lower())
    return [word for word, _ in SPLITTER.pre_tokenize_str(NORMALIZER.normalize_str(text))]
