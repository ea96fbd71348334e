"""Domain confusion (Tzeng et al. 2015)."""

import torch
from torch import Tensor, nn

from adversharing.blocks.adversary import Verdict
from adversharing.blocks.samples import Samples
from adversharing.ops.confusion import confusion
from adversharing.ops.registry import is_plain
from adversharing.ops.standardise import Absent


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
        x, hidden, output = samples.pooled(), self.hidden, self.output
        network = hidden.weight, hidden.bias, output.weight, output.bias
        absent = self._absent(samples, x)
        return Verdict(*confusion(x, network, samples.member, samples.weights(), absent))

    def _absent(self, samples: Samples, x: Tensor) -> Absent | None:
        """Standardising a batch of one domain by itself would erase what sets it apart.

        So such a batch is joined by the other domains' moments, remembered from their own batches.
        """
        counts = samples.counts()
        if x.is_cpu and is_plain(counts) and sum(map(bool, counts.tolist())) != 1:
            return None
        present = counts > 0
        alone = present & (present.sum() == 1)
        others = self.seen & ~present & alone.any()
        absent = Absent(
            others.to(x.dtype) / (1 + others.sum()), self.remembered.to(x.dtype).clone()
        )
        if self.training and not torch._C._are_functorch_transforms_active():
            now = torch.stack(samples.moments(x.detach())).to(self.remembered.dtype)
            fresh = alone & now.isfinite().all()
            self.remembered.copy_(torch.where(fresh[:, None, None], now, self.remembered))
            self.seen |= fresh
        return absent
