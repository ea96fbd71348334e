"""One-hidden-layer critics for pairs of domains, evaluated together."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adversharing._runtime.checks import full_precision
from adversharing.ops.losses.fused import Outputs, fused_loss
from adversharing.ops.losses.standardise import shares


class Layers(NamedTuple):
    """Critic p is `outer[p] · relu(inner[p] x + bias[p])`. A last bias would cancel out."""

    inner: Tensor
    """`[pairs, hidden, dim]`, or `[1, hidden, dim]` for a trunk that all pairs share."""
    bias: Tensor
    outer: Tensor
    """`[pairs, hidden]`; or `[domains, hidden]`, where a pair's is the difference of its two."""


class Pairing(NamedTuple):
    """A batch's domains, and what is asked of their critics."""

    member: Tensor
    """`[batch, domains]`: each sample's weight at its domain."""
    pairs: Tensor
    """`[pairs, 2]`."""
    width: int
    """At least the largest domain's count."""
    penalty_weight: float
    two_sided: bool
    shared: bool
    by_domain: bool = False
    """Whether the shared trunk's `outer` has a row for each domain, and not for each pair."""


class Draw(NamedTuple):
    """A batch arranged by domain, in random order."""

    counts: Tensor
    table: Tensor
    """`[domains, width]`: each domain's samples, repeated until the row is full."""
    mix: Tensor
    """`[batch]`: for each sample, how far towards its partner the slope is measured."""


def criticise(x: Tensor, critics: Sequence[Tensor], pairing: Pairing) -> Outputs:
    """Returns `penalty_weight * penalty - distance` and the distance, both summed over pairs.

    `critics` holds each trunk's `inner`, then each one's `bias`, then each one's `outer`.
    """
    noise = torch.rand(2, x.shape[0], device=x.device, dtype=x.dtype)

    def plain(x: Tensor, *critics: Tensor) -> Outputs:
        return reference(x, critics, pairing, noise)

    if pairing.shared:
        return plain(x, *critics)
    return fused_loss(
        "PairCritics",
        plain,
        x,
        critics,
        pairing.member,
        {"distance": ()},
        pairs=pairing.pairs,
        noise=noise,
        penalty_weight=pairing.penalty_weight,
        two_sided=pairing.two_sided,
    )


def reference(x: Tensor, critics: Sequence[Tensor], pairing: Pairing, noise: Tensor) -> Outputs:
    """The specification. `noise` is uniform, `[2, batch]`."""
    evaluate = _shared if pairing.shared else _separate
    with full_precision(x):
        distance, penalty = evaluate(_stacked(critics), x, draw(pairing, noise), pairing)
    return -distance if penalty is None else pairing.penalty_weight * penalty - distance, distance


def _stacked(critics: Sequence[Tensor]) -> Layers:
    n = len(critics) // 3
    inner, bias, outer = (torch.stack(list(critics[i * n : (i + 1) * n])) for i in range(3))
    return Layers(inner, bias, outer.flatten(0, 1))


def draw(pairing: Pairing, noise: Tensor) -> Draw:
    member = pairing.member
    (batch, domains), counts = member.shape, (member > 0).sum(0)
    domain = torch.where(member.sum(1) > 0, member.argmax(1), domains)
    order = (domain + noise[0] / 2).argsort()
    within = torch.arange(pairing.width, device=member.device) % counts.clamp(min=1)[:, None]
    places = ((counts.cumsum(0) - counts)[:, None] + within).clamp(max=batch - 1)
    return Draw(counts, order[places], noise[1])


def _excess(layers: Layers, outer: Tensor, active: Tensor, two_sided: bool) -> Tensor:
    """The penalty at points whose hidden units are `active`.

    A ReLU network's slope is `(active * outer) @ inner`, so no second backward pass is needed.
    """
    return slope_penalty((active * outer) @ layers.inner, two_sided)


def slope_penalty(slopes: Tensor, two_sided: bool) -> Tensor:
    """`(‖slope‖ - 1)²` for each row."""
    excess = torch.linalg.vector_norm(slopes, dim=-1) - 1
    return (excess if two_sided else excess.relu()).square()


def _separate(
    layers: Layers, x: Tensor, rows: Draw, pairing: Pairing
) -> tuple[Tensor, Tensor | None]:
    """The sums of distances and of penalties over pairs that each have a critic of its own."""
    pairs, two_sided = pairing.pairs, pairing.two_sided
    counts, table = rows.counts[pairs], rows.table[pairs]
    present = (counts > 0).all(1, keepdim=True)
    slot = torch.arange(table.shape[2], device=x.device)
    inputs = x.index_select(0, table.flatten()).view(len(pairs), -1, x.shape[1])
    before = inputs @ layers.inner.mT + layers.bias[:, None]

    share = shares(pairing.member).sum(1)[table] * ((slot < counts[..., None]) & present[..., None])
    signed = torch.cat([share[:, 0], -share[:, 1]], 1)
    distance = ((signed[:, None] @ before.relu())[:, 0] * layers.outer).sum()
    if not pairing.penalty_weight:
        return distance, None

    # The first layer is linear: its value at an interpolate is the interpolate of its values.
    first, second = before.detach().unflatten(1, (2, -1)).unbind(1)
    mix = rows.mix[torch.where(counts[:, :1] >= counts[:, 1:], table[:, 0], table[:, 1])]
    active = torch.lerp(first, second, mix[..., None]) > 0
    points = counts.amax(1, keepdim=True)
    weights = ((slot < points) & present).to(x.dtype) / points.clamp(min=1)
    return distance, (_excess(layers, layers.outer[:, None], active, two_sided) * weights).sum()


def _shared(
    layers: Layers, x: Tensor, rows: Draw, pairing: Pairing
) -> tuple[Tensor, Tensor | None]:
    """The same with one trunk: each sample passes through it once, however many pairs there are."""
    before = x @ layers.inner[0].T + layers.bias
    means, (first, second) = shares(pairing.member).T @ before.relu(), pairing.pairs.unbind(1)
    if pairing.by_domain:
        scores = means @ layers.outer.T
        gaps = scores.diagonal()[:, None] + scores.diagonal() - scores - scores.T
        gaps = gaps.flatten().index_select(0, first * len(means) + second)
    else:
        gaps = (means.index_select(0, first) - means.index_select(0, second)) * layers.outer
        gaps = gaps.sum(1)
    distance = (gaps * (rows.counts[pairing.pairs] > 0).all(1)).sum()
    if not pairing.penalty_weight:
        return distance, None

    pair, partner, weights = partners(rows, pairing)
    active = torch.lerp(before.detach(), before.detach()[partner], rows.mix[:, None]) > 0
    if pairing.by_domain:
        outer = layers.outer.index_select(0, first[pair]) - layers.outer.index_select(
            0, second[pair]
        )
    else:
        outer = layers.outer.index_select(0, pair)
    excess = _excess(layers, outer[None], active[None], pairing.two_sided)[0]
    return distance, (excess * weights).sum()


def partners(rows: Draw, pairing: Pairing) -> tuple[Tensor, Tensor, Tensor]:
    """For each sample: a random pair that it is part of, and a sample of that pair's other domain.

    The third result weighs what is measured between the two, for an unbiased sum over all pairs.
    """
    member, pairs = pairing.member, pairing.pairs
    (batch, domains), (first, second) = member.shape, pairs.unbind(1)
    present = (rows.counts[pairs] > 0).all(1)
    numbers = torch.where(present, torch.arange(len(pairs), device=pairs.device), -1)
    pair_of = pairs.new_full((domains, domains), -1)
    pair_of = pair_of.index_put((first, second), numbers).index_put((second, first), numbers)
    options = pair_of[member.argmax(1)]
    noise = torch.rand(batch, domains + 1, device=pairs.device)
    other = torch.where(options >= 0, noise[:, 1:], -1).argmax(1)
    place = (noise[:, 0] * rows.counts[other]).long().clamp(max=rows.table.shape[1] - 1)
    weights = shares(member.sign()).sum(1) * (options >= 0).sum(1) / 2
    return options.gather(1, other[:, None])[:, 0].clamp(min=0), rows.table[other, place], weights


def spectrally_normalised(
    critics: Sequence[Tensor], directions: Sequence[Tensor], update: bool
) -> list[Tensor]:
    """Divides each layer by its largest singular value, from one more power iteration."""
    layers, unit = _stacked(critics), torch.nn.functional.normalize
    inner = layers.inner.detach()
    with full_precision(inner):
        right = unit(torch.stack(list(directions)).to(inner.dtype)[:, None] @ inner, dim=-1)
        left = unit(right @ inner.mT, dim=-1)
        largest = ((left @ layers.inner) * right).sum(-1, keepdim=True).clamp(min=1e-12)
    if update:
        for direction, value in zip(directions, left[:, 0], strict=True):
            direction.copy_(value)
    outer = unit(layers.outer, dim=-1).unflatten(0, (len(directions), -1))
    return [*(layers.inner / largest).unbind(), *layers.bias.unbind(), *outer.unbind()]
