"""The squared distance between domains' mean embeddings under a kernel, averaged over pairs.

No sample is compared with itself, so the estimate is unbiased: it is about zero where domains
match, however few their samples, and may be slightly negative. A domain needs two samples.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from adversharing.ops.checks import full_precision
from adversharing.ops.fused_loss import fused_loss
from adversharing.ops.standardise import standardise


def mmd(x: Tensor, member: Tensor) -> Tensor:
    """`reference` under `gaussians`. On a CPU, its memory grows only linearly with the batch."""
    return fused_loss("Mmd", lambda x: (reference(x, member, gaussians),), x, [], member, {})[0]


def reference(x: Tensor, member: Tensor, kernel: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The specification, for `[batch, dim]` in at least fp32 and `[batch, domains]`."""
    counts = member.sum(0)
    with full_precision(member):
        z = standardise(x, member) / x.shape[1] ** 0.5
        alike = kernel(z * member.sum(1, keepdim=True), member)
        totals = member.T @ alike @ member - (alike.diagonal() @ member).diag()
    means = totals / (counts[:, None] * counts - counts.diag()).clamp(min=1)
    pairs = ((counts[:, None] > 1) & (counts > 1)).triu(1)
    squares = means.diagonal()[:, None] + means.diagonal() - 2 * means
    return (squares * pairs).sum() / pairs.sum().clamp(min=1)


def gaussians(z: Tensor, member: Tensor) -> Tensor:
    """A mixture of four widths."""
    squares = z.square().sum(1)
    widest = torch.exp((2 * z @ z.T - squares[:, None] - squares) / 4)  # distances average 2
    second = widest.square()
    third = second.square()
    return (widest + second + third + third.square()) / 4


def covariances(z: Tensor, member: Tensor) -> Tensor:
    """Under this kernel, a domain's mean embedding is its covariance."""
    centred = z - member @ (member.T @ z / member.sum(0).clamp(min=1)[:, None])
    return (centred @ centred.T).square()
