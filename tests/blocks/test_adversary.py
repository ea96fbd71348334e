"""What `DomainAdversary` and `WassersteinCritic` both promise."""

import pytest
import torch

import adversharing as ash
from tests.blocks.zoo import ADVERSARIES, DIM, inputs

pytestmark = pytest.mark.parametrize("make", ADVERSARIES.values(), ids=ADVERSARIES)


def run(make, x, domain, mask=None, domains=3, **options):
    """The loss, x's gradient and the block's own, with the same weights and draws each time."""
    torch.manual_seed(1)
    block, x = make(domains, **options).to(x.device), x.detach().requires_grad_()
    condition = torch.arange(len(x), device=x.device) % 2
    loss = block(x, domain, mask, condition=condition).loss
    return [loss, *torch.autograd.grad(loss, [x, *block.parameters()], materialize_grads=True)]


def test_weight_multiplies_all_and_scale_only_the_encoder_s_gradient(make, device):
    batch = inputs(device=device)
    loss, grad_x, *own = run(make, *batch, weight=1)
    assert grad_x.any()
    torch.testing.assert_close(run(make, *batch, weight=3), [3 * t for t in (loss, grad_x, *own)])
    torch.testing.assert_close(run(make, *batch, weight=1, scale=0.5), [loss, grad_x / 2, *own])


def test_names_equal_indices(make):
    (x, domain, mask), names = inputs(), ["to", "type", "en.US"]
    by_name = run(make, x, [names[i] for i in domain], mask, names)
    torch.testing.assert_close(by_name, run(make, x, domain, mask))
    torch.testing.assert_close(
        run(make, x, "type", mask, names), run(make, x, 0 * domain + 1, mask)
    )


def test_what_lies_under_the_mask_changes_nothing(make, device):
    x, domain, mask = inputs(device=device)
    mask[3] = False
    poisoned = run(make, torch.where(mask[..., None], x, torch.nan), domain, mask.long())
    torch.testing.assert_close(poisoned, run(make, x, domain, mask))
    assert not poisoned[1][~mask].any()


def test_a_sample_without_tokens_counts_for_nothing(make):
    x, domain, mask = inputs()
    mask[-1] = False
    torch.testing.assert_close(
        run(make, x, domain, mask)[0], run(make, x[:-1], domain[:-1], mask[:-1])[0]
    )


def test_a_pooled_vector_is_a_sequence_of_one(make):
    x, domain, _ = inputs(time=2)
    torch.testing.assert_close(run(make, x[:, 0], domain)[0], run(make, x[:, :1], domain)[0])


@pytest.mark.parametrize("domain", [[], [0], [1, 1, 1], [0, 0, 0, 0, 0, 2, 2, 2]])
def test_any_mix_of_domains_gives_finite_values(make, device, domain):
    results = run(make, torch.randn(len(domain), DIM, device=device), domain)
    assert all(tensor.isfinite().all() for tensor in results)


def test_constant_half_precision_features_give_finite_values(make, device):
    results = run(make, torch.zeros(6, DIM, dtype=torch.float16, device=device), [0, 1, 2] * 2)
    assert results[0].dtype == torch.float32
    assert all(tensor.isfinite().all() for tensor in results)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_loss_is_computed_in_eval_mode_too(make, mode):
    block, (x, domain, mask) = make(3).eval(), inputs()
    expected = block(x, domain, mask, condition=torch.arange(12) % 2).loss
    with mode():
        torch.testing.assert_close(
            block(x, domain, mask, condition=torch.arange(12) % 2).loss, expected
        )
    assert expected != 0


@pytest.mark.parametrize("loss_scale", [1, 2**16])
def test_no_weight_can_outweigh_the_task(make, loss_scale):
    block, (x, domain, mask) = make(3, weight=1e8, bound=0.25), inputs()
    out, from_task = block(x, domain, mask, condition=torch.arange(12) % 2), torch.randn_like(x)
    (loss_scale * (out.loss + (out.features * from_task).sum())).backward()
    torch.testing.assert_close((x.grad / loss_scale - from_task).norm(), 0.25 * from_task.norm())


def test_a_small_gradient_passes_the_bound_whole(make):
    x, domain, mask = inputs()
    expected = run(make, x, domain, mask, bound=None)[1] + 9
    torch.manual_seed(1)
    out = make(3, bound=0.25)(x, domain, mask, condition=torch.arange(12) % 2)
    torch.testing.assert_close(
        torch.autograd.grad(out.loss + 9 * out.features.sum(), x)[0], expected
    )


def test_a_ramp_scales_the_encoder_s_gradient(make):
    ramp, batch = ash.Ramp(10), inputs()
    assert not run(make, *batch, scale=ramp)[1].any()
    ramp.step()
    torch.testing.assert_close(
        run(make, *batch, scale=ramp), run(make, *batch, scale=float(ramp()))
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"domain": torch.tensor([0, 2])}, r"index 2 is out of range.*\['en', 'ja'\]"),
        ({"domain": torch.tensor([-2, 0])}, "index -2 is out of range"),
        ({"domain": ["en", "fr"]}, r"unknown domain 'fr'.*\['en', 'ja'\]"),
        ({"domain": ["en"]}, "one per sample"),
        ({"domain": torch.zeros(2)}, "integer indices"),
        ({"features": torch.ones(2, 5)}, r"expected \[batch, 6\]"),
        ({"mask": torch.ones(2, 3)}, "true on real tokens"),
        ({"condition": torch.zeros(3).long()}, "integer labels"),
        ({"condition": torch.tensor([[-1.0, 2], [0, 1]])}, "softmax of logits"),
        ({"sample_weight": torch.tensor([1, -1.0])}, "weights of at least 0"),
        ({"sample_weight": torch.ones(3)}, r"expected \[2\] weights"),
    ],
)
def test_bad_arguments(make, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(["en", "ja"])(**{"features": torch.ones(2, 3, DIM), "domain": "en"} | changes)
