"""The least time that the hardware allows."""

from functools import partial

import torch

from adversharing.ops.products import Product, multiply
from benchmarks.speed.harness import Work, time_in_turns


class Floor:
    """The best rates seen so far. A shared machine has slow spells, so `measure` it repeatedly."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.bandwidth = device, 0.0
        self.matrix_rates = {torch.float32: 0.0, torch.bfloat16: 0.0}

    def measure(self) -> None:
        """Large products, by torch or by our own kernel; and a copy too large for any cache."""
        size = 8192 if self.device.type == "cuda" else 1536
        for dtype, rate in self.matrix_rates.items():
            a, b, c = torch.randn(3, size, size, device=self.device).to(dtype)
            ours = partial(multiply, [Product(c, [(a, b)])], c)
            seconds = self._best(partial(torch.mm, a, b, out=c), ours)
            self.matrix_rates[dtype] = max(rate, 2 * size**3 / seconds)
        a, b = torch.ones(2, 2**26, device=self.device)
        self.bandwidth = max(self.bandwidth, 2 * a.nbytes / self._best(partial(b.copy_, a)))

    def seconds(self, dtype: torch.dtype, operations: float, traffic: float) -> float:
        return max(operations / self.matrix_rates[dtype], traffic / self.bandwidth)

    def _best(self, *works: Work) -> float:
        named = {str(number): work for number, work in enumerate(works)}
        return min(map(min, time_in_turns(named, self.device, 0.2).values()))
