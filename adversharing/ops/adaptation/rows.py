"""A batch as a table, with one row for each sample or for each position."""

from typing import NamedTuple

import torch
from torch import Tensor


class Rows(NamedTuple):
    x: Tensor
    """`[rows, dim]`, in at least fp32."""
    domain: Tensor
    """`[rows]`: indices, and -1 for a row that does not count."""
    weights: Tensor | None
    classes: Tensor | None
    """`[rows]`: indices, and -1 where unknown."""

    def first(self, count: int) -> "Rows":
        weights, classes = (None if t is None else t[:count] for t in (self.weights, self.classes))
        return Rows(self.x[:count], self.domain[:count], weights, classes)

    def weights_or_ones(self) -> Tensor:
        return self.x.new_ones(self.domain.shape) if self.weights is None else self.weights


def membership(domain: Tensor, domains: int, dtype: torch.dtype) -> Tensor:
    """`[rows, domains]`: 1 at each row's domain."""
    return (domain[:, None] == torch.arange(domains, device=domain.device)).to(dtype)


def spread_over(chosen: Tensor, most: int) -> Tensor:
    """The places of at most `most` rows, evenly spaced among the chosen ones.

    The shape does not depend on `chosen`, so where they are few, other rows follow them.
    """
    size = min(most, chosen.shape[0])
    steps = torch.arange(size, device=chosen.device) * chosen.sum().clamp(min=size) // max(size, 1)
    return (~chosen).to(torch.uint8).argsort(stable=True)[steps]


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(b.square().sum(1), a, b.T, alpha=-2) + a.square().sum(1, keepdim=True)
