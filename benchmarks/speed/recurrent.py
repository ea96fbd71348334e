"""`BiLSTM`, forward and backward, with an output as wide as its input."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

import adversharing as ash
from benchmarks.speed import plain, shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients
from benchmarks.speed.timing import Work


def cases(setup: Setup) -> Iterator[Case]:
    for shape in shapes.ragged(setup):
        for dtype in setup.dtypes[: 1 if setup.quick else None]:
            yield _case(shape, dtype)
    for shape in shapes.unpadded(setup):
        yield _case(shape, torch.float32)


def _case(shape: shapes.Shape, dtype: torch.dtype) -> Case:
    x, mask, hidden = shape.features(), None if shape.mask.all() else shape.mask, shape.width // 2
    ours = ash.BiLSTM(shape.width, hidden).to(x.device)
    upstream = torch.randn(*x.shape[:2], 2 * hidden, device=x.device)

    def work(layer: nn.Module, dtype: torch.dtype) -> Work:
        inputs = [x, *layer.to(x.device).parameters()]
        return gradients(partial(layer, x, mask), inputs, upstream, dtype)

    contenders = {OURS: work(ours, dtype)}
    for name, make in plain.BILSTMS.items():
        if mask is not None or make is plain.PackedBiLSTM:
            contenders[name] = work(make(ours), torch.float32)
            if dtype != torch.float32:
                contenders[f"{name}, bf16"] = work(make(ours), dtype)
    return Case(
        f"BiLSTM, {'no padding' if mask is None else 'ragged'}, "
        + ("fp32" if dtype == torch.float32 else "bf16"),
        str(shape),
        contenders,
        dtype=dtype,
        operations=6 * int(shape.mask.sum()) * 2 * 4 * hidden * (shape.width + hidden),
    )
