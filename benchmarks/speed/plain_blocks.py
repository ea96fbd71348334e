"""The default blocks in plain PyTorch, with none of our kernels, to stand in for them in a model.

They leave out the checks of their arguments, and take for granted that a call holds every domain.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import adversharing as ash
from adversharing.ops.adaptation import like_with_like, self_training, survey
from adversharing.ops.adaptation.rows import Rows
from adversharing.ops.bound import task_gradient
from adversharing.ops.losses import confusion, discrepancy
from benchmarks.speed import plain


def _loss(
    x: Tensor, domain: Tensor, classes: Any, coverage: Tensor, sketch: Any, *network: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    member, roles, _ = survey.reference(domain, coverage, x.dtype)
    rows = like_with_like.reference(Rows(x, domain, None, classes), roles, sketch, True)
    weighted = member * rows.weights_or_ones()[:, None]
    loss, logits = confusion.reference(rows.x, network, weighted, True)
    return loss + discrepancy.mmd_reference(rows.x, weighted), logits, member


@functools.cache
def _run(function: Callable[..., Any], compiled: bool) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True) if compiled else function


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, join: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
        ctx.join = join
        return x.view_as(x), x.view_as(x)

    @staticmethod
    def backward(ctx: Any, task: Tensor, sent: Tensor) -> tuple[Tensor, None]:
        return task + ctx.join(task, sent), None


class PlainAdversary(ash.DomainAdversary):
    """For pooled features. `compiled` puts its loss and its bound under `torch.compile`."""

    compiled = False

    def forward(
        self, features: Tensor, domain: Any, mask: Any = None, **given: Any
    ) -> ash.AdversaryOutput:
        def join(task: Tensor, sent: Tensor) -> Tensor:
            terms = task_gradient.BoundTerms(member, self.bound or 0, None, True)
            return _run(task_gradient.reference, self.compiled)(task, sent, state, terms)

        state, domain = self.task.state(), domain.to(features.device)
        features, seen = _Fork.apply(features, join)
        sketch = state.sketch.clone() if self.align == "classes" else None
        arguments = seen, domain, given.get("condition"), state.coverage, sketch
        loss, logits, member = _run(_loss, self.compiled)(*arguments, *self.objectives.parameters())
        return ash.AdversaryOutput(loss, features, logits)


class PlainHead(ash.AdaptiveHead):
    compiled = False

    def forward(
        self, features: Tensor, domain: Any = None, labels: Any = None, *_: Any, **__: Any
    ) -> Any:
        assert self.aligner is not None
        memory, progress = self.memory.read(), self.progress
        with torch.no_grad():
            weights = features.new_ones(len(features))
            scored = self_training.Scored(self.classifier(features), domain, labels, weights)
            schedule = progress.steps, progress.total_steps, self.recipe
            pseudo = _run(self_training.reference, self.compiled)(scored, memory, *schedule)
        out = self.aligner(features, pseudo.aligned, condition=pseudo.targets)
        logits = self.classifier(out.features)
        losses = nn.functional.cross_entropy(
            logits + pseudo.loss_biases,
            pseudo.targets,
            reduction="none",
            label_smoothing=self.label_smoothing,
        )
        loss = (losses * pseudo.loss_weights).sum() + out.loss
        return ash.HeadOutput(loss, logits + memory.biases[domain + 1])


class PlainAttention(ash.AttentionSum):
    def forward(self, x: Tensor, mask: Any = None, **_: Any) -> Any:
        return plain.attention(x, mask.to(x.device), *self.parameters())


class PackedGRU(nn.Module):
    """Each row's final state, as the chat model asks for it."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.gru = nn.GRU(ours.input_size, ours.hidden_size, batch_first=True)
        self.gru.load_state_dict(ours.state_dict())

    def forward(self, table: Tensor, mask: Tensor, *, index: Tensor, last_only: bool) -> Tensor:
        real = mask.any(1, keepdim=True)  # torch cannot pack an empty row.
        if not mask[:, 0].all() and real.all():  # It needs the padding on the right.
            index = index.gather(1, (~mask).to(torch.uint8).argsort(dim=1, stable=True))
        ids = plain.pack(index.to(table.device), mask | ~real & (torch.arange(mask.shape[1]) == 0))
        packed = nn.utils.rnn.PackedSequence(table.index_select(0, ids.data), *ids[1:])
        return self.gru(packed)[1][0] * real.to(table.device)


def in_plain_pytorch(
    model: nn.Module,
    compiled: bool = False,
    bilstm: Callable[[Any], nn.Module] = plain.PackedBiLSTM,
) -> Any:
    """A copy of the model with these in place of our blocks."""
    model, device = copy.deepcopy(model), next(model.parameters()).device
    classes = {
        ash.DomainAdversary: PlainAdversary,
        ash.AdaptiveHead: PlainHead,
        ash.AttentionSum: PlainAttention,
    }
    layers: dict[type, Any] = {ash.BiLSTM: bilstm, ash.GRU: PackedGRU}
    for module in list(model.modules()):
        if type(module) in classes:
            module.__class__ = classes[type(module)]
            vars(module)["compiled"] = compiled
        for name, child in module.named_children():
            if type(child) in layers:
                setattr(module, name, layers[type(child)](child).to(device))
    return model
