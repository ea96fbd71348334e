"""The recurrent kernels as torch ops, whose schemas spell out each group of arguments."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.private import is_eager, may_be_traced, needs_gradient
from adversharing._runtime.registry import define, fake_rows, gradients_of, may_overwrite
from adversharing.ops.recurrent import specification
from adversharing.ops.recurrent.arguments import Layout, Options, State, Wanted
from adversharing.ops.recurrent.cudnn import torch_packed
from adversharing.ops.recurrent.kernels import scan_backward, scan_forward, tape_width

_PARAMETERS = (
    "Tensor w_ih, Tensor w_hh, Tensor b_ih, Tensor b_hh, Tensor? w_ih_reverse, "
    "Tensor? w_hh_reverse, Tensor? b_ih_reverse, Tensor? b_hh_reverse"
)
_TENSORS = (
    f"Tensor x, {_PARAMETERS}, Tensor? start_hidden, Tensor? start_cell, Tensor? index, "
    "Tensor? mask, Tensor? sizes, Tensor? keep"
)
_TENSOR_COUNT = _TENSORS.count("Tensor")


class _Tensors(NamedTuple):
    x: Tensor
    parameters: list[Tensor]
    start: State
    layout: Layout
    keep: Tensor | None


def _grouped(arguments: Sequence[Any]) -> tuple[_Tensors, Sequence[Any]]:
    """Parts a call's arguments into those of `_TENSORS`, and the ones that follow them."""
    x, *parameters, hidden, cell, index, mask, sizes, keep = arguments[:_TENSOR_COUNT]
    present = [parameter for parameter in parameters if parameter is not None]
    tensors = _Tensors(x, present, State(hidden, cell), Layout(index, mask, sizes), keep)
    return tensors, arguments[_TENSOR_COUNT:]


def fused_scan(
    cell: str,
    x: Tensor,
    parameters: Sequence[Tensor],
    start: State,
    layout: Layout,
    keep: Tensor | None,
    dtype: torch.dtype,
    wants_output: bool,
    wants_final: bool,
) -> tuple[Any, State]:
    """Returns the output and the final state. What is not wanted is empty, or None."""
    eager = is_eager(x, parameters[0])
    save = needs_gradient(x, *parameters, *start) if eager else torch.is_grad_enabled()
    options = Options(cell, dtype, wants_output, wants_final, save, may_be_traced())
    both_directions = [*parameters, None, None, None, None][:8]
    output, hidden, carried, _ = _recurrent(x, *both_directions, *start, *layout, keep, *options)
    return output, State(hidden, carried if cell == "lstm" else None)


def _forward(*arguments: Any) -> tuple[Tensor, ...]:
    tensors, options = _grouped(arguments)
    output, final, tape = scan_forward(*tensors, Options(*options))
    return *(tape.new_empty(0) if part is None else part for part in (output, *final)), tape


def _fake_forward(*arguments: Any) -> tuple[Tensor, ...]:
    """Packed input is never traced."""
    (x, parameters, _, (index, *_), keep), rest = _grouped(arguments)
    options, tokens = Options(*rest), x if index is None else index
    (batch, time), directions = tokens.shape[:2], len(parameters) // 4
    hidden, dtype = parameters[1].shape[1], options.dtype

    def result(wanted: bool, kind: torch.dtype, *shape: int) -> Tensor:
        return x.new_empty(shape if wanted else 0, dtype=kind if wanted else dtype)

    state = native.accumulator(dtype), directions, batch, hidden
    width = tape_width(options.cell, hidden, options.save, index is not None, keep is not None)
    return (
        result(options.wants_output, dtype, batch, time, directions * hidden),
        result(options.wants_final, *state),
        result(options.wants_final and options.cell == "lstm", *state),
        result(True, dtype, fake_rows(tokens, static=options.static), directions, width),
    )


def _backward(*arguments: Any, overwrite: bool = False) -> list[Tensor]:
    (x, parameters, _, layout, keep), rest = _grouped(arguments)
    grad_output, grad_hidden, grad_cell, tape, cell, *wanted = rest
    weights = [parameter for i, parameter in enumerate(parameters) if i % 4 < 2]
    return scan_backward(
        *(grad_output, State(grad_hidden, grad_cell), tape, x, weights, layout, keep, cell),
        Wanted(*wanted),
        overwrite=overwrite,
    )


def _fake_backward(*arguments: Any) -> list[Tensor]:
    (x, parameters, start, *_), rest = _grouped(arguments)
    wanted = Wanted(*rest[-3:])
    inputs = [*[x] * wanted.x, *parameters * wanted.parameters, *start * wanted.start]
    return [tensor.new_empty(tensor.shape) for tensor in inputs if tensor is not None]


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.options = Options(*inputs[_TENSOR_COUNT:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:_TENSOR_COUNT], output[-1])


def _differentiable(options: Options, *arguments: Any) -> tuple[Tensor | None, ...]:
    """The op's results in plain PyTorch."""
    (x, parameters, start, (index, mask, sizes), keep), _ = _grouped(arguments)
    if sizes is None:
        x = x if index is None else x[index if mask is None else index * mask.to(index.device)]
        output, final = specification.scan(options.cell, x, parameters, mask, keep, start)
    elif keep is None:
        output, final = torch_packed(options.cell, x, sizes, parameters, start)
    else:
        output, final = specification.packed_reference(
            options.cell, x, sizes, parameters, start, keep
        )
    return output, *final


def _gradients(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
    options, needed = ctx.options, ctx.needs_input_grad
    if not options.save:
        raise RuntimeError("this layer was traced under no_grad; trace it again to train it")
    (*inputs, tape), grads = ctx.saved_tensors, [None] * len(needed)
    used = options.wants_output, options.wants_final, options.wants_final and options.cell == "lstm"
    upstream = tuple(grad if use else None for grad, use in zip(upstream, used, strict=False))
    given = [grad for grad in upstream if grad is not None]
    if not given:
        return tuple(grads)
    if torch.is_grad_enabled() and is_eager(tape, *given):  # A second derivative may follow.
        found = gradients_of(partial(_differentiable, options), inputs, needed, upstream)
        return *found, *grads[_TENSOR_COUNT:]

    asked, _ = _grouped(needed)
    wanted = Wanted(bool(asked.x), any(asked.parameters), any(asked.start))
    arguments: Any = *inputs, *upstream, tape, options.cell, *wanted
    if may_overwrite(ctx, tape, *upstream):
        results = iter(_backward(*arguments, overwrite=True))
    else:
        results = iter(_recurrent_backward(*arguments))
    computed = [wanted.x, *[wanted.parameters] * len(asked.parameters), *[wanted.start] * 2]
    for place, (tensor, is_computed) in enumerate(zip(inputs, computed, strict=False)):
        if tensor is not None and is_computed:
            grad: Any = next(results)
            grads[place] = grad if needed[place] else None
    return tuple(grads)


_recurrent_backward = define(
    f"recurrent_backward({_TENSORS}, Tensor? grad_output, Tensor? grad_hidden, Tensor? grad_cell, "
    "Tensor tape, str cell, bool wants_x, bool wants_parameters, bool wants_start) -> Tensor[]",
    _backward,
    _fake_backward,
    uses_host=True,
)
_recurrent = define(
    f"recurrent({_TENSORS}, str cell, ScalarType dtype, bool wants_output, bool wants_final, "
    "bool save, bool static) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
    setup_context=_setup_context,
    backward=_gradients,
    uses_host=True,
)
