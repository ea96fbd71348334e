"""What the two papers' training steps have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from adversharing.training.optimization import Optimization, parameter_groups
from adversharing.training.settings import TrainingSettings
from benchmarks.speed.harness import OURS, Case
from benchmarks.speed.timing import Work

Loss = Callable[[Any], Tensor]
BATCHES = 4  # different ones, which every contender takes in each timed turn


def step_case(
    work: str,
    shape: str,
    models: dict[str, tuple[nn.Module, Loss]],
    batches: Sequence[Any],
    settings: TrainingSettings,
    dtype: torch.dtype,
    operations: float,
) -> Case:
    """Contenders agree on the loss and on the gradient's norm, with dropout off."""
    device = next(models[OURS][0].parameters()).device.type
    contenders: dict[str, Work] = {}
    results: dict[str, Sequence[Tensor]] = {}
    for name, (model, loss_of) in models.items():
        for module in model.modules():
            module.training = not isinstance(module, nn.Dropout) and not hasattr(module, "cell")
        with torch.autocast(device, dtype, dtype != torch.float32):
            loss = loss_of(batches[0])
        loss.backward()
        grads = [p.grad.to_dense() for p in model.parameters() if p.grad is not None]
        results[name] = [loss, nn.utils.get_total_norm(grads)]
        model.train().zero_grad()

        update = (
            partial(
                Optimization(
                    parameter_groups(model, settings, model.get_submodule("table")), settings, 1
                ).step,
                0,
                0,
            )
            if name == OURS
            else _plain_update(model, settings)
        )
        contenders[name] = partial(_steps, loss_of, batches, update, device, dtype)
        if dtype != torch.float32 and name != OURS:
            contenders[f"{name}, fp32"] = partial(
                _steps, loss_of, batches, update, device, torch.float32
            )
    precision = "fp32" if dtype == torch.float32 else "bf16"
    shape = f"{len(batches)} steps of {shape}"
    return Case(f"{work}, {precision}", shape, contenders, results, dtype, operations)


def _steps(
    loss_of: Loss, batches: Sequence[Any], update: Work, device: str, dtype: torch.dtype
) -> None:
    for batch in batches:
        with torch.autocast(device, dtype, dtype != torch.float32):
            loss = loss_of(batch)
        loss.backward()
        update()


def _plain_update(model: nn.Module, settings: TrainingSettings) -> Work:
    """A fused optimizer for the dense weights, and sparse SGD for any embedding tables."""
    trained = [p for p in model.parameters() if p.requires_grad]
    tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)} & set(trained)
    dense = [p for p in trained if p not in tables]
    kind = torch.optim.SGD if settings.optimizer == "sgd" else torch.optim.Adam
    optimizers = [
        kind(dense, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    ]
    if tables:
        optimizers.append(torch.optim.SGD(list(tables), settings.table_learning_rate))

    def update() -> None:
        nn.utils.clip_grad_norm_(dense, settings.clip, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return update
