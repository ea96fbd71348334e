"""The textbook adversary (Ganin et al. 2016), in the first paper's form."""

from torch import nn

from adversharing._runtime.checks import autocast_dtype
from adversharing.blocks.adversary import Verdict
from adversharing.blocks.attention_sum import AttentionSum
from adversharing.blocks.discriminator import guess_domains
from adversharing.blocks.samples import Samples


class Reversal(nn.Module):
    """`softmax(Linear(AttentionSum(reverse(x))))`: the encoder climbs the loss that this descends.

    That loss has no ceiling, so at a high weight the encoder can gain more by making the adversary
    confidently wrong than by doing its task.
    """

    def __init__(self, dim: int, domains: int) -> None:
        super().__init__()
        self.attention, self.output = AttentionSum(dim), nn.Linear(dim, domains)

    def forward(self, samples: Samples) -> Verdict:
        dtype = self.output.weight.dtype
        if samples.features.dim() == 3 and samples.vectors is None:
            x = samples.features if autocast_dtype(samples.features) else samples.features.to(dtype)
            pooled = self.attention(x, samples.mask, reverse=samples.scale)
        else:
            # Attention over one vector is that vector. DDP still expects its zero gradient.
            unused = sum(parameter[:0].sum() for parameter in self.attention.parameters())
            pooled = samples.pooled(reverse=True) + unused
        logits = self.output(pooled.to(dtype))
        return Verdict(samples.cross_entropy(logits), logits)


class OwnReversal(nn.Module):
    """Gradient reversal with the caller's network, which reads a sequence's mean."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, samples: Samples) -> Verdict:
        logits = guess_domains(self.network, samples.pooled(reverse=True), samples.member.shape[1])
        return Verdict(samples.cross_entropy(logits), logits)
