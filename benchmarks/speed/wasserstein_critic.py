"""`WassersteinCritic` with its penalty over all pairs of five domains, forward and backward."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

import adversharing as ash
from benchmarks.speed.harness import OURS, Case, Setup, gradients
from benchmarks.speed.plain import Reverse
from benchmarks.speed.timing import Work

_DOMAINS = 5


class PairLoop(nn.Module):
    """A critic for each pair, and a penalty by a second backward pass."""

    def __init__(self, ours: ash.WassersteinCritic) -> None:
        super().__init__()
        self.weight, self.critics = ours.weight, nn.ModuleList()
        for pair in range(len(ours.pairs)):
            values = [
                ours.critics.get_parameter(f"{n}.{pair}.value") for n in ("inner", "bias", "outer")
            ]
            hidden, dim = values[0].shape
            critic = nn.Sequential(nn.Linear(dim, hidden), nn.ReLU(), nn.Linear(hidden, 1, False))
            critic.load_state_dict(dict(zip(critic.state_dict(), values, strict=True)))
            self.critics.append(critic)

    def forward(self, x: Tensor, domain: Tensor, penalty_weight: float) -> Tensor:
        x = Reverse.apply(x)
        groups, loss = [x[domain == index] for index in range(_DOMAINS)], x.new_zeros(())
        for critic, (a, b) in zip(self.critics, itertools.combinations(groups, 2), strict=True):
            scores = critic(torch.cat([a, b]))
            count = max(len(a), len(b))
            ends = [g.detach()[torch.randint(len(g), (count,), device=x.device)] for g in (a, b)]
            mixed = ends[0].lerp(ends[1], torch.rand(count, 1, device=x.device)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
            loss = loss + penalty_weight * (slope.norm(dim=1) - 1).relu().square().mean()
            loss = loss - scores[: len(a)].mean() + scores[len(a) :].mean()
        return self.weight * loss


def cases(setup: Setup) -> Iterator[Case]:
    sizes = [(160, 512), (64, 128), (40, 64), (320, 256), (1000, 200)]
    for batch, dim in sizes[: 2 if setup.quick else None]:
        yield _case(setup, round(batch * setup.rng.uniform(0.8, 1.25)), dim)


def _case(setup: Setup, batch: int, dim: int) -> Case:
    x = torch.randn(batch, dim, device=setup.device, requires_grad=True)
    domain = torch.randperm(batch, device=setup.device) % _DOMAINS
    ours = ash.WassersteinCritic(dim, _DOMAINS, align="distributions", bound=None)
    ours.to(setup.device)
    loop = PairLoop(ours).to(setup.device)

    def work(loss: Callable[[], Tensor], model: nn.Module) -> Work:
        both = gradients(loss, [x, *model.parameters()], upstream)
        return lambda: both()[:2]  # The two order their parameters differently.

    upstream = x.new_ones(())
    contenders = {
        OURS: work(lambda: ours(x, domain).loss, ours),
        "loop over pairs": work(lambda: loop(x, domain, ours.penalty_weight), loop),
    }
    # Fresh critics' slopes are under 1, so the penalty's random points cannot part the results.
    # They are timed with slopes over 1, where no point's penalty can be skipped.
    results: dict[str, Sequence[Tensor]] = {name: run() for name, run in contenders.items()}
    for parameter in (*ours.parameters(), *loop.parameters()):
        parameter.data *= 4
    operations = 2 * batch * (_DOMAINS - 1) * dim * max(64, dim // 2) * 4
    return Case(
        "WassersteinCritic's loss", f"{batch}x{dim}", contenders, results, operations=operations
    )
