"""The CUDA kernels' source, and the Python that drives them on a GPU, run here on CPU tensors."""

import ctypes
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from adversharing._runtime import native
from adversharing.functional import attention_sum, reverse_gradient
from adversharing.ops.attention_sum import reference
from tests import agreement
from tests.agreement import DTYPES, check_attention, check_recurrent, ragged_mask

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]
HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
CODES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.bool]


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def replay(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("cuda") / "replay"
    flags = [
        "-std=c++20",
        "-O1",
        "-g1",
        "-pthread",
        f"-fsanitize={request.param}",
        "-fno-sanitize-recover=all",
    ]
    sources = ["-x", "c++", HERE / "replay.cpp", *CSRC.glob("cuda/*.cu")]
    subprocess.run(["c++", *flags, f"-I{HERE}", f"-I{CSRC}", *sources, "-o", program], check=True)
    return ["setarch", platform.machine(), "-R", program]  # older sanitizers need fixed addresses


def encode(value, buffers):
    """An argument as replay.cpp reads it. `buffers` gathers each tensor's address and size."""
    if value is None:
        return "none"
    if isinstance(value, list):
        return " ".join([f"list {len(value)}", *(encode(item, buffers) for item in value)])
    if not isinstance(value, torch.Tensor):
        return f"number {int(value)}"
    assert value.is_contiguous()
    buffers[value.data_ptr()] = max(value.nbytes, buffers.get(value.data_ptr(), 0))
    numbers = value.data_ptr(), CODES.index(value.dtype), value.dim(), *value.shape, *value.stride()
    return " ".join(["tensor", *map(str, numbers)])


@pytest.fixture(autouse=True)
def _emulated_gpu(replay, monkeypatch):
    ran, real_run = [], native.run

    def run(kernel, like, /, **arguments):
        if kernel in ("RecurrentPlan", "DistinctRows"):
            return real_run(kernel, like, **arguments)
        buffers = {}
        call = "\n".join(f"{name} {encode(value, buffers)}" for name, value in arguments.items())
        request = f"{kernel} {CODES.index(like.dtype)} {len(buffers)}\n".encode()
        for address, size in buffers.items():
            request += f"{address} {size}\n".encode() + ctypes.string_at(address, size)
        done = subprocess.run(
            replay, input=request + call.encode(), capture_output=True, check=False, timeout=120
        )
        assert done.returncode == 0, done.stderr.decode()
        offset = 0
        for address, size in buffers.items():
            ctypes.memmove(address, done.stdout[offset : offset + size], size)
            offset += size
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


@pytest.mark.parametrize("hidden", [5, 20, 60], ids=["all shared", "states shared", "none shared"])
@pytest.mark.parametrize(("cell", "directions"), [("lstm", 2), ("gru", 1)])
def test_recurrent_from_a_given_state(cell, directions, hidden):
    agreement.check_packed(cell, directions, [6, 5, 2], hidden, torch.float32, "cpu")
