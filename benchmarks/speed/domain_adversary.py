"""`DomainAdversary`'s default objective on three whole distributions, forward and backward."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

import adversharing as ash
from benchmarks.speed import shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients

_DOMAINS = 3


def _plain(x: Tensor, domain: Tensor, mask: Tensor | None, network: nn.Module) -> Tensor:
    """Confusion plus MMD. It takes for granted that every domain has two samples."""
    if mask is not None:
        x = torch.bmm((mask / mask.sum(1, keepdim=True))[:, None], x)[:, 0]
    variance, mean = torch.var_mean(x, 0, correction=0)
    z = (x - mean) * (variance + 0.01 * variance.mean() + 1e-12).rsqrt()
    member = one_hot(domain, _DOMAINS).float()
    counts = member.sum(0)
    frozen = {name: parameter.detach() for name, parameter in network.named_parameters()}
    fooled = torch.func.functional_call(network, frozen, z).log_softmax(1).mean(1)
    losses = cross_entropy(network(z.detach()), domain, reduction="none") - fooled
    confusion = losses @ (1 / counts)[domain] / _DOMAINS - math.log(_DOMAINS)

    squares = z.square().sum(1)
    first = torch.exp((2 * z @ z.T - squares[:, None] - squares) / (4 * x.shape[1]))
    second = first.square()
    fourth = second.square()
    totals = member.T @ (first + second + fourth + fourth.square()) @ member / 4 - counts.diag()
    means = totals / (counts[:, None] * counts - counts.diag())
    return confusion + (_DOMAINS * means.trace() - means.sum()) / math.comb(_DOMAINS, 2)


def cases(setup: Setup) -> Iterator[Case]:
    ways: dict[str, Any] = {"eager": _plain}
    if not setup.quick:
        ways["torch.compile"] = torch.compile(_plain, dynamic=True)
    sizes = [(32, 16), (64, 768), (256, 128), (128, 384), (2000, 64)]
    for batch, dim in sizes[: 2 if setup.quick else None]:
        size = round(batch * setup.rng.uniform(0.8, 1.25))
        x = torch.randn(size, dim, device=setup.device, requires_grad=True)
        yield _case(setup, "vectors", f"{size}x{dim}", x, None, ways)
    for shape in shapes.ragged(setup)[: 1 if setup.quick else 5]:
        yield _case(setup, "sequences", str(shape), shape.features(), shape.mask, ways)


def _case(
    setup: Setup, kind: str, shape: str, x: Tensor, mask: Tensor | None, ways: dict[str, Any]
) -> Case:
    batch, dim = len(x), x.shape[-1]
    domain = torch.randperm(batch, device=setup.device) % _DOMAINS
    ours: Any = ash.DomainAdversary(dim, _DOMAINS, align="distributions", bound=None)
    ours.to(setup.device)
    network = nn.Sequential(ours.objectives[0].hidden, nn.ReLU(), ours.objectives[0].output)
    losses = {OURS: lambda: ours(x, domain, mask).loss}
    losses |= {name: partial(way, x, domain, mask, network) for name, way in ways.items()}
    inputs, upstream = [x, *network.parameters()], x.new_ones(())
    return Case(
        f"DomainAdversary's loss, {kind}",
        shape,
        {name: gradients(loss, inputs, upstream) for name, loss in losses.items()},
        operations=2 * batch * dim * (3 * 128 + 2 * batch),
        traffic=0 if mask is None else int(mask.sum()) * dim * x.element_size() + x.nbytes,
    )
