"""Against standardised features, an encoder cannot win by shifting or scaling them all."""

import torch
from torch import Tensor


def shares(weights: Tensor) -> Tensor:
    """Scales each column to sum to 1. One that is all zeros stays so."""
    totals = weights.sum(0)
    return weights / torch.where(totals > 0, totals, 1)


def loss_weights(member: Tensor, balanced: bool) -> Tensor:
    """`[batch]`, summing to 1. If `balanced`, each domain present has an equal share."""
    return shares((shares(member) if balanced else member).sum(1))


def moments(x: Tensor, member: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of `[batch, dim]`, by each sample's weight in `[batch, domains]`."""
    share = shares(member.sum(1, keepdim=True))
    mean = (x * share).sum(0)
    return mean, ((x - mean).square() * share).sum(0)


def standardise(x: Tensor, member: Tensor) -> Tensor:
    mean, variance = moments(x, member)
    # The floor keeps nearly dead features from being blown up into noise.
    return (x - mean) * (variance + 0.01 * variance.mean() + 1e-12).rsqrt()
