"""Every block but the grid, each behind one call shape: `block(x, domain, mask)` gives a tensor."""

from functools import partial

import torch
from torch import nn

import adversharing as ash

DIM, DOMAINS = 6, 3
OBJECTIVES = ["confusion+mmd", "reversal", "cdan", "coral"]
ADVERSARIES = {
    name: partial(ash.DomainAdversary, DIM, objective=name, classes=2) for name in OBJECTIVES
} | {
    name: partial(ash.WassersteinCritic, DIM, lipschitz=name.split()[0], shared="shared" in name)
    for name in ("penalty", "penalty shared", "clip", "spectral")
}
LAYERS = {
    "GradientReversal": lambda: ash.GradientReversal(0.5),
    "AttentionSum": lambda: ash.AttentionSum(DIM),
    "BiLSTM": lambda: ash.BiLSTM(DIM, 4),
    "GRU": lambda: ash.GRU(DIM, 4),
}
NAMES = [*LAYERS, *ADVERSARIES, "AdaptiveHead"]


def adapting_head():
    """One that is halfway through its run."""
    head = ash.AdaptiveHead(DIM, 2, DOMAINS, total_steps=2, start=0.35)
    head.progress.step()
    return head


class Caller(nn.Module):
    def __init__(self, name, **options):
        super().__init__()
        if name in ADVERSARIES:
            self.block = ADVERSARIES[name](DOMAINS, **options)
        else:
            self.block = LAYERS.get(name, adapting_head)()

    def forward(self, x, domain, mask):
        labels = torch.arange(x.shape[0], device=x.device)
        if isinstance(self.block, ash.Adversary):
            out = self.block(x, domain, mask, condition=labels % 2)
            return out.loss + out.features.sin().mean()
        if isinstance(self.block, ash.AdaptiveHead):
            out = self.block(x, domain, torch.where(domain == 2, -1, labels % 2), mask)
            return out.loss + out.logits.sin().mean()
        y = self.block(x) if isinstance(self.block, ash.GradientReversal) else self.block(x, mask)
        return y.float().sin().sum()


def inputs(batch=12, time=5, device="cpu"):
    mask = torch.rand(batch, time) < 0.7
    mask[:, 1] = True
    x = torch.randn(batch, time, DIM)
    return (
        x.to(device).requires_grad_(),
        (torch.arange(batch) % DOMAINS).to(device),
        mask.to(device),
    )


def loss_and_gradients(function, parameters, x, *rest):
    loss = function(x, *rest)
    return [loss, *torch.autograd.grad(loss, [x, *parameters], materialize_grads=True)]
