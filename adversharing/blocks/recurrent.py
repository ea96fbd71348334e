"""Recurrent layers that skip padding."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from adversharing._runtime.checks import check_rate
from adversharing._runtime.private import attributes
from adversharing.blocks.buffers import Initialised
from adversharing.ops.recurrent import draw_keep, recurrent
from adversharing.ops.recurrent.arguments import GATES, Cell


class _Recurrent(Initialised):
    cell: ClassVar[Cell]
    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, input_size: int, hidden_size: int, recurrent_dropout: float = 0.0) -> None:
        super().__init__()
        if min(input_size, hidden_size) < 1:
            raise ValueError(f"the sizes are {input_size} and {hidden_size}; expected at least 1")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.recurrent_dropout = check_rate(recurrent_dropout, "recurrent_dropout")
        gates = GATES[self.cell] * hidden_size
        shapes = {
            "weight_ih": (gates, input_size),
            "weight_hh": (gates, hidden_size),
            "bias_ih": (gates,),
            "bias_hh": (gates,),
        }
        self._names = [name + suffix for suffix in self.suffixes for name in shapes]
        for name in self._names:
            self.register_parameter(name, nn.Parameter(torch.empty(shapes[name.split("_l0")[0]])))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        index: Tensor | None = None,
        last_only: bool = False,
    ) -> Tensor:
        """Maps `[batch, time, input_size]` to the state at each token, zero under the mask.

        Args:
            x: The tokens; or with `index`, a table `[rows, input_size]` of them.
            mask: `[batch, time]`, true on real tokens. If x is on a GPU, a mask that stays on the
                CPU spares the host from waiting for the lengths.
            index: `[batch, time]`, each token's row. Faster than `x[index]` where rows repeat.
            last_only: Whether to return each sequence's final state alone, with no time axis.
        """
        keep = None
        if self.training and self.recurrent_dropout:
            shape = len(self.suffixes), (x if index is None else index).shape[0], self.hidden_size
            keep = draw_keep(x, self.recurrent_dropout, *shape)
        parameters = attributes(self, self._names)
        return recurrent(
            self.cell, x, parameters, index=index, mask=mask, keep=keep, last_only=last_only
        )

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, recurrent_dropout={self.recurrent_dropout}"


class BiLSTM(_Recurrent):
    """A bidirectional LSTM over real tokens only. Its output is `2 * hidden_size` wide.

    The parameters are those of a one-layer bidirectional `nn.LSTM`, so each loads the other's
    `state_dict`.

    Args:
        input_size: The width of a token.
        hidden_size: The width of each direction's state.
        recurrent_dropout: The share of the fed-back state's units that training drops, the same at
            every step of a sequence (Gal and Ghahramani 2016).

    Example:
        >>> mask = torch.tensor([[True, True, False], [True, True, True]])
        >>> ash.BiLSTM(8, 5)(torch.randn(2, 3, 8), mask).shape
        torch.Size([2, 3, 10])
    """

    cell = "lstm"
    suffixes = ("_l0", "_l0_reverse")


class GRU(_Recurrent):
    """A left-to-right GRU over real tokens only, with the parameters of a one-layer `nn.GRU`.

    Args:
        input_size: The width of a token.
        hidden_size: The width of the state.
        recurrent_dropout: The share of the fed-back state's units that training drops.

    Example:
        >>> ash.GRU(8, 5)(torch.randn(2, 3, 8), last_only=True).shape
        torch.Size([2, 5])
    """

    cell = "gru"
    suffixes = ("_l0",)
