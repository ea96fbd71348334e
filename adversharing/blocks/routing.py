"""Sorts a batch by encoder, and puts the results back in order."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from adversharing._runtime.native import CPU
from adversharing._runtime.private import never_compiled
from adversharing._runtime.transfers import upload
from adversharing.blocks.names import Choice, Names


class Routing:
    """Where one side of a grid sends each sample.

    Attributes:
        groups: For each encoder with samples, the names that it serves and their samples' places.
            Those of its names that are not `apart` go under one, and so need no sorting.
    """

    @never_compiled
    def __init__(
        self,
        names: Names,
        choice: Choice,
        encoder_of: Mapping[str, str],
        apart: Container[str],
        batch: int,
    ) -> None:
        self.names = names
        self.chosen: list[int] = names.indices(choice, batch, CPU).tolist()
        groups: dict[str, dict[str, list[int]]] = {}
        together: dict[str, str] = {}
        places = {}
        for index in sorted(set(self.chosen)) or [0]:
            name = names.names[index]
            encoder = encoder_of[name]
            part = name if name in apart else together.setdefault(encoder, name)
            places[index] = groups.setdefault(encoder, {}).setdefault(part, [])
        for place, index in enumerate(self.chosen):
            places[index].append(place)

        self.groups = [
            {
                name: torch.tensor(samples, dtype=torch.int64, device=CPU)
                for name, samples in group.items()
            }
            for group in groups.values()
        ]
        self.sizes = [sum(map(len, group.values())) for group in groups.values()]
        order = [
            place for group in groups.values() for samples in group.values() for place in samples
        ]
        self.permutation: tuple[Tensor, Tensor] | None = None
        if order != list(range(batch)):
            forward = torch.tensor(order, device=CPU)
            self.permutation = forward, forward.argsort()

    def split(self, x: Tensor | None) -> Sequence[Any]:
        """Each group's samples of x."""
        if x is None:
            return [None] * len(self.sizes)
        if self.permutation:
            x = _permute(x, *self.permutation)
        return x.split(self.sizes) if len(self.sizes) > 1 else [x]

    def merge(self, parts: list[Tensor]) -> Tensor:
        """Joins a result for each name in `groups`."""
        if len({part.shape[1:] for part in parts}) > 1:
            names = [name for group in self.groups for name in group]
            shapes = {name: list(part.shape[1:]) for name, part in zip(names, parts, strict=True)}
            raise ValueError(
                f"the {self.names.noun}s' outputs are shaped {shapes}; expected one shape"
            )
        joined = torch.cat(parts) if len(parts) > 1 else parts[0]
        return _permute(joined, *self.permutation[::-1]) if self.permutation else joined

    @never_compiled
    def cells(
        self, other: "Routing", wanted: Container[tuple[int, int]]
    ) -> dict[tuple[int, int], Tensor]:
        """The places of the samples in each of these cells that has any."""
        places: dict[tuple[int, int], list[int]] = {}
        for place, cell in enumerate(zip(self.chosen, other.chosen, strict=True)):
            if cell in wanted:
                places.setdefault(cell, []).append(place)
        return {cell: torch.tensor(samples, device=CPU) for cell, samples in places.items()}

    @never_compiled
    def choices(self, samples: Tensor, domains: Names) -> Tensor:
        """What these samples chose, as indices into an adversary's domains."""
        chosen = [self.chosen[place] for place in samples.tolist()]
        if domains.named:
            position = {index: domains.position(self.names.names[index]) for index in set(chosen)}
            chosen = [position[index] for index in chosen]
        return torch.tensor(chosen, dtype=torch.int64, device=CPU)


class _Permute(torch.autograd.Function):
    """`index_select` for a permutation, whose gradient is a copy too and needs no accumulation."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        return x.index_select(0, order)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.saved_tensors[0]), None, None


def _permute(x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    order = upload(order, x.device)
    if not x.requires_grad:
        return x.index_select(0, order)
    return _Permute.apply(x, order, upload(inverse, x.device))
