"""Checks, times and weighs the contenders for one piece of work."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

Work = Callable[[], Any]
OURS = "adversharing"
_TOLERANCE = {torch.float32: 2e-3, torch.bfloat16: 8e-2}  # of a tensor's norm


@dataclass(frozen=True)
class Setup:
    device: torch.device
    rng: np.random.Generator
    quick: bool


@dataclass
class Case:
    """One piece of work at one size."""

    work: str
    shape: str
    contenders: dict[str, Work]
    results: dict[str, Sequence[Tensor]] = field(default_factory=dict)
    """What must agree. By default, what the contenders return."""
    dtype: torch.dtype = torch.float32
    operations: float = 0
    """The least arithmetic that the work needs; and below, the least memory traffic."""
    traffic: float = 0


def gradients(
    function: Callable[[], Tensor],
    inputs: Sequence[Tensor],
    upstream: Tensor,
    dtype: torch.dtype = torch.float32,
) -> Work:
    """A forward and a backward pass, under autocast if `dtype` is narrow."""

    def work() -> list[Tensor]:
        if dtype == torch.float32:
            output = function()
        else:
            with torch.autocast(upstream.device.type, dtype):
                output = function()
        return [output, *torch.autograd.grad(output, inputs, upstream.to(output.dtype))]

    return work


def measure(case: Case, setup: Setup) -> Iterator[dict[str, Any]]:
    """A row for each contender."""
    check_agreement(case)
    seconds = time_in_turns(case.contenders, setup.device, 0.05 if setup.quick else 0.3)
    for name, work in case.contenders.items():
        low, median, high = np.quantile(seconds[name], [0.25, 0.5, 0.75])
        yield {
            "work": case.work,
            "shape": case.shape,
            "contender": name,
            "median_ms": f"{median * 1e3:.4g}",
            "q25_ms": f"{low * 1e3:.4g}",
            "q75_ms": f"{high * 1e3:.4g}",
            "peak_mb": f"{_peak_bytes(work, setup.device) / 1e6:.4g}",
        }


def check_agreement(case: Case) -> None:
    results = case.results or {name: work() for name, work in case.contenders.items()}
    for name, theirs in results.items():
        for number, (a, b) in enumerate(zip(results[OURS], theirs, strict=True)):
            error, size = (float(t.detach().float().norm()) for t in (a - b, b))
            if not error <= _TOLERANCE[case.dtype] * size + 1e-6:
                raise AssertionError(
                    f"{case.work}, {case.shape}: result {number} differs from {name}'s by "
                    f"{error:.3g} in {size:.3g}"
                )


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


def _peak_bytes(work: Work, device: torch.device) -> int:
    """The most that torch holds at once beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events), default=0)
