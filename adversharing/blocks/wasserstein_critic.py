"""An estimate of the Wasserstein distance between domains, which the encoder learns to shrink."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from adversharing._runtime.checks import check_factor
from adversharing.blocks.adversary import Adversary, Align, Verdict, Views
from adversharing.blocks.critics import Critics, Lipschitz, OwnCritics, Pairs, Slope
from adversharing.blocks.names import Names, plain
from adversharing.blocks.ramp import Ramp
from adversharing.ops.losses.standardise import standardise

_LENGTH = 4  # of a typical standardised vector


class WassersteinCritic(Adversary):
    """Pulls domains together by the distance `W = mean g(source) - mean g(target)` of each pair.

    Each critic g is `Linear - ReLU - Linear`, and reads the mean of a sequence's real tokens. The
    loss trains g to raise W and the encoder to lower it, so it is negative: watch `out.distance`.

    Args:
        dim: The features' width.
        domains: A count, or a list of names.
        align: `"classes"` or `"distributions"`, as for `DomainAdversary`. With `"classes"`, the
            critics read standardised features, and a second set measures `out.distance` on
            the features as they are.
        sources: Domains to pair with each of the others. By default all domains are paired.
        discriminator: Your own g, from `[rows, dim]` to one score for each of `self.pairs`.
        per_position: Whether to align every token or pixel, in place of each sample's mean.
        lipschitz: What bounds g's slope: a gradient `"penalty"`, `"clip"`ped weights, or a
            `"spectral"` norm. Only the penalty gives distances in the features' own units.
        weight: Multiplies the whole loss, which sums over pairs. By default 0.1 / pairs.
        scale: Multiplies only the gradient that reaches the encoder.
        bound: The most that this gradient's norm may be, relative to that of the task's gradient
            at the features; or None for no bound.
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

    Example:
        >>> critic = ash.WassersteinCritic(16, ["en", "de", "ja"], sources="en")
        >>> critic.pairs
        [(0, 1), (0, 2)]
        >>> out = critic(torch.randn(6, 16), ["en", "de", "ja"] * 2)
        >>> out.loss.backward()  # with your task's loss on out.features added
    """

    def __init__(
        self,
        dim: int,
        domains: int | Sequence[str],
        *,
        align: Align = "classes",
        sources: Sequence[str | int] | str | None = None,
        discriminator: nn.Module | None = None,
        per_position: bool = False,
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
        super().__init__(
            dim,
            domains,
            weight=weight or 0.0,
            scale=scale,
            bound=bound,
            align=align,
            per_position=per_position,
        )
        if lipschitz not in ("penalty", "clip", "spectral"):
            raise ValueError(
                f"lipschitz is {lipschitz!r}; expected 'penalty', 'clip' or 'spectral'"
            )
        hidden = max(64, self.dim // 2) if hidden is None else int(hidden)
        if hidden < 1 or not clip > 0:
            raise ValueError(f"hidden is {hidden} and clip is {clip}; expected both to be positive")
        self._pairs = pairs = _pairs(self.domains, plain(sources))
        if weight is None:
            self.weight = 0.1 / pairs.total()
        self.penalty_weight = check_factor(penalty_weight, "penalty_weight")
        slope = Slope(lipschitz, penalty_weight * (lipschitz == "penalty"), two_sided, clip)
        steps = int(check_factor(critic_steps, "critic_steps"))
        self.critics: nn.Module
        if discriminator is None:
            shared = pairs.total() > 16 if shared is None else shared
            rate = check_factor(critic_lr, "critic_lr")
            self.critics = Critics(self.dim, pairs, slope, hidden, shared, steps, rate)
        elif steps:
            raise ValueError("your optimizer trains your discriminator; expected critic_steps=0")
        else:
            self.critics = OwnCritics(discriminator, pairs, slope)
        self.gauges = copy.deepcopy(self.critics) if align == "classes" else None
        self.register_load_state_dict_pre_hook(type(self)._migrate)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The indices of the domains that are compared."""
        return self._pairs.among(range(len(self.domains)))

    def judge(self, views: Views) -> Verdict:
        samples, whole = views.compared, views.unprepared
        x, member = samples.pooled(reverse=True), samples.weighted()
        if self.gauges is None:
            loss, distance = self.critics(x, member)
            return Verdict(loss, distance=distance)
        loss, _ = self.critics(standardise(x, member) * (_LENGTH / self.dim**0.5), member)
        fitting, distance = self.gauges(whole.pooled(), whole.weighted())
        return Verdict(loss + (fitting - fitting.detach()), distance=distance)  # That trains them.

    def _migrate(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        # Format 1 had one set of critics, whose weights were the block's own.
        layers = tuple(prefix + name for name in ("inner.", "bias.", "outer.", "directions"))
        for key in [key for key in state if key.startswith(layers)]:
            name, value = key.removeprefix(prefix), state.pop(key)
            state[f"{prefix}critics.{name}"] = value
            if self.gauges is not None:
                state[f"{prefix}gauges.{name}"] = value.clone()


def _pairs(domains: Names, sources: Sequence[str | int] | str | None) -> Pairs:
    if sources is None:
        return Pairs(len(domains), frozenset())
    listed = [sources] if isinstance(sources, str | int) else sources
    chosen = frozenset(map(domains.position, listed))
    if not 0 < len(chosen) < len(domains):
        raise ValueError(f"sources is {sources!r}; expected some of {domains.names}, but not all")
    return Pairs(len(domains), chosen)
