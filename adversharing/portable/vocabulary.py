"""The features that the intent model can embed, and which of them a text has."""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Protocol

from tokenizers import Tokenizer

from .encoded import EncodedTexts
from .words import fold, split_words

_LONGEST_WORD = 32  # characters that give n-grams
_MOST_FEATURES = 500_000
_REMEMBERED_WORDS = 2**16


class Vocabulary(Protocol):
    def __len__(self) -> int: ...

    def encode(self, texts: Sequence[str], tables: Sequence[str], max_tokens: int) -> EncodedTexts:
        """Each text is looked up in the part of the vocabulary that `tables` names for it."""

    def to_json(self) -> dict[str, Any]: ...


def _spelling(word: str) -> list[str]:
    """The word, and its runs of two to four characters."""
    marked = f"<{word[:_LONGEST_WORD]}>"
    runs = [marked[i : i + n] for n in (2, 3, 4) for i in range(len(marked) - n + 1)]
    return [f"<{word}>", *runs] if len(word) > 1 else [marked]


def _phrases(words: list[str]) -> Iterator[tuple[str, ...]]:
    """Each word's pair with the word before. Lone characters get a triple too."""
    second = first = "^"
    for word in words:
        pair = f"{first} {word}"
        lone = len(word) == len(first) == 1 and not word.isascii()
        yield (pair, f"{second} {pair}") if lone else (pair,)
        second, first = first, word


class LearnedVocabulary:
    """The training texts' words or n-grams. Unknown words share a row; unknown n-grams get none."""

    def __init__(self, ngrams: bool, features: dict[str, list[str]], folds: bool) -> None:
        self.ngrams, self.features, self.folds = ngrams, features, folds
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
        start: "LearnedVocabulary | None" = None,
    ) -> "LearnedVocabulary":
        """The features of `start`, if any, and those that occur `min_count` times in the texts."""
        folds = start is None or start.folds
        counts: dict[str, Counter[str]] = {table: Counter() for table in sorted(set(tables))}
        spelling = functools.lru_cache(_REMEMBERED_WORDS)(_spelling)
        for text, table in zip(texts, tables, strict=True):
            names = words = split_words(fold(text) if folds else text)[:max_tokens]
            if ngrams:
                bags = zip(map(spelling, words), _phrases(words), strict=True)
                names = list(chain.from_iterable(chain.from_iterable(bags)))
            counts[table].update(names)
        features = {} if start is None else dict(start.features)
        for table, seen in counts.items():
            kept = {name: n for name, n in seen.most_common(_MOST_FEATURES) if n >= min_count}
            # A rare word with no common part, such as an emoji, would have no feature at all.
            rare = (
                name for name in seen if ngrams and len(name) > 2 and name[0] + name[-1] == "<>"
            )
            bare = [name for name in rare if kept.keys().isdisjoint(spelling(name[1:-1]))]
            features[table] = list(dict.fromkeys([*features.get(table, [""]), *kept, *bare]))
        return cls(ngrams, features, folds)

    def __len__(self) -> int:
        return self.size

    def encode(self, texts: Sequence[str], tables: Sequence[str], max_tokens: int) -> EncodedTexts:
        spelled: dict[str, dict[str, list[int]]] = {table: {} for table in self.ids}

        def bags(text: str, table: str) -> list[list[int]]:
            words = split_words(fold(text) if self.folds else text)[: max_tokens + 1]
            ids, known = self.ids[table], spelled[table]
            if not self.ngrams:
                return [[ids.get(word, ids[""])] for word in words]
            if len(known) > _REMEMBERED_WORDS:
                known.clear()
            found = []
            for word, phrases in zip(words, _phrases(words), strict=True):
                if word not in known:
                    known[word] = [i for i in map(ids.get, _spelling(word)) if i is not None]
                found.append(known[word] + [ids[name] for name in phrases if name in ids])
            return found

        return EncodedTexts(map(bags, texts, tables), max_tokens)

    def to_json(self) -> dict[str, Any]:
        return {"ngrams": self.ngrams, "features": self.features, "folds": self.folds}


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
    return LearnedVocabulary(saved["ngrams"], saved["features"], saved.get("folds", False))
