"""Turns the names or indices of domains, rows and columns into checked indices."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adversharing._runtime.checks import outlier
from adversharing._runtime.registry import define, unchecked
from adversharing._runtime.transfers import upload

Choice = Tensor | Sequence[str | int | None] | str | int
"""One name or index per sample, or one for the whole batch."""


def attribute_name(name: str) -> str:
    """A distinct module attribute for any string: `ModuleDict` refuses `to`, `type` and `en.US`."""
    return "for_" + re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}_", name)


def _check_indices(index: Tensor, count: int, known: str, may_be_unknown: bool = False) -> Tensor:
    wrong = outlier(
        index, -may_be_unknown, count, "an index of a domain or a class is out of range"
    )
    if wrong is not None:
        raise ValueError(f"the index {wrong} is out of range; {known}")
    return index.clone(memory_format=torch.contiguous_format)


checked_indices = define(
    "checked_indices(Tensor index, int count, str known, bool may_be_unknown=False) -> Tensor",
    _check_indices,
    lambda index, *_: index.new_empty(index.shape),
    in_onnx=unchecked,
)


def plain(value: Any) -> Any:
    """NumPy's scalars and arrays, pandas' columns and tensors as Python's own values."""
    return value.tolist() if hasattr(value, "tolist") else value


class Names:
    """An ordered set of names. Made from a count, it has only the indices."""

    def __init__(self, names: int | Sequence[str], noun: str) -> None:
        names = plain(names)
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

    def indices(
        self, choice: Choice | None, batch: int, device: torch.device, may_be_unknown: bool = False
    ) -> Tensor:
        """`[batch]` int64 indices on the device. If `may_be_unknown`, -1 and None give -1."""

        def position(key: Any) -> int:
            return -1 if may_be_unknown and key in (None, -1) else self.position(key)

        if not isinstance(choice, Tensor):
            choice = plain(choice)
        if choice is None or isinstance(choice, str | int):
            return torch.full((batch,), position(choice), dtype=torch.int64, device=device)
        if not isinstance(choice, Tensor):
            index = torch.tensor([position(key) for key in choice], dtype=torch.int64, device="cpu")
        elif choice.is_floating_point():
            raise TypeError(f"{self.noun} is {choice.dtype}; expected integer indices, or names")
        else:
            index = checked_indices(choice.long(), len(self.names), self.known, may_be_unknown)
        if index.dim() == 0:
            index = index.expand(batch)
        if index.shape != (batch,):
            raise ValueError(
                f"{self.noun} has shape {list(index.shape)}; expected one per sample, [{batch}]"
            )
        return upload(index, device)
