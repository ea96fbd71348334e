import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from adversharing.ops.losses import confusion, discrepancy, pair_critics
from tests.agreement import assert_agree, assert_near, transposed

WIDE = [torch.float32, torch.float64]
counts = st.lists(st.integers(0, 9), min_size=3, max_size=6)
"""The samples in each domain; and last, those that are in none."""


def batch(counts, dim, dtype, device):
    domain = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    domain = domain[torch.randperm(len(domain))]
    x = torch.randn(len(domain), dim) * torch.rand(dim).add(0.5) + domain[:, None] / 2
    member = domain[:, None] == torch.arange(len(counts) - 1)
    weights = torch.randint(1, 5, (len(x), 1)) / 2
    return x.to(device, dtype), (member * weights).to(device)


def mmd(counts, dim, dtype, device):
    x, member = batch(counts, dim, dtype, device)
    return (
        lambda x: (discrepancy.mmd(x, member.to(x)),),
        lambda x: (discrepancy.mmd_reference(x, member.to(x)),),
        [x],
    )


def confused(counts, dim, dtype, device, balanced=True):
    x, member = batch(counts, dim, dtype, device)
    domains = member.shape[1]
    network = [torch.randn(s).to(x) / 3 for s in ((19, dim), (19,), (domains, 19), (domains,))]

    def by(function):
        return lambda x, *network: function(x, network, member.to(x), balanced)

    return by(confusion.confusion), by(confusion.reference), [x, *network]


def criticised(counts, dim, dtype, device, penalty_weight=3.0, two_sided=False):
    """Its slopes are about 1, so that the one-sided penalty spares some points."""
    x, member = batch([counts[0] + 1, counts[1] + 1, *counts[2:]], dim, dtype, device)
    pairs = torch.combinations(member.any(0).nonzero()[:, 0]).flip(1)
    shapes = {(19, dim): dim**-0.5, (19,): 0.3, (1, 19): 0.33}
    critics = [torch.randn(shape).to(x) * size for shape, size in shapes.items() for _ in pairs]
    torch.manual_seed(1)
    noise = torch.rand(2, len(x), dtype=dtype, device=device)

    def pairing(x):
        return pair_critics.Pairing(member.to(x), pairs, len(x), penalty_weight, two_sided, False)

    def fused(x, *critics):
        torch.manual_seed(1)
        return pair_critics.criticise(x, critics, pairing(x))

    return (
        fused,
        lambda x, *critics: pair_critics.reference(x, critics, pairing(x), noise.to(x)),
        [x, *critics],
    )


every_loss = pytest.mark.parametrize("case", [mmd, confused, criticised])


def loss_of(function):
    return lambda *inputs: function(*inputs)[0]


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (mmd, {}),
        (confused, {}),
        (confused, {"balanced": False}),
        (criticised, {}),
        (criticised, {"two_sided": True}),
        (criticised, {"penalty_weight": 0.0}),
    ],
)
@given(
    counts=counts, dim=st.integers(2, 40), dtype=st.sampled_from(WIDE), threads=st.integers(1, 3)
)
@example([130, 71, 9, 3], 410, torch.float64, 3)
@example([60, 150, 0], 70, torch.float32, 2)
def test_equals_the_reference(backend, set_threads, case, options, counts, dim, dtype, threads):
    set_threads(threads)
    fused, reference, inputs = case([counts[0] + 2, *counts[1:]], dim, dtype, backend, **options)
    assert_agree(loss_of(fused), loss_of(reference), inputs)
    with torch.no_grad():
        for got, want in zip(fused(*inputs), reference(*(t.double() for t in inputs)), strict=True):
            assert_near(got, want, dtype)


@every_loss
def test_any_layout_and_gradients_by_way_of_every_output(case):
    fused, reference, inputs = case([4, 3, 5, 1], 6, torch.float32, "cpu")
    assert_agree(fused, reference, inputs)
    assert_agree(loss_of(fused), loss_of(reference), [*map(transposed, inputs)])


@every_loss
def test_a_second_derivative_is_the_reference_s(case):
    def slope(function):
        def squared(*inputs):
            grads = torch.autograd.grad(function(*inputs)[0], inputs, create_graph=True)
            return sum(grad.square().sum() for grad in grads)

        return squared

    fused, reference, inputs = case([4, 3, 5, 1], 6, torch.float64, "cpu")
    assert_agree(slope(fused), slope(reference), inputs)


@every_loss
@pytest.mark.parametrize("wanted", [0, -1])
def test_a_retained_graph_gives_the_same_again_and_a_freed_one_raises(case, wanted):
    fused, reference, inputs = case([4, 3, 5, 1], 6, torch.float64, "cpu")
    x = inputs[wanted].requires_grad_()
    loss, (expected,) = fused(*inputs)[0], torch.autograd.grad(reference(*inputs)[0], x)
    for factor, retain in ((2, True), (3, True), (5, False)):
        (grad,) = torch.autograd.grad(factor * loss, x, retain_graph=retain)
        torch.testing.assert_close(grad, factor * expected)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@every_loss
def test_nan_in_a_sample_shows(case):
    fused, _, inputs = case([4, 3, 5, 0], 6, torch.float32, "cpu")
    inputs[0][2, 3] = torch.nan
    assert fused(*inputs)[0].isnan()


def test_coral_ignores_the_means_and_is_unbiased():
    x, member = batch([30, 20, 0], 3, torch.float64, "cpu")
    member = member.sign().double()
    moved = x + 10 * member[:, :1]
    torch.testing.assert_close(discrepancy.coral(moved, member), discrepancy.coral(x, member))
    for size in (2, 5):
        member = torch.eye(2).repeat(size, 1)
        losses = torch.vmap(discrepancy.coral, (0, None))(torch.randn(4000, 2 * size, 8), member)
        assert abs(losses.mean()) < 0.02
