"""The adversary and the head as they come, and a whole step of a text classifier built on blocks.

Unlike the trainers' suites, this one needs nothing but torch and NumPy.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import adversharing as ash
from benchmarks.speed import plain, shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients
from benchmarks.speed.plain_blocks import in_plain_pytorch
from benchmarks.speed.timing import Work

_CLASSES = 10


class _WithAdversary(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.adversary, self.head = ash.DomainAdversary(dim, 2), nn.Linear(dim, _CLASSES)

    def forward(self, x: Tensor, domain: Tensor, labels: Tensor) -> Any:
        out = self.adversary(x, domain)
        return out._replace(
            loss=cross_entropy(self.head(out.features), labels, ignore_index=-1) + out.loss
        )


def _adapting_head(dim: int) -> nn.Module:
    """It is timed late in its run, when it has the most to do."""
    head = ash.AdaptiveHead(dim, _CLASSES, 2, total_steps=10)
    head.progress.steps += 8
    return head


def _labels(setup: Setup, batch: int) -> tuple[Tensor, Tensor]:
    """Every other row is of an unlabelled domain."""
    domain = torch.arange(batch, device=setup.device) % 2
    return domain, torch.where(domain == 1, -1, torch.randint_like(domain, _CLASSES))


def _block(setup: Setup, work: str, make: Callable[[int], nn.Module], batch: int, dim: int) -> Case:
    x = torch.randn(batch, dim, device=setup.device, requires_grad=True)
    ours, known = make(dim).to(setup.device), _labels(setup, batch)
    ours(x, *known).loss.backward()  # From here on, it knows which domain has labels.
    models = {OURS: ours, "eager": in_plain_pytorch(ours)}
    if not setup.quick:
        models["torch.compile"] = in_plain_pytorch(ours, compiled=True)

    def loss(model: nn.Module) -> Tensor:
        return model(x, *known).loss

    contenders = {
        name: gradients(partial(loss, model), [x, *model.parameters()], x.new_ones(()))
        for name, model in models.items()
    }
    return Case(work, f"{batch}x{dim}", contenders)


class _Classifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder, self.pool = ash.BiLSTM(width, width // 2), ash.AttentionSum(width)
        self.head = _adapting_head(width)

    def forward(self, x: Tensor, mask: Tensor, domain: Tensor, labels: Tensor) -> Tensor:
        return self.head(self.pool(self.encoder(x, mask), mask), domain, labels).loss


def _step(setup: Setup, shape: shapes.Shape) -> Case:
    batch = shape.features().detach(), shape.mask.cpu(), *_labels(setup, len(shape.mask))
    ours = _Classifier(shape.width).to(setup.device)
    models = {OURS: copy.deepcopy(ours)}
    for name, bilstm in plain.BILSTMS.items():
        models[name] = in_plain_pytorch(ours, not setup.quick, bilstm)

    def work(model: nn.Module) -> Work:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

        def step() -> list[Tensor]:
            optimizer.zero_grad()
            (loss := model(*batch)).backward()
            optimizer.step()
            return [loss]

        return step

    contenders = {name: work(model) for name, model in models.items()}
    return Case("step of BiLSTM, AttentionSum and AdaptiveHead", str(shape), contenders)


def cases(setup: Setup) -> Iterator[Case]:
    sizes = [(128, 64), (32, 768), (256, 256), (1000, 128)][: 2 if setup.quick else None]
    for work, make in (
        ("default DomainAdversary", _WithAdversary),
        ("AdaptiveHead", _adapting_head),
    ):
        for batch, dim in sizes:
            yield _block(setup, work, make, shapes.near(setup, batch), dim)
    for shape in shapes.ragged(setup)[: 2 if setup.quick else 3]:
        yield _step(setup, shape)
