"""Objectives with no parameters, which compare the domains within one batch."""

from torch import nn

from adversharing.blocks.adversary import Verdict
from adversharing.blocks.samples import Samples
from adversharing.ops.losses import discrepancy


class _Discrepancy(nn.Module):
    def __init__(self, dim: int, domains: int) -> None:
        super().__init__()


class MMD(_Discrepancy):
    """Maximum mean discrepancy (Gretton et al. 2012) under a mixture of Gaussian kernels."""

    def forward(self, samples: Samples) -> Verdict:
        return Verdict(discrepancy.mmd(samples.pooled(), samples.weighted()))


class Coral(_Discrepancy):
    """Deep CORAL (Sun and Saenko 2016): the squared distance between covariances, not means."""

    def forward(self, samples: Samples) -> Verdict:
        return Verdict(discrepancy.coral(samples.pooled(), samples.weighted()))
