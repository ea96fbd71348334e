"""The features that the intent model can embed, and which of them a text has."""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from tokenizers import Tokenizer

from adversharing.data.bags import EncodedTexts
from adversharing.data.words import split_words

_LONGEST_WORD = 32  # characters that give n-grams
_MOST_FEATURES = 500_000


class Vocabulary(Protocol):
    def __len__(self) -> int: ...

    def encode(self, texts: Sequence[str], tables: Sequence[str], max_tokens: int) -> EncodedTexts:
        """Each text is looked up in the part of the vocabulary that `tables` names for it."""

    def to_json(self) -> dict[str, Any]: ...


@functools.lru_cache(maxsize=2**16)
def _spelling(word: str) -> tuple[str, ...]:
    """The word, and its runs of two to four characters."""
    marked = f"<{word[:_LONGEST_WORD]}>"
    runs = (marked[i : i + n] for n in (2, 3, 4) for i in range(len(marked) - n + 1))
    return (f"<{word}>", *runs) if len(word) > 1 else (marked,)


def _ngrams(words: list[str]) -> Iterator[tuple[str, ...]]:
    """Each word's spelling, and its pair with the word before. Lone characters get a triple too."""
    second = first = "^"
    for word in words:
        pair = f"{first} {word}"
        if len(word) == len(first) == 1 and not word.isascii():
            yield (*_spelling(word), pair, f"{second} {pair}")
        else:
            yield (*_spelling(word), pair)
        second, first = first, word


class LearnedVocabulary:
    """The training texts' words or n-grams. Unknown words share a row; unknown n-grams get none."""

    def __init__(self, ngrams: bool, features: dict[str, list[str]]) -> None:
        self.ngrams, self.features = ngrams, features
        self.ids: dict[str, dict[str, int]] = {}
        self.size = 0
        for table, names in features.items():
            self.ids[table] = {name: i for i, name in enumerate(names, self.size)}
            self.size += len(names)

    @classmethod
    def count(
        cls,
        texts: Sequence[str],
        tables: Sequence[str],
        *,
        ngrams: bool,
        min_count: int,
        max_tokens: int,
    ) -> "LearnedVocabulary":
        counts: dict[str, Counter[str]] = {table: Counter() for table in sorted(set(tables))}
        for text, table in zip(texts, tables, strict=True):
            words = split_words(text)[:max_tokens]
            counts[table].update(
                [name for bag in _ngrams(words) for name in bag] if ngrams else words
            )
        features = {
            table: ["", *(name for name, n in seen.most_common(_MOST_FEATURES) if n >= min_count)]
            for table, seen in counts.items()
        }
        return cls(ngrams, features)

    def __len__(self) -> int:
        return self.size

    def encode(self, texts: Sequence[str], tables: Sequence[str], max_tokens: int) -> EncodedTexts:
        def bags(text: str, table: str) -> list[list[int]]:
            words, ids = split_words(text)[: max_tokens + 1], self.ids[table]
            if self.ngrams:
                return [[i for i in map(ids.get, bag) if i is not None] for bag in _ngrams(words)]
            return [[ids.get(word, ids[""])] for word in words]

        return EncodedTexts(map(bags, texts, tables), max_tokens)

    def to_json(self) -> dict[str, Any]:
        return {"ngrams": self.ngrams, "features": self.features}


class PretrainedVocabulary:
    """A pretrained encoder's own tokens."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.tokenizer, self.size = tokenizer, size
        tokenizer.no_padding()
        tokenizer.no_truncation()

    def __len__(self) -> int:
        return self.size

    def encode(self, texts: Sequence[str], tables: Sequence[str], max_tokens: int) -> EncodedTexts:
        self.tokenizer.encode_special_tokens = True  # a typed "</s>" is text
        encodings = self.tokenizer.encode_batch_fast(
            [unicodedata.normalize("NFKC", text) for text in texts]
        )
        return EncodedTexts(([(i,) for i in encoding.ids] for encoding in encodings), max_tokens)

    def to_json(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer.to_str(), "size": self.size}


def vocabulary_from_json(saved: dict[str, Any]) -> Vocabulary:
    if "tokenizer" in saved:
        return PretrainedVocabulary(Tokenizer.from_str(saved["tokenizer"]), saved["size"])
    return LearnedVocabulary(saved["ngrams"], saved["features"])
