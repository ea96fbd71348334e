"""`attention_sum`, forward and backward."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import adversharing as ash
from adversharing.functional import attention_sum
from benchmarks.speed import plain, shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients


def _ours(x: Tensor, mask: Tensor | None, *parameters: Tensor) -> Tensor:
    return attention_sum(x, *parameters, mask=mask)


def cases(setup: Setup) -> Iterator[Case]:
    ways: dict[str, Callable[..., Tensor]] = {OURS: _ours, "eager": plain.attention}
    if not setup.quick:
        torch._dynamo.config.recompile_limit = 64
        ways["torch.compile"] = torch.compile(plain.attention, dynamic=True)
    for kind, listed in (("ragged", shapes.ragged(setup)), ("large", shapes.large(setup))):
        for shape, project in itertools.product(listed, (False, True)):
            gathered = {"eager, real tokens": plain.gathered_attention}
            yield _case(kind, shape, project, ways | gathered)
    for shape in shapes.unpadded(setup):
        yield _case("no padding", shape, True, ways)


def _case(
    kind: str, shape: shapes.Shape, project: bool, ways: dict[str, Callable[..., Tensor]]
) -> Case:
    x, mask = shape.features(), None if shape.mask.all() else shape.mask
    parameters = list(ash.AttentionSum(shape.width, project=project).to(x.device).parameters())
    upstream, real = torch.randn_like(x[:, 0]), int(shape.mask.sum())
    return Case(
        f"attention_sum, {'projected' if project else 'unprojected'}, {kind}",
        str(shape),
        {
            name: gradients(partial(way, x, mask, *parameters), [x, *parameters], upstream)
            for name, way in ways.items()
        },
        operations=6 * real * shape.width**2 * project,
        traffic=2 * real * shape.width * x.element_size() + x.nbytes,
    )
