"""Encoded texts as the tensors that the intent model embeds."""

import numpy as np
import torch

from adversharing.models.embeddings import Bags
from adversharing.portable.encoded import EncodedTexts


def bags_of(
    encoded: EncodedTexts,
    texts: np.ndarray,
    rng: np.random.Generator | None = None,
    feature_dropout: float = 0.0,
    word_dropout: float | np.ndarray = 0.0,
) -> Bags:
    """With `rng`, a batch for training: single features and whole tokens' are dropped.

    `word_dropout` is one rate, or one for each text.
    """
    features, sizes, mask = encoded.select(texts)
    # Bags of any size then start out with the same variance.
    weights = (np.maximum(sizes, 1, dtype=np.float32) ** -0.5).repeat(sizes)
    distinct = None
    if rng is not None:
        owners = np.arange(len(sizes)).repeat(sizes)
        kept = rng.random(len(features)) >= feature_dropout
        rates = np.broadcast_to(word_dropout, len(texts)).repeat(encoded.lengths[texts])
        kept &= (rng.random(len(sizes)) >= rates)[owners]
        weights = weights[kept] / (1 - feature_dropout)
        sizes = np.bincount(owners[kept], minlength=len(sizes))
        rows, features = np.unique(features[kept], return_inverse=True)
        distinct = torch.from_numpy(rows).long()
    starts = sizes.cumsum(dtype=features.dtype) - sizes
    tensor = torch.from_numpy
    return Bags(tensor(features), tensor(weights), tensor(starts), tensor(mask), distinct)
