"""The benchmarks' baselines compute what we compute. Nothing here is timed."""

import importlib

import numpy as np
import pytest
import torch

from benchmarks.speed.__main__ import SUITES
from benchmarks.speed.harness import OURS, Case, Setup, check_agreement


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite",
    [name for name in SUITES if name not in ("reverse_gradient", "interfaces", "commands")],
)
def test_contenders_agree(suite, device):
    setup = Setup(torch.device(device), np.random.default_rng(0), quick=True)
    case = next(importlib.import_module(f"benchmarks.speed.{suite}").cases(setup))
    assert len(case.contenders) > 1
    check_agreement(case)


def test_a_wrong_contender_is_caught():
    contenders = {OURS: lambda: [torch.ones(3)], "other": lambda: [torch.full((3,), 1.01)]}
    with pytest.raises(AssertionError, match="differs from other's"):
        check_agreement(Case("work", "shape", contenders))
