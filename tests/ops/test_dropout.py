import pytest
import torch

from adversharing.ops import native
from adversharing.ops.dropout import dropout
from tests.agreement import DTYPES, transposed


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gradient_drops_the_same_values(backend, dtype):
    x = transposed(torch.ones(37, 5, dtype=dtype, device=backend)).requires_grad_()
    y = dropout(x, 0.75)
    assert set(y.unique().tolist()) == {0, 4}
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("rate", [0.01, 0.5, 0.9])
def test_draws_are_independent_and_at_the_rate(rate):
    first, second = ((dropout(torch.ones(2**20), rate) == 0).double() for _ in range(2))
    limit = 5 / 2**10  # standard errors
    assert abs(first.mean() - rate) < limit * (rate * (1 - rate)) ** 0.5
    others = [second, *(first.roll(shift) for shift in (1, 2, 16, 128, 2**16))]
    assert torch.corrcoef(torch.stack([first, *others]))[0, 1:].abs().max() < limit


def test_the_seed_alone_decides(monkeypatch, set_threads):
    x, results = torch.ones(200_003), []
    for isa in range(len(native.kernels.isas)):
        monkeypatch.setattr(native, "isa", isa)
        set_threads(1 + isa)
        torch.manual_seed(3)
        results.append(dropout(x, 0.5))
    assert all(torch.equal(result, results[0]) for result in results)
    assert not torch.equal(dropout(x, 0.5), results[0])
