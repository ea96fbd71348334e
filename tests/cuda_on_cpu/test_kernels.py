"""The CUDA kernels' source, and the Python that drives them on a GPU, run here on CPU tensors."""

import platform
import sys
from pathlib import Path

import pytest
import torch

from adversharing._runtime import native
from adversharing.blocks import adaptive_head
from adversharing.functional import attention_sum, reverse_gradient
from adversharing.ops.attention_sum import reference
from tests import agreement
from tests.agreement import DTYPES, check_attention, check_recurrent, ragged_mask
from tests.cuda_on_cpu import MOST_LAUNCHES
from tests.ops import test_adaptation as adaptation
from tests.ops import test_domain_losses as losses
from tests.replay.client import CSRC, Replay, build

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]
HERE = Path(__file__).parent


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def replay(request, tmp_path_factory):
    compiler = ["c++", "-std=c++20", "-O0", "-g1", "-pthread", f"-I{HERE}"]
    compiler += [f"-fsanitize={request.param}", "-fno-sanitize-recover=all"]
    program = build(compiler, CSRC.glob("cuda/*.cu"), tmp_path_factory.mktemp("cuda"))
    # Older sanitizers need fixed addresses.
    replay = Replay(
        ["env", "TSAN_OPTIONS=halt_on_error=1", "setarch", platform.machine(), "-R", program]
    )
    yield replay
    replay.close()


@pytest.fixture(autouse=True)
def _emulated_gpu(replay, monkeypatch):
    ran, real_run = [], native.run

    def run(kernel, like, /, **arguments):
        if kernel in ("RecurrentPlan", "DistinctRows"):
            return real_run(kernel, like, **arguments)
        assert 0 <= replay.run(kernel, like, **arguments) <= MOST_LAUNCHES[kernel]
        return ran.append(kernel)

    monkeypatch.setattr(native, "run", run)
    monkeypatch.setattr(native, "on_gpu", lambda x: True)
    yield
    assert ran


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("dim", "key_dim"), [(16, None), (131, None), (24, 8), (5, 3)])
def test_attention_sum(dtype, dim, key_dim):
    check_attention(ragged_mask(3, 35), dim, key_dim, dtype, "cpu")


@pytest.mark.parametrize(
    ("mask", "dim"),
    [
        (torch.ones(2, 3, dtype=torch.bool), 520),
        (torch.arange(1100)[None] % 530 == 40, 4),
        (torch.ones(2, 0, dtype=torch.bool), 4),
    ],
    ids=["wide", "more tiles than lanes", "no time"],
)
def test_attention_sum_at_the_edges(mask, dim):
    check_attention(mask, dim, None, torch.float32, "cpu", reverse=None)


def test_attention_sum_projecting_only_the_real_tokens(monkeypatch):
    monkeypatch.setattr("adversharing.ops.attention_sum.op._LEAST_GATHERED", 0)
    check_attention(ragged_mask(3, 35), 24, 8, torch.float32, "cpu")


def test_attention_sum_misaligned():
    inputs = agreement.attention_inputs(torch.ones(2, 3, dtype=torch.bool), 8, None)
    agreement.assert_agree(
        attention_sum, lambda *inputs: reference(*inputs)[0], [*map(agreement.misaligned, inputs)]
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("size", "layout"), [(1032, torch.clone), (131, torch.clone), (8, agreement.misaligned)]
)
def test_reverse_gradient(dtype, size, layout):
    x = torch.zeros(size, dtype=dtype, requires_grad=True)
    grad = layout(torch.randn_like(x))
    reverse_gradient(x, 0.5).backward(grad)
    assert torch.equal(x.grad, -0.5 * grad)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("cell", "directions", "last_only"), [("lstm", 2, False), ("gru", 1, True)]
)
def test_recurrent(dtype, cell, directions, last_only):
    check_recurrent(cell, directions, ragged_mask(4, 3), 5, 37, dtype, "cpu", last_only=last_only)


def test_recurrent_with_an_index():
    agreement.check_indexed("gru", 1, ragged_mask(4, 3), torch.float32, "cpu")


@pytest.mark.parametrize("hidden", [5, 20, 60], ids=["all shared", "partly", "no states shared"])
@pytest.mark.parametrize(("cell", "directions"), [("lstm", 2), ("gru", 1)])
def test_recurrent_from_a_given_state(cell, directions, hidden):
    agreement.check_packed(cell, directions, [6, 5, 2], hidden, torch.float32, "cpu")


@pytest.mark.parametrize(
    ("counts", "dim", "dtype"), [([20, 1, 14, 3], 35, torch.float32), ([2, 0, 1], 2, torch.float64)]
)
@pytest.mark.parametrize(
    ("case", "options"),
    [(losses.mmd, {}), (losses.confused, {}), (losses.confused, {"balanced": False})],
)
def test_domain_losses(case, options, counts, dim, dtype):
    fused, plain, inputs = case(counts, dim, dtype, "cpu", **options)
    agreement.assert_agree(losses.loss_of(fused), losses.loss_of(plain), inputs)
    agreement.assert_near(fused(*inputs)[-1], plain(*inputs)[-1], dtype)


@pytest.mark.parametrize("seed", range(6))
def test_the_survey(seed):
    adaptation.check_survey("cpu", rows=seed + 1, domains=3, seed=seed)


@pytest.mark.parametrize(("time", "dtype"), [(0, torch.float64), (3, torch.bfloat16)])
def test_meeting_the_task(time, dtype):
    adaptation.check_meeting("cpu", rows=9, domains=3, seed=time, dim=35, time=time, dtype=dtype)


@pytest.mark.parametrize(("spared", "classed"), [(True, False), (True, True), (False, True)])
@pytest.mark.parametrize("most_compared", [4, 256])
def test_like_with_like(monkeypatch, spared, classed, most_compared):
    monkeypatch.setattr(adaptation.like_with_like, "_MOST_COMPARED", most_compared)
    adaptation.check_like_with_like("cpu", spared, classed, rows=35, domains=3, seed=3, dim=34)


@pytest.mark.parametrize("told", [False, True])
def test_self_training(monkeypatch, told):
    monkeypatch.setattr(adaptive_head, "_HELD", 12)
    adaptation.check_self_training("cpu", told, rows=21, domains=2, seed=3, classes=3)
