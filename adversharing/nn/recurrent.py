"""`torch.nn.LSTM` and `torch.nn.GRU` on our recurrent kernel."""

import copy
import functools
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.nn.utils.rnn import PackedSequence

from adversharing._runtime import native
from adversharing._runtime.checks import autocast_dtype, check_rate
from adversharing._runtime.private import attributes, is_eager, may_be_forward_mode, never_compiled
from adversharing.ops.recurrent import draw_keep, packed_recurrent
from adversharing.ops.recurrent.arguments import Cell, State
from adversharing.ops.recurrent.layers import run_layers, suits_one_call


class Fused(nn.RNNBase):
    """What the two layers share. It comes before torch's class among their bases."""

    _cell: ClassVar[Cell]
    _original: ClassVar[type[nn.RNNBase]]
    recurrent_dropout = 0.0

    def __init__(self, *args: Any, recurrent_dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if check_rate(recurrent_dropout, "recurrent_dropout") and self.proj_size:
            raise ValueError("recurrent_dropout cannot be combined with proj_size")
        self.recurrent_dropout = recurrent_dropout

    @never_compiled  # Nor does the compiler trace torch's own recurrent layers.
    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        packed = isinstance(input, PackedSequence)
        x = input.data if packed else input
        states = [] if hx is None else [*hx] if self._cell == "lstm" else [hx]
        names = _parameter_names(self.num_layers, self.bidirectional, self.bias)
        parameters = attributes(self, names)
        if not self._serves(x, states, parameters):
            return super().forward(input, hx)

        if packed:
            sizes, shape = input.batch_sizes, (input.batch_sizes.tolist()[0],)
        else:
            x = x.transpose(0, 1) if self.batch_first and x.dim() == 3 else x
            time, shape = x.shape[0], x.shape[1:-1]
            sizes = torch.full((time,), shape.numel(), device=native.CPU)
        if not self._fits(x, packed, shape, states, parameters[0]):
            return super().forward(input, hx)  # It raises the error that callers know.

        dtype = self._result_dtype(x, packed, states)
        if states:
            states = [state if shape else state[:, None] for state in states]
            states = _in_order(states, input.sorted_indices) if packed else states
        output: Any
        output, final = self._layers(x.flatten(0, -2), sizes, parameters, states)
        if output.dtype != dtype or final[0].dtype != dtype:
            output, final = output.to(dtype), [state.to(dtype) for state in final]
        if packed:
            output = PackedSequence(output, *input[1:])
            final = _in_order(final, input.unsorted_indices)
        elif shape:
            output = output.view(time, *shape, -1)
            output = output.transpose(0, 1) if self.batch_first else output
        else:
            final = [state.squeeze(1) for state in final]
        return output, tuple(final) if self._cell == "lstm" else final[0]

    def _serves(self, x: Any, states: list[Any], parameters: list[Tensor]) -> bool:
        """Whether to take our op: where it is the faster, or torch lacks what is asked for."""
        are_tensors = isinstance(x, Tensor) and all(isinstance(t, Tensor) for t in states)
        if self.proj_size or not are_tensors or x.dim() < 2 or not x.numel():
            return False
        if self.training and self.recurrent_dropout:
            return True
        tensors = x, *states, *parameters
        if not (x.is_cpu and is_eager(*tensors)):
            return False
        return not (may_be_forward_mode() and any(map(_has_tangent, tensors)))

    def _fits(
        self, x: Tensor, packed: bool, shape: Any, states: list[Tensor], weight: Tensor
    ) -> bool:
        """Whether the arguments are valid. `shape` is `(batch,)`, or empty if there is no batch."""
        expected = self.num_layers * (1 + self.bidirectional), *shape, self.hidden_size
        for t in (x, *states):
            mixes = t.dtype == weight.dtype or autocast_dtype(t, weight)
            if not (mixes and t.dtype in native.DTYPES and t.device == weight.device):
                return False
        return (
            x.dim() <= 3 - packed
            and x.shape[-1] == self.input_size
            and len(states) in (0, 1 + (self._cell == "lstm"))
            and all(state.shape == expected for state in states)
        )

    def _result_dtype(self, x: Tensor, packed: bool, states: list[Tensor]) -> torch.dtype:
        """Under autocast on a CPU, torch narrows only the results of an LSTM on dense input."""
        narrow = autocast_dtype(x)
        if narrow and (not x.is_cpu or (self._cell == "lstm" and not packed)):
            return narrow
        dtype = states[-1].dtype if states else x.dtype
        return torch.promote_types(dtype, narrow) if narrow else dtype

    def _layers(
        self, x: Tensor, sizes: Tensor, parameters: list[Tensor], states: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Runs all the layers on packed data. Returns the output, and the final `h` and any `c`."""
        directions, finals, keep = 1 + self.bidirectional, [], None
        if not self.bias:
            zeros = parameters[0].new_zeros(len(parameters[0]))
            pairs = zip(parameters[::2], parameters[1::2], strict=True)
            parameters = [tensor for pair in pairs for tensor in (*pair, zeros, zeros)]
        drops = self.training and (self.dropout or self.recurrent_dropout)
        if not drops and not autocast_dtype(x) and suits_one_call(x, parameters, states):
            return run_layers(self._cell, x, sizes, parameters, states, directions)
        for layer in range(self.num_layers):
            first, end = layer * directions, (layer + 1) * directions
            if self.training and self.dropout and layer:
                x = nn.functional.dropout(x, self.dropout)
            if self.training and self.recurrent_dropout:
                shape = directions, int(sizes[0]), self.hidden_size
                keep = draw_keep(x, self.recurrent_dropout, *shape)
            own = parameters[4 * first : 4 * end]
            # The backward pass may keep them, and callers often reset their states in place.
            start = State(*[native.widened(state[first:end]).clone() for state in states])
            x, final = packed_recurrent(self._cell, x, sizes, own, start, keep)
            finals.append([state for state in final if state is not None])
        if self.num_layers == 1:
            return x, finals[0]
        return x, [torch.cat(parts) for parts in zip(*finals, strict=True)]

    def extra_repr(self) -> str:
        own = f", recurrent_dropout={self.recurrent_dropout}" if self.recurrent_dropout else ""
        return super().extra_repr() + own

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets torch's own layer, on the same parameters."""
        plain: nn.Module = copy.copy(self)
        plain.__class__ = self._original
        return plain


@functools.cache
def _parameter_names(layers: int, bidirectional: bool, bias: bool) -> list[str]:
    return [
        f"{kind}_l{layer}{suffix}"
        for layer in range(layers)
        for suffix in ("", "_reverse")[: 1 + bidirectional]
        for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if bias else 2]
    ]


def _in_order(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return states if order is None else [state.index_select(1, order) for state in states]


def _has_tangent(x: Tensor) -> bool:
    return unpack_dual(x).tangent is not None


class LSTM(Fused, nn.LSTM):
    """`torch.nn.LSTM`, faster on a CPU, with the same call and `state_dict`.

    What the kernel does not serve goes to torch's own code: `proj_size`, GPUs, tracing and export,
    `torch.func`, and forward-mode or second derivatives.

    Args:
        *args: Those of `torch.nn.LSTM`, as are all the keywords but the next.
        recurrent_dropout: The share of the fed-back state's units that training drops, the same at
            every step of a sequence (Gal and Ghahramani 2016).

    Example:
        >>> lstm = ash.nn.LSTM(8, 5, num_layers=2, batch_first=True)
        >>> output, (h, c) = lstm(torch.randn(3, 7, 8))
        >>> output.shape, h.shape
        (torch.Size([3, 7, 5]), torch.Size([2, 3, 5]))
    """

    _cell, _original = "lstm", nn.LSTM


class GRU(Fused, nn.GRU):
    """`torch.nn.GRU`, faster on a CPU, with the same call and `state_dict`.

    It leaves the same cases to torch's own code as `LSTM` does.

    Args:
        *args: Those of `torch.nn.GRU`, as are all the keywords but the next.
        recurrent_dropout: The share of the fed-back state's units that training drops.

    Example:
        >>> output, h = ash.nn.GRU(8, 5, bidirectional=True)(torch.randn(7, 3, 8))
        >>> output.shape, h.shape
        (torch.Size([7, 3, 10]), torch.Size([2, 3, 5]))
    """

    _cell, _original = "gru", nn.GRU
