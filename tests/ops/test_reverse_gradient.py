import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adversharing._runtime.native import accumulator
from adversharing.functional import reverse_gradient
from adversharing.ops.reverse_gradient import reference
from tests.agreement import DTYPES, misaligned, transposed


@given(
    shape=st.lists(st.integers(0, 9), max_size=4),
    dtype=st.sampled_from(DTYPES),
    scale=st.floats(0, 100),
    as_tensor=st.booleans(),
    function=st.sampled_from([reverse_gradient, reference]),
)
def test_identity_forward_and_minus_scale_backward(
    backend, shape, dtype, scale, as_tensor, function
):
    x, grad = (torch.randn(shape, device=backend).to(dtype) for _ in range(2))
    factor = torch.tensor(scale, dtype=accumulator(dtype), device=backend)
    y = function(x.requires_grad_(), factor if as_tensor else scale)
    y.backward(grad)
    assert torch.equal(y, x)
    assert torch.equal(x.grad, (-factor * grad.to(factor.dtype)).to(dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [1.0, 0.3, 1e-3, 777.0])
def test_every_16_bit_value_rounds_as_torch_does(backend, dtype, scale):
    grad = torch.arange(-(2**15), 2**15, device=backend).short().view(dtype)
    x = torch.zeros_like(grad, requires_grad=True)
    reverse_gradient(x, scale).backward(grad)
    torch.testing.assert_close(
        x.grad, (grad.float() * -scale).to(dtype), rtol=0, atol=0, equal_nan=True
    )


def test_the_traced_form_keeps_every_bit():
    x = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    x = x[~x.isnan()]
    assert torch.equal(reference(x, 0.3).view(torch.int16), x.view(torch.int16))


@pytest.mark.shortcut
def test_forward_copies_nothing(device):
    x = torch.ones(4, device=device, requires_grad=True)
    assert reverse_gradient(x).data_ptr() == x.data_ptr()


@pytest.mark.parametrize(
    "layout", [misaligned, transposed, lambda grad: grad[0, 0].expand_as(grad)]
)
def test_any_gradient_layout(backend, layout):
    x = torch.zeros(300, 400, device=backend, requires_grad=True)
    grad = layout(torch.randn_like(x))
    reverse_gradient(x, 0.5).backward(grad)
    assert torch.equal(x.grad, -0.5 * grad)


def test_the_scale_at_forward_is_used(device):
    x, scale = torch.ones(2, device=device, requires_grad=True), torch.tensor(0.5, device=device)
    y = reverse_gradient(x, scale)
    scale.fill_(9)
    y.sum().backward()
    assert x.grad.tolist() == [-0.5, -0.5]


@pytest.mark.shortcut
def test_changing_the_output_in_place_is_refused():
    with pytest.raises(RuntimeError, match="inplace"):
        reverse_gradient(torch.ones(2, requires_grad=True) * 1).relu_()


def test_the_second_derivative_is_that_of_the_reference():
    def second(function):
        x = torch.tensor([2.0, 3.0], requires_grad=True)
        (first,) = torch.autograd.grad((function(x, 0.5) ** 3).sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)

    torch.testing.assert_close(second(reverse_gradient), second(reference))


def test_gradcheck_of_two_reversals(device):
    x = torch.randn(5, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: reverse_gradient(reverse_gradient(x, 4), 0.25).sin(), x
    )


def test_opcheck(device):
    arguments = (
        torch.randn(3, 5, device=device, requires_grad=True),
        torch.tensor(0.5, device=device),
    )
    report = torch.library.opcheck(torch.ops.adversharing.reverse_gradient_backward, arguments)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("wrap", [float, torch.tensor])
@pytest.mark.parametrize("scale", [-0.5, float("nan"), float("inf")])
def test_bad_scales(wrap, scale):
    with pytest.raises(ValueError, match="finite number of at least 0"):
        reverse_gradient(torch.ones(2), wrap(scale))
