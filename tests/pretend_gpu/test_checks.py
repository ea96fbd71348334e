"""A pretend GPU changes torch for the rest of a process, so its checks get their own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="would hide a real GPU")
def test_blocks_and_trainers_on_a_pretend_gpu():
    checks = Path(__file__).with_name("checks.py")
    command = [sys.executable, "-m", "tests.pretend_gpu", "-m", "pytest", "-q", checks]
    done = subprocess.run(command, capture_output=True, text=True, cwd=checks.parents[2])
    assert done.returncode == 0, done.stdout + done.stderr
