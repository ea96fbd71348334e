import pytest
import torch

from tests.integration.processes import LAUNCHERS, launch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_processes_end_equal_count_each_row_once_and_write_once(
    tmp_path, monkeypatch, launcher
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shown = launch(launcher, "-m", "tests.integration.ranks", tmp_path)
    (first, writes, counted), (second, no_writes, _) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in range(2)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert writes > no_writes == 0
    assert counted
    assert shown.count("Dev scores") == 1
