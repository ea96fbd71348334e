"""Made-up domains that differ in their features and in their class mixes."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import adversharing as ash

WIDTH, STEPS = 16, 300


def draw(count, positive, shift):
    """The class shows in the first four features. The last four are offset by the shift."""
    label = (torch.rand(count) < positive).long()
    x = torch.randn(count, 8) + torch.tensor([0.7] * 4 + [0.0] * 4) * (2 * label[:, None] - 1)
    return x + shift * torch.tensor([0.0] * 4 + [1.0] * 4), label


def mixed_call(block, head, source, target, label, condition=None):
    domain = torch.arange(2).repeat_interleave(len(label))
    out = block(torch.cat([source, target]), domain, condition=condition)
    return cross_entropy(head(out.features[: len(label)]), label) + out.loss


def target_accuracy(make, loss_of=mixed_call):
    """The mean of runs skewed each way, so that favouring one class by luck gains nothing."""
    return (
        sum(train(make, loss_of, positive, seed)[0] for positive in (0.1, 0.9) for seed in (0, 1))
        / 4
    )


def train(make, loss_of, positive, seed=0):
    """Trains on a balanced source, beside an unlabelled target with this share of positives.

    Returns the target's accuracy, and the block.
    """
    torch.manual_seed(seed)
    encoder, head = nn.Sequential(nn.Linear(8, WIDTH), nn.ReLU()), nn.Linear(WIDTH, 2)
    block = make(WIDTH, 2)
    model = nn.ModuleList([encoder, head, block])
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    ash.tie_ramps(model, optimizer)
    data = torch.Generator().manual_seed(1)
    for step in range(STEPS):
        with torch.random.fork_rng([]):  # so that every block is given the same batches
            torch.manual_seed(int(torch.randint(2**31, (), generator=data)))
            (source, label), (target, _) = draw(64, 0.5, 0), draw(64, positive, 2)
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, 2 - 2 * step / STEPS)
        optimizer.zero_grad()
        loss_of(block, head, encoder(source), encoder(target), label).backward()
        optimizer.step()
    x, label = draw(20_000, positive, 2)
    is_head = isinstance(block, ash.AdaptiveHead)
    logits = block.eval()(encoder(x), 1).logits if is_head else head(encoder(x))
    return (logits.argmax(1) == label).float().mean().item(), block
