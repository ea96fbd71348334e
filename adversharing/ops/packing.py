"""The order in which recurrent layers visit real tokens. `csrc/recurrent.h` describes it."""

import torch
from torch import Tensor

from adversharing.ops import native


class Packing:
    """Where each real token of a `[batch, time]` layout goes. On a GPU, making one syncs."""

    def __init__(self, batch: int, time: int, mask: Tensor | None, device: torch.device) -> None:
        self.batch, self.time = batch, time
        size, self._starts = batch * time, {"offsets": 0, "order": time + 1}
        self._starts["lengths"] = time + 1 + batch
        self._starts["tokens"] = time + 1 + 2 * batch
        self._starts["slots"] = time + 1 + 2 * batch + size
        self._plan = torch.empty(self._starts["slots"] + size, dtype=torch.int64, device=native.CPU)
        self._locate()
        mask = None if mask is None else mask.cpu().contiguous()
        self.fields["mask"] = native.address("mask", (mask, torch.bool, (batch, time)), native.CPU)
        native.run("RecurrentPlan", native.CPU, self.fields)
        self.offsets: list[int] = self._plan[: time + 1].tolist()
        self.count = self.offsets[-1]
        self.steps = self.offsets.index(self.count)
        if device.type != "cpu":
            self._plan = self._plan.to(device)
            self._locate()

    def _locate(self) -> None:
        first = self._plan.data_ptr()
        self.fields = {name: first + 8 * start for name, start in self._starts.items()}
        self.fields["batch"], self.fields["time"] = self.batch, self.time

    def part(self, name: str, size: int) -> Tensor:
        """The beginning of one of the plan's arrays."""
        return self._plan[self._starts[name] : self._starts[name] + size]

    def alive(self, step: int) -> int:
        """How many rows have a token at this step."""
        return self.offsets[step + 1] - self.offsets[step]

    def tokens(self) -> Tensor:
        """Each packed token's place in the flattened layout."""
        return self.part("tokens", self.count)

    def slots(self) -> Tensor:
        """The inverse, which sends padding to one past the last real token."""
        return self.part("slots", self.batch * self.time)
