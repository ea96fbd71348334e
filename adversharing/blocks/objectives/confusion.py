"""Domain confusion (Tzeng et al. 2015)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from adversharing.blocks.adversary import Verdict
from adversharing.blocks.samples import Samples


class Confusion(nn.Module):
    """An MLP learns the domain, and the encoder pulls the MLP's guess towards uniform.

    The encoder's loss is lowest where the MLP knows nothing, so unlike reversal it has nothing to
    gain by overshooting.
    """

    remembered: Tensor
    seen: Tensor

    def __init__(self, dim: int, domains: int, hidden: int = 128) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(dim, hidden), nn.Linear(hidden, domains)
        self.register_buffer("remembered", torch.zeros(domains, 2, dim))
        self.register_buffer("seen", torch.zeros(domains, dtype=torch.bool))

    def reset_parameters(self) -> None:
        self.remembered.zero_()
        self.seen.zero_()

    def forward(self, samples: Samples) -> Verdict:
        x = self._standardised(samples)
        parameters = [self.hidden.weight, self.hidden.bias, self.output.weight, self.output.bias]
        logits = _guess(x.detach(), parameters)
        fooled = _guess(x, [parameter.detach() for parameter in parameters]).to(x.dtype)
        from_uniform = -torch.log_softmax(fooled, 1).mean(1) - math.log(fooled.shape[1])
        return Verdict(samples.cross_entropy(logits) + samples.mean(from_uniform), logits)

    def _standardised(self, samples: Samples) -> Tensor:
        """Standardising a batch of one domain by itself would erase what sets it apart.

        So such a batch is joined by the other domains' moments, remembered from their own batches.
        """
        x, present = samples.pooled(), samples.counts() > 0
        mean, variance = samples.moments(x)
        alone = present & (present.sum() == 1)
        others = self.seen & ~present & alone.any()
        share = others.to(x.dtype)[:, None] / (1 + others.sum())
        means, variances = self.remembered.to(x.dtype).clone().unbind(1)
        own = 1 - share.sum()
        centre = own * mean + (share * means).sum(0)
        spread = own * (variance + (mean - centre).square())
        spread = spread + (share * (variances + (means - centre).square())).sum(0)
        if self.training and not torch._C._are_functorch_transforms_active():
            now = torch.stack([mean, variance]).detach().to(self.remembered.dtype)
            fresh = alone & now.isfinite().all()
            self.remembered.copy_(torch.where(fresh[:, None, None], now, self.remembered))
            self.seen |= fresh
        return samples.standardise(x, centre, spread)


def _guess(x: Tensor, parameters: list[Tensor]) -> Tensor:
    return linear(linear(x.to(parameters[0].dtype), *parameters[:2]).relu(), *parameters[2:])
