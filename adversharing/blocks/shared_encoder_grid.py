"""Encoders shared along the rows and the columns of a grid."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from adversharing._runtime.checks import check_factor
from adversharing._runtime.native import accumulator
from adversharing._runtime.transfers import upload
from adversharing.blocks.adversary import Adversary, AdversaryOutput
from adversharing.blocks.names import Choice, Names, attribute_name
from adversharing.blocks.orthogonality import orthogonality_penalty
from adversharing.blocks.routing import Routing


class Judgement(NamedTuple):
    """What one of the grid's adversaries made of its samples."""

    samples: Tensor
    """Their places in the batch."""
    domain: Tensor
    """Their true domains, as the adversary indexes them."""
    output: AdversaryOutput


class GridOutput(NamedTuple):
    """What a `SharedEncoderGrid` returns. Its features are in the batch's order."""

    features: Tensor
    """The columns' output."""
    row_features: Tensor
    """The rows' output, which the columns read."""
    loss: Tensor
    """`Σ (n_k / batch) · loss_k` over the adversaries and penalties that had samples."""
    row_judgements: dict[str, Judgement]
    column_judgements: dict[str, Judgement]
    private_features: Tensor | None = None
    """The private encoders' output: zero for cells without one, and None if none had samples."""


class NamedModules(nn.Module):
    """Modules under any names. One that serves several names is saved once, under the first."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__()
        first: dict[int, str] = {}
        self.attributes: dict[str, str] = {}
        for name, module in modules.items():
            self.attributes[name] = first.setdefault(id(module), attribute_name(name))
            self.add_module(self.attributes[name], module)

    def __getitem__(self, name: str) -> nn.Module:
        return getattr(self, self.attributes[name])

    def get(self, name: str) -> nn.Module | None:
        return self[name] if name in self.attributes else None

    def __contains__(self, name: object) -> bool:
        return name in self.attributes

    def __iter__(self) -> Iterator[str]:
        return iter(self.attributes)

    def __len__(self) -> int:
        return len(self.attributes)


_NOBODY = NamedModules({})


class SharedEncoderGrid(nn.Module):
    """Sends each sample through its row's encoder and then its column's.

    In the paper rows are languages and columns are tasks. One batch may mix any cells. Each
    encoder runs once, on its own samples; one without samples does not run, and gets no gradient.

    Args:
        rows: Names to modules that are called as `module(x, mask)`. One may serve several names.
        columns: Names to modules that are called in the same way on the rows' output. They may
            return pooled `[batch, dim]` vectors, if they all do.
        row_adversaries: For any rows, an adversary that guesses the column from the row's output.
        column_adversaries: For any columns, one that guesses the row. Domains are matched by name.
        private: For any `(row, column)` cells, an encoder of their own beside the column's, to
            hold what the adversary drives out of the shared one.
        orthogonality: Weighs the penalty on what a private encoder repeats of the shared one.

    Example:
        >>> grid = ash.SharedEncoderGrid(
        ...     {"en": ash.BiLSTM(8, 4), "ja": ash.BiLSTM(8, 4)},
        ...     {"topic": ash.AttentionSum(8)},
        ...     column_adversaries={"topic": ash.DomainAdversary(8, ["en", "ja"])},
        ... )
        >>> out = grid(torch.randn(4, 5, 8), ["en", "en", "ja", "ja"], "topic")
        >>> out.features.shape, out.loss.shape
        (torch.Size([4, 8]), torch.Size([]))
    """

    def __init__(
        self,
        rows: Mapping[str, nn.Module],
        columns: Mapping[str, nn.Module],
        *,
        row_adversaries: Mapping[str, Adversary] | None = None,
        column_adversaries: Mapping[str, Adversary] | None = None,
        private: Mapping[tuple[str, str], nn.Module] | None = None,
        orthogonality: float = 0.1,
    ) -> None:
        super().__init__()
        if not rows or not columns:
            raise ValueError("a grid needs at least one row and one column")
        self.row_names, self.column_names = Names(list(rows), "row"), Names(list(columns), "column")
        self.rows, self.columns = NamedModules(rows), NamedModules(columns)
        self.row_adversaries = NamedModules(row_adversaries or {})
        self.column_adversaries = NamedModules(column_adversaries or {})
        self.private = NamedModules(
            {repr(cell): module for cell, module in (private or {}).items()}
        )
        self.private_cells = {
            (self.row_names.position(row), self.column_names.position(column)): repr((row, column))
            for row, column in private or {}
        }
        self.orthogonality = check_factor(orthogonality, "orthogonality")
        for adversaries, own, other in (
            (row_adversaries, self.row_names, self.column_names),
            (column_adversaries, self.column_names, self.row_names),
        ):
            for name, adversary in (adversaries or {}).items():
                own.position(name)
                _check_domains(adversary.domains, name, other)

    def forward(
        self,
        inputs: Tensor,
        row: Choice,
        column: Choice,
        mask: Tensor | None = None,
        *,
        condition: Tensor | None = None,
        judge: bool = True,
    ) -> GridOutput:
        """Encodes one batch.

        Args:
            inputs: `[batch, ...]`: whatever the rows' encoders take.
            row: Each sample's row: an index tensor, a list of names, or one name for the whole
                batch. Samples are sorted on the host, so a tensor is best left on the CPU.
            column: Each sample's column, in any of the same forms.
            mask: `[batch, time]`, true on real tokens. The encoders get it on the device it is on.
            condition: Labels or predictions, for the columns' class-conditional adversaries.
            judge: Whether to run the adversaries. Predicting has no need of them.
        """
        batch = len(inputs)
        for name, tensor in (("mask", mask), ("condition", condition)):
            if tensor is not None and tensor.shape[:1] != (batch,):
                raise ValueError(f"{name} has shape {list(tensor.shape)}; expected {batch} samples")
        of_rows = self.row_adversaries if judge else _NOBODY
        of_columns = self.column_adversaries if judge else _NOBODY
        by_row = Routing(self.row_names, row, self.rows.attributes, of_rows, batch)
        by_column = Routing(self.column_names, column, self.columns.attributes, of_columns, batch)

        lower, row_judgements = _encode(inputs, mask, None, self.rows, of_rows, by_row, by_column)
        upper, column_judgements = _encode(
            lower, _mask_for(lower, mask), condition, self.columns, of_columns, by_column, by_row
        )
        # An empty slice makes a zero that can be backpropagated when no adversary had samples.
        judgements = [*row_judgements.values(), *column_judgements.values()]
        shares = [j.output.loss * (len(j.samples) / max(batch, 1)) for j in judgements]
        private, penalties = self._encode_privately(lower, upper, mask, by_row, by_column)
        shares += penalties
        loss = (
            torch.stack(shares).sum() if shares else upper[:0].sum(dtype=accumulator(upper.dtype))
        )
        return GridOutput(upper, lower, loss, row_judgements, column_judgements, private)

    def _encode_privately(
        self,
        lower: Tensor,
        shared: Tensor,
        mask: Tensor | None,
        by_row: Routing,
        by_column: Routing,
    ) -> tuple[Tensor | None, list[Tensor]]:
        """The private encoders' output, and each one's share of the loss."""
        private, penalties = None, []
        for cell, places in (
            by_row.cells(by_column, self.private_cells).items() if self.private else ()
        ):
            real, places = _take(mask, places), upload(places, lower.device)
            own = self.private[self.private_cells[cell]](
                lower.index_select(0, places), _mask_for(lower, real)
            )
            penalty = orthogonality_penalty(
                shared.index_select(0, places), own, _mask_for(own, real)
            )
            penalties.append(penalty * (self.orthogonality * len(places) / len(lower)))
            if private is None:
                private = own.new_zeros(len(lower), *own.shape[1:])
            private = private.index_copy(0, places, own)
        return private, penalties


def _take(x: Tensor | None, places: Tensor) -> Tensor | None:
    return None if x is None else x[upload(places, x.device)]


def _mask_for(features: Tensor, mask: Tensor | None) -> Tensor | None:
    """Pooled features have no use for the mask."""
    return mask if features.dim() > 2 or not features.is_floating_point() else None


def _check_domains(domains: Names, owner: str, other: Names) -> None:
    if domains.named:
        for name in domains.names:
            other.position(name)
    elif len(domains) != len(other):
        raise ValueError(
            f"the adversary of {owner!r} has {len(domains)} unnamed domains, and the grid has "
            f"{len(other)} {other.noun}s; give it the names of those that it will see"
        )


def _encode(
    x: Tensor,
    mask: Tensor | None,
    condition: Tensor | None,
    encoders: NamedModules,
    adversaries: NamedModules,
    own: Routing,
    other: Routing,
) -> tuple[Tensor, dict[str, Judgement]]:
    """One side of the grid: its encoders, and their adversaries, which guess the other side."""
    outputs, judgements = [], {}
    for group, inputs, group_mask in zip(own.groups, own.split(x), own.split(mask), strict=True):
        encoded = encoders[next(iter(group))](inputs, group_mask)
        if not isinstance(encoded, Tensor) or encoded.shape[:1] != inputs.shape[:1]:
            got = list(encoded.shape) if isinstance(encoded, Tensor) else type(encoded).__name__
            raise TypeError(
                f"the encoder of {list(group)} returned {got}; expected one tensor with "
                f"{len(inputs)} samples"
            )
        parts = encoded.split([len(s) for s in group.values()]) if len(group) > 1 else [encoded]
        for (name, samples), features in zip(group.items(), parts, strict=True):
            if name in adversaries and len(samples):
                adversary = adversaries[name]
                assert isinstance(adversary, Adversary)
                domain = other.choices(samples, adversary.domains)
                output = adversary(
                    features,
                    domain,
                    _mask_for(features, _take(mask, samples)),
                    condition=_take(condition, samples),
                )
                places, domain = upload(samples, x.device), upload(domain, x.device)
                judgements[name], features = Judgement(places, domain, output), output.features
            outputs.append(features)
    return own.merge(outputs), judgements
