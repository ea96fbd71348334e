"""`reverse_gradient`, forward and backward, beside the packages that offer it."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import adversharing as ash
from benchmarks.speed import shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients

_SCALE = 0.5


def _layers() -> dict[str, Callable[[Tensor], Tensor]]:
    layers: dict[str, Callable[[Tensor], Tensor]] = {OURS: ash.GradientReversal(_SCALE)}
    if importlib.util.find_spec("pytorch_revgrad"):
        from pytorch_revgrad import RevGrad

        layers["pytorch-revgrad"] = RevGrad(_SCALE)
    if importlib.util.find_spec("skada"):
        from skada.deep.modules import GradientReversalLayer

        layers["skada"] = lambda x: GradientReversalLayer.apply(x, _SCALE)
    return layers


def cases(setup: Setup) -> Iterator[Case]:
    layers = _layers()
    for shape in shapes.unpadded(setup):
        x = shape.features()
        upstream = torch.randn_like(x)
        yield Case(
            "reverse_gradient",
            str(shape),
            {name: gradients(partial(layer, x), [x], upstream) for name, layer in layers.items()},
            traffic=2 * x.nbytes,
        )

        pool = ash.AttentionSum(shape.width, project=False).to(x.device)
        upstream = torch.randn_like(x[:, 0]).contiguous()
        fused = gradients(partial(pool, x, reverse=1.0), [x], upstream)
        unreversed = gradients(partial(pool, x), [x], -upstream)
        yield Case("fused reversal", str(shape), {OURS: fused, "no reversal": unreversed})
