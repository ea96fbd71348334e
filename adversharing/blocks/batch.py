"""Checks what a block is called with, and lays it out as samples."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from adversharing._runtime.checks import check_floating, check_sequence, checked_range
from adversharing._runtime.native import CPU, accumulator
from adversharing._runtime.private import is_eager
from adversharing._runtime.transfers import upload
from adversharing.blocks.names import Choice, Names


class Batch(NamedTuple):
    """Everything but the features. With `per_position`, each position is a sample."""

    shape: tuple[int, ...]
    """The samples as the caller has them: `[batch]`, or `[batch, *positions]`."""
    mask: Tensor | None
    """`[samples, time]`."""
    domain: Tensor
    """`[samples]`, and -1 for a sample that does not count."""
    weights: Tensor | None
    condition: Tensor | None
    is_complete: bool = False
    """Whether the host knows that every domain is present, which spares a GPU some launches."""

    def lay_out(self, features: Tensor) -> Tensor:
        """`[samples, dim]` or `[samples, time, dim]`."""
        x = _channels_last(features)
        return x.flatten(0, 1) if len(self.shape) > 1 else x

    def classes(self) -> Tensor | None:
        """Each sample's likeliest class, and -1 where it is unknown."""
        condition = self.condition
        if condition is None or condition.dim() == 1:
            return condition
        return torch.where(condition.any(1), condition.argmax(1), -1)


def _channels_last(features: Tensor) -> Tensor:
    return features.flatten(2).mT if features.dim() > 3 else features


def read_batch(
    features: Tensor,
    dim: int,
    domains: Names,
    domain: Choice | None,
    mask: Tensor | None,
    sample_weight: Tensor | None,
    condition: Tensor | None,
    *,
    per_position: bool = False,
) -> Batch:
    """The arguments are those of `Adversary.forward`."""
    is_image = features.dim() > 3
    if features.dim() < 2 or features.shape[1 if is_image else -1] != dim:
        raise ValueError(
            f"features have shape {list(features.shape)}; expected [batch, {dim}], "
            f"[batch, time, {dim}] or [batch, {dim}, height, width]"
        )
    check_floating(features, "features")
    size, device = features.shape[0], features.device
    positions = tuple(features.shape[2:] if is_image else features.shape[1:-1])
    if is_image and isinstance(mask, Tensor) and mask.shape[1:] == positions:
        mask = mask.flatten(1)
    given = mask
    if positions:
        mask = check_sequence(_channels_last(features), mask)
    elif mask is not None:  # It still says which samples are empty.
        time = mask.shape[-1] if mask.dim() else 1
        mask = check_sequence(features[:, None].expand(-1, time, -1), mask)
    shape = (size, *positions) if per_position else (size,)

    def per_sample(values: Tensor, name: str, kind: str, extra: int = 0) -> Tensor:
        """One value, or one row of `extra` dimensions, for each sample or position."""
        own = tuple(values.shape[: values.dim() - extra])
        if own != shape and own != (size,):
            forms = f"[{size}]" if len(shape) == 1 else f"[{size}] or {list(shape)}"
            raise ValueError(
                f"{name} is {values.dtype} {list(values.shape)}; expected {forms} {kind}"
            )
        if own != shape:
            values = values.repeat_interleave(math.prod(positions), 0)
        return upload(values.detach().flatten(0, values.dim() - extra - 1), device)

    on_host = features.is_cuda and not (isinstance(domain, Tensor) and domain.is_cuda)
    index = domains.indices(domain, size, CPU if on_host else device, may_be_unknown=True)
    is_complete = False
    if on_host and sample_weight is None and is_eager(features) and (given is None or given.is_cpu):
        real = index if given is None else index[given.any(1)]
        is_complete = len({*real.tolist(), -1}) > len(domains)
    index = upload(index, device)
    if len(shape) > 1:
        index, mask = per_sample(index, "domain", ""), None if mask is None else mask.reshape(-1, 1)
    if mask is not None:
        index = torch.where(mask.any(1), index, -1)
    weights = None
    if sample_weight is not None:
        weights = per_sample(torch.as_tensor(sample_weight), "sample_weight", "weights")
        weights = weights.to(accumulator(features.dtype))
        weights = checked_range(weights, 1e38, "sample_weight", "finite weights of at least 0")
        index = torch.where(weights > 0, index, -1)
    if condition is not None:
        soft, kind = (
            condition.is_floating_point(),
            "integer labels, or as many rows of probabilities",
        )
        condition = per_sample(condition, "condition", kind, int(soft))
        if soft:
            wanted = "probabilities from 0 to 1; take the softmax of logits"
            condition = checked_range(condition, 1.01, "condition", wanted)
        else:
            condition = condition.long().clamp(min=-1)
    return Batch(shape, mask, index, weights, condition, is_complete)
