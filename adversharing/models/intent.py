"""Intent classification on a language × task grid (Masumura et al.).

h = BiLSTM_language(embed(words))            the task adversary reads h
u = BiLSTM_task(h)                           the language adversary reads u
label ~ softmax(Linear(AttentionSum(u)))
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, field_validator
from torch import Tensor, nn

from adversharing import (
    AdaptiveHead,
    AttentionSum,
    BiLSTM,
    DomainAdversary,
    GridOutput,
    SharedEncoderGrid,
)
from adversharing._runtime.transfers import upload
from adversharing.blocks.adversary import Align
from adversharing.blocks.buffers import Zeroed
from adversharing.blocks.domain_adversary import DEFAULT_BOUNDS, DEFAULT_OBJECTIVE, listed
from adversharing.models.embeddings import Bags, SparseTable, embed_bags, pad, text_norms
from adversharing.models.pretrained import PretrainedEncoder
from adversharing.settings import Rate, Settings, Size


class IntentArchitecture(Settings):
    """The intent model's shape and losses."""

    embedding_size: Size = 128
    """The width of the learned embeddings. A pretrained encoder brings its own."""
    hidden_size: Size = 64
    """The number of units in each direction of each BiLSTM."""
    residual: bool = True
    """Whether a BiLSTM's input is added to its output, where they are equally wide."""
    bottleneck: bool = True
    """Whether the classifier and the language adversary read a short vector, made by pooling."""
    vector_size: NonNegativeInt = 0
    """The bottleneck's width. With 0 it is twice the root of the most labels, and at least 16."""
    dropout: Rate = 0.1
    """The dropout rate on the embeddings, and before the bottleneck."""
    recurrent_dropout: Rate = 0.0
    """The dropout rate on the state that each BiLSTM feeds back."""
    share_tasks: bool = True
    """Whether a language's tasks share the lower BiLSTM."""
    share_languages: bool = True
    """Whether a task's languages share the upper BiLSTM, the attention and the output layer."""
    one_lower_encoder: bool = True
    """Whether all languages share one lower BiLSTM and one embedding table. It takes effect only
    with `share_tasks` and `share_languages`."""
    private: bool = False
    """Whether each cell of a shared task also has an upper encoder of its own."""
    objective: str = DEFAULT_OBJECTIVE
    """The adversaries' objective, named as for `DomainAdversary`."""
    align: Align = "classes"
    """Whether a language adversary matches the languages label by label, or as wholes."""
    balanced: bool = True
    """Whether an adversary's domains count equally."""
    bound: NonNegativeFloat | None = DEFAULT_BOUNDS["distributions"]
    """The most that an adversary's gradient may be, relative to the task's."""
    task_adversary: NonNegativeFloat = 0.0
    """α, the weight of the adversaries that guess the task. With 0 there are none."""
    language_adversary: NonNegativeFloat = 1.0
    """β, the weight of the adversaries that guess the language."""
    label_smoothing: Rate = 0.1
    """The share of each label's weight that is spread over the others."""
    self_training_start: Rate = 0.35
    """The share of training after which unlabelled rows are learnt from."""

    @field_validator("objective")
    @classmethod
    def _is_known(cls, objective: str) -> str:
        listed(objective)
        return objective

    @property
    def shares_all(self) -> bool:
        return self.one_lower_encoder and self.share_tasks and self.share_languages

    def row(self, language: str, task: str) -> str:
        return language if self.share_tasks else cell_name(language, task)

    def column(self, language: str, task: str) -> str:
        return task if self.share_languages else cell_name(language, task)


def cell_name(language: str, task: str) -> str:
    return f"{language!r} × {task!r}"


class IntentOutput(NamedTuple):
    logits: list[tuple[Tensor, Tensor]]
    """For each column with samples: their places in the batch, and their logits."""
    vectors: list[Tensor]
    """What each of those columns' classifiers read."""
    grid: GridOutput
    adapted_losses: dict[int, Tensor]
    """In training, the loss of each of those columns that is adapted, by its place among them."""


class Layer(nn.Module):
    """A BiLSTM, with its input added if asked."""

    def __init__(self, input_size: int, architecture: IntentArchitecture) -> None:
        super().__init__()
        self.lstm = BiLSTM(input_size, architecture.hidden_size, architecture.recurrent_dropout)
        self.residual = architecture.residual and input_size == 2 * architecture.hidden_size

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.lstm(x, mask) + x if self.residual else self.lstm(x, mask)


class Summary(nn.Module):
    """A sequence as one short vector. There is little room in it for anything but the label."""

    def __init__(self, layer: Layer | None, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.layer, self.attention = layer, AttentionSum(width, project=False)
        self.dropout, self.linear = nn.Dropout(dropout), nn.Linear(width, size)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        pooled = self.attention(x if self.layer is None else self.layer(x, mask), mask)
        if self.layer is not None:
            # An average of n words shrinks as 1 / √n, and long texts would be heard less.
            pooled = pooled * upload(mask.sum(1, keepdim=True).sqrt(), x.device)
        return self.linear(self.dropout(pooled))


def _beside(shared: Tensor, private: Tensor | None) -> Tensor:
    """What a classifier reads where any cell has a private encoder."""
    return torch.cat([shared, torch.zeros_like(shared) if private is None else private], -1)


class IntentModel(nn.Module):
    """
    Args:
        cells: The (language, task) pairs that have training data.
        labels: How many each task has.
        pretrained: Takes the place of all the BiLSTMs.
        adapted: The columns whose output layer is an `AdaptiveHead`, which aligns the languages.
    """

    def __init__(
        self,
        table: SparseTable,
        cells: Sequence[tuple[str, str]],
        labels: dict[str, int],
        architecture: IntentArchitecture,
        pretrained: PretrainedEncoder | None = None,
        adapted: Collection[str] = (),
    ) -> None:
        super().__init__()
        a = architecture
        self.is_conditional = a.align == "classes" or "cdan" in listed(a.objective)
        self.table, self.dropout = table, nn.Dropout(0.0 if pretrained else a.dropout)
        width = pretrained.width if pretrained else 2 * a.hidden_size
        self.vector_size = a.vector_size or max(16, math.ceil(2 * max(labels.values()) ** 0.5))
        size = self.vector_size if a.bottleneck else width
        filled = [(a.row(*cell), a.column(*cell)) for cell in cells]
        classes = {a.column(language, task): labels[task] for language, task in cells}
        columns_of = {row: [c for r, c in filled if r == row] for row, _ in filled}
        rows_of = {column: [r for r, c in filled if c == column] for column in classes}

        def upper() -> nn.Module:
            layer = None if pretrained else Layer(width, a)
            return (
                Summary(layer, width, size, a.dropout) if a.bottleneck or layer is None else layer
            )

        def adversary(
            dim: int, domains: list[str], weight: float, classes: int | None
        ) -> DomainAdversary:
            # Tasks have no classes in common to condition on.
            objective = a.objective if classes else a.objective.replace("cdan", "reversal")
            return DomainAdversary(
                dim,
                domains,
                align="distributions",
                objective=objective,
                balanced=a.balanced,
                weight=weight,
                bound=a.bound,
                classes=classes,
            )

        common = pretrained or (Layer(table.embedding_dim, a) if a.shares_all else None)
        self.grid = SharedEncoderGrid(
            {row: common or Layer(table.embedding_dim, a) for row in columns_of},
            {column: upper() for column in classes},
            row_adversaries={
                row: adversary(width, tasks, a.task_adversary, None)
                for row, tasks in columns_of.items()
                if a.task_adversary and len(tasks) > 1
            },
            column_adversaries={
                column: adversary(size, languages, a.language_adversary, classes[column])
                for column, languages in rows_of.items()
                if a.language_adversary and len(languages) > 1 and column not in adapted
            },
            private={cell: upper() for cell in filled if a.private and len(rows_of[cell[1]]) > 1},
        )
        read = size * 2 if len(self.grid.private) else size
        pooled = a.bottleneck or pretrained is not None
        self.attentions = nn.ModuleList([] if pooled else (AttentionSum(read) for _ in classes))

        def head(count: int) -> AdaptiveHead:
            made = AdaptiveHead(
                *(read, count, len(columns_of)),
                start=a.self_training_start,
                cautious=False,
                alignment="adversary" if a.language_adversary else None,
                label_smoothing=a.label_smoothing,
            )
            if made.aligner is not None:
                made.aligner.weight, made.aligner.bound = a.language_adversary, a.bound
            return made

        self.outputs = nn.ModuleList(
            head(count) if column in adapted else nn.Linear(read, count)
            for column, count in classes.items()
        )
        self.calibration = Zeroed(log_scales=torch.zeros(len(classes)))

    @property
    def log_scales(self) -> Tensor:
        """For each column, the log of what its logits are multiplied by outside training."""
        return self.calibration.get_buffer("log_scales")

    def output_layer(self, column: int) -> nn.Linear:
        """The layer that predicts. A head's class mixes are left out, so no language is needed."""
        layer = self.outputs[column]
        return cast(nn.Linear, layer.classifier if isinstance(layer, AdaptiveHead) else layer)

    def forward(
        self,
        bags: Bags,
        row: Tensor,
        column: Tensor,
        labels: Tensor | None = None,
        nudge: Tensor | None = None,
        clean: Sequence[Tensor] | None = None,
    ) -> IntentOutput:
        """Classifies a batch.

        Args:
            bags: The texts.
            row: Each text's index among the grid's rows.
            column: Its index among the columns.
            labels: In training: negative where unknown.
            nudge: Moves each token, in units of its text's norm.
            clean: The same texts' `vectors` without noise, for guessing the unknown labels.
        """
        tokens = embed_bags(self.table, bags)
        if nudge is not None:
            tokens = tokens + nudge * text_norms(tokens.detach(), bags.mask)
        x, mask = pad(self.dropout(tokens), bags.mask), bags.mask
        condition = labels if self.is_conditional else None
        grid = self.grid(x, row, column, mask, condition=condition, judge=self.training)
        features = grid.features
        if len(self.grid.private):
            features = _beside(features, grid.private_features)
        chosen = column.tolist()
        present, counts = sorted(set(chosen)), Counter(chosen)
        order, sizes = column.argsort(stable=True), [counts[i] for i in present]
        places = upload(order, x.device)
        if chosen != sorted(chosen):
            features, mask = features.index_select(0, places), mask[order]
        vectors: list[Tensor] = []
        logits: list[tuple[Tensor, Tensor]] = []
        losses = {}
        for index, samples, u, real in zip(
            present, places.split(sizes), features.split(sizes), mask.split(sizes), strict=True
        ):
            vectors.append(self.attentions[index](u, real) if self.attentions else u)
            head, place = self.outputs[index], len(logits)
            if self.training and labels is not None and isinstance(head, AdaptiveHead):
                still = None if clean is None else clean[place]
                domain = upload(row, x.device)[samples]
                losses[place], scores = head(vectors[-1], domain, labels[samples], clean=still)
            else:
                scores = self.output_layer(index)(vectors[-1]).float()
            logits.append(
                (samples, scores if self.training else scores * self.log_scales[index].exp())
            )
        return IntentOutput(logits, vectors, grid, losses)


class OneCell(nn.Module):
    """The encoders that one cell's samples pass through, with no routing and no adversary."""

    def __init__(self, model: IntentModel, row: str, column: str) -> None:
        super().__init__()
        grid, index = model.grid, model.grid.column_names.position(column)
        self.lower, self.upper = grid.rows[row], grid.columns[column]
        self.widened, self.private = len(grid.private) > 0, grid.private.get(repr((row, column)))
        self.attention = model.attentions[index] if model.attentions else None
        self.output, self.calibration, self.index = (
            model.output_layer(index),
            model.calibration,
            index,
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Maps embedded tokens to logits."""
        h = self.lower(x, mask)
        u = self.upper(h, mask)
        if self.widened:
            u = _beside(u, None if self.private is None else self.private(h, mask))
        logits = self.output(u if self.attention is None else self.attention(u, mask))
        return logits * self.calibration.get_buffer("log_scales")[self.index].exp()
