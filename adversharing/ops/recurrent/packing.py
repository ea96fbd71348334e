"""The order in which recurrent layers visit real tokens. `csrc/recurrent.h` describes it."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.transfers import upload


class Distinct(NamedTuple):
    """The rows of a table that the packed tokens use."""

    rows: Tensor
    sources: Tensor
    """Each token's place in `rows`."""
    grouped: Tensor
    """The tokens, in the order of their sources."""
    starts: Tensor
    """Where each source's tokens begin in `grouped`."""


class Packing:
    """Where each real token of a `[batch, time]` layout goes.

    It is worked out on the host, which has to wait for a mask or an index that is on a GPU.
    """

    def __init__(
        self,
        batch: int,
        time: int,
        like: Tensor,
        mask: Tensor | None = None,
        sizes: Tensor | None = None,
    ) -> None:
        self.batch, self.time = batch, time
        plan = torch.empty((batch + 1) * (time + 2) - 1, dtype=torch.int64, device=native.CPU)
        mask = None if mask is None else mask.cpu().contiguous()
        sizes = None if sizes is None else sizes.contiguous()
        self.count = native.run(
            "RecurrentPlan", plan, batch=batch, time=time, mask=mask, sizes=sizes, plan=plan
        )
        self._on_host, self.plan = plan, plan if like.is_cpu else upload(plan, like.device)

    def tokens(self) -> Tensor:
        """Each packed token's place in the flattened layout."""
        return self.plan[: self.count]

    def distinct(self, index: Tensor, table_rows: int) -> Distinct:
        """`index` is `[batch, time]`, each token's row."""
        found = self._on_host.new_empty(4, self.count)
        count = native.run(
            "DistinctRows",
            found,
            batch=self.batch,
            time=self.time,
            plan=self._on_host,
            count=self.count,
            table_rows=table_rows,
            index=index.cpu().contiguous(),
            found=found,
        )
        rows, sources, grouped, starts = upload(found, self.plan.device)
        return Distinct(rows[:count], sources, grouped, starts[:count])

    def order(self) -> Tensor:
        """The row at each rank."""
        return self.plan[self.batch * self.time :][: self.batch]

    def alive(self) -> list[int]:
        """How many rows have a token at each step, up to the last that has any."""
        offsets = self._on_host[-1 - self.time :].tolist()
        return [end - start for start, end in itertools.pairwise(offsets) if end > start]
