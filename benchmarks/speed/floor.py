"""The least time that the hardware allows.

A shared machine's speed drifts, so the rates are measured in turn with each piece of work.
"""

import statistics
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import torch

from adversharing._runtime.products import Product, multiply
from benchmarks.speed.timing import Work, time_in_turns


class Yardstick(NamedTuple):
    name: str
    work: Work
    amount: float
    """The operations or bytes of `work`; and below, of what it is compared with."""
    needed: float = 0


class Floor:
    """A large product, by the faster of torch and our kernel; and a copy too large for a cache."""

    def __init__(self, device: torch.device, dtypes: list[torch.dtype]) -> None:
        size, self.products = 8192 if device.type == "cuda" and torch.version.cuda else 1536, {}
        for dtype in dtypes:
            a, b, c = torch.randn(3, size, size, device=device).to(dtype)
            ways: dict[str, Work] = {
                "torch": partial(torch.mm, a, b, out=c),
                "ours": partial(multiply, [Product(c, [(a, b)])], c),
            }
            seconds = time_in_turns(ways, device, 0.2)
            best = ways[min(ways, key=lambda way: min(seconds[way]))]
            self.products[dtype] = Yardstick(str(dtype), best, 2 * size**3)
        a, b = torch.ones(2, 2**26, device=device)
        self.copy = Yardstick("copy", partial(b.copy_, a), 2 * a.nbytes)
        self.rates: dict[str, list[float]] = defaultdict(list)

    def yardsticks(
        self, dtype: torch.dtype, operations: float, traffic: float
    ) -> dict[str, Yardstick]:
        needs = (self.products[dtype], operations), (self.copy, traffic)
        return {stick.name: stick._replace(needed=need) for stick, need in needs if need}

    def seconds(self, stick: Yardstick, times: list[float]) -> float:
        """What the needed amount would take at the rate that these times show."""
        self.rates[stick.name].append(stick.amount / statistics.median(times))
        return stick.needed / self.rates[stick.name][-1]

    def usual_rate(self, name: str) -> int:
        """In billions a second, or 0 if it was never needed."""
        return round(statistics.median(self.rates[name] or [0]) / 1e9)
