"""Compares each op with its reference computed in fp64, on the same rounded inputs."""

from functools import partial

import torch
from hypothesis import strategies as st

from adversharing._runtime.native import accumulator
from adversharing.ops import attention_sum, recurrent
from adversharing.ops.recurrent.arguments import GATES, State

# The largest error allowed, as a share of the tensor's largest value (or of 1).
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.bfloat16: 3e-2, torch.float16: 4e-3}
DTYPES = list(TOLERANCE)


@st.composite
def masks(draw, most_rows=5, most_steps=9):
    """Any pattern: left padding, holes, empty rows, an empty batch."""
    batch, time = draw(st.integers(0, most_rows)), draw(st.integers(0, most_steps))
    bits = draw(st.lists(st.booleans(), min_size=batch * time, max_size=batch * time))
    return torch.tensor(bits, dtype=torch.bool).view(batch, time)


def ragged_mask(batch, time):
    """Holes, with one full row and one empty one."""
    mask = torch.rand(batch, time) < 0.6
    mask[0], mask[1:2] = True, False
    return mask


def assert_near(actual, expected, dtype):
    assert actual.shape == expected.shape
    size = max(1.0, expected.abs().max().item()) if expected.numel() else 1.0
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=0, atol=TOLERANCE[dtype] * size
    )


def results(function, inputs):
    """The outputs, and each input's gradient for fixed uneven upstream gradients."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum(
        (y * ((torch.arange(y.numel(), device=y.device) * 7 % 11 - 5) / 4).view(y.shape)).sum()
        for y in outputs
    )
    if not loss.requires_grad:
        return [*outputs, *map(torch.zeros_like, inputs)]
    return [*outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)]


def assert_agree(fused, reference, inputs):
    before = [tensor.clone() for tensor in inputs]
    expected = results(reference, [tensor.double() for tensor in inputs])
    for got, want in zip(results(fused, inputs), expected, strict=True):
        assert got.dtype == inputs[0].dtype
        assert_near(got, want, inputs[0].dtype)
    torch.testing.assert_close(inputs, before, rtol=0, atol=0, equal_nan=True)


def poisoned(mask, dim):
    """Random tokens, with NaN and infinity under the mask."""
    poison = torch.tensor([torch.nan, torch.inf]).repeat(dim)[:dim]
    return torch.where(mask[..., None], torch.randn(*mask.shape, dim), poison)


def attention_inputs(mask, dim, key_dim, dtype=torch.float32, device="cpu"):
    """x, query, and if there is a `key_dim`, weight and bias."""
    inputs = [poisoned(mask, dim), torch.randn(key_dim or dim) / (key_dim or dim) ** 0.5]
    if key_dim:
        inputs += [torch.randn(key_dim, dim) / dim**0.5, torch.randn(key_dim)]
    return [tensor.to(device, dtype) for tensor in inputs]


def recurrent_inputs(cell, directions, mask, dim, hidden, dtype=torch.float32, device="cpu"):
    gates = GATES[cell] * hidden
    shapes = [(gates, dim), (gates, hidden), (gates,), (gates,)] * directions
    inputs = [
        poisoned(mask, dim),
        *(torch.randn(shape) / (dim + hidden) ** 0.5 for shape in shapes),
    ]
    return [tensor.to(device, dtype) for tensor in inputs]


def check_attention(mask, dim, key_dim, dtype, device, reverse=0.5):
    options = {"mask": None if mask.all() else mask.to(device), "reverse": reverse}
    assert_agree(
        lambda *inputs: attention_sum.attention_sum(*inputs, **options, return_weights=True),
        lambda *inputs: attention_sum.reference(*inputs, **options),
        attention_inputs(mask, dim, key_dim, dtype, device),
    )


def check_recurrent(
    cell, directions, mask, dim, hidden, dtype, device, dropout=True, last_only=False
):
    keep = 2.0 * (torch.rand(directions, len(mask), hidden) < 0.5)
    options = {
        "mask": None if mask.all() else mask.to(device),
        "keep": keep.to(device, accumulator(dtype)) if dropout else None,
        "last_only": last_only,
    }
    assert_agree(
        lambda x, *parameters: recurrent.recurrent(cell, x, parameters, **options),
        lambda x, *parameters: recurrent.reference(cell, x, parameters, **options),
        recurrent_inputs(cell, directions, mask, dim, hidden, dtype, device),
    )


def check_packed(cell, directions, sizes, hidden, dtype, device):
    """With recurrent dropout, from a given state."""
    tokens, shape = torch.ones(1, sum(sizes), dtype=torch.bool), (directions, sizes[0], hidden)
    x, *parameters = recurrent_inputs(cell, directions, tokens, 3, hidden, dtype, device)
    start = [torch.randn(shape).to(x) for _ in range(1 + (cell == "lstm"))]
    keep = 2 * (torch.rand(shape) < 0.5).to(device, accumulator(dtype))

    def run(function, x, *rest):
        state = State(*(part.to(accumulator(x.dtype)) for part in rest[len(parameters) :]))
        output, final = function(cell, x, torch.tensor(sizes), rest[: len(parameters)], state, keep)
        return output, *(part.to(x.dtype) for part in final if part is not None)

    assert_agree(
        partial(run, recurrent.packed_recurrent),
        partial(run, recurrent.packed_reference),
        [x[0], *parameters, *start],
    )


def check_indexed(cell, directions, mask, dtype, device):
    """The table's last row is NaN, and only padding points at it."""
    rows = torch.arange(6)[None] < 5
    table, *parameters = recurrent_inputs(cell, directions, rows, 3, 18, dtype, device)
    index, mask = torch.where(mask, torch.randint(5, mask.shape), 5).to(device), mask.to(device)
    assert_agree(
        lambda x, *parameters: recurrent.recurrent(cell, x, parameters, index=index, mask=mask),
        lambda x, *parameters: recurrent.reference(cell, x[index], parameters, mask=mask),
        [table[0], *parameters],
    )


def misaligned(tensor):
    """The same values, contiguous, one element past an aligned address."""
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def transposed(tensor):
    """The same values, with strides in the opposite order."""
    if tensor.dim() == 1:
        return tensor.repeat_interleave(2)[::2]
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)
