"""An objective of one's own: pull each domain's mean towards the mean of all."""

import torch
from torch import nn

import adversharing as ash


class MeanMatching(nn.Module):
    def __init__(self, dim: int, domains: int) -> None:
        super().__init__()

    def forward(self, samples: ash.Samples) -> ash.Verdict:
        x = samples.pooled()  # with reverse=True, the encoder would climb this loss
        means = samples.member.T @ x / samples.counts().clamp(min=1)[:, None]
        overall, _ = samples.moments(x)
        return ash.Verdict(samples.mean((samples.member @ means - overall).square().sum(1)))


adversary = ash.DomainAdversary(4, ["day", "night"], objective=MeanMatching)
domain = torch.arange(64) % 2
features = (torch.randn(64, 4) + 3 * domain[:, None]).requires_grad_()
optimizer = torch.optim.SGD([features], lr=10)
for _ in range(20):
    optimizer.zero_grad()
    adversary(features, domain).loss.backward()
    optimizer.step()

assert adversary(features, domain).loss < 1e-3
