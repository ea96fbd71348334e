"""The order in which recurrent layers visit real tokens. `csrc/recurrent.h` describes it."""

import torch
from torch import Tensor

from adversharing.ops import native


class Packing:
    """Moves `[batch, time, dim]` to and from `[real tokens, dim]`. On a GPU, making one syncs."""

    def __init__(self, x: Tensor, mask: Tensor | None) -> None:
        self.batch, self.time = batch, time = x.shape[:2]
        sizes = {
            "order": batch,
            "lengths": batch,
            "offsets": time + 1,
            "tokens": batch * time,
            "slots": batch * time,
        }
        plan = torch.empty(sum(sizes.values()), dtype=torch.int64, device=native.CPU)
        mask = None if mask is None else mask.cpu().contiguous()

        def parts(whole: Tensor) -> dict[str, Tensor]:
            return dict(zip(sizes, whole.split_with_sizes(list(sizes.values())), strict=True))

        def addresses(device: torch.device) -> dict[str, int]:
            buffers = {name: (self.parts[name], torch.int64, (n,)) for name, n in sizes.items()}
            return native.describe(device, batch=batch, time=time, **buffers)

        self.parts = parts(plan)
        self.fields = addresses(native.CPU)
        source = native.describe(native.CPU, mask=(mask, torch.bool, (batch, time)))
        native.run("RecurrentPlan", native.CPU, self.fields | source)
        self.offsets: list[int] = self.parts["offsets"].tolist()
        self.count = self.offsets[-1]
        self.steps = self.offsets.index(self.count)
        if not x.is_cpu:
            self.parts = parts(plan.to(x.device))
            self.fields = addresses(x.device)

    def alive(self, step: int) -> int:
        """How many rows have a token at this step."""
        return self.offsets[step + 1] - self.offsets[step]

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.parts["tokens"][: self.count])

    def unpack(self, rows: Tensor) -> Tensor:
        """`rows` has one more row than there are real tokens, which fills the padding."""
        return rows.index_select(0, self.parts["slots"]).view(self.batch, self.time, rows.shape[1])
