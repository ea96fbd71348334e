"""How the chat model numbers words: by learned subwords, a pretrained tokenizer or vector files."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from tokenizers import Tokenizer, models, trainers
from torch import Tensor

from adversharing.data.files import split_language
from adversharing.data.vectors import read_vectors
from adversharing.errors import InputError
from adversharing.portable.words import NORMALIZER, SPLITTER, fold, split_words

_CHUNK = 20_000  # texts tokenised at once


class Vocabulary(Protocol):
    folds: bool
    """Whether texts must go through `fold` before they are encoded."""

    def __len__(self) -> int: ...

    def encode(self, texts: Sequence[str], languages: Sequence[str]) -> Iterator[list[int]]: ...

    def to_json(self) -> dict[str, Any]: ...


class Subwords:
    """One tokenizer for all languages."""

    def __init__(self, tokenizer: Tokenizer, size: int, folds: bool) -> None:
        self.tokenizer, self.size, self.folds = tokenizer, size, folds
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a typed "</s>" is text

    @classmethod
    def learn(cls, texts: Sequence[str], size: int) -> "Subwords":
        """Byte-pair encoding. Characters that it has not seen are spelled in bytes."""
        tokenizer = Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.normalizer, tokenizer.pre_tokenizer = NORMALIZER, SPLITTER
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=3,
            special_tokens=[f"<0x{byte:02X}>" for byte in range(256)],
            show_progress=False,
        )
        tokenizer.train_from_iterator((fold(text[:1000]) for text in texts), trainer)
        return cls(tokenizer, tokenizer.get_vocab_size(), folds=True)

    def __len__(self) -> int:
        return self.size

    def encode(self, texts: Sequence[str], languages: Sequence[str]) -> Iterator[list[int]]:
        for start in range(0, len(texts), _CHUNK):
            chunk = [unicodedata.normalize("NFKC", text) for text in texts[start : start + _CHUNK]]
            for encoding in self.tokenizer.encode_batch_fast(chunk, add_special_tokens=False):
                yield encoding.ids

    def to_json(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer.to_str(), "size": self.size, "folds": self.folds}


class Words:
    """Each language's words that have a vector. All others are word 0."""

    def __init__(self, words: dict[str, list[str]], folds: bool = True) -> None:
        self.words, self.size, self.folds = words, 1, folds
        self.ids: dict[str, dict[str, int]] = {}
        for language, listed in words.items():
            self.ids[language] = {word: i for i, word in enumerate(listed, self.size)}
            self.size += len(listed)

    @classmethod
    def read(
        cls,
        files: Sequence[str],
        texts: Sequence[str],
        languages: Sequence[str],
        spare: int,
    ) -> tuple["Words", Tensor]:
        """The words of these texts and of the files' own languages, with their table."""
        needed: dict[str, set[str]] = {
            name: set() for name, _ in map(split_language, files) if name
        }
        for text, language in zip(texts, languages, strict=True):
            needed.setdefault(language, set()).update(split_words(fold(text)))
        found = read_vectors(files, needed, spare=spare)
        rows = [vector for vectors in found.values() for vector in vectors.values()]
        table = torch.from_numpy(np.stack([np.zeros_like(rows[0]), *rows]))
        return cls({language: list(vectors) for language, vectors in found.items()}), table

    def __len__(self) -> int:
        return self.size

    def encode(self, texts: Sequence[str], languages: Sequence[str]) -> Iterator[list[int]]:
        if missing := sorted(set(languages) - set(self.ids)):
            raise InputError(f"the model has no vectors for {missing}; give them with --vectors")
        for text, language in zip(texts, languages, strict=True):
            ids = self.ids[language]
            yield [ids.get(word, 0) for word in split_words(text)]

    def to_json(self) -> dict[str, Any]:
        return {"words": self.words, "folds": self.folds}


def vocabulary_from_json(saved: dict[str, Any]) -> Vocabulary:
    if "tokenizer" in saved:
        return Subwords(
            Tokenizer.from_str(saved["tokenizer"]), saved["size"], saved.get("folds", False)
        )
    return Words(saved["words"], saved.get("folds", False))
