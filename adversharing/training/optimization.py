"""Turns gradients into a step: clipping, the optimizers and their learning rates."""

import torch
from torch import Tensor, nn

from adversharing.models.embeddings import SparseTable
from adversharing.models.pretrained import PretrainedEncoder
from adversharing.training.settings import TrainingSettings

_WARM_UP = 0.05  # of all steps


class Optimization:
    def __init__(self, model: nn.Module, settings: TrainingSettings, total_steps: int) -> None:
        self.settings, self.total_steps = settings, total_steps
        tables = {m.weight for m in model.modules() if isinstance(m, SparseTable)}
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.tables = [p for p in self.parameters if p in tables]
        pretrained = {
            p for m in model.modules() if isinstance(m, PretrainedEncoder) for p in m.parameters()
        }
        groups = [
            [p for p in self.parameters if p not in tables and p not in pretrained],
            [p for p in self.parameters if p in pretrained],
        ]
        kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
        self.optimizer: torch.optim.Optimizer = kind[settings.optimizer](
            [{"params": group} for group in groups if group],
            lr=settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.squares = [table.new_zeros(len(table)) for table in self.tables]

    @torch.no_grad()
    def step(self, number: int, halvings: int) -> float:
        """Takes step `number` if the gradient's norm is finite, and returns that norm."""
        settings, factor = self.settings, 0.5**halvings
        if settings.schedule == "linear":
            done = (number + 0.5) / self.total_steps
            factor = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        for table in self.tables:
            if table.grad is not None and table.grad.is_sparse:
                table.grad = table.grad.coalesce()
        grads = [
            p.grad.values() if p.grad.is_sparse else p.grad
            for p in self.parameters
            if p.grad is not None
        ]
        norm = float(nn.utils.get_total_norm(grads, foreach=True)) if grads else 0.0
        if norm < torch.inf:
            excess = max(1.0, norm / settings.clip)
            # As under a GradScaler, the fused step divides by this on its own pass over memory.
            self.optimizer.grad_scale = self.parameters[0].new_tensor(excess)  # type: ignore[attr-defined]
            rates = settings.learning_rate, settings.encoder_learning_rate
            for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
                group["lr"] = rate * factor
            self.optimizer.step()
            for table, squares in zip(self.tables, self.squares, strict=True):
                if table.grad is not None:
                    self._step_rows(
                        table, table.grad, excess, squares, settings.table_learning_rate * factor
                    )
        for parameter in self.parameters:
            parameter.grad = None
        return norm

    def _step_rows(
        self, table: Tensor, grad: Tensor, excess: float, squares: Tensor, rate: float
    ) -> None:
        """Adagrad keeps one number for each row, so its state is small beside the table."""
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
        by_parameter = self.optimizer.state_dict()["state"] | {
            "table": dict(enumerate(self.squares))
        }
        return {
            f"{i}.{key}": value for i, state in by_parameter.items() for key, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        by_parameter: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            index, key = name.split(".")
            if index == "table":
                self.squares[int(key)].copy_(value)
            else:
                by_parameter.setdefault(int(index), {})[key] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": by_parameter})
