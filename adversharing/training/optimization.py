"""Turns gradients into a step: clipping, the optimizers and their learning rates."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from adversharing._runtime.adam import adam_step
from adversharing.training.settings import TrainingSettings

_WARM_UP = 0.05  # of all steps


class ParameterGroup(NamedTuple):
    """Named parameters that are updated alike."""

    parameters: dict[str, Tensor]
    rate: float
    """The peak learning rate."""
    by_rows: bool = False
    """Whether they are embedding tables, which `table_optimizer` updates row by row."""


def parameter_groups(
    model: nn.Module,
    settings: TrainingSettings,
    table: nn.Module | None = None,
    pretrained: nn.Module | None = None,
) -> list[ParameterGroup]:
    """The model's trainable parameters: its table's, its pretrained encoder's, and the others."""
    others: dict[str, Tensor] = {n: p for n, p in model.named_parameters() if p.requires_grad}

    def take(part: nn.Module | None) -> dict[str, Tensor]:
        own = set(part.parameters()) if part else set()
        return {name: others.pop(name) for name, p in list(others.items()) if p in own}

    return [
        ParameterGroup(take(table), settings.table_learning_rate, by_rows=True),
        ParameterGroup(take(pretrained), settings.encoder_learning_rate),
        ParameterGroup(others, settings.learning_rate),
    ]


class Optimization:
    def __init__(
        self, groups: Sequence[ParameterGroup], settings: TrainingSettings, total_steps: int
    ) -> None:
        self.groups, self.settings, self.total_steps = groups, settings, total_steps
        self.memory: dict[str, dict[str, Tensor]] = {"mean": {}, "square": {}, "steps": {}}
        for group in groups:
            for name, p in group.parameters.items():
                if group.by_rows:
                    self.memory["square"][name] = p.new_zeros(len(p))
                elif settings.optimizer != "sgd":
                    for kind, memory in self.memory.items():
                        memory[name] = p.new_zeros(() if kind == "steps" else p.shape)

    @torch.no_grad()
    def step(self, number: int, halvings: int) -> float:
        """Takes step `number` if the gradient's norm is finite, and returns that norm."""
        factor = 0.5**halvings
        if self.settings.schedule == "linear":
            done = (number + 0.5) / self.total_steps
            factor = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        grads = [_take_gradients(group) for group in self.groups]
        values = [
            grad.values() if grad.is_sparse else grad for own in grads for grad in own.values()
        ]
        norm = float(nn.utils.get_total_norm(values, foreach=True))
        if norm < torch.inf:
            excess = max(1.0, norm / self.settings.clip)
            for group, own in zip(self.groups, grads, strict=True):
                if own:
                    step = self._step_rows if group.by_rows else self._step_dense
                    step(group.parameters, own, excess, group.rate * factor)
        return norm

    def _step_dense(
        self, parameters: dict[str, Tensor], grads: dict[str, Tensor], excess: float, rate: float
    ) -> None:
        """The optimizer divides by `excess`, so clipping takes no pass over memory of its own."""
        tensors = [parameters[name] for name in grads], list(grads.values())
        kind, decay = self.settings.optimizer, self.settings.weight_decay
        if kind == "sgd":
            sgd(
                *tensors,
                [None] * len(grads),
                fused=True,
                lr=rate / excess,
                weight_decay=decay * excess,
                momentum=0.0,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
            return
        means, squares, steps = ([kept[name] for name in grads] for kept in self.memory.values())
        decoupled = kind == "adamw"
        adam_step(
            *tensors, means, squares, steps, rate, decay=decay, decoupled=decoupled, divisor=excess
        )

    def _step_rows(
        self, parameters: dict[str, Tensor], grads: dict[str, Tensor], excess: float, rate: float
    ) -> None:
        """Adagrad keeps one number for each row, so its state is small beside the table."""
        for name, grad in grads.items():
            table, squares = parameters[name], self.memory["square"][name]
            if grad.is_sparse:
                rows, grad = grad.indices()[0], grad.values()
            else:
                rows = torch.arange(len(table), device=table.device)
            if self.settings.table_optimizer == "adagrad":
                size = torch.linalg.vector_norm(grad, dim=1) / excess
                seen = squares.index_select(0, rows) + size.square() / grad.shape[1]
                squares.index_copy_(0, rows, seen)
                grad.div_(seen.sqrt_().add_(1e-10)[:, None])
            # The rows are distinct, and copying them back is several times faster than index_add_.
            table.index_copy_(0, rows, table.index_select(0, rows).add_(grad, alpha=-rate / excess))

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{kind}": value
            for kind, memory in self.memory.items()
            for name, value in memory.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        own = self.state()
        for name, value in tensors.items():
            own[name].copy_(value)


def _take_gradients(group: ParameterGroup) -> dict[str, Tensor]:
    grads = {}
    for name, parameter in group.parameters.items():
        if (grad := parameter.grad) is not None:
            grads[name] = grad.coalesce() if grad.is_sparse else grad
            parameter.grad = None
    return grads
