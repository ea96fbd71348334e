"""Checks, times and weighs the contenders for one piece of work."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.floor import Floor
from benchmarks.speed.timing import Work, time_in_turns

OURS = "adversharing"
_TOLERANCE = {torch.float32: 2e-3, torch.bfloat16: 8e-2}  # of a tensor's norm


@dataclass(frozen=True)
class Setup:
    device: torch.device
    rng: np.random.Generator
    quick: bool

    @property
    def dtypes(self) -> list[torch.dtype]:
        """bf16 too, where torch has layers to compare with."""
        narrow = self.device.type == "cuda" or torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return [torch.float32, *[torch.bfloat16] * narrow]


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
    process: bool = False
    """Whether the work runs a process, and returns that one's peak memory."""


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


def measure(case: Case, setup: Setup, floor: Floor) -> Iterator[dict[str, Any]]:
    """A row for each contender."""
    if case.process:
        start = time.perf_counter()
        peak = case.contenders[OURS]()
        yield _row(case, OURS, [time.perf_counter() - start], peak)
        return
    check_agreement(case)
    yardsticks = floor.yardsticks(case.dtype, case.operations, case.traffic)
    works = case.contenders | {name: stick.work for name, stick in yardsticks.items()}
    seconds = time_in_turns(works, setup.device, 0.05 if setup.quick else 0.3)
    least = max(
        (floor.seconds(stick, seconds[name]) for name, stick in yardsticks.items()), default=0
    )
    for name, work in case.contenders.items():
        yield _row(case, name, seconds[name], _peak_bytes(work, setup.device), least)


def _row(
    case: Case, contender: str, seconds: list[float], peak: int, least: float = 0
) -> dict[str, Any]:
    low, median, high = np.quantile(seconds, [0.25, 0.5, 0.75])
    return {
        "work": case.work,
        "shape": case.shape,
        "contender": contender,
        "median_ms": f"{median * 1e3:.4g}",
        "q25_ms": f"{low * 1e3:.4g}",
        "q75_ms": f"{high * 1e3:.4g}",
        "peak_mb": f"{peak / 1e6:.4g}",
        "share_of_floor": f"{least / median:.2f}" if least else "",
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
