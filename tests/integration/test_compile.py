"""Inductor, with whole graphs and dynamic shapes."""

import pytest
import torch

import adversharing as ash
from adversharing.functional import attention_sum, reverse_gradient
from tests.blocks.zoo import ADVERSARIES, NAMES, Caller, inputs, loss_and_gradients

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", NAMES)
def test_one_graph_serves_every_shape_scale_and_mix_of_domains(name, device):
    ramp = ash.Ramp(10)
    model = Caller(name, **{"scale": ramp} if name in ADVERSARIES else {}).to(device)
    # Generating code takes half a minute a block, so variants of a block are only traced.
    backend = "aot_eager" if name in ("clip", "spectral", "coral", "cdan") else "inductor"
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for batch, time, domains in ((14, 5, 3), (9, 7, 2), (11, 4, 1)):
        (x, domain, mask), parameters = inputs(batch, time, device), list(model.parameters())
        ramp.step()
        state = {key: value.clone() for key, value in model.state_dict().items()}
        with torch.compiler.set_stance("default" if domains == 3 else "fail_on_recompile"):
            actual = loss_and_gradients(compiled, parameters, x, domain % domains, mask)
        model.load_state_dict(state)
        expected = loss_and_gradients(model, parameters, x, domain % domains, mask)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_a_changing_float_scale_does_not_recompile():
    def both(x, scale):
        return (
            reverse_gradient(x, scale).sum()
            + attention_sum(x, x.detach()[0, 0], reverse=scale).sum()
        )

    compiled, x = (
        torch.compile(both, fullgraph=True, dynamic=True),
        torch.ones(2, 1, 3, requires_grad=True),
    )
    for scale in (0.5, 0.25, 3.0, 0.75):
        with torch.compiler.set_stance("default" if scale == 0.5 else "fail_on_recompile"):
            assert torch.autograd.grad(compiled(x, scale), x)[0].unique().tolist() == [-2 * scale]
    with pytest.raises(ValueError, match="at least 0"):
        compiled(x, -2.0)


def test_the_sign_survives_compiling_func_grad():
    gradient = torch.compile(
        torch.func.grad(lambda x: reverse_gradient(x, 0.5).sum()), fullgraph=True
    )
    assert gradient(torch.ones(2)).tolist() == [-0.5, -0.5]


def test_a_compiled_block_still_refuses_a_wrong_domain():
    compiled = torch.compile(
        ash.DomainAdversary(4, 2, objective="mmd"), backend="aot_eager", fullgraph=True
    )
    with pytest.raises(ValueError, match="out of range"):
        compiled(torch.randn(3, 4), torch.tensor([0, 1, 2]))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="needs hooks inside compiled graphs")
def test_a_compiled_block_refuses_a_head_that_it_cannot_see():
    adversary, x = ash.DomainAdversary(4, 2, objective="mmd"), torch.randn(6, 4, requires_grad=True)

    def loss(x):
        features = x.tanh()
        return adversary(features, torch.arange(6) % 2).loss + features.square().sum()

    with pytest.raises(RuntimeError, match=r"Let your head read out\.features"):
        torch.compile(loss, backend="aot_eager", fullgraph=True)(x).backward()


def test_a_critic_takes_its_own_steps_under_compile():
    critic, domain = ash.WassersteinCritic(4, 2, critic_steps=5), torch.arange(40) % 2
    compiled, x = torch.compile(critic, backend="aot_eager"), torch.randn(40, 4) + domain[:, None]
    first, *_, last = (compiled(x, domain).distance for _ in range(4))
    assert last > first
    assert critic.critics.inner[0].steps == 20


def test_the_grid_is_right_under_compile():
    grid = ash.SharedEncoderGrid(
        {name: ash.BiLSTM(6, 2) for name in "abc"},
        {name: ash.AttentionSum(4) for name in "xy"},
        column_adversaries={"x": ash.DomainAdversary(4, 3, objective="reversal")},
    )

    def loss(x, row, mask):
        out = grid(x, row, torch.arange(len(row)) % 2, mask)
        return out.loss + out.features.sin().sum()

    compiled = torch.compile(loss, backend="aot_eager", dynamic=True)
    for batch in (inputs(12), inputs(7, 3)):
        torch.testing.assert_close(
            *(loss_and_gradients(f, list(grid.parameters()), *batch) for f in (compiled, loss))
        )
