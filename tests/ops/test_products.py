import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from adversharing._runtime import native
from adversharing._runtime.products import Product, multiply
from tests.agreement import DTYPES, assert_near, transposed

LAYOUTS = ["rows", "columns", "some rows"]


@pytest.fixture
def _on_every_backend(backend):
    with torch.device(backend):
        yield


def laid_out(matrix, layout):
    """The matrix as an operand, with NaN all around it."""
    if layout == "columns":
        return laid_out(matrix.T, "rows").T
    rows, columns = matrix.shape
    canvas = matrix.new_full((rows + 2, columns + 2), torch.nan)[:, 1:-1]
    index = torch.arange(1, rows + 1) if layout == "rows" else torch.randperm(rows + 2)[:rows]
    canvas[index] = matrix
    return canvas[1:-1] if layout == "rows" else (canvas, index)


@pytest.mark.usefixtures("_on_every_backend")
@pytest.mark.parametrize("dtype", DTYPES)
@given(
    sizes=st.tuples(st.integers(0, 70), st.integers(1, 70)),
    depths=st.lists(st.integers(0, 70), min_size=1, max_size=2),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS)] * 2, st.sampled_from(LAYOUTS[::2])),
    wide=st.tuples(*[st.booleans()] * 3),
    threads=st.integers(1, 3),
)
@example((401, 530), [803], ("columns", "columns", "rows"), (False, True, False), 2)
@example((397, 257), [401, 33], ("rows", "some rows", "some rows"), (True, False, False), 1)
@example((3, 300), [1701], ("some rows", "columns", "rows"), (False, False, True), 3)
def test_equals_torch_and_writes_only_its_output(
    set_threads, dtype, sizes, depths, layouts, wide, threads
):
    set_threads(threads)
    (m, n), types = sizes, [native.accumulator(dtype) if w else dtype for w in wide]
    terms = [(torch.randn(m, k).to(types[0]), torch.randn(k, n).to(types[1])) for k in depths]
    bias, sums = torch.randn(n).to(types[1]), torch.empty(m, dtype=types[2])
    out = laid_out(torch.zeros(m, n, dtype=types[2]), layouts[2])
    operands = [(laid_out(a, layouts[0]), laid_out(b, layouts[1])) for a, b in terms]
    sums = sums if layouts[0] == "columns" else None
    multiply([Product(out, operands, bias, sums)], torch.empty(0, dtype=dtype))

    result = out[0][out[1]] if isinstance(out, tuple) else out
    assert_near(result, sum(a.double() @ b.double() for a, b in terms) + bias, dtype)
    if sums is not None:
        assert_near(sums, terms[0][0].double().sum(1), dtype)
    canvas = (out[0] if isinstance(out, tuple) else out)._base
    assert canvas.isfinite().sum() == m * n


@pytest.mark.usefixtures("_on_every_backend")
def test_many_products_of_uneven_sizes(set_threads):
    set_threads(5)
    pairs = [(torch.randn(m, 90), torch.randn(90, n)) for m, n in ((700, 9), (1, 1), (13, 600))]
    outs = [torch.empty(len(a), b.shape[1]) for a, b in pairs]
    multiply([Product(out, [pair]) for out, pair in zip(outs, pairs, strict=True)], outs[0])
    for out, (a, b) in zip(outs, pairs, strict=True):
        assert_near(out, a.double() @ b.double(), torch.float32)


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (torch.ones(3, 4), "a matrix of 2 rows"),
        (torch.ones(2, 5), "a matrix of 5 by 3"),
        (torch.ones(4, 8)[::2, ::2], "contiguous rows or columns"),
        (torch.ones(2, 4).double(), "expected float32"),
        (torch.ones(2, 4).long(), "floating-point matrix"),
        ((torch.ones(2, 4), torch.tensor([0, 2])), "index 2 is out of range"),
        ((transposed(torch.ones(2, 4)), torch.tensor([0, 1])), "contiguous rows, and an index"),
    ],
)
def test_the_kernel_refuses_what_it_cannot_read(a, message):
    out = torch.empty(2, 3)
    with pytest.raises((ValueError, IndexError), match=message):
        native.run("Products", out, products=[Product(out, [(a, torch.ones(4, 3))])])
