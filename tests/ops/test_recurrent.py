import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adversharing.ops.recurrent import recurrent, reference
from adversharing.ops.recurrent.arguments import Layout, Options, State
from adversharing.ops.recurrent.cudnn import cudnn_recurrent
from tests import agreement
from tests.agreement import (
    DTYPES,
    assert_agree,
    check_recurrent,
    masks,
    ragged_mask,
    recurrent_inputs,
)

layers = pytest.mark.parametrize(("cell", "directions"), [("lstm", 2), ("gru", 1)])


@layers
@given(
    mask=masks(),
    dim=st.integers(1, 20),
    hidden=st.integers(1, 35),
    dtype=st.sampled_from(DTYPES),
    dropout=st.booleans(),
    last_only=st.booleans(),
)
def test_equals_the_reference(
    backend, cell, directions, mask, dim, hidden, dtype, dropout, last_only
):
    check_recurrent(cell, directions, mask, dim, hidden, dtype, backend, dropout, last_only)


@layers
@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("batch", "time", "hidden"),
    [(1, 130, 65), (7, 129, 16), (110, 5, 130), (1, 9, 261), (2, 9, 150)],
)
def test_equals_the_reference_across_tiles_and_threads(
    backend, set_threads, cell, directions, threads, batch, time, hidden
):
    set_threads(threads)
    check_recurrent(cell, directions, ragged_mask(batch, time), 33, hidden, torch.float32, backend)


@layers
def test_threads_that_divide_the_weights_change_no_bit(set_threads, cell, directions):
    x, *parameters = recurrent_inputs(
        cell, directions, torch.ones(1, 300, dtype=torch.bool), 3, 200
    )
    states = []
    for threads in (1, 2, 4, 9):
        set_threads(threads)
        states.append(recurrent(cell, x, parameters))
    assert all(torch.equal(state, states[0]) for state in states[1:])


@layers
@given(mask=masks(), last_only=st.booleans())
def test_the_cudnn_route_equals_the_reference(device, cell, directions, mask, last_only):
    real = mask.to(device)
    assert_agree(
        lambda x, *parameters: cudnn_recurrent(cell, x, parameters, real, last_only),
        lambda x, *parameters: reference(cell, x, parameters, mask=real, last_only=last_only),
        recurrent_inputs(cell, directions, mask, 3, 4, device=device),
    )


@layers
@given(mask=masks())
def test_a_row_gives_what_it_gives_alone(device, cell, directions, mask):
    x, *parameters = recurrent_inputs(cell, directions, mask, 3, 4, device=device)
    states = recurrent(cell, x, parameters, mask=mask.to(device))
    assert not states[~mask].any()
    for row, real in enumerate(mask):
        torch.testing.assert_close(
            states[row, real], recurrent(cell, x[row, real][None], parameters)[0]
        )


@layers
def test_no_grad_gives_the_same_states(backend, cell, directions):
    mask = ragged_mask(5, 6)
    x, *parameters = recurrent_inputs(cell, directions, mask, 9, 20, device=backend)
    expected = recurrent(cell, x, parameters, mask=mask.to(backend))
    with torch.inference_mode():
        torch.testing.assert_close(recurrent(cell, x, parameters, mask=mask.to(backend)), expected)


@layers
def test_saturated_gates_stay_finite(backend, cell, directions):
    x, *parameters = recurrent_inputs(
        cell, directions, torch.ones(2, 4, dtype=torch.bool), 1, 5, device=backend
    )
    assert_agree(
        lambda x, *parameters: recurrent(cell, x * 1e6, parameters),
        lambda x, *parameters: reference(cell, x * 1e6, parameters),
        [x, *parameters],
    )


@layers
@pytest.mark.parametrize("layout", [agreement.misaligned, agreement.transposed])
def test_any_layout_and_a_stride_0_gradient(backend, cell, directions, layout):
    mask = ragged_mask(4, 5)
    options = {"mask": layout(mask.to(backend))}
    assert_agree(
        lambda x, *parameters: recurrent(cell, x, parameters, **options).sum(),
        lambda x, *parameters: reference(cell, x, parameters, **options).sum(),
        [
            layout(tensor)
            for tensor in recurrent_inputs(cell, directions, mask, 16, 16, device=backend)
        ],
    )


@layers
def test_gradcheck(device, cell, directions):
    mask = ragged_mask(3, 4)
    inputs = recurrent_inputs(cell, directions, mask, 2, 3, torch.float64, device)
    keep = torch.rand(directions, 3, 3, dtype=torch.float64, device=device)
    assert torch.autograd.gradcheck(
        lambda x, *parameters: recurrent(cell, x, parameters, mask=mask.to(device), keep=keep),
        [tensor.nan_to_num(0, 0).requires_grad_() for tensor in inputs],
    )


@layers
@pytest.mark.parametrize("static", [False, True])
def test_opcheck(device, cell, directions, static):
    mask = ragged_mask(3, 4)
    inputs = [
        t.nan_to_num(0, 0).requires_grad_()
        for t in recurrent_inputs(cell, directions, mask, 2, 3, device=device)
    ]
    tensors = *[*inputs, *[None] * 4][:9], *State(), *Layout(mask=mask.to(device)), None
    arguments = *tensors, *Options(cell, torch.float32, True, True, True, static)
    assert set(torch.library.opcheck(torch.ops.adversharing.recurrent, arguments).values()) == {
        "SUCCESS"
    }


def test_gradients_share_no_memory():
    inputs = recurrent_inputs("lstm", 2, torch.ones(2, 3, dtype=torch.bool), 2, 3)
    grads = agreement.results(lambda x, *parameters: recurrent("lstm", x, parameters), inputs)[1:]
    assert len({grad.data_ptr() for grad in grads}) == len(grads)


@pytest.mark.shortcut
def test_operations_and_saved_memory_follow_real_tokens():
    def cost(time, real):
        mask = (torch.arange(time) < real).expand(4, time)
        x, *parameters = (t.requires_grad_() for t in recurrent_inputs("lstm", 2, mask, 8, 8))
        with torch.profiler.profile() as profile:
            states = recurrent("lstm", x, parameters, mask=mask)
            tape = states.grad_fn.saved_tensors[-1].numel()
            states.sum().backward()
        return len(profile.events()), tape

    operations, tape = cost(time=1600, real=10)
    assert cost(time=1600, real=800) == (operations, 80 * tape)


@layers
@given(mask=masks(), dtype=st.sampled_from(DTYPES))
def test_an_index_equals_looking_the_rows_up(device, cell, directions, mask, dtype):
    agreement.check_indexed(cell, directions, mask, dtype, device)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_much_repeated_row_s_gradient_is_summed_in_fp32(device, dtype):
    table, *parameters = recurrent_inputs("gru", 1, torch.ones(1, 1) > 0, 3, 4, dtype, device)
    index = torch.zeros(5000, 1, dtype=torch.int64, device=device)
    assert_agree(
        lambda x, *parameters: recurrent("gru", x, parameters, index=index).mean(0),
        lambda x, *parameters: reference("gru", x[index], parameters).mean(0),
        [table[0], *parameters],
    )


@pytest.mark.parametrize("row", [-1, 2])
def test_an_index_out_of_range_is_refused(row):
    table, *parameters = recurrent_inputs("gru", 1, torch.ones(1, 2) > 0, 3, 4)
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        recurrent("gru", table[0], parameters, index=torch.tensor([[row]]))


@layers
@given(
    sizes=st.lists(st.integers(1, 60), min_size=1, max_size=6),
    hidden=st.integers(1, 35),
    dtype=st.sampled_from(DTYPES),
)
def test_packed_input_equals_the_reference(backend, cell, directions, sizes, hidden, dtype):
    agreement.check_packed(cell, directions, sorted(sizes, reverse=True), hidden, dtype, backend)


@layers
@pytest.mark.parametrize("last_only", [False, True])
def test_second_derivatives(cell, directions, last_only):
    mask = ragged_mask(3, 3)
    inputs = recurrent_inputs(cell, directions, mask, 2, 2, torch.float64)
    assert torch.autograd.gradgradcheck(
        lambda x, *parameters: recurrent(cell, x, parameters, mask=mask, last_only=last_only),
        [tensor.nan_to_num(0, 0).requires_grad_() for tensor in inputs],
    )


@layers
@pytest.mark.parametrize("wanted", range(5))
def test_one_gradient_alone(device, cell, directions, wanted):
    inputs = recurrent_inputs(cell, directions, torch.ones(2, 3) > 0, 3, 4, device=device)
    inputs[wanted].requires_grad_()
    torch.testing.assert_close(
        *(
            torch.autograd.grad(function(cell, inputs[0], inputs[1:]).sum(), inputs[wanted])
            for function in (recurrent, reference)
        )
    )


@layers
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_narrows_the_output_and_not_the_gradients(backend, cell, directions, dtype):
    mask = ragged_mask(9, 7)
    inputs = recurrent_inputs(cell, directions, mask, 33, 19, device=backend)

    def narrowed(x, *parameters):
        with torch.autocast(backend, dtype):
            return recurrent(cell, x, parameters, mask=mask.to(backend))

    found = agreement.results(narrowed, inputs)
    assert [tensor.dtype for tensor in found] == [dtype, *[torch.float32] * len(inputs)]
    expected = agreement.results(lambda x, *p: reference(cell, x, p, mask=mask.to(backend)), inputs)
    for got, want in zip(found, expected, strict=True):
        agreement.assert_near(got, want, dtype)
