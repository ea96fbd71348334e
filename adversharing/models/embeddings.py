"""Embedding tables whose cost in a step follows the batch, and not the vocabulary."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from adversharing._runtime.transfers import upload


class SparseTable(nn.Embedding):
    """A table to be read with distinct ids. On the CPU its gradient holds only those rows."""

    def __init__(self, rows: Tensor, *, frozen: bool = False) -> None:
        super().__init__(rows.shape[0], rows.shape[1], device="meta")
        self.weight = nn.Parameter(rows, requires_grad=not frozen)

    @property
    def sparse(self) -> bool:
        return self.weight.is_cpu  # NCCL cannot average sparse gradients.

    @sparse.setter
    def sparse(self, _: bool) -> None:
        """`nn.Embedding` sets it."""


class Bags(NamedTuple):
    """A batch of texts in which each token is a weighted bag of features."""

    features: Tensor
    """Rows of the table, token after token; or with `distinct`, indices into that."""
    weights: Tensor
    starts: Tensor
    """Where each real token's features start."""
    mask: Tensor
    """`[batch, time]`, true on real tokens. It stays on the host, which needs the lengths."""
    distinct: Tensor | None = None
    """The table's rows that the batch uses, so that each gets one gradient."""

    def to(self, device: torch.device) -> "Bags":
        if device.type == "cpu":
            return self
        features, weights, starts = (upload(part, device) for part in self[:3])
        distinct = None if self.distinct is None else upload(self.distinct, device)
        return Bags(features, weights, starts, self.mask, distinct)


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
    places = upload(mask.flatten().nonzero()[:, 0], tokens.device)
    return padded.index_copy_(0, places, tokens).unflatten(0, mask.shape)


def text_norms(tokens: Tensor, mask: Tensor) -> Tensor:
    """`[real tokens, 1]`: for each, the norm of all its text's tokens together."""
    squares = pad(tokens.square().sum(1, keepdim=True), mask).sum(1)
    return squares.sqrt().index_select(0, upload(mask.nonzero()[:, 0], tokens.device))
