"""What texts show on their surface: the rare words that they share, and how they are typed."""

import math
from array import array
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from adversharing.models.chat import HABITS
from adversharing.portable.encoded import spans
from adversharing.portable.words import split_words

_MOST_WORDS = 64
Rarities = dict[str, dict[str, float]]
"""Each language's terms' inverse document frequencies. That of unlisted terms is under `''`."""


def _terms(text: str) -> dict[str, None]:
    """A text's words, and rougher forms: beginnings, or in unspaced scripts, character pairs."""
    words = split_words(text)[:_MOST_WORDS]
    rough = [f" {word[:4]}" for word in words if len(word) > 2]
    if not text.isascii():
        rough += [f" {a}{b}" for a, b in pairwise(words) if len(a) == len(b) == 1]
    return dict.fromkeys(words + rough)


def habits(texts: Sequence[str]) -> np.ndarray:
    """`[texts, HABITS]`."""
    rows = (
        (
            text[:1].isupper(),
            text.islower(),
            text.endswith((".", "。")),
            "?" in text or "？" in text,
            "'" in text,
            ".." in text or "…" in text,
            any(face in text for face in (":)", ";)", ":D", ":P", ":p", ":(", "!", "！")),
            math.log1p(len(text)) / 2,
        )
        for text in texts
    )
    return np.fromiter(rows, dtype=np.dtype((np.float32, HABITS)), count=len(texts))


class Overlaps:
    """TF-IDF vectors of a corpus's texts. Languages that `known` lacks are counted from them."""

    def __init__(self, texts: Sequence[str], languages: Sequence[str], known: Rarities) -> None:
        numbers: dict[str, dict[str, int]] = {language: {} for language in sorted(set(languages))}
        ids, ends = array("i"), array("q", [0])
        for text, language in zip(texts, languages, strict=True):
            own = numbers[language]
            ids.extend([own.setdefault(term, len(own)) for term in _terms(text)])
            ends.append(len(ids))
        terms, sizes = np.asarray(ids), np.diff(ends)
        place = {language: i for i, language in enumerate(numbers)}
        text_language = np.fromiter(map(place.get, languages), np.int16, len(languages))
        term_language = np.repeat(text_language, sizes)

        self.rarities = dict(known)
        weights, rough = np.empty(len(terms), np.float32), np.empty(len(terms), bool)
        for language, own in numbers.items():
            here = term_language == place[language]
            if language not in known:
                total = int((text_language == place[language]).sum()) + 1
                counts = zip(own, np.bincount(terms[here]).tolist(), strict=True)
                seen = {term: round(math.log(total / n), 2) for term, n in counts if n > 2}
                self.rarities[language] = seen | {"": round(math.log(total), 2)}
            rarity = self.rarities[language]
            weights[here] = np.array([rarity.get(term, rarity[""]) for term in own])[terms[here]]
            rough[here] = np.array([term[0] == " " for term in own])[terms[here]]

        self.terms, self.weights, self.rough = terms, weights, rough
        self.starts, self.sizes = np.asarray(ends)[:-1], sizes
        places = np.arange(0, 2 * len(texts), 2).repeat(sizes) + rough
        squares = np.bincount(places, np.square(weights), 2 * len(texts)).reshape(-1, 2)
        self.norms = np.sqrt(squares).clip(1e-3)

    def between(self, candidates: np.ndarray, context: np.ndarray) -> np.ndarray:
        """`[B, C, N, OVERLAPS]`: the words' and rough forms' cosines, and the words' product."""
        reply_entries, replies, reply_keys = self._entries(candidates)
        _, lines, line_keys = self._entries(context)
        order = line_keys.argsort()
        first, end = (line_keys[order].searchsorted(reply_keys, side) for side in ("left", "right"))
        # Each entry of a reply, beside each entry of its context that has the same term.
        own, other = np.arange(len(first)).repeat(end - first), order[spans(first, end - first)]
        entries, size = reply_entries[own], context.shape[1]
        places = (replies[own] * size + lines[other] % size) * 2 + self.rough[entries]
        products = np.bincount(places, np.square(self.weights[entries]), candidates.size * size * 2)
        products = products.reshape(*candidates.shape, size, 2)
        cosines = 4 * products / (self.norms[candidates][:, :, None] * self.norms[context][:, None])
        return np.concatenate([cosines, np.log1p(products[..., :1] / 20)], 3, dtype=np.float32)

    def _entries(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each term of `[B, *]` texts: its entry, its text's place, and its sample and term."""
        sizes = self.sizes[texts.flatten()]
        entries, places = (
            spans(self.starts[texts.flatten()], sizes),
            np.arange(len(sizes)).repeat(sizes),
        )
        return entries, places, (places // texts.shape[1] << 32) + self.terms[entries]
