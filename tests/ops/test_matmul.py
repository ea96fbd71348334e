import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from adversharing.ops import matmul, native
from tests.agreement import assert_agree, assert_near, transposed


@pytest.mark.parametrize("isa", range(len(native.kernels.isas)))
@given(
    sizes=st.tuples(*[st.integers(1, 70)] * 3),
    flips=st.tuples(st.booleans(), st.booleans()),
    start=st.sampled_from(["nothing", "bias", "out"]),
)
@example(sizes=(301, 803, 530), flips=(True, True), start="bias")
@example(sizes=(97, 401, 257), flips=(False, False), start="out")
def test_the_kernel_equals_torch_and_writes_only_its_output(monkeypatch, isa, sizes, flips, start):
    monkeypatch.setattr(native, "isa", isa)
    m, k, n = sizes
    a, b = (
        transposed(t) if flip else t
        for t, flip in zip((torch.randn(m, k), torch.randn(k, n)), flips, strict=True)
    )
    bias, canvas = torch.randn(n), torch.randn(m + 2, n + 2)
    expected = canvas.double()
    expected[1:-1, 1:-1] = (
        a.double() @ b.double() + {"nothing": 0, "bias": bias, "out": canvas[1:-1, 1:-1]}[start]
    )
    matmul.fused_matmul(a, b, bias if start == "bias" else None, canvas[1:-1, 1:-1], start == "out")
    assert_near(canvas, expected, torch.float32)


@pytest.mark.parametrize("flip", [False, True])
def test_batched_product_has_bmm_s_gradients(monkeypatch, flip):
    monkeypatch.setattr(matmul, "_own_kernel_wins", True)
    b = torch.randn(3, 150, 140).mT if flip else torch.randn(3, 140, 150)
    assert_agree(matmul.batched_product, torch.bmm, [torch.randn(3, 130, 140), b])
