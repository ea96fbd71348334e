"""Each example asserts its own result."""

import runpy
from pathlib import Path

import pytest
import torch

from tests.integration.processes import launch

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
THE_JOB = EXAMPLES / "everything_at_once.py"
NEEDS = {"hugging_face_trainer": "transformers", "lightning_resume": "lightning"}


@pytest.mark.parametrize(
    "name", sorted(path.stem for path in EXAMPLES.glob("*.py") if path != THE_JOB)
)
def test_example(name):
    pytest.importorskip(NEEDS.get(name, "torch"))
    assert "ash" in runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_mixed_precision_ddp_compile_and_a_resume_at_once(tmp_path):
    for folder, steps in (("whole", "12"), ("resumed", "5"), ("resumed", "12")):
        launch("torchrun", THE_JOB, tmp_path / folder, steps)
    whole, resumed, other = (
        torch.load(tmp_path / name, "cpu")[0]
        for name in ("whole/0.pt", "resumed/0.pt", "resumed/1.pt")
    )
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    running = (".task.", ".recent.")  # DDP takes these from the first process at each step.
    learnt = [name for name in whole if not any(part in name for part in running)]
    torch.testing.assert_close(
        *([w[name] for name in learnt] for w in (other, whole)), rtol=0, atol=0
    )
    assert whole["adversary.scale.steps"] == 12
