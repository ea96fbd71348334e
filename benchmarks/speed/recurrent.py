"""`BiLSTM`, forward and backward, with an output as wide as its input."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from torch import nn

import adversharing as ash
from adversharing.ops.recurrent import cudnn
from benchmarks.speed import plain, shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients
from benchmarks.speed.timing import Work


def cases(setup: Setup) -> Iterator[Case]:
    for shape in shapes.ragged(setup):
        for dtype in setup.dtypes[: 1 if setup.quick else None]:
            yield _case(shape, dtype)
    for shape in shapes.unpadded(setup):
        yield _case(shape, torch.float32)
    if setup.device.type == "cuda":
        yield from _scans(setup)


def _scans(setup: Setup) -> Iterator[Case]:
    """The scan even where a layer would pick cuDNN, which shows where it should switch."""
    with patch.object(cudnn, "_MOST_WEIGHTS", math.inf):
        for batch, hidden in [(64, 128), (64, 200), (64, 256), (64, 384), (2048, 128)]:
            mask = shapes.mask_of(shapes.lengths(setup.rng, batch, shapes.UTTERANCES), setup.device)
            case = _case(shapes.Shape(mask, 2 * hidden), torch.float32)
            yield replace(case, work="BiLSTM, always on the scan")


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
