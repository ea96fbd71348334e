"""A plain loop: only one of three sites has labels, and each site's sensors are offset."""

import torch
from torch import Tensor, nn

import adversharing as ash

SITES = ["lab", "north", "south"]
OFFSETS = torch.tensor([[0.0], [3.0], [-3.0]])


def readings(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """All eight sensors show a fault. The first four do so more clearly, but drift by site."""
    fault, site = torch.randint(2, (count,)), torch.arange(count) % 3
    x = torch.randn(count, 8) + (2 * fault[:, None] - 1) * torch.tensor([1.5] * 4 + [0.8] * 4)
    x[:, :4] += OFFSETS[site]
    return x, fault, site


def accuracy(weight: float) -> float:
    torch.manual_seed(0)
    encoder, head = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8)), nn.Linear(8, 2)
    # Faults are equally common at every site, so the sites may be matched as wholes.
    adversary = ash.DomainAdversary(8, SITES, align="distributions", weight=weight)
    optimizer = torch.optim.Adam(nn.ModuleList([encoder, head, adversary]).parameters(), 3e-3)
    for _ in range(600):
        x, fault, site = readings(192)
        out = adversary(encoder(x), site)
        labelled = site == 0
        loss = nn.functional.cross_entropy(head(out.features[labelled]), fault[labelled])
        optimizer.zero_grad()
        (loss + out.loss).backward()
        optimizer.step()

    x, fault, site = readings(1500)
    features = encoder(x).detach()
    right = (head(features).argmax(1) == fault)[site > 0].float().mean().item()
    print(f"weight {weight}: {right:.1%} right elsewhere; site probe {ash.probe(features, site)}")
    return right


without, adapted = accuracy(weight=0), accuracy(weight=1)
assert adapted > without + 0.05
