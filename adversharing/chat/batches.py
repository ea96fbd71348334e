"""Turns a corpus's samples into the chat model's input."""

from array import array
from collections.abc import Callable

import numpy as np
import torch

from adversharing.chat.corpus import Corpus, Windows
from adversharing.chat.lexical import Overlaps, Rarities, habits
from adversharing.chat.vocabulary import Vocabulary
from adversharing.models.chat import ChatBatch
from adversharing.portable.words import fold

PAIRS_AT_ONCE = 8192  # of a candidate and a context line, in a batch that is not for training


class Batcher:
    """Tokenises each distinct text once. Texts are cut to `max_words`, and `cut` counts those."""

    def __init__(
        self, corpus: Corpus, vocabulary: Vocabulary, rarities: Rarities, max_words: int
    ) -> None:
        self.corpus, self.max_words, self.cut = corpus, max_words, 0
        ids, lengths = array("i"), array("i")
        texts = list(map(fold, corpus.texts)) if vocabulary.folds else corpus.texts
        for text in vocabulary.encode(texts, corpus.text_languages):
            self.cut += len(text) > max_words
            ids.extend(text[:max_words])
            lengths.append(min(len(text), max_words))
        self.ids, self.lengths = np.append(ids, np.int32(0)), np.asarray(lengths)
        self.starts = self.lengths.cumsum() - self.lengths
        self.habits = habits(corpus.texts)
        self.overlaps = Overlaps(texts, corpus.text_languages, rarities)

    def tell_of_cuts(self, say: Callable[[str], None]) -> None:
        if self.cut:
            say(f"{self.cut:,} of {len(self.lengths):,} texts are cut to {self.max_words} words")

    def batch(self, windows: Windows, candidates: np.ndarray, language: np.ndarray) -> ChatBatch:
        """`candidates` are texts' numbers, or -1 where a sample has fewer than the others."""
        offered = candidates.clip(0)
        texts, places = np.unique(np.concatenate([windows.texts, offered], 1), return_inverse=True)
        steps = np.arange(self.lengths[texts].max(initial=1))
        word_mask = steps < self.lengths[texts, None]
        ids = self.ids[np.where(word_mask, self.starts[texts, None] + steps, -1)]
        distinct, words = np.unique(ids, return_inverse=True)
        size = windows.texts.shape[1]
        arrays = (
            distinct.astype(np.int64),
            words,
            word_mask,
            self.habits[texts],
            places[:, :size],
            windows.mask,
            windows.speakers,
            windows.addressees,
            windows.people >= 0,
            places[:, size:],
            candidates >= 0,
            self.overlaps.between(offered, windows.texts),
            language,
        )
        return ChatBatch(*map(torch.from_numpy, arrays))
