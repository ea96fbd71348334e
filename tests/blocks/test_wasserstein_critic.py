import copy

import pytest
import torch
from torch import nn

import adversharing as ash


def estimate(x, domain, steps=400, **options):
    torch.manual_seed(0)
    critic = ash.WassersteinCritic(x.shape[1], int(domain.max()) + 1, weight=1, **options)
    optimizer = torch.optim.Adam(critic.parameters(), 5e-3, (0.5, 0.9), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        critic(x, domain).loss.backward()
        optimizer.step()
        schedule.step()
    return critic.eval()(x, domain).distance.item()


def gaussians(distance, counts=(300, 200)):
    """Two clouds whose means are exactly this far apart."""
    first, second = (cloud - cloud.mean(0) for cloud in (torch.randn(n, 2) for n in counts))
    domain = torch.arange(2).repeat_interleave(torch.tensor(counts))
    return torch.cat([first, second + distance * torch.tensor([0.6, 0.8])]), domain


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("distance", [0.5, 1, 2])
def test_the_estimate_for_shifted_gaussians(distance, shared):
    assert estimate(*gaussians(distance), shared=shared) == pytest.approx(distance, rel=0.15)


def test_the_estimate_matches_an_exact_solver():
    ot = pytest.importorskip("ot")
    a, b = torch.randn(60, 2) * 0.4, torch.randn(40, 2) * 1.5 + 0.5
    exact = ot.emd2([], [], torch.cdist(a, b).double().numpy())
    domain = torch.tensor([0] * 60 + [1] * 40)
    assert estimate(torch.cat([a, b]), domain, 600) == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize("lipschitz", ["clip", "spectral"])
def test_the_other_bounds_order_distances(lipschitz):
    near, middle, far = (estimate(*gaussians(d), 100, lipschitz=lipschitz) for d in (0.5, 1, 2))
    assert 0 < near < middle < far < 2.1


@pytest.mark.parametrize(
    "options", [{}, {"lipschitz": "clip", "critic_steps": 5}, {"lipschitz": "spectral"}], ids=str
)
def test_training_pulls_the_domains_together(options):
    (x, domain), shift = gaussians(3), nn.Parameter(torch.zeros(2))
    critic = ash.WassersteinCritic(2, 2, **options)
    optimizer = torch.optim.Adam([shift, *critic.parameters()], 0.02, (0.5, 0.99))
    for _ in range(300):
        optimizer.zero_grad()
        critic(x + domain[:, None] * shift, domain).loss.backward()
        optimizer.step()
    assert (shift + 3 * torch.tensor([0.6, 0.8])).norm() < 0.5


def linear_critic(slope, **options):
    """g(x) = slope · x, wherever x is small."""
    options["align"] = "distributions"
    critic = ash.WassersteinCritic(len(slope), 2, hidden=1, weight=1, two_sided=True, **options)
    values = {
        "inner.0.value": slope[None],
        "bias.0.value": torch.tensor([50.0]),
        "outer.0.value": torch.ones(1, 1),
    }
    critic.load_state_dict(values)
    return critic


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("scale", [0.1, 1])
@pytest.mark.parametrize(("norm", "penalty"), [(1, 0), (3, 40), (0, 10)])
def test_the_penalty_of_a_known_slope(shared, scale, norm, penalty):
    x, slope = torch.randn(8, 16, requires_grad=True), torch.full((16,), norm / 4)
    out = linear_critic(slope, shared=shared, scale=scale)(x, [0] * 5 + [1] * 3)
    assert (out.loss + out.distance).item() == pytest.approx(penalty, abs=1e-4)
    torch.testing.assert_close(
        out.distance, (x[:5].mean(0) - x[5:].mean(0)) @ slope, atol=1e-4, rtol=0
    )
    (
        1024 * out.loss
    ).backward()  # The encoder gets the distance's gradient, and none of the penalty's.
    shares = torch.tensor([1 / 5] * 5 + [-1 / 3] * 3)
    torch.testing.assert_close(x.grad / 1024, scale * shares[:, None] * slope)


def test_the_closed_form_penalty_equals_autograd_s(device):
    critic = ash.WassersteinCritic(5, 2, align="distributions", weight=1, two_sided=True).to(device)
    x = torch.randn(1, 5, device=device, requires_grad=True)  # twice, so every interpolate is x
    inner, bias, outer = parameters = list(critic.critics.parameters())
    (slope,) = torch.autograd.grad(
        ((x @ inner.T + bias).relu() @ outer.T).sum(), x, create_graph=True
    )
    losses = critic(x.repeat(2, 1), [0, 1]).loss, 10 * (slope.norm() - 1) ** 2
    torch.testing.assert_close(
        *(torch.autograd.grad(y, parameters, materialize_grads=True) for y in losses)
    )


def test_pairs_and_their_sum():
    assert ash.WassersteinCritic(2, ["en", "de", "ja"], sources=["de"]).pairs == [(1, 0), (1, 2)]
    critic, x, domain = ash.WassersteinCritic(4, 3), torch.randn(10, 4), torch.arange(10) % 3
    parts = [critic(x[domain != absent], domain[domain != absent]).distance for absent in range(3)]
    torch.testing.assert_close(critic(x, domain).distance, sum(parts))


def test_an_absent_pair_s_critic_gets_no_gradient():
    critic = ash.WassersteinCritic(4, 3)
    critic(torch.randn(4, 4), [0, 0, 2, 2]).loss.backward()
    assert [weights.value.grad is not None for weights in critic.critics.inner] == [
        False,
        True,
        False,
    ]


def test_one_domain_gives_a_zero_that_can_be_backpropagated():
    out = ash.WassersteinCritic(4, 2)(torch.randn(3, 4), 1)
    out.loss.backward()
    assert out.loss == out.distance == 0


def test_fifty_domains_share_one_trunk():
    critic = ash.WassersteinCritic(128, 50)
    assert sum(p.numel() for p in critic.critics.parameters()) == 64 * (128 + 1 + 1225)
    assert critic(torch.randn(200, 128), torch.arange(200) % 50).distance != 0


def test_clipping_needs_no_call():
    critic, (x, domain) = ash.WassersteinCritic(2, 2, lipschitz="clip"), gaussians(1)
    for parameter in critic.parameters():
        parameter.data.normal_()
    clipped = critic.eval()(x, domain).distance
    torch.testing.assert_close(critic.train()(x, domain).distance, clipped)
    assert max(parameter.abs().max() for parameter in critic.parameters()) <= 0.01


def test_two_calls_before_one_backward_pass():
    for options in ({"lipschitz": "clip"}, {"lipschitz": "spectral"}, {"critic_steps": 2}):
        critic, (x, domain) = ash.WassersteinCritic(2, 2, **options), gaussians(1)
        (critic(x.requires_grad_(), domain).loss + critic(x, domain).loss).backward()
        assert x.grad.any()


def test_the_critic_s_own_steps_survive_a_resume(device):
    def go_on(critic):
        torch.manual_seed(5)
        return [critic(x, domain).distance for _ in range(3)]

    x, domain = (tensor.to(device) for tensor in gaussians(1))
    first, second = (ash.WassersteinCritic(2, 2, critic_steps=5).to(device) for _ in range(2))
    before = go_on(first)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    after = go_on(first)
    assert before[0] < after[-1]
    torch.testing.assert_close(go_on(second), after, rtol=0, atol=0)


def test_after_torch_s_own_lstm(device):
    lstm, critic = (
        nn.LSTM(3, 4, batch_first=True).to(device),
        ash.WassersteinCritic(4, 2).to(device),
    )
    critic(lstm(torch.randn(4, 5, 3, device=device))[0], [0, 0, 1, 1]).loss.backward()
    assert lstm.weight_ih_l0.grad.any()


def test_batch_norm_cannot_get_inside():
    """A sample's score is its own."""
    with pytest.raises(ValueError, match="batch normalisation"):
        ash.WassersteinCritic(4, 2, discriminator=nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1)))
    critic, x = ash.WassersteinCritic(4, 2), torch.randn(3, 4)
    alone = [critic(x[[i, 2]], [0, 1]).distance for i in range(2)]
    torch.testing.assert_close(critic(x, [0, 0, 1]).distance, sum(alone) / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lipschitz": "gp"}, "expected 'penalty'"),
        ({"sources": [0, 1]}, "but not all"),
        ({"sources": ["x"]}, "unknown domain"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        ash.WassersteinCritic(4, 2, **options)
