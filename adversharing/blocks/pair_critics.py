"""One-hidden-layer critics for pairs of domains, evaluated together."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Layers(NamedTuple):
    """Critic p is `outer[p] · relu(inner[p] x + bias[p])`. A last bias would cancel out."""

    inner: Tensor
    """`[pairs, hidden, dim]`, or `[1, hidden, dim]` for a trunk that all pairs share."""
    bias: Tensor
    outer: Tensor
    """`[pairs, hidden]`."""


class Draw(NamedTuple):
    """A batch arranged by domain, in random order."""

    member: Tensor
    """`[batch, domains]`."""
    counts: Tensor
    table: Tensor
    """`[domains, width]`: each domain's samples, repeated until the row is full."""
    mix: Tensor
    """`[batch]`: for each sample, how far towards its partner the slope is measured."""


def draw(member: Tensor, width: int) -> Draw:
    """`width` is at least the largest domain's count."""
    batch, domains = member.shape
    noise = torch.rand(2, batch, device=member.device)
    counts = member.sum(0).long()
    domain = torch.where(member.sum(1) > 0, member.argmax(1), domains)
    order = (domain + noise[0] / 2).argsort()
    within = torch.arange(width, device=member.device) % counts.clamp(min=1)[:, None]
    places = ((counts.cumsum(0) - counts)[:, None] + within).clamp(max=batch - 1)
    return Draw(member, counts, order[places], noise[1].to(member.dtype))


def _excess(layers: Layers, outer: Tensor, active: Tensor, two_sided: bool) -> Tensor:
    """`(‖slope‖ - 1)²` at points whose hidden units are `active`.

    A ReLU network's slope is `(active * outer) @ inner`, so no second backward pass is needed.
    """
    excess = torch.linalg.vector_norm((active * outer) @ layers.inner, dim=-1) - 1
    return (excess if two_sided else excess.relu()).square()


def separate(
    layers: Layers, x: Tensor, rows: Draw, pairs: Tensor, penalty: bool, two_sided: bool
) -> tuple[Tensor, Tensor | None]:
    """The sums of distances and of penalties over `[pairs, 2]`, each with a critic of its own."""
    counts, table = rows.counts[pairs], rows.table[pairs]
    present = (counts > 0).all(1, keepdim=True)
    slot = torch.arange(table.shape[2], device=x.device)
    inputs = x.index_select(0, table.flatten()).view(len(pairs), -1, x.shape[1])
    before = inputs @ layers.inner.mT + layers.bias[:, None]

    share = ((slot < counts[..., None]) & present[..., None]).to(x.dtype) / counts.clamp(min=1)[
        ..., None
    ]
    signed = torch.cat([share[:, 0], -share[:, 1]], 1)
    distance = ((signed[:, None] @ before.relu())[:, 0] * layers.outer).sum()
    if not penalty:
        return distance, None

    # The first layer is linear: its value at an interpolate is the interpolate of its values.
    first, second = before.detach().unflatten(1, (2, -1)).unbind(1)
    mix = rows.mix[torch.where(counts[:, :1] >= counts[:, 1:], table[:, 0], table[:, 1])]
    active = torch.lerp(first, second, mix[..., None]) > 0
    points = counts.amax(1, keepdim=True)
    weights = ((slot < points) & present).to(x.dtype) / points.clamp(min=1)
    return distance, (_excess(layers, layers.outer[:, None], active, two_sided) * weights).sum()


def shared(
    layers: Layers, x: Tensor, rows: Draw, pairs: Tensor, penalty: bool, two_sided: bool
) -> tuple[Tensor, Tensor | None]:
    """The same with one trunk: each sample passes through it once, however many pairs there are."""
    (batch, domains), (first, second) = rows.member.shape, pairs.unbind(1)
    present = (rows.counts[pairs] > 0).all(1)
    before = x @ layers.inner[0].T + layers.bias
    share = rows.member / rows.counts.clamp(min=1)
    means = share.T @ before.relu()
    gaps = means.index_select(0, first) - means.index_select(0, second)
    distance = (gaps * layers.outer * present[:, None]).sum()
    if not penalty:
        return distance, None

    # Each sample measures one random pair that it is part of; the weights make the sum unbiased.
    numbers = torch.where(present, torch.arange(len(pairs), device=x.device), -1)
    pair_of = pairs.new_full((domains, domains), -1)
    pair_of = pair_of.index_put((first, second), numbers).index_put((second, first), numbers)
    options = pair_of[rows.member.argmax(1)]
    noise = torch.rand(batch, domains + 1, device=x.device)
    other = torch.where(options >= 0, noise[:, 1:], -1).argmax(1)
    partner = rows.table[
        other, (noise[:, 0] * rows.counts[other]).long().clamp(max=rows.table.shape[1] - 1)
    ]
    active = torch.lerp(before.detach(), before.detach()[partner], rows.mix[:, None]) > 0
    outer = layers.outer.index_select(0, options.gather(1, other[:, None])[:, 0].clamp(min=0))
    weights = share.sum(1) * (options >= 0).sum(1) / 2
    return distance, (_excess(layers, outer[None], active[None], two_sided)[0] * weights).sum()


def spectrally_normalised(layers: Layers, directions: Sequence[Tensor], update: bool) -> Layers:
    """Divides each layer by its largest singular value, from one more power iteration."""
    unit, inner = torch.nn.functional.normalize, layers.inner.detach()
    right = unit(torch.stack(list(directions)).to(inner.dtype)[:, None] @ inner, dim=-1)
    left = unit(right @ inner.mT, dim=-1)
    if update:
        for direction, value in zip(directions, left[:, 0], strict=True):
            direction.copy_(value)
    largest = ((left @ layers.inner) * right).sum(-1, keepdim=True).clamp(min=1e-12)
    return Layers(layers.inner / largest, layers.bias, unit(layers.outer, dim=-1))
