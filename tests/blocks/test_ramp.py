import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import adversharing as ash


def test_it_follows_dann_s_curve_and_then_stays():
    ramp = ash.Ramp(10)
    for step in range(15):
        assert ramp().item() == pytest.approx(2 / (1 + math.exp(-min(step, 10))) - 1, abs=1e-6)
        ramp.step()


def test_only_step_moves_it_and_the_state_dict_holds_it():
    layer, x = ash.GradientReversal(ash.Ramp(10)), torch.ones(2, requires_grad=True)
    layer.scale.step()
    checkpoint(layer, x, use_reentrant=False).sum().backward()
    layer.eval()(x)
    resumed = ash.GradientReversal(ash.Ramp(10))
    resumed.load_state_dict(layer.state_dict())
    assert resumed.scale.steps == 1
    assert x.grad[0].item() == pytest.approx(-math.tanh(0.5))


def test_it_counts_past_256_in_bfloat16():
    ramp = ash.Ramp(1000).bfloat16()
    for _ in range(300):
        ramp.step()
    assert ramp.steps == 300


def test_tied_ramps_move_once_for_each_step_of_the_optimizer():
    shared, own = ash.Ramp(10), ash.Ramp(10)
    model = nn.Sequential(nn.Linear(2, 2), *map(ash.GradientReversal, (shared, shared, own)))
    optimizer = torch.optim.SGD(model.parameters())
    ash.tie_ramps(model, optimizer)
    for batch in range(12):
        model(torch.ones(2)).sum().backward()
        if batch % 4 == 3:
            optimizer.step()
    assert shared.steps == own.steps == 3
