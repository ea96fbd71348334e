"""What texts show on their surface: the rare words that they share, and how they are typed."""

import math
from array import array
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from adversharing.data.words import split_words
from adversharing.models.chat import HABITS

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

        def vectors(part: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
            shape = len(texts), int(terms.max(initial=0)) + 1
            matrix = sparse.csr_array((weights * part, terms, ends), shape, copy=True)
            matrix.eliminate_zeros()
            return matrix, np.sqrt(matrix.power(2).sum(1)).clip(1e-3)

        self.parts = vectors(~rough), vectors(rough)

    def between(self, candidates: np.ndarray, context: np.ndarray) -> np.ndarray:
        """`[B, C, N, OVERLAPS]`: the words' and rough forms' cosines, and the words' product."""
        (replies, reply), (lines, line) = (
            np.unique(t, return_inverse=True) for t in (candidates, context)
        )
        products, cosines = [], []
        for matrix, norms in self.parts:
            products.append(
                (matrix[replies] @ matrix[lines].T).toarray()[reply[:, :, None], line[:, None]]
            )
            cosines.append(
                4 * products[-1] / (norms[candidates][:, :, None] * norms[context][:, None])
            )
        return np.stack([*cosines, np.log1p(products[0] / 20)], 3, dtype=np.float32)
