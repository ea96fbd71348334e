"""Argument conventions that the ops and the blocks share."""

import functools
import math

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.private import assert_later
from adversharing._runtime.registry import define, unchecked
from adversharing._runtime.transfers import upload


def check_floating(x: Tensor, name: str = "x") -> None:
    if x.dtype not in native.DTYPES:
        raise TypeError(f"{name} is {x.dtype}; expected float32, float64, bfloat16 or float16")


def check_sequence(x: Tensor, mask: Tensor | None) -> Tensor | None:
    """`check_mask`, with the mask brought to x's device."""
    mask = check_mask(x, mask)
    return mask if mask is None or x.is_cpu else upload(mask, x.device)


def check_mask(x: Tensor, mask: Tensor | None) -> Tensor | None:
    """Checks that x is `[batch, time, dim]`, and returns its mask as bool."""
    if x.dim() != 3 or x.shape[2] == 0:
        raise ValueError(f"x has shape {list(x.shape)}; expected [batch, time, dim] with dim > 0")
    check_floating(x)
    if mask is None:
        return None
    if not isinstance(mask, Tensor) or mask.is_floating_point() or mask.shape != x.shape[:2]:
        got = (
            f"{mask.dtype} {list(mask.shape)}" if isinstance(mask, Tensor) else type(mask).__name__
        )
        raise ValueError(
            f"mask is {got}; expected a bool or integer tensor [batch, time] = "
            f"{list(x.shape[:2])} that is true on real tokens"
        )
    if not mask.is_cpu and mask.device != x.device:
        raise ValueError(f"mask is on {mask.device}; expected it on {x.device}, or on the CPU")
    return mask if mask.dtype == torch.bool else mask.bool()


def check_factor(value: float, name: str) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} is {value}; expected a finite number of at least 0")
    return value


def check_rate(value: float, name: str) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} is {value}; expected it in [0, 1)")
    return value


def outlier(values: Tensor, low: float, limit: float, message: str) -> float | None:
    """A value outside `[low, limit)`, if there is one.

    On a GPU the host does not wait to find out. The device fails with the message instead, as it
    does for an embedding's index.
    """
    if values.is_meta or not values.numel():
        return None
    if values.is_cuda:
        assert_later(((values >= low) & (values < limit)).all(), message)
        return None
    return next((x for x in map(Tensor.item, values.aminmax()) if not low <= x < limit), None)


def _check_range(values: Tensor, limit: float, name: str, expected: str) -> Tensor:
    if (wrong := outlier(values, 0, limit, f"{name}: expected {expected}")) is not None:
        raise ValueError(f"{name} holds {wrong:g}; expected {expected}")
    return values.clone(memory_format=torch.contiguous_format)


checked_range = define(
    "checked_range(Tensor values, float limit, str name, str expected) -> Tensor",
    _check_range,
    lambda values, *_: values.new_empty(values.shape),
    in_onnx=unchecked,
)


def _checked_scale(scale: Tensor) -> Tensor:
    if scale.is_cpu:
        check_factor(scale.item(), "scale")
    elif scale.is_cuda:
        assert_later((scale >= 0) & scale.isfinite(), "scale must be finite and at least 0")
    return scale.clone()


_snapshot = define(
    "checked_scale(Tensor scale) -> Tensor", _checked_scale, torch.empty_like, in_onnx=unchecked
)


@functools.lru_cache(maxsize=64)
def _constant_scale(scale: float, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.full(
            (), check_factor(scale, "scale"), dtype=native.accumulator(dtype), device=native.CPU
        )


def as_scale(scale: float | Tensor, x: Tensor, plain: bool) -> Tensor:
    """A gradient's scale as a 0-d tensor beside x, which later changes to `scale` do not reach.

    `plain` is `is_plain(x)`.
    """
    if plain and x.is_cpu and not isinstance(scale, Tensor):
        return _constant_scale(scale, x.dtype)
    dtype = native.accumulator(x.dtype)
    if not isinstance(scale, Tensor):
        if not torch.compiler.is_compiling():
            return torch.full((), check_factor(scale, "scale"), dtype=dtype, device=x.device)
        # Arithmetic keeps a changing float symbolic, where torch.full would recompile for each.
        scale = torch.ones((), dtype=dtype, device=x.device) * scale
    if scale.dim() != 0:
        raise ValueError(f"scale has shape {list(scale.shape)}; expected a number or a 0-d tensor")
    return upload(_snapshot(scale.detach()).to(dtype), x.device)


def autocast_dtype(x: Tensor, weight: Tensor | None = None) -> torch.dtype | None:
    """The dtype in which autocast would multiply x by the weight, or None if it would not act."""
    if weight is not None and weight.dtype == torch.float64:
        return None
    kind = "cpu" if x.is_cpu else x.device.type
    if kind == "meta" or x.dtype == torch.float64 or not torch.is_autocast_enabled(kind):
        return None
    return torch.get_autocast_dtype(kind)


def full_precision(x: Tensor) -> torch.autocast:
    """Turns autocast off on x's device."""
    return torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False)
