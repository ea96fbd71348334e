"""Turns the names or indices of domains, rows and columns into checked indices."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing.ops.registry import define

Choice = Tensor | Sequence[str] | Sequence[int] | str | int
"""One name or index per sample, or one for the whole batch."""


def attribute_name(name: str) -> str:
    """A distinct module attribute for any string: `ModuleDict` refuses `to`, `type` and `en.US`."""
    return "for_" + re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}_", name)


def _check_indices(index: Tensor, count: int, known: str) -> Tensor:
    # Reading the answer would break a CUDA graph's capture.
    if index.numel() and not (index.is_cuda and torch.cuda.is_current_stream_capturing()):
        for extreme in map(int, index.aminmax()):
            if not 0 <= extreme < count:
                raise ValueError(f"the index {extreme} is out of range; {known}")
    return index.clone(memory_format=torch.contiguous_format)


checked_indices = define(
    "checked_indices(Tensor index, int count, str known) -> Tensor",
    _check_indices,
    lambda index, count, known: index.new_empty(index.shape),
)


class Names:
    """An ordered set of names. Made from a count, it has only the indices."""

    def __init__(self, names: int | Sequence[str], noun: str) -> None:
        self.noun, self.named = noun, not isinstance(names, int)
        self.names = [str(i) for i in range(names)] if isinstance(names, int) else list(names)
        if isinstance(names, str) or not all(isinstance(name, str) for name in self.names):
            raise TypeError(f"the {noun}s are {names!r}; expected a list of strings")
        self.positions = {name: i for i, name in enumerate(self.names)}
        if len(self.positions) != len(self.names):
            raise ValueError(f"the {noun}s {self.names} repeat a name; expected distinct names")
        listed = f"{self.names}, indexed from 0" if self.named else f"0 to {len(self.names) - 1}"
        self.known = f"the known {noun}s are {listed}"

    def __len__(self) -> int:
        return len(self.names)

    def position(self, key: str | int) -> int:
        if isinstance(key, str):
            if key in self.positions:
                return self.positions[key]
        elif key in range(len(self.names)):
            return int(key)
        raise ValueError(f"unknown {self.noun} {key!r}; {self.known}")

    def indices(self, choice: Choice, batch: int, device: torch.device) -> Tensor:
        """`[batch]` int64 indices on the device."""
        if isinstance(choice, str | int):
            return torch.full((batch,), self.position(choice), dtype=torch.int64, device=device)
        if not isinstance(choice, Tensor):
            index = torch.tensor(
                [self.position(key) for key in choice], dtype=torch.int64, device="cpu"
            )
        elif choice.is_floating_point():
            raise TypeError(f"{self.noun} is {choice.dtype}; expected integer indices, or names")
        else:
            index = checked_indices(choice.long(), len(self.names), self.known)
        if index.dim() == 0:
            index = index.expand(batch)
        if index.shape != (batch,):
            raise ValueError(
                f"{self.noun} has shape {list(index.shape)}; expected one per sample, [{batch}]"
            )
        return index.to(device)
