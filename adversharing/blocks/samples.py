"""One batch, as an objective sees it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from adversharing.functional import reverse_gradient
from adversharing.ops.masked_mean import masked_mean
from adversharing.ops.standardise import moments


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
    _means: Tensor | None = field(default=None, init=False, repr=False)

    def pooled(self, *, reverse: bool = False) -> Tensor:
        """`[batch, dim]` means in at least fp32, whose gradient is multiplied by `±scale`."""
        means = self._pool() if self._means is None else self._means
        if torch.is_grad_enabled():
            self._means = means
        if not reverse and isinstance(self.scale, float) and self.scale == 1:
            return means
        x = reverse_gradient(means, self.scale)
        return x if reverse else reverse_gradient(x)

    def _pool(self) -> Tensor:
        x, mask = self.features, self.mask
        if x.dim() == 3:
            return masked_mean(x, mask)
        x = x if mask is None else torch.where(mask.any(1, keepdim=True), x, 0)
        return x.to(self.member.dtype)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of `[batch, dim]` over the samples that count."""
        return moments(x, self.member)

    def counts(self) -> Tensor:
        """`[domains]`: how many samples each has."""
        return self.member.sum(0)

    def weights(self) -> Tensor:
        """`[batch]`, summing to 1. If `balanced`, each domain present has an equal share."""
        member = self.member / self.counts().clamp(min=1) if self.balanced else self.member
        weights = member.sum(1)
        return weights / weights.sum().clamp(min=1)

    def mean(self, losses: Tensor) -> Tensor:
        """The mean of `[batch]` losses, by `weights`."""
        return (losses * self.weights()).sum()

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """The `mean` loss of `[batch, domains]` guesses."""
        targets = self.member * self.weights().unsqueeze(1).neg()
        return (logits.log_softmax(1, dtype=targets.dtype) * targets).sum()
