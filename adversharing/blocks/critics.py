"""The networks of a `WassersteinCritic`: ours, with one hidden layer, or the caller's."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from adversharing._runtime.adam import adam_step
from adversharing._runtime.private import is_eager, never_compiled
from adversharing._runtime.transfers import upload
from adversharing.blocks.buffers import Initialised
from adversharing.blocks.discriminator import score
from adversharing.ops.losses.pair_critics import (
    Pairing,
    criticise,
    draw,
    partners,
    slope_penalty,
    spectrally_normalised,
)
from adversharing.ops.losses.standardise import shares

Lipschitz = Literal["penalty", "clip", "spectral"]
# Beyond the pairs of 64 domains, the last layer has a row for each domain and not for each pair.
_MOST_PAIRS = 2016
_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LazyBatchNorm1d, nn.SyncBatchNorm


class Pairs(NamedTuple):
    """Which domains are compared: all of them, or the sources with the others."""

    domains: int
    sources: frozenset[int]

    def among(self, domains: Sequence[int]) -> list[tuple[int, int]]:
        if not self.sources:
            return list(itertools.combinations(domains, 2))
        return [
            (s, t) for s in domains if s in self.sources for t in domains if t not in self.sources
        ]

    def places(self, domains: Sequence[int], like: Tensor) -> Tensor:
        """`[pairs, 2]`: `among(domains)` as places in that list, on the device of `like`."""
        if like.is_cuda and is_eager(like):
            return _places_on_gpu(self, like.device)
        place = {domain: i for i, domain in enumerate(domains)}
        pairs = [(place[s], place[t]) for s, t in self.among(domains)]
        return torch.tensor(pairs, device=like.device)

    def total(self) -> int:
        domains, sources = self.domains, len(self.sources)
        return sources * (domains - sources) if sources else domains * (domains - 1) // 2


@functools.cache  # A CUDA graph cannot capture an upload, and keeps this address for good.
def _places_on_gpu(pairs: Pairs, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return upload(torch.tensor(pairs.among(range(pairs.domains)), device="cpu"), device)


class Slope(NamedTuple):
    """What keeps a critic's slope at most 1."""

    lipschitz: Lipschitz
    penalty_weight: float
    """0 unless `lipschitz` is `"penalty"`."""
    two_sided: bool
    clip: float


def _clipped(values: list[Tensor], limit: float, training: bool) -> list[Tensor]:
    if not training:
        return [value.clamp(-limit, limit) for value in values]
    for value in values:
        value.data.clamp_(-limit, limit)  # An earlier call's graph may have saved it.
    return values


class _Weights(Initialised):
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
            nn.init.zeros_(buffer)
        nn.init.uniform_(self.value, -self.limit, self.limit)


class Critics(Initialised):
    """`Linear - ReLU - Linear` for each pair. Maps vectors and their weighted membership to the
    loss and the distance. The arguments are those of `WassersteinCritic`."""

    directions: Tensor

    def __init__(
        self, dim: int, pairs: Pairs, slope: Slope, hidden: int, shared: bool, steps: int, lr: float
    ) -> None:
        super().__init__()
        self.pairs, self.slope, self.shared, self.steps, self.lr = pairs, slope, shared, steps, lr
        self.numbers: dict[tuple[int, int], int] = {}
        if not shared or pairs.total() <= max(_MOST_PAIRS, pairs.domains):
            self._number_the_pairs()

        def weights(shape: tuple[int, ...], fan_in: int) -> nn.ModuleList:
            limit = min(fan_in**-0.5, slope.clip if slope.lipschitz == "clip" else 1)
            return nn.ModuleList(_Weights(shape, limit, steps > 0) for _ in range(trunks))

        # A tensor apiece, so that the critic of a pair which is absent gets no gradient at all.
        trunks = 1 if shared else pairs.total()
        self.inner, self.bias = weights((hidden, dim), dim), weights((hidden,), dim)
        self.outer = weights((len(self.numbers) // trunks or pairs.domains, hidden), hidden)
        if slope.lipschitz == "spectral":
            self.register_buffer("directions", torch.empty(trunks, hidden))
        self.register_load_state_dict_pre_hook(type(self)._migrate)
        self.reset_parameters()

    def _number_the_pairs(self) -> None:
        self.numbers = {
            pair: i for i, pair in enumerate(self.pairs.among(range(self.pairs.domains)))
        }

    def reset_parameters(self) -> None:
        if self.slope.lipschitz == "spectral":
            nn.init.normal_(self.directions)

    def forward(self, x: Tensor, member: Tensor) -> tuple[Tensor, Tensor]:
        domains, width = list(range(self.pairs.domains)), member.shape[0]
        # Shapes follow the counts only where they can be read, and without waiting for a GPU.
        if is_eager(x, member) and not (x.is_meta or x.is_cuda):
            counts = torch.count_nonzero(member, 0).tolist()
            domains, width = [d for d in domains if counts[d]], max(counts)
            member = member if len(domains) == len(counts) else member[:, domains]
        ends = self.pairs.places(domains, x)
        if not len(ends) or width == 0:
            return _zeros(x)

        slope, by_domain = self.slope, not self.numbers
        pairing = Pairing(
            member, ends, width, slope.penalty_weight, slope.two_sided, self.shared, by_domain
        )
        chosen = domains if by_domain else [self.numbers[p] for p in self.pairs.among(domains)]
        layers = [cast(list[_Weights], list(m)) for m in (self.inner, self.bias, self.outer)]
        parts = [layer[i] for layer in layers for i in ([0] if self.shared else chosen)]
        if self.steps:
            if self.training and torch.is_grad_enabled():
                self._train(parts, chosen, x.detach(), pairing)
            pairing = pairing._replace(penalty_weight=0.0)
        values = self._as_used([part.value for part in parts], chosen, x.dtype)
        loss, distance = criticise(x, values, pairing)
        return loss, distance.detach()

    def _as_used(self, values: list[Tensor], chosen: list[int], dtype: torch.dtype) -> list[Tensor]:
        """`chosen` are the pairs' critics, or with a shared trunk, the rows of its last layer."""
        if self.slope.lipschitz == "clip":
            values = _clipped(values, self.slope.clip, self.training)
        if self.shared and len(chosen) < len(values[2]):
            values = [*values[:2], values[2][chosen]]
        values = [value if value.dtype == dtype else value.to(dtype) for value in values]
        if self.slope.lipschitz != "spectral":
            return values
        directions = [self.directions[i] for i in ([0] if self.shared else chosen)]
        values = spectrally_normalised(values, directions, self.training)
        return values if self.numbers else [*values[:2], values[2] / 2]  # A pair has two rows.

    @never_compiled
    def _train(self, parts: list[_Weights], chosen: list[int], x: Tensor, pairing: Pairing) -> None:
        values = [part.value.detach().requires_grad_() for part in parts]
        means, squares = [part.mean for part in parts], [part.square for part in parts]
        steps = [part.steps.float() for part in parts]
        for _ in range(self.steps):
            loss, _ = criticise(x, self._as_used(values, chosen, x.dtype), pairing)
            # An overflow under loss scaling may cost a step, but must not poison Adam's state.
            grads = [g.nan_to_num_(0, 0, 0).contiguous() for g in torch.autograd.grad(loss, values)]
            adam_step(values, grads, means, squares, steps, self.lr)
        for part in parts:
            part.steps += self.steps

    def _migrate(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        saved = state.get(prefix + "outer.0.value")
        if not self.numbers and saved is not None and len(saved) == self.pairs.total():
            self._number_the_pairs()  # Format 1 had a row for each pair, however many.
            for tensor in self.outer.state_dict(keep_vars=True).values():
                tensor.data = tensor.new_empty(saved.shape) if tensor.dim() else tensor.data


def _zeros(x: Tensor) -> tuple[Tensor, Tensor]:
    """A loss of zero that can be backpropagated, even where x cannot, and a distance of zero."""
    zero = x[:0].sum()
    idle = torch.zeros_like(zero, requires_grad=torch.is_grad_enabled())
    return zero if zero.requires_grad else zero + idle, zero.detach()


class OwnCritics(nn.Module):
    """The caller's network, with one output for each pair."""

    def __init__(self, network: nn.Module, pairs: Pairs, slope: Slope) -> None:
        super().__init__()
        if any(isinstance(layer, _BATCH_NORMS) for layer in network.modules()):
            raise ValueError(
                "the discriminator has batch normalisation, under which a sample's score depends "
                "on the others and its slope means nothing; use LayerNorm or none"
            )
        self.network, self.slope, self.pairs = network, slope, pairs
        if slope.lipschitz == "spectral":
            for layer in list(network.modules()):
                if isinstance(layer, nn.Linear):
                    nn.utils.parametrizations.spectral_norm(layer)

    def forward(self, x: Tensor, member: Tensor) -> tuple[Tensor, Tensor]:
        if not len(x):
            return _zeros(x)
        slope, ends = self.slope, self.pairs.places(range(self.pairs.domains), x)
        if slope.lipschitz == "clip":
            _clipped(list(self.network.parameters()), slope.clip, True)

        def scores(x: Tensor) -> Tensor:
            return score(self.network, x, (len(ends),))

        share, present = shares(member), member.any(0)[ends].all(1)
        distance = (scores(x) * (share[:, ends[:, 0]] - share[:, ends[:, 1]]) * present).sum()
        if not slope.penalty_weight:
            return -distance, distance.detach()

        pairing = Pairing(member, ends, len(x), slope.penalty_weight, slope.two_sided, True)
        rows = draw(pairing, torch.rand(2, len(x), device=x.device, dtype=x.dtype))
        pair, partner, weights = partners(rows, pairing)
        between = torch.lerp(x.detach(), x.detach()[partner], rows.mix[:, None])
        slopes = torch.func.grad(lambda x: scores(x).gather(1, pair[:, None]).sum())(between)
        penalty = (slope_penalty(slopes, slope.two_sided) * weights).sum()
        return slope.penalty_weight * penalty - distance, distance.detach()
