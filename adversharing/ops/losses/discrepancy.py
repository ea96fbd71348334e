"""How far apart domains are within one batch: a squared distance, averaged over their pairs.

No sample is compared with itself, so the estimate is about zero where domains match, and may be
slightly negative. `member` is `[batch, domains]`, with each sample's weight at its domain.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from adversharing._runtime.checks import full_precision
from adversharing._runtime.private import is_plain
from adversharing.ops.losses.fused import fused_loss
from adversharing.ops.losses.standardise import shares, standardise

_MOST_AT_ONCE, _GROUP = 2048, 512  # samples
_FEWEST_PAIRS = 1e-3  # as in csrc/cpu/mmd.cpp
Discrepancy = Callable[[Tensor, Tensor], Tensor]


def mmd(x: Tensor, member: Tensor) -> Tensor:
    """The distance between the domains' mean embeddings under a mixture of Gaussian kernels."""

    def fused(x: Tensor, member: Tensor) -> Tensor:
        return fused_loss("Mmd", lambda x: (mmd_reference(x, member),), x, [], member, {})[0]

    return _in_groups(fused, x, member)


def coral(x: Tensor, member: Tensor) -> Tensor:
    """The distance between the domains' covariances."""
    return _in_groups(coral_reference, x, member)


def _in_groups(discrepancy: Discrepancy, x: Tensor, member: Tensor) -> Tensor:
    """Time grows with the square of the samples compared, so large batches are dealt into groups.

    Each group gets its share of every domain, and the result is the mean over the groups.
    """
    batch, domains = member.shape
    size = max(_GROUP, 8 * domains)
    if batch <= max(_MOST_AT_ONCE, size):
        return discrepancy(x, member)
    groups = (batch + size - 1) // size
    order = torch.where(member.sum(1) > 0, member.argmax(1), domains).argsort(stable=True)
    places = torch.arange(groups * size, device=x.device).view(size, groups).T.flatten()
    rows = order[places.clamp(max=batch - 1)]
    x = x.index_select(0, rows).view(groups, size, -1)
    member = (member[rows] * (places < batch)[:, None]).view(groups, size, -1)
    if is_plain(x) and x.is_cpu:  # A GPU takes all the groups at once.
        return torch.stack(list(map(discrepancy, x.unbind(), member.unbind()))).mean()
    return torch.vmap(discrepancy)(x, member).mean()


def mmd_reference(x: Tensor, member: Tensor) -> Tensor:
    """The specification, for `[batch, dim]` in at least fp32. A domain needs two samples."""
    with full_precision(member):
        z = standardise(x, member) / x.shape[1] ** 0.5 * member.sum(1, keepdim=True).sign()
        squares = z.square().sum(1)
        widest = torch.exp((2 * z @ z.T - squares[:, None] - squares) / 4)  # distances average 2
        second = widest.square()
        third = second.square()
        alike, share = (widest + second + third + third.square()) / 4, shares(member)
        means, distinct = share.T @ alike @ share, (share * (1 - share)).sum(0)
        within = (means.diagonal() - alike.diagonal() @ share.square()) / distinct.clamp(
            min=_FEWEST_PAIRS
        )
    return _over_pairs(within, means, distinct > _FEWEST_PAIRS)


def coral_reference(x: Tensor, member: Tensor) -> Tensor:
    """The specification. Covariances and their squared norms are estimated without bias, which
    takes four samples of a domain (Srivastava, Yanagihara and Kubokawa 2014).

    Unequal weights count as the number of equal ones that would be as precise.
    """
    with full_precision(member):
        share, inside = shares(member), member.sign()
        z = standardise((x - inside @ (share.T @ x)), member) / x.shape[1] ** 0.5
        z = z * inside.sum(1, keepdim=True)
        lengths, products = z.square().sum(1), share.T @ (z @ z.T).square() @ share
        count = 1 / share.square().sum(0).clamp(min=1e-12)
        valid = (count > 3.5) & (share.sum(0) > 0)
        n = torch.where(valid, count, 4)
        trace, fourth = lengths @ share, lengths.square() @ share
    within = (n - 1) * (n - 2) * products.diagonal() + trace.square() - (n - 1) * fourth
    unbias = n / (n - 1)
    within = within * unbias / ((n - 2) * (n - 3))
    return _over_pairs(within, products * unbias * unbias[:, None], valid)


def _over_pairs(within: Tensor, between: Tensor, valid: Tensor) -> Tensor:
    """The mean of `‖a‖² + ‖b‖² - 2 a·b` over pairs of valid domains."""
    pairs = (valid[:, None] & valid).triu(1)
    return ((within[:, None] + within - 2 * between) * pairs).sum() / pairs.sum().clamp(min=1)
