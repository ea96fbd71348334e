"""Objectives with no parameters, which compare the domains within one batch."""

import torch
from torch import Tensor, nn

from adversharing.blocks.adversary import Verdict
from adversharing.blocks.samples import Samples
from adversharing.ops.checks import full_precision


class _Discrepancy(nn.Module):
    """The squared distance between domains' mean embeddings under `kernel`, averaged over pairs.

    No sample is compared with itself, so the estimate is unbiased: it is about zero where domains
    match, however few their samples, and may be slightly negative. A domain needs two samples.
    """

    def __init__(self, dim: int, domains: int) -> None:
        super().__init__()

    def kernel(self, z: Tensor, samples: Samples) -> Tensor:
        raise NotImplementedError

    def forward(self, samples: Samples) -> Verdict:
        member, counts = samples.member, samples.counts()
        with full_precision(member):
            x = samples.pooled()
            z = samples.standardise(x, *samples.moments(x)) / x.shape[1] ** 0.5
            kernel = self.kernel(z * member.sum(1, keepdim=True), samples)
            totals = member.T @ kernel @ member - (kernel.diagonal() @ member).diag()
        means = totals / (counts[:, None] * counts - counts.diag()).clamp(min=1)
        pairs = ((counts[:, None] > 1) & (counts > 1)).triu(1)
        squares = means.diagonal()[:, None] + means.diagonal() - 2 * means
        return Verdict((squares * pairs).sum() / pairs.sum().clamp(min=1))


class MMD(_Discrepancy):
    """Maximum mean discrepancy (Gretton et al. 2012) under a mixture of Gaussian kernels."""

    def kernel(self, z: Tensor, samples: Samples) -> Tensor:
        squares = z.square().sum(1)
        widest = torch.exp((2 * z @ z.T - squares[:, None] - squares) / 4)  # distances average 2
        second = widest.square()
        third = second.square()
        return (widest + second + third + third.square()) / 4


class Coral(_Discrepancy):
    """Deep CORAL (Sun and Saenko 2016): the squared distance between covariances, not means."""

    def kernel(self, z: Tensor, samples: Samples) -> Tensor:
        member, counts = samples.member, samples.counts()
        centred = z - member @ (member.T @ z / counts.clamp(min=1)[:, None])
        return (centred @ centred.T).square()
