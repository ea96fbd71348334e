"""The call shape that `DomainAdversary` and `WassersteinCritic` share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from adversharing.blocks.names import Choice, Names
from adversharing.blocks.ramp import Ramp, checked_scale, current
from adversharing.blocks.samples import Samples
from adversharing.ops.bound_gradient import bound_gradient
from adversharing.ops.checks import check_factor, check_floating, check_sequence
from adversharing.ops.native import accumulator


class AdversaryOutput(NamedTuple):
    """What an adversary or a critic returns."""

    loss: Tensor
    """To add to the task's loss: a weighted mean over the samples, in at least fp32."""
    features: Tensor
    """The features as given. With `bound`, the task's head should read these."""
    logits: Tensor | None = None
    """`[batch, domains]`, from objectives that guess the domain."""
    distance: Tensor | None = None
    """A critic's detached estimate, summed over the pairs present in the batch."""


class Verdict(NamedTuple):
    """What an objective returns: its loss before `weight`, and what it has to show."""

    loss: Tensor
    logits: Tensor | None = None
    distance: Tensor | None = None


class Adversary(nn.Module):
    """A block whose loss trains itself to tell domains apart, and the encoder to hide them."""

    def __init__(
        self,
        dim: int,
        domains: int | Sequence[str],
        *,
        weight: float,
        scale: float | Ramp,
        bound: float | None,
        balanced: bool = True,
    ) -> None:
        super().__init__()
        self.domains = Names(domains, "domain")
        if dim < 1 or len(self.domains) < 2:
            raise ValueError(
                f"dim is {dim} and there are {len(self.domains)} domains; expected a positive dim "
                "and at least 2 domains"
            )
        self.dim, self.balanced = dim, balanced
        self.weight, self.scale = check_factor(weight, "weight"), checked_scale(scale)
        self.bound = None if bound is None else check_factor(bound, "bound")

    def judge(self, samples: Samples) -> Verdict:
        raise NotImplementedError

    def forward(
        self,
        features: Tensor,
        domain: Choice,
        mask: Tensor | None = None,
        *,
        condition: Tensor | None = None,
    ) -> AdversaryOutput:
        """Judges one batch.

        Args:
            features: `[batch, dim]`, or `[batch, time, dim]`.
            domain: An index tensor, a list of names, or one name for the whole batch.
            mask: `[batch, time]`, true on real tokens. A sample with none counts for nothing.
            condition: For class-conditional objectives: `[batch]` labels, negative where unknown,
                or `[batch, classes]` predicted probabilities.
        """
        if features.dim() not in (2, 3) or features.shape[-1] != self.dim:
            raise ValueError(
                f"features have shape {list(features.shape)}; expected [batch, {self.dim}] or "
                f"[batch, time, {self.dim}]"
            )
        check_floating(features, "features")
        if features.dim() == 3:
            mask = check_sequence(features, mask)
        elif mask is not None:  # It still says which samples are empty.
            time = mask.shape[-1] if mask.dim() else 1
            mask = check_sequence(features[:, None].expand(-1, time, -1), mask)
        batch, device = features.shape[0], features.device
        index = self.domains.indices(domain, batch, device)
        member = index.unsqueeze(1) == torch.arange(len(self.domains), device=device)
        if mask is not None:
            member = member & mask.any(1, keepdim=True)

        seen = features
        if self.bound is not None:
            features, seen = bound_gradient(features, self.bound)
        samples = Samples(
            seen,
            mask,
            member.to(accumulator(features.dtype)),
            _checked_condition(condition, batch),
            current(self.scale),
            self.balanced,
        )
        verdict = self.judge(samples)
        loss = verdict.loss if self.weight == 1 else self.weight * verdict.loss
        return AdversaryOutput(loss, features, verdict.logits, verdict.distance)

    def extra_repr(self) -> str:
        return f"{self.dim}, {self.domains.names}, weight={self.weight}, bound={self.bound}"


def _checked_condition(condition: Tensor | None, batch: int) -> Tensor | None:
    if condition is None:
        return None
    if condition.dim() != 1 + condition.is_floating_point() or condition.shape[0] != batch:
        raise ValueError(
            f"condition is {condition.dtype} {list(condition.shape)}; expected [{batch}] integer "
            f"labels or [{batch}, classes] probabilities"
        )
    return condition.detach()
