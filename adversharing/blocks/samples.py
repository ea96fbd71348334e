"""One batch, as an objective sees it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from adversharing.functional import reverse_gradient


@dataclass
class Samples:
    """Features with their domains. Shapes never depend on the domains, so that compiling works."""

    features: Tensor
    """`[batch, dim]` or `[batch, time, dim]`, as given. `scale` is not applied to them."""
    mask: Tensor | None
    member: Tensor
    """`[batch, domains]`: 1 at each sample's domain; all 0 for a sample without real tokens."""
    condition: Tensor | None
    scale: float | Tensor
    balanced: bool

    def pooled(self, *, reverse: bool = False) -> Tensor:
        """`[batch, dim]` means in at least fp32, whose gradient is multiplied by `±scale`."""
        x, wide = self.features, self.member.dtype
        if x.dim() == 2:
            x = (x if self.mask is None else torch.where(self.mask.any(1, keepdim=True), x, 0)).to(
                wide
            )
        elif self.mask is None:
            x = x.sum(1, dtype=wide) / max(x.shape[1], 1)
        else:
            total = torch.where(self.mask[..., None], x, 0).sum(1, dtype=wide)
            x = total / self.mask.sum(1, keepdim=True).clamp(min=1)
        x = reverse_gradient(x, self.scale)
        return x if reverse else reverse_gradient(x)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of `[batch, dim]` over the samples that count."""
        share = self.member.sum(1, keepdim=True) / self.member.sum().clamp(min=1)
        mean = (x * share).sum(0)
        return mean, ((x - mean).square() * share).sum(0)

    @staticmethod
    def standardise(x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Against standardised features the encoder cannot win by shifting or scaling them all."""
        # The floor keeps nearly dead features from being blown up into noise.
        return (x - mean) * (variance + 0.01 * variance.mean() + 1e-12).rsqrt()

    def counts(self) -> Tensor:
        """`[domains]`: how many samples each has."""
        return self.member.sum(0)

    def mean(self, losses: Tensor) -> Tensor:
        """The mean of `[batch]` losses; if `balanced`, each domain present counts equally."""
        weights = (self.member / self.counts().clamp(min=1) if self.balanced else self.member).sum(
            1
        )
        return (losses * weights).sum() / weights.sum().clamp(min=1)

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """The `mean` loss of `[batch, domains]` guesses."""
        return self.mean(-(logits.to(self.member.dtype).log_softmax(1) * self.member).sum(1))
