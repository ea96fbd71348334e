"""The groups that a recurrent layer's many arguments fall into."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

Cell = Literal["lstm", "gru"]
GATES = {"lstm": 4, "gru": 3}


class State(NamedTuple):
    """Each row's state before or after its tokens, as `[directions, batch, hidden]`."""

    hidden: Tensor | None = None
    cell: Tensor | None = None
    """An LSTM's cell state."""


class Layout(NamedTuple):
    """Where the real tokens are. With no field set, x is `[batch, time, dim]` and all are real."""

    lookup: Tensor | None = None
    """`[batch, time]`: each token's row of x, which is then a table."""
    mask: Tensor | None = None
    sizes: Tensor | None = None
    """A `PackedSequence`'s `batch_sizes`. x is then its `data`."""


class Options(NamedTuple):
    cell: str
    dtype: torch.dtype
    """The dtype of the products and the output."""
    wants_output: bool
    wants_final: bool
    save: bool
    """Whether to record the tape that a backward pass needs."""
    static: bool
    """Whether no shape may depend on the mask's values."""


class Wanted(NamedTuple):
    """Which gradients a backward pass is to compute."""

    x: bool
    parameters: bool
    start: bool
