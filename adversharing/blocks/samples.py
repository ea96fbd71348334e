"""One batch, as an objective sees it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from adversharing.functional import reverse_gradient
from adversharing.ops.losses.standardise import loss_weights, moments
from adversharing.ops.masked_mean import pool


@dataclass
class Samples:
    """Features with their domains. Shapes never depend on the domains, so that compiling works.

    An objective that reads `pooled()` and weighs samples by `weighted()`, `mean` or
    `cross_entropy` gets the block's protection of the task, and `condition=`, with no more work.

    Example:
        >>> member = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
        >>> samples = ash.Samples(torch.randn(3, 8), None, member, None, 1.0, balanced=True)
        >>> samples.weights()
        tensor([0.2500, 0.2500, 0.5000])
    """

    features: Tensor
    """`[batch, dim]` or `[batch, time, dim]`, as given. `scale` is not applied to them."""
    mask: Tensor | None
    member: Tensor
    """`[batch, domains]`: 1 at each sample's domain; all 0 for a sample that does not count."""
    condition: Tensor | None
    """`[batch]` classes or `[batch, classes]` probabilities, if the caller gave any."""
    scale: float | Tensor
    balanced: bool
    sample_weight: Tensor | None = None
    """`[batch]`, or None where all are equal."""
    vectors: Tensor | None = None
    """What `pooled()` gives, where the block has prepared something other than plain means."""
    _means: Tensor | None = field(default=None, init=False, repr=False)
    _weighted: Tensor | None = field(default=None, init=False, repr=False)

    def pooled(self, *, reverse: bool = False) -> Tensor:
        """`[batch, dim]` vectors in at least fp32, whose gradient is multiplied by `±scale`."""
        means = self._means if self.vectors is None else self.vectors
        if means is None:
            means = pool(self.features, self.mask)
        if torch.is_grad_enabled():
            self._means = means
        if not reverse and isinstance(self.scale, float) and self.scale == 1:
            return means
        x = reverse_gradient(means, self.scale)
        return x if reverse else reverse_gradient(x)

    def weighted(self) -> Tensor:
        """`member`, with each sample's weight in place of its 1."""
        if self._weighted is None:
            weight = self.sample_weight
            self._weighted = self.member if weight is None else self.member * weight[:, None]
        return self._weighted

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted mean and variance of `[batch, dim]` over the samples that count."""
        return moments(x, self.weighted())

    def counts(self) -> Tensor:
        """`[domains]`: how many samples each has."""
        return self.member.sum(0)

    def weights(self) -> Tensor:
        """`[batch]`, summing to 1. If `balanced`, each domain present has an equal share."""
        return loss_weights(self.weighted(), self.balanced)

    def mean(self, losses: Tensor) -> Tensor:
        """The mean of `[batch]` losses, by `weights`."""
        return (losses * self.weights()).sum()

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """The `mean` loss of `[batch, domains]` guesses."""
        targets = self.member * self.weights().unsqueeze(1).neg()
        return (logits.log_softmax(1, dtype=targets.dtype) * targets).sum()
