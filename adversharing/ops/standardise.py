"""Against standardised features, an encoder cannot win by shifting or scaling them all."""

from typing import NamedTuple

from torch import Tensor


class Absent(NamedTuple):
    """Domains that are not in a batch, but take part in standardising it."""

    shares: Tensor
    """`[domains]`. The batch has what is left of 1."""
    moments: Tensor
    """`[domains, 2, dim]`: means and variances."""


def moments(x: Tensor, member: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of `[batch, dim]` over the samples that are in a domain."""
    share = member.sum(1, keepdim=True) / member.sum().clamp(min=1)
    mean = (x * share).sum(0)
    return mean, ((x - mean).square() * share).sum(0)


def standardise(x: Tensor, member: Tensor, absent: Absent | None = None) -> Tensor:
    centre, spread = mean, variance = moments(x, member)
    if absent is not None:
        share, (means, variances) = absent.shares[:, None], absent.moments.unbind(1)
        own = 1 - share.sum()
        centre = own * mean + (share * means).sum(0)
        spread = own * (variance + (mean - centre).square())
        spread = spread + (share * (variances + (means - centre).square())).sum(0)
    # The floor keeps nearly dead features from being blown up into noise.
    return (x - centre) * (spread + 0.01 * spread.mean() + 1e-12).rsqrt()
