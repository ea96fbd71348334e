"""Conditional adversarial alignment, or CDAN (Long et al. 2018)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from adversharing.blocks.adversary import Verdict
from adversharing.blocks.names import checked_indices
from adversharing.blocks.samples import Samples


class Conditional(nn.Module):
    """Reversal on the features together with the class, so that like is aligned with like.

    The adversary reads `(A features) * (B class)`, CDAN's low-rank form of their outer product. It
    also gets a prior for each class, which explains a difference in label mix with no help from the
    features, so the encoder is not pushed to hide one. Samples of no class are left out.
    """

    def __init__(self, dim: int, domains: int, classes: int, hidden: int = 128) -> None:
        super().__init__()
        self.features, self.classes = nn.Linear(dim, hidden), nn.Embedding(classes, hidden)
        self.output, self.prior = (
            nn.Linear(hidden, domains),
            nn.Linear(classes, domains, bias=False),
        )

    def forward(self, samples: Samples) -> Verdict:
        dtype = self.output.weight.dtype
        classes = self._probabilities(samples.condition).to(dtype)
        joint = self.features(samples.pooled(reverse=True).to(dtype)) * (
            classes @ self.classes.weight
        )
        logits = self.output(joint.relu()) + self.prior(classes)
        known = replace(samples, member=samples.member * classes.any(1, keepdim=True))
        return Verdict(known.cross_entropy(logits), logits)

    def _probabilities(self, condition: Tensor | None) -> Tensor:
        count = self.classes.num_embeddings
        if condition is None:
            raise ValueError(
                "the 'cdan' objective needs condition=: labels, or class probabilities"
            )
        if condition.dim() == 1:
            labels = checked_indices(
                condition.long().clamp(min=0), count, f"there are {count} classes"
            )
            return (labels[:, None] == torch.arange(count, device=labels.device)) & (
                condition >= 0
            )[:, None]
        if condition.shape[1] != count:
            raise ValueError(f"condition has {condition.shape[1]} classes; expected {count}")
        return condition
