"""The bound holds however the training loop is written."""

import pytest
import torch
from torch import nn

import adversharing as ash

BOUND, DOMAIN = 0.25, torch.arange(2).repeat_interleave(16)
pytestmark = [
    pytest.mark.parametrize("make", [ash.DomainAdversary, ash.WassersteinCritic]),
    pytest.mark.parametrize("align", ["classes", "distributions"]),
]


def one_call(block, h, task):
    out = block(h, DOMAIN)
    return [task(out.features[:16]) + out.loss]


def raw_features(block, h, task):
    return [task(h[:16]) + block(h, DOMAIN).loss]


def a_call_for_each(block, h, task):
    source, target = block(h[:16], 0), block(h[16:], 1)
    return [task(source.features) + source.loss + target.loss]


def the_target_s_call_first(block, h, task):
    target, source = block(h[16:], 1), block(h[:16], 0)
    return [task(source.features) + source.loss + target.loss]


def joined_after_the_head(block, h, task):
    source, target = h[:16].clone(), h[16:].clone()
    return [task(source) + block(torch.cat([source, target]), DOMAIN).loss]


def task_backward_first(block, h, task):
    out = block(h, DOMAIN)
    return [task(out.features[:16]), out.loss]


def block_backward_first(block, h, task):
    return task_backward_first(block, h, task)[::-1]


LOOPS = [one_call, raw_features, task_backward_first, block_backward_first]
LOOPS += [a_call_for_each, the_target_s_call_first, joined_after_the_head]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("loss_scales", [(1, 1, 1, 1), (2**16, 2**16, 2**15, 2**15)])
def test_a_huge_weight_stays_within_the_bound(make, align, loop, loss_scales):
    block, direction = make(40, 2, align=align, weight=1e6, bound=BOUND), torch.randn(16, 40)
    for step, scale in enumerate(loss_scales):
        x = (torch.randn(32, 40) + DOMAIN[:, None]).requires_grad_()
        for loss in loop(block, x * 1, lambda features: (features * direction).sum()):
            (scale * loss).backward(retain_graph=True)
        sent = x.grad / scale - torch.cat([direction, 0 * direction])
        if step or loop in LOOPS[:4]:  # The others learn of the task from their first step.
            assert 0 < sent.norm() < 1.001 * BOUND * direction.norm()


def test_a_task_that_the_block_cannot_see_is_refused(make, align):
    block, encoder = make(4, 2, align=align), nn.Linear(4, 4)

    def train():
        for _ in range(20):
            hidden = encoder(torch.randn(32, 4))
            (hidden.square().sum() + block(hidden.tanh(), DOMAIN).loss).backward()

    with pytest.raises(RuntimeError, match=r"Let your head read out\.features"):
        train()


def test_without_a_task_the_gradient_is_left_whole(make, align):
    def gradient(**options):
        torch.manual_seed(0)
        block, encoder = make(4, 2, align=align, **options), nn.Linear(4, 4)
        for _ in range(20):
            block(encoder(torch.randn(32, 4)), DOMAIN).loss.backward()
        return encoder.weight.grad

    assert gradient().any()
    torch.testing.assert_close(gradient(), gradient(bound=None))
