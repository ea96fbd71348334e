"""Texts as sequences of tokens that are each a bag of feature ids."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import torch

from adversharing.models.embeddings import Bags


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

    def bags(
        self,
        texts: np.ndarray,
        rng: np.random.Generator | None = None,
        feature_dropout: float = 0.0,
        word_dropout: float = 0.0,
    ) -> Bags:
        """With `rng`, a batch for training: single features and whole tokens' are dropped."""
        lengths = self.lengths[texts]
        tokens = spans(self.first_token[texts], lengths)
        sizes = self.sizes[tokens]
        features = self.ids[spans(self.first_id[tokens], sizes)]
        # Bags of any size then start out with the same variance.
        weights = (np.maximum(sizes, 1, dtype=np.float32) ** -0.5).repeat(sizes)
        distinct = None
        if rng is not None:
            owners = np.arange(len(sizes)).repeat(sizes)
            kept = rng.random(len(features)) >= feature_dropout
            kept &= (rng.random(len(sizes)) >= word_dropout)[owners]
            weights = weights[kept] / (1 - feature_dropout)
            sizes = np.bincount(owners[kept], minlength=len(sizes))
            rows, features = np.unique(features[kept], return_inverse=True)
            distinct = torch.from_numpy(rows).long()
        starts = sizes.cumsum(dtype=features.dtype) - sizes
        mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
        tensor = torch.from_numpy
        return Bags(tensor(features), tensor(weights), tensor(starts), tensor(mask), distinct)
