"""Times several pieces of work under the same conditions."""

import time
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], Any]


def time_in_turns(
    works: dict[str, Work], device: torch.device, budget: float
) -> dict[str, list[float]]:
    """Contenders take turns, so that a slow spell of the machine falls on them all."""

    def clock(work: Work, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / repeats

    first = {name: clock(work, 1) for name, work in works.items()}
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for turn in range(7):
        for name, work in works.items():
            if turn < 3 or first[name] < budget:
                repeats = max(1, int(budget / 7 / first[name]))
                if repeats > 1:
                    clock(work, 1)  # brings its own data back into cache
                seconds[name].append(clock(work, repeats))
    return seconds
