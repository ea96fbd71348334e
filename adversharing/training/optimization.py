"""Turns gradients into a step: clipping, the optimizers and their learning rates."""

import torch
from torch import Tensor, nn

from adversharing.models.embeddings import SparseTable
from adversharing.models.pretrained import PretrainedEncoder
from adversharing.ops.optimizers import adam_step, sgd_step, total_norm
from adversharing.training.settings import TrainingSettings

_WARM_UP = 0.05  # of all steps


class Optimization:
    def __init__(self, model: nn.Module, settings: TrainingSettings, total_steps: int) -> None:
        self.settings, self.total_steps = settings, total_steps
        tables = {m.weight for m in model.modules() if isinstance(m, SparseTable)}
        trained: dict[str, Tensor] = {
            name: p for name, p in model.named_parameters() if p.requires_grad
        }
        pretrained = {
            p for m in model.modules() if isinstance(m, PretrainedEncoder) for p in m.parameters()
        }
        self.parameters, self.tables = trained, [name for name, p in trained.items() if p in tables]
        self.groups: dict[float, list[str]] = {}
        self.memory: dict[str, dict[str, Tensor]] = {"mean": {}, "square": {}, "steps": {}}
        for name, p in trained.items():
            if p in tables:
                self.memory["square"][name] = p.new_zeros(len(p))
                continue
            rate = settings.encoder_learning_rate if p in pretrained else settings.learning_rate
            self.groups.setdefault(rate, []).append(name)
            if settings.optimizer != "sgd":
                for kind, memory in self.memory.items():
                    memory[name] = p.new_zeros(() if kind == "steps" else p.shape)

    @torch.no_grad()
    def step(self, number: int, halvings: int) -> float:
        """Takes step `number` if the gradient's norm is finite, and returns that norm."""
        settings, factor = self.settings, 0.5**halvings
        if settings.schedule == "linear":
            done = (number + 0.5) / self.total_steps
            factor = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        grads: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            if (grad := parameter.grad) is not None:
                grads[name] = grad.coalesce() if grad.is_sparse else grad
                parameter.grad = None
        norm = total_norm([grad.values() if grad.is_sparse else grad for grad in grads.values()])
        if norm < torch.inf:
            excess = max(1.0, norm / settings.clip)
            for rate, group in self.groups.items():
                if own := {name: grads[name] for name in group if name in grads}:
                    self._step_dense(own, excess, rate * factor)
            for name in self.tables:
                if name in grads:
                    self._step_rows(
                        name, grads[name], excess, settings.table_learning_rate * factor
                    )
        return norm

    def _step_dense(self, grads: dict[str, Tensor], excess: float, rate: float) -> None:
        """Clipping takes no pass over memory of its own."""
        tensors = [self.parameters[name] for name in grads], list(grads.values())
        kind, decay = self.settings.optimizer, self.settings.weight_decay
        if kind == "sgd":
            sgd_step(*tensors, rate / excess, decay * excess)
            return
        means, squares, steps = ([kept[name] for name in grads] for kept in self.memory.values())
        decoupled = kind == "adamw"
        adam_step(
            *tensors, means, squares, steps, rate, decay=decay, decoupled=decoupled, divisor=excess
        )

    def _step_rows(self, name: str, grad: Tensor, excess: float, rate: float) -> None:
        """Adagrad keeps one number for each row, so its state is small beside the table."""
        table, squares = self.parameters[name], self.memory["square"][name]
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
