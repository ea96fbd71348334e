"""Weights, unknown domains, positions and one's own network, on adversary and critic alike."""

import pytest
import torch
from torch import nn

import adversharing as ash
from tests.blocks.zoo import DIM

DOMAIN = torch.arange(12) % 2
every_block = pytest.mark.parametrize("make", [ash.DomainAdversary, ash.WassersteinCritic])


def run(make, x, domain, *mask, per_position=False, **arguments):
    """The loss, and x's gradient. Fresh critics' slopes are too small for a random penalty."""
    torch.manual_seed(1)
    block, x = make(DIM, 2, per_position=per_position), x.detach().requires_grad_()
    loss = block(x, domain, *mask, **arguments).loss
    return loss, *torch.autograd.grad(loss, x)


@every_block
def test_an_unknown_domain_or_no_weight_leaves_a_sample_out(make):
    x = torch.randn(12, DIM)
    loss, grad = run(make, x[2:], DOMAIN[2:])
    expected = loss, torch.cat([torch.zeros(2, DIM), grad])
    torch.testing.assert_close(run(make, x, [None, -1, *DOMAIN[2:].tolist()]), expected)
    weights = torch.tensor([0.0, 0] + [3] * 10)
    torch.testing.assert_close(run(make, x, DOMAIN, sample_weight=weights), expected)


@pytest.mark.parametrize(
    "make", [lambda *a, **k: ash.DomainAdversary(*a, objective="confusion"), ash.WassersteinCritic]
)
def test_a_weight_of_two_is_the_sample_twice(make):
    x, twice = torch.randn(12, DIM), [0, *range(12)]
    weighed = run(make, x, DOMAIN, sample_weight=torch.tensor([2.0] + [1] * 11))
    torch.testing.assert_close(weighed[0], run(make, x[twice], DOMAIN[twice])[0])


@every_block
def test_each_token_or_pixel_is_a_sample(make):
    image, mask = torch.randn(12, DIM, 2, 3), torch.rand(12, 2, 3) < 0.7
    tokens, real = image.flatten(2).mT, mask.flatten(1)
    loss, grad = run(make, tokens[real], DOMAIN[:, None].expand(-1, 6)[real])
    by_token = run(make, tokens, DOMAIN, real, per_position=True)
    by_pixel = run(make, image, DOMAIN, mask, per_position=True)
    torch.testing.assert_close((by_token[0], by_token[1][real]), (loss, grad))
    torch.testing.assert_close((by_pixel[0], by_pixel[1].flatten(2).mT), by_token)
    torch.testing.assert_close(run(make, image, DOMAIN)[0], run(make, tokens.mean(1), DOMAIN)[0])


def test_logits_have_the_positions_shape():
    out = ash.DomainAdversary(DIM, 3, per_position=True)(torch.randn(12, DIM, 2, 5), DOMAIN)
    assert out.logits.shape == (12, 2, 5, 3)


def test_a_large_batch_s_mmd_is_that_of_a_small_one():
    block, domain = ash.DomainAdversary(4, 2, objective="mmd"), torch.arange(32_768) % 2
    x = torch.randn(32_768, 4) + domain[:, None]
    large, small = (block(x[:size], domain[:size]).loss.item() for size in (32_768, 2000))
    assert large == pytest.approx(small, rel=0.15)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (ash.DomainAdversary, {"objective": "confusion"}),
        (ash.DomainAdversary, {"objective": "reversal"}),
        (ash.WassersteinCritic, {}),
        (ash.WassersteinCritic, {"lipschitz": "spectral"}),
    ],
)
def test_one_s_own_network_learns_the_domains(make, options):
    network = nn.Sequential(nn.Linear(DIM, 8), nn.Tanh(), nn.Linear(8, 1))
    block, domain = make(DIM, 2, discriminator=network, **options), torch.arange(200) % 2
    x, optimizer = (
        torch.randn(200, DIM) + 2 * domain[:, None] - 1,
        torch.optim.Adam(block.parameters(), 0.02),
    )
    for _ in range(60):
        optimizer.zero_grad()
        block(x, domain).loss.backward()
        optimizer.step()
    assert torch.corrcoef(torch.stack([network(x)[:, 0], domain]))[0, 1].abs() > 0.9
    assert torch.autograd.grad(block(x.requires_grad_(), domain).loss, x)[0].any()


@every_block
def test_a_network_of_the_wrong_shape_is_refused(make):
    with pytest.raises(ValueError, match=r"maps \[12, 6\] to \[12, 7\]"):
        make(DIM, 2, discriminator=nn.Linear(DIM, 7))(torch.randn(12, DIM), DOMAIN)


def test_a_critic_of_a_thousand_domains_is_small():
    critic = ash.WassersteinCritic(768, 1000)
    assert sum(tensor.nbytes for tensor in critic.state_dict().values()) < 10e6
    out = critic(torch.randn(64, 768, requires_grad=True), torch.randint(1000, (64,)))
    out.loss.backward()
    assert out.distance != 0


def test_whatever_hooks_a_layer_takes_effect():
    block, x = ash.DomainAdversary(DIM, 2), torch.randn(12, DIM)
    block.objectives[0].output.register_forward_hook(lambda *arguments: 0 * arguments[-1])
    assert not block(x, DOMAIN).logits.any()
