import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adversharing.functional import attention_sum
from adversharing.ops.attention_sum import reference
from tests import agreement
from tests.agreement import DTYPES, attention_inputs, check_attention, masks, ragged_mask, results

both_scores = pytest.mark.parametrize("key_dim", [None, 7])


@given(
    mask=masks(),
    dim=st.integers(1, 40),
    key_dim=st.none() | st.integers(1, 40),
    dtype=st.sampled_from(DTYPES),
    reverse=st.none() | st.floats(0, 3),
)
def test_equals_the_reference(backend, mask, dim, key_dim, dtype, reverse):
    check_attention(mask, dim, key_dim, dtype, backend, reverse)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("key_dim", [None, 72])
@pytest.mark.parametrize(
    ("batch", "time", "dim"), [(1, 1100, 64), (3, 128, 129), (9, 129, 520), (40, 130, 8)]
)
def test_equals_the_reference_across_tiles_and_threads(backend, dtype, key_dim, batch, time, dim):
    check_attention(ragged_mask(batch, time), dim, key_dim, dtype, backend)


@given(mask=masks(), dtype=st.sampled_from(DTYPES))
def test_projecting_only_the_real_tokens_equals_the_reference(device, monkeypatch, mask, dtype):
    monkeypatch.setattr("adversharing.ops.attention_sum.op._LEAST_GATHERED", 0)
    check_attention(mask, 12, 8, dtype, device)


def test_the_reference_is_the_published_formula():
    x, query, weight, bias = attention_inputs(torch.ones(1, 4, dtype=torch.bool), 5, 3)
    expected = (torch.tanh(x[0] @ weight.T + bias) @ query).softmax(0) @ x[0]
    torch.testing.assert_close(reference(x, query, weight, bias)[0][0], expected)


@both_scores
@given(mask=masks())
def test_a_row_gives_what_it_gives_alone(device, key_dim, mask):
    x, *parameters = attention_inputs(mask, 6, key_dim, device=device)
    pooled = attention_sum(x, *parameters, mask=mask.long().to(device))
    for row, real in enumerate(mask):
        alone = attention_sum(x[row, real][None], *parameters)[0]
        torch.testing.assert_close(pooled[row], alone if real.any() else torch.zeros_like(alone))


@both_scores
@given(mask=masks())
def test_batch_order_does_not_matter(device, key_dim, mask):
    (x, *parameters), mask = attention_inputs(mask, 6, key_dim, device=device), mask.to(device)
    order = torch.randperm(len(mask))
    shuffled = attention_sum(x[order], *parameters, mask=mask[order])
    torch.testing.assert_close(shuffled, attention_sum(x, *parameters, mask=mask)[order])


@both_scores
def test_reverse_reaches_only_x(device, key_dim):
    inputs = attention_inputs(torch.ones(3, 4, dtype=torch.bool), 6, key_dim, device=device)
    pooled, grad_x, *rest = results(attention_sum, inputs)
    turned = results(lambda *inputs: attention_sum(*inputs, reverse=0.5), inputs)
    torch.testing.assert_close(turned, [pooled, -0.5 * grad_x, *rest])


@both_scores
def test_gradcheck(device, key_dim):
    mask = ragged_mask(3, 4)
    inputs = attention_inputs(mask, 5, key_dim, torch.float64, device)
    assert torch.autograd.gradcheck(
        lambda *inputs: attention_sum(*inputs, mask=mask.to(device), return_weights=True),
        [tensor.nan_to_num(0, 0).requires_grad_() for tensor in inputs],
    )


@both_scores
@pytest.mark.parametrize("static", [False, True])
def test_opcheck(device, key_dim, static):
    mask = ragged_mask(3, 4)
    inputs = [
        t.nan_to_num(0, 0).requires_grad_()
        for t in attention_inputs(mask, 5, key_dim, device=device)
    ]
    arguments = (
        *[*inputs, None, None][:4],
        mask.to(device),
        torch.tensor(0.5, device=device),
        None,
        static,
    )
    report = torch.library.opcheck(torch.ops.adversharing.attention_sum, arguments)
    assert set(report.values()) == {"SUCCESS"}


@both_scores
@pytest.mark.parametrize("layout", [agreement.misaligned, agreement.transposed])
def test_any_layout_and_a_stride_0_gradient(backend, key_dim, layout):
    mask = ragged_mask(4, 5)
    options = {"mask": layout(mask.to(backend))}
    agreement.assert_agree(
        lambda *inputs: attention_sum(*inputs, **options).sum(),
        lambda *inputs: reference(*inputs, **options)[0].sum(),
        [layout(tensor) for tensor in attention_inputs(mask, 16, key_dim, device=backend)],
    )


@pytest.mark.parametrize("wanted", range(4))
def test_one_gradient_alone(device, wanted):
    inputs = attention_inputs(torch.ones(2, 3, dtype=torch.bool), 5, 4, device=device)
    inputs[wanted].requires_grad_()
    grads = [
        torch.autograd.grad(y.sum(), inputs[wanted])
        for y in (attention_sum(*inputs), reference(*inputs)[0])
    ]
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_padding_never_beats_a_very_low_score(backend, dtype):
    x = torch.tensor([[[9.0] * 4, [0.0] * 4]], dtype=dtype, device=backend)
    query = torch.full((4,), -1e12 if dtype == torch.float32 else -6e4, dtype=dtype, device=backend)
    assert torch.equal(
        attention_sum(x, query, mask=torch.tensor([[1, 0]], device=backend)), x[:, 0]
    )


def test_nan_in_a_real_token_shows(backend):
    x = torch.randn(2, 3, 4, device=backend)
    x[0, 1, 2] = torch.nan
    assert attention_sum(x, torch.ones(4, device=backend)).isnan().tolist() == [
        [True] * 4,
        [False] * 4,
    ]


def test_the_number_of_threads_changes_no_bit(set_threads):
    mask = ragged_mask(30, 200)
    inputs, runs = attention_inputs(mask, 64, None), []
    for threads in (1, 3):
        set_threads(threads)
        runs.append(results(lambda *inputs: attention_sum(*inputs, mask=mask), inputs))
    torch.testing.assert_close(*runs, rtol=0, atol=0)


@pytest.mark.slow
def test_offsets_past_2_to_the_31(device):
    x = torch.empty(3, 2**20 + 8, 1024, dtype=torch.bfloat16, device=device)  # mostly untouched
    mask = torch.zeros(x.shape[:2], dtype=torch.bool, device=device)
    mask[2, -2:], x[2, -2:] = True, torch.randn(2, 1024)
    query = torch.randn(1024, device=device)
    assert torch.equal(attention_sum(x, query, mask=mask)[2], attention_sum(x[2:, -2:], query)[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mask": torch.zeros(2, 3)}, "bool or integer.*true on real tokens"),
        ({"mask": torch.ones(1, 3, dtype=torch.bool)}, r"\[batch, time\] = \[2, 3\]"),
        ({"mask": torch.tensor([3, 2])}, "true on real tokens"),
        ({"x": torch.ones(2, 4)}, r"expected \[batch, time, dim\]"),
        ({"x": torch.ones(2, 3, 4, dtype=torch.int64)}, "expected float32"),
        ({"query": torch.ones(5)}, r"query has shape \[5\]; expected \[4\]"),
        ({"bias": torch.ones(4)}, "without weight"),
        ({"weight": torch.ones(4, 5)}, r"expected \[key_dim, 4\]"),
        ({"weight": torch.ones(4, 4).double()}, "like x"),
        ({"reverse": -1.0}, "at least 0"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attention_sum(**{"x": torch.ones(2, 3, 4), "query": torch.ones(4)} | changes)
