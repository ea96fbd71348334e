"""Drives the recurrent kernels: the large products around a scan, and on a GPU its steps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing.ops import native
from adversharing.ops.packing import Packing
from adversharing.ops.products import Product, multiply, rows_of

GATES = {"lstm": 4, "gru": 3}


class _Inputs:
    """The vectors to project: one for each real token, or with `index`, each distinct one."""

    def __init__(self, x: Tensor, index: Tensor | None, mask: Tensor | None) -> None:
        batch, time = (x if index is None else index).shape[:2]
        self.packing = Packing(batch, time, mask, x)
        self.table, self.count = x.contiguous().flatten(0, -2), self.packing.count
        self.rows = self.distinct = None
        if index is not None:
            self.distinct = self.packing.distinct(index, x.shape[0])
            self.rows, self.count = self.distinct.rows, self.distinct.rows.shape[0]
        elif batch > 1 or self.count < time:
            self.rows = self.packing.tokens()
        self.vectors = rows_of(self.table, self.rows)

    def merge(self, grads: Tensor) -> Tensor:
        """Sums `[tokens, directions, width]` over the tokens that share a vector."""
        if self.distinct is None or not self.count:
            return grads
        *_, grouped, starts = self.distinct
        sums = torch.nn.functional.embedding_bag(grouped, grads.flatten(1), starts, mode="sum")
        return sums.unflatten(1, grads.shape[1:])


def tape_width(cell: str, hidden: int, save: bool, indexed: bool, dropout: bool) -> int:
    if not save:
        return 0 if indexed else GATES[cell] * hidden
    return (native.kernels.saved_per_unit + (dropout or cell == "lstm")) * hidden


def scan_forward(
    x: Tensor,
    parameters: Sequence[Tensor],
    index: Tensor | None,
    mask: Tensor | None,
    keep: Tensor | None,
    cell: str,
    dtype: torch.dtype,
    last_only: bool,
    save: bool,
    static: bool,
) -> tuple[Tensor, Tensor]:
    """Returns the output and the tape, both of `dtype`."""
    parameters = [parameter.contiguous() for parameter in parameters]
    w_ih, w_hh, b_ih, b_hh = parameters[::4], parameters[1::4], parameters[2::4], parameters[3::4]
    inputs, directions, (gates, hidden) = _Inputs(x, index, mask), len(w_hh), w_hh[0].shape
    batch, time, count = inputs.packing.batch, inputs.packing.time, inputs.packing.count
    width = tape_width(cell, hidden, save, index is not None, keep is not None)
    tape = native.empty(x, batch * time if static else count, directions, width, dtype=dtype)
    if static:
        tape[count:].zero_()
    projected = None if index is None else native.empty(tape, inputs.count, directions, gates)
    outs = _by_direction(tape if projected is None else projected, inputs.count, 0, gates)
    multiply(
        [
            Product(out, [(inputs.vectors, weight.t())], bias)
            for out, weight, bias in zip(outs, w_ih, b_ih, strict=True)
        ],
        tape,
    )
    output = native.empty(tape, *(batch, time)[: 1 if last_only else 2], directions * hidden)
    if not 0 < count == batch * time:
        output.zero_()
    _scan(
        "RecurrentForward",
        inputs.packing,
        w_hh,
        tape,
        keep,
        cell=GATES[cell],
        last_only=last_only,
        tape_width=width,
        biases=[native.widened(bias) for bias in b_hh],
        distinct=inputs.count,
        projected=projected,
        sources=inputs.distinct and inputs.distinct.sources,
        output=output,
    )
    return output, tape


def scan_backward(
    grad: Tensor,
    tape: Tensor,
    x: Tensor,
    weights: Sequence[Tensor],
    index: Tensor | None,
    mask: Tensor | None,
    keep: Tensor | None,
    cell: str,
    last_only: bool,
    wants_x: bool,
    wants_parameters: bool,
    *,
    overwrite: bool,
) -> list[Tensor]:
    """Returns the wanted gradients: x's, and then the parameters'. `overwrite` spoils the tape."""
    weights = [weight.contiguous() for weight in weights]
    w_ih, w_hh, tape = weights[0::2], weights[1::2], tape.contiguous()
    inputs, directions, (gates, hidden) = _Inputs(x, index, mask), len(w_hh), w_hh[0].shape
    count, all_gates = inputs.packing.count, native.kernels.gradients_per_unit * hidden
    width = tape_width(cell, hidden, True, index is not None, keep is not None)
    grad_gates = tape if overwrite else native.empty(tape, count, directions, all_gates)
    _scan(
        "RecurrentBackward",
        inputs.packing,
        w_hh,
        tape,
        keep,
        cell=GATES[cell],
        last_only=last_only,
        tape_width=width,
        grad_output=grad.contiguous(),
        grad_gates=grad_gates,
    )
    of_vectors = _by_direction(inputs.merge(grad_gates), inputs.count, 0, gates)

    grads, products = [], []
    if wants_x:
        grad_x = native.empty(x, *inputs.table.shape)
        if inputs.count < grad_x.shape[0]:
            grad_x.zero_()
        terms = list(zip(of_vectors, w_ih, strict=True))
        products.append(Product(rows_of(grad_x, inputs.rows), terms))
        grads.append(grad_x.view(x.shape))
    if wants_parameters:
        states = _by_direction(tape, count, width - hidden, hidden)
        # The two products' gradients differ only in a GRU's last gate.
        alike = gates if cell == "lstm" else gates - hidden
        for d, of_states in enumerate(_by_direction(grad_gates, count, 0, alike)):
            grad_ih, grad_hh = torch.empty_like(w_ih[d]), torch.empty_like(w_hh[d])
            bias_ih, bias_hh = w_ih[d].new_empty(gates), w_hh[d].new_empty(gates)
            grads += [grad_ih, grad_hh, bias_ih, bias_hh]
            products.append(Product(grad_ih, [(of_vectors[d].t(), inputs.vectors)], None, bias_ih))
            if alike < gates:
                last = [(grad_gates[:, d, gates:all_gates].t(), states[d])]
                products.append(Product(grad_hh[alike:], last, None, bias_hh[alike:]))
                grad_hh, bias_hh = grad_hh[:alike], bias_hh[:alike]
            products.append(Product(grad_hh, [(of_states.t(), states[d])], None, bias_hh))
    multiply(products, tape)
    return grads


def _by_direction(buffer: Tensor, rows: int, start: int, width: int) -> list[Tensor]:
    """`buffer[:rows, d, start : start + width]` for each d, at a third of what indexing costs."""
    (_, directions, size), first = buffer.shape, buffer.storage_offset() + start
    strides = directions * size, 1
    return [buffer.as_strided((rows, width), strides, first + d * size) for d in range(directions)]


def _scan(
    kernel: str,
    packing: Packing,
    weights: Sequence[Tensor],
    tape: Tensor,
    keep: Tensor | None,
    **arguments: object,
) -> None:
    gates, hidden = weights[0].shape
    arguments.update(
        batch=packing.batch,
        time=packing.time,
        count=packing.count,
        plan=packing.plan,
        hidden=hidden,
        weights=weights,
        tape=tape,
        keep=None if keep is None else keep.contiguous(),
    )
    if not native.on_gpu(tape):
        native.run(kernel, tape, **arguments, step=0, scratch=None)
        return

    weight, forward = native.widened(torch.stack(list(weights))), kernel == "RecurrentForward"
    scratch = weight.new_zeros(len(weights), packing.batch, 2 * hidden + gates)
    states, products = scratch[..., hidden : 2 * hidden], scratch[..., 2 * hidden :]
    for step, alive in list(enumerate(packing.alive()))[:: 1 if forward else -1]:
        if forward and step:
            torch.bmm(states[:, :alive], weight.mT, out=products[:, :alive])
        native.run(kernel, tape, **arguments, step=step, scratch=scratch)
        if not forward and step:
            torch.bmm(products[:, :alive], weight, out=states[:, :alive])
