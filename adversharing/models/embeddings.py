"""Embedding tables whose cost in a step follows the batch, and not the vocabulary."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn


class SparseTable(nn.Embedding):
    """A table to be read with distinct ids. On the CPU its gradient holds only those rows."""

    def __init__(self, rows: Tensor, *, frozen: bool = False) -> None:
        super().__init__(len(rows), rows.shape[1], sparse=True, _weight=rows, _freeze=frozen)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.sparse = self.weight.is_cpu  # NCCL cannot average sparse gradients
        return self


class Bags(NamedTuple):
    """A batch of texts in which each token is a weighted bag of features."""

    features: Tensor
    """Rows of the table, token after token; or with `distinct`, indices into that."""
    weights: Tensor
    starts: Tensor
    """Where each real token's features start."""
    mask: Tensor
    """`[batch, time]`."""
    distinct: Tensor | None = None
    """The table's rows that the batch uses, so that each gets one gradient."""

    def to(self, device: torch.device) -> "Bags":
        if device.type == "cpu":
            return self
        parts: list[Any] = [None if part is None else part.to(device) for part in self]
        return Bags(*parts)


def embed_bags(table: SparseTable, bags: Bags) -> Tensor:
    """`[real tokens, width]`."""
    rows = table.weight if bags.distinct is None else table(bags.distinct)
    return nn.functional.embedding_bag(
        bags.features, rows, bags.starts, mode="sum", per_sample_weights=bags.weights
    )


def pad(tokens: Tensor, mask: Tensor) -> Tensor:
    """Lays `[real tokens, width]` out as `[batch, time, width]`, with zeros for padding."""
    if tokens.shape[0] == mask.numel():
        return tokens.unflatten(0, mask.shape)
    padded = tokens.new_zeros(mask.numel(), tokens.shape[1])
    return padded.index_copy_(0, mask.flatten().nonzero()[:, 0], tokens).unflatten(0, mask.shape)


def text_norms(tokens: Tensor, mask: Tensor) -> Tensor:
    """`[real tokens, 1]`: for each, the norm of all its text's tokens together."""
    squares = pad(tokens.square().sum(1, keepdim=True), mask).sum(1)
    return squares.sqrt().repeat_interleave(mask.sum(1), 0)
