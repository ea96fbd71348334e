"""Lets a call that holds only some of the domains be compared with the calls before it."""

import torch
from torch import Tensor

from adversharing.blocks.buffers import Zeroed
from adversharing.ops.adaptation.rows import Rows, spread_over

_ROWS, _MOST_SLOTS = 64, 4  # The calls that begin with one domain share a slot of these rows.
_LIFETIME = 64  # calls, after which a row says too little about the encoder of the day


class RecentRows(Zeroed):
    x: Tensor
    weights: Tensor
    tags: Tensor
    """`[rows, 3]`: each row's domain, its class, and the last call in which it counts."""
    calls: Tensor
    written: Tensor

    def __init__(self, dim: int, domains: int) -> None:
        size = _ROWS * min(domains, _MOST_SLOTS)
        super().__init__(
            x=torch.zeros(size, dim),
            weights=torch.zeros(size),
            tags=torch.zeros(size, 3, dtype=torch.int64),
            calls=torch.zeros((), dtype=torch.int64),
            written=torch.zeros((), dtype=torch.int64),
        )

    def tick(self) -> None:
        self.calls.add_(1)

    def forward(self, rows: Rows, present: Tensor, wanted: Tensor) -> Rows:
        """Appends the rows that are held, and keeps some of these for later.

        Args:
            rows: The call's own.
            present: `[domains]`: the domains that it holds, whose earlier rows do not count.
            wanted: A 0-d flag. If it is false, no earlier row counts and none is kept.
        """
        domain, classes, last_call = self.tags.unbind(1)
        absent = ~present[domain.clamp(0, len(present) - 1)]
        counts = wanted & absent & (last_call > self.calls)
        joined = Rows(
            torch.cat([rows.x, self.x.to(rows.x.dtype)]),
            torch.cat([rows.domain, torch.where(counts, domain, -1)]),
            torch.cat([rows.weights_or_ones(), self.weights.to(rows.x.dtype)]),
            None if rows.classes is None else torch.cat([rows.classes, classes]),
        )
        if len(rows.x):
            self._keep(rows, present, wanted)
        return joined

    @torch.no_grad()
    def _keep(self, rows: Rows, present: Tensor, wanted: Tensor) -> None:
        picked = spread_over(rows.domain >= 0, _ROWS)
        x, domain, calls, written = rows.x[picked], rows.domain[picked], self.calls, self.written
        classes = torch.full_like(domain, -1) if rows.classes is None else rows.classes[picked]
        slot = present.to(torch.uint8).argmax() % (len(self.x) // _ROWS)
        places = slot * _ROWS + (written + torch.arange(len(x), device=x.device)) % _ROWS
        kept = wanted & (domain >= 0) & x.to(self.x.dtype).isfinite().all(1)
        for buffer, new in (
            (self.x, x),
            (self.weights, rows.weights_or_ones()[picked]),
            (self.tags, torch.stack([domain, classes, (calls + _LIFETIME).expand_as(domain)], 1)),
        ):
            flags = kept[:, None] if new.dim() == 2 else kept
            buffer.index_copy_(0, places, torch.where(flags, new.to(buffer.dtype), buffer[places]))
        written.add_(kept.sum())
