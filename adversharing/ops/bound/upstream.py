"""Finds gradient that enters the graph above a tensor, and so passes that tensor by.

An adversary that is given `torch.cat([source, target])` never sees the gradient of a head that
reads `source`. It is what arrives at `source`, less what came down by way of the concatenation.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Listener = Callable[[Tensor, bool, slice | None], None]
"""Takes such a gradient; whether only rearrangements lie between it and the tensor; and which of
the tensor's rows it is for, if that is known."""

_LEDGER, _WATCHED = "adversharing.ledger", "adversharing.watched"
_REARRANGEMENTS = (
    *("Cat", "Stack", "Split", "Unbind", "Slice", "Select", "IndexBackward", "IndexSelect"),
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Permute", "Transpose"),
    *("Alias", "Clone", "ToCopy"),
)


class _Ledger:
    """What a node was sent by the nodes that are watched."""

    def __init__(self) -> None:
        self.passed: dict[int, Tensor] = {}
        self.listeners: dict[object, tuple[Listener, bool]] = {}
        self.rows: dict[tuple[object, int], slice] = {}

    def compare(self, totals: Sequence[Tensor | None]) -> None:
        passed, self.passed = self.passed, {}
        for slot, total in enumerate(totals):
            known = passed.get(slot)
            if total is None or total.is_sparse or total is known:
                continue
            if known is not None:
                # The two were summed apart, and may differ by rounding alone.
                total = total - known
                rounding = 2 * torch.finfo(total.dtype).eps * known.abs().sum()
                total = total * (total.abs().sum() > rounding)
            for owner, (listener, near) in self.listeners.items():
                listener(total, near, self.rows.get((owner, slot)))


def _record(
    edges: list[tuple[_Ledger | None, int]], sent: Sequence[Tensor | None], _: object
) -> None:
    for (ledger, slot), grad in zip(edges, sent, strict=True):
        if ledger is not None and grad is not None:
            ledger.passed[slot] = ledger.passed[slot] + grad if slot in ledger.passed else grad


def _note_rows(
    owner: object,
    edges: list[tuple[_Ledger | None, int]],
    parts: Sequence[Tensor | None],
    whole: Sequence[Tensor | None],
) -> None:
    """The gradients that a concatenation hands back show which rows each of its inputs gave."""
    sizes = [0 if part is None else len(part) for part in parts]
    if whole[0] is not None and sum(sizes) == len(whole[0]):
        for (ledger, slot), size, end in zip(
            edges, sizes, itertools.accumulate(sizes), strict=True
        ):
            if ledger is not None:
                ledger.rows[owner, slot] = slice(end - size, end)


def _ledger(node: Any) -> _Ledger:
    if _LEDGER not in node.metadata:
        node.metadata[_LEDGER] = ledger = _Ledger()
        node.register_prehook(ledger.compare)
    return node.metadata[_LEDGER]


def watch_upstream(x: Tensor, owner: object, listener: Listener, *, whole: bool) -> None:
    """Watches the tensors that x only rearranges, or if `whole`, all that it was computed from."""
    waiting: list[tuple[Any, bool]] = [(x.grad_fn, True)]
    visited = set()
    while waiting:
        node, near = waiting.pop()
        if node is None or node in visited:
            continue
        near = near and node.name().startswith(_REARRANGEMENTS)
        if not (near or whole):
            continue
        visited.add(node)
        edges = [(None if up is None else _ledger(up), slot) for up, slot in node.next_functions]
        if edges and _WATCHED not in node.metadata:
            node.metadata[_WATCHED] = node.register_hook(functools.partial(_record, edges))
        if node.name().startswith("Cat") and len(visited) == 1:  # It made x itself.
            node.register_hook(functools.partial(_note_rows, owner, edges))
        for ledger, _ in edges:
            if ledger is not None:
                ledger.listeners[owner] = listener, near
        waiting += [(parent, near) for parent, _ in node.next_functions]
