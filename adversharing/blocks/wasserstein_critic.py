"""An estimate of the Wasserstein distance between domains, which the encoder learns to shrink."""

import itertools
from collections.abc import Sequence
from typing import Literal, cast

import torch
from torch import Tensor, nn

from adversharing.blocks.adversary import Adversary, Verdict
from adversharing.blocks.names import Names
from adversharing.blocks.ramp import Ramp
from adversharing.blocks.samples import Samples
from adversharing.ops.checks import check_factor
from adversharing.ops.optimizers import adam_step
from adversharing.ops.pair_critics import Pairing, criticise, spectrally_normalised
from adversharing.ops.registry import is_plain, never_compiled

Lipschitz = Literal["penalty", "clip", "spectral"]


class _Weights(nn.Module):
    """One tensor of a critic: a parameter, or if the critic trains itself, buffers with Adam's."""

    value: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor

    def __init__(self, shape: tuple[int, ...], limit: float, self_trained: bool) -> None:
        super().__init__()
        self.limit = limit
        if self_trained:
            for name in ("value", "mean", "square"):
                self.register_buffer(name, torch.empty(shape))
            self.register_buffer("steps", torch.empty((), dtype=torch.int64))
        else:
            self.value = nn.Parameter(torch.empty(shape))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()
        nn.init.uniform_(self.value, -self.limit, self.limit)


class WassersteinCritic(Adversary):
    """Pulls domains together by the distance `W = mean g(source) - mean g(target)` of each pair.

    Each critic g is `Linear - ReLU - Linear`, and reads the mean of a sequence's real tokens. The
    loss trains g to raise W and the encoder to lower it, so it is negative: watch `out.distance`.

    Args:
        dim: The features' width.
        domains: A count, or a list of names.
        sources: Domains to pair with each of the others. By default all domains are paired.
        lipschitz: What bounds g's slope: a gradient `"penalty"`, `"clip"`ped weights, or a
            `"spectral"` norm. Only the penalty gives distances in the features' own units.
        weight: Multiplies the whole loss, which sums over pairs. By default 0.1 / pairs.
        scale: Multiplies only the gradient that reaches the encoder.
        bound: The most that this gradient's norm may be, relative to that of the gradient which
            the task sends through `out.features`.
        hidden: The critics' width. By default half of `dim`, and at least 64.
        shared: Whether the pairs share the first layer. By default, if there are more than 16.
        penalty_weight: The gradient penalty's weight.
        two_sided: Whether slopes under 1 are penalised too, as in WGAN-GP. Such a critic can stick
            with its sign wrong, and keeps pushing on domains that already match.
        clip: The bound on each weight under `"clip"`.
        critic_steps: If positive, the critics train themselves: each training call first takes this
            many Adam steps on the detached features. Their weights and Adam's state are then
            buffers, which your optimizer does not see and your `state_dict` holds.
        critic_lr: Adam's learning rate for those steps.
    """

    directions: Tensor

    def __init__(
        self,
        dim: int,
        domains: int | Sequence[str],
        *,
        sources: Sequence[str | int] | str | None = None,
        lipschitz: Lipschitz = "penalty",
        weight: float | None = None,
        scale: float | Ramp = 1.0,
        bound: float | None = 0.3,
        hidden: int | None = None,
        shared: bool | None = None,
        penalty_weight: float = 10.0,
        two_sided: bool = False,
        clip: float = 0.01,
        critic_steps: int = 0,
        critic_lr: float = 1e-3,
    ) -> None:
        super().__init__(dim, domains, weight=weight or 0.0, scale=scale, bound=bound)
        if lipschitz not in ("penalty", "clip", "spectral"):
            raise ValueError(
                f"lipschitz is {lipschitz!r}; expected 'penalty', 'clip' or 'spectral'"
            )
        hidden = max(64, dim // 2) if hidden is None else hidden
        if hidden < 1 or not clip > 0:
            raise ValueError(f"hidden is {hidden} and clip is {clip}; expected both to be positive")
        self.pairs = _pairs(self.domains, sources)
        if weight is None:
            self.weight = 0.1 / len(self.pairs)
        self.lipschitz, self.clip, self.two_sided = lipschitz, clip, two_sided
        self.penalty_weight = check_factor(penalty_weight, "penalty_weight")
        self.critic_steps = int(check_factor(critic_steps, "critic_steps"))
        self.critic_lr = check_factor(critic_lr, "critic_lr")
        self.shared = len(self.pairs) > 16 if shared is None else shared

        def weights(shape: tuple[int, ...], fan_in: int) -> nn.ModuleList:
            limit = min(fan_in**-0.5, clip) if lipschitz == "clip" else fan_in**-0.5
            return nn.ModuleList(_Weights(shape, limit, critic_steps > 0) for _ in range(trunks))

        # A tensor apiece, so that the critic of a pair which is absent gets no gradient at all.
        trunks = 1 if self.shared else len(self.pairs)
        self.inner, self.bias = weights((hidden, dim), dim), weights((hidden,), dim)
        self.outer = weights((len(self.pairs) // trunks, hidden), hidden)
        if lipschitz == "spectral":
            self.register_buffer("directions", torch.empty(trunks, hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.lipschitz == "spectral":
            nn.init.normal_(self.directions)

    def judge(self, samples: Samples) -> Verdict:
        x, pairs, width = samples.pooled(reverse=True), self.pairs, samples.member.shape[0]
        trunks = list(range(len(self.inner)))
        # Traced, shapes cannot follow the counts.
        if is_plain(x, samples.member) and not x.is_meta:
            counts = samples.counts().tolist()
            present = [i for i, (s, t) in enumerate(pairs) if counts[s] and counts[t]]
            width = int(max(counts)) if present else 0
            if not self.shared:
                trunks, pairs = present, [pairs[i] for i in present]
        if width == 0:
            zero = x[:0].sum()
            return Verdict(zero if zero.requires_grad else self._idle(zero), distance=zero.detach())

        pairing = Pairing(
            samples.member,
            torch.tensor(pairs, device=x.device),
            width,
            self.penalty_weight if self.lipschitz == "penalty" else 0.0,
            self.two_sided,
            self.shared,
        )
        layers = [cast(list[_Weights], list(m)) for m in (self.inner, self.bias, self.outer)]
        parts = [layer[i] for layer in layers for i in trunks]
        if self.critic_steps:
            if self.training and torch.is_grad_enabled():
                self._train(parts, trunks, x.detach(), pairing)
            pairing = pairing._replace(penalty_weight=0.0)
        values = [part.value for part in parts]
        loss, distance = criticise(x, self._bounded(values, trunks, x.dtype), pairing)
        return Verdict(loss, distance=distance.detach())

    @staticmethod
    def _idle(zero: Tensor) -> Tensor:
        """A zero that can be backpropagated even though the features cannot."""
        return zero + torch.zeros_like(zero, requires_grad=torch.is_grad_enabled())

    def _bounded(self, values: list[Tensor], trunks: list[int], dtype: torch.dtype) -> list[Tensor]:
        """The weights as the critics use them."""
        if self.lipschitz == "clip" and self.training:
            with torch.no_grad():
                for value in values:
                    value.clamp_(-self.clip, self.clip)
        elif self.lipschitz == "clip":
            values = [value.clamp(-self.clip, self.clip) for value in values]
        values = [value if value.dtype == dtype else value.to(dtype) for value in values]
        if self.lipschitz != "spectral":
            return values
        return spectrally_normalised(values, [self.directions[i] for i in trunks], self.training)

    @never_compiled
    def _train(self, parts: list[_Weights], trunks: list[int], x: Tensor, pairing: Pairing) -> None:
        values = [part.value.detach().requires_grad_() for part in parts]
        means, squares = [part.mean for part in parts], [part.square for part in parts]
        steps = [part.steps.float() for part in parts]
        for _ in range(self.critic_steps):
            loss, _ = criticise(x, self._bounded(values, trunks, x.dtype), pairing)
            # An overflow under loss scaling may cost a step, but must not poison Adam's state.
            grads = [g.nan_to_num_(0, 0, 0).contiguous() for g in torch.autograd.grad(loss, values)]
            adam_step(values, grads, means, squares, steps, self.critic_lr)
        for part in parts:
            part.steps += self.critic_steps


def _pairs(domains: Names, sources: Sequence[str | int] | str | None) -> list[tuple[int, int]]:
    everyone = range(len(domains))
    if sources is None:
        return list(itertools.combinations(everyone, 2))
    chosen = {
        domains.position(s) for s in ([sources] if isinstance(sources, str | int) else sources)
    }
    if not 0 < len(chosen) < len(domains):
        raise ValueError(f"sources is {sources!r}; expected some of {domains.names}, but not all")
    return [(s, t) for s in sorted(chosen) for t in everyone if t not in chosen]
