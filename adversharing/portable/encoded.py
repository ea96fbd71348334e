"""Texts as sequences of tokens that are each a bag of feature ids."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

_TOKENS_AT_ONCE = 8192


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`range(start, start + size)` for each pair, end to end."""
    ends = sizes.cumsum()
    return (starts - ends + sizes).repeat(sizes) + np.arange(ends[-1] if len(ends) else 0)


class EncodedTexts:
    """Texts that are tokenised once and batched many times. Tokens past `max_tokens` are cut."""

    def __init__(self, texts: Iterable[Sequence[Sequence[int]]], max_tokens: int) -> None:
        ids, sizes, lengths, self.cut = array("i"), array("i"), array("i"), 0
        for tokens in texts:
            self.cut += len(tokens) > max_tokens
            kept = tokens[:max_tokens]
            lengths.append(len(kept))
            ids.fromlist(list(chain.from_iterable(kept)))
            sizes.extend(map(len, kept))
        self.ids, self.sizes, self.lengths = (np.asarray(a) for a in (ids, sizes, lengths))
        self.first_id = self.sizes.cumsum() - self.sizes
        self.first_token = self.lengths.cumsum() - self.lengths

    def batches(self, texts: np.ndarray, tokens: int = _TOKENS_AT_ONCE) -> Iterator[np.ndarray]:
        """These texts' numbers, in batches of like length with about this many positions."""
        order = texts[(-self.lengths[texts]).argsort(kind="stable")]
        while len(order):
            size = max(1, tokens // max(1, self.lengths[order[0]]))
            yield order[:size]
            order = order[size:]

    def select(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These texts' features end to end, how many each token has, and a `[batch, time]` mask."""
        lengths = self.lengths[texts]
        tokens = spans(self.first_token[texts], lengths)
        sizes, mask = self.sizes[tokens], np.arange(lengths.max(initial=1)) < lengths[:, None]
        return self.ids[spans(self.first_id[tokens], sizes)], sizes, mask

    def padded(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[batch, time, features]` ids, padded with -1, and the mask."""
        ids, sizes, mask = self.select(texts)
        width = sizes.max(initial=1)
        features = np.full((*mask.shape, width), -1)
        features.flat[spans(np.flatnonzero(mask) * width, sizes)] = ids
        return features, mask
