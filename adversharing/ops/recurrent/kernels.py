"""Drives the recurrent kernels, and the large products around them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.products import Product, multiply, rows_of
from adversharing.ops.recurrent.arguments import GATES, Layout, Options, State, Wanted
from adversharing.ops.recurrent.packing import Packing


class _Inputs:
    """The vectors to project: one for each real token, or with `index`, each distinct one."""

    def __init__(self, x: Tensor, layout: Layout) -> None:
        index, mask, sizes = layout
        self.table, self.rows, self.distinct = x.contiguous().flatten(0, -2), None, None
        if sizes is None:
            self.shape = tuple((x if index is None else index).shape[:2])
            self.packing = packing = Packing(self.shape[0], self.shape[1], x, mask)
            self.positions = packing.batch * packing.time
        else:
            self.shape, self.positions = (x.shape[0],), x.shape[0]
            self.packing = packing = Packing(sizes.tolist()[0], sizes.shape[0], x, sizes=sizes)
            if packing.count != self.positions:
                raise ValueError(f"batch_sizes sum to {packing.count}, for {len(x)} tokens")
        self.count = packing.count
        if index is not None:
            self.distinct = packing.distinct(index, x.shape[0])
            self.rows, self.count = self.distinct.rows, self.distinct.rows.shape[0]
        elif sizes is None and (packing.batch > 1 or self.count < packing.time):
            self.rows = packing.tokens()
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
    start: State,
    layout: Layout,
    keep: Tensor | None,
    options: Options,
) -> tuple[Tensor | None, State, Tensor]:
    """Returns any output and the tape, both of `options.dtype`; and any final state between."""
    parameters = [parameter.contiguous() for parameter in parameters]
    w_ih, w_hh, b_ih, b_hh = parameters[::4], parameters[1::4], parameters[2::4], parameters[3::4]
    inputs, directions, (gates, hidden) = _Inputs(x, layout), len(w_hh), w_hh[0].shape
    cell, count, indexed = options.cell, inputs.packing.count, layout.lookup is not None
    width = tape_width(cell, hidden, options.save, indexed, keep is not None)
    rows = inputs.positions if options.static else count
    tape = native.empty(x, rows, directions, width, dtype=options.dtype)
    if options.static:
        tape[count:].zero_()
    projected = native.empty(tape, inputs.count, directions, gates) if indexed else None
    outs = _by_direction(tape if projected is None else projected, inputs.count, 0, gates)
    multiply(
        [
            Product(out, [(inputs.vectors, weight.t())], bias)
            for out, weight, bias in zip(outs, w_ih, b_ih, strict=True)
        ],
        tape,
    )
    output, final = None, State()
    if options.wants_output:
        output = native.empty(tape, *inputs.shape, directions * hidden)
    if options.wants_final:
        final = _new_state(tape, cell, directions, inputs.packing.batch, hidden)
    if not 0 < count == inputs.positions:
        for result in (output, *final):
            if result is not None:
                result.zero_()
    _scan(
        *("RecurrentForward", cell, inputs, w_hh, tape, keep, start, final),
        tape_width=width,
        biases=[native.widened(bias) for bias in b_hh],
        distinct=inputs.count,
        projected=projected,
        sources=inputs.distinct and inputs.distinct.sources,
        output=output,
    )
    return output, final, tape


def _new_state(like: Tensor, cell: str, *shape: int) -> State:
    hidden = like.new_empty(shape, dtype=native.accumulator(like.dtype))
    return State(hidden, torch.empty_like(hidden) if cell == "lstm" else None)


def scan_backward(
    grad_output: Tensor | None,
    grad_final: State,
    tape: Tensor,
    x: Tensor,
    weights: Sequence[Tensor],
    layout: Layout,
    keep: Tensor | None,
    cell: str,
    wanted: Wanted,
    *,
    overwrite: bool,
) -> list[Tensor]:
    """Returns the wanted gradients, in the order of `Wanted`. `overwrite` spoils the tape."""
    weights = [weight.contiguous() for weight in weights]
    w_ih, w_hh, tape = weights[0::2], weights[1::2], tape.contiguous()
    inputs, directions, (gates, hidden) = _Inputs(x, layout), len(w_hh), w_hh[0].shape
    count, all_gates = inputs.packing.count, native.kernels.gradients_per_unit * hidden
    width = tape_width(cell, hidden, True, layout.lookup is not None, keep is not None)
    grad_gates = tape if overwrite else native.empty(tape, count, directions, all_gates)
    grad_start = State()
    if wanted.start:
        grad_start = _new_state(tape, cell, directions, inputs.packing.batch, hidden)
    _scan(
        *("RecurrentBackward", cell, inputs, w_hh, tape, keep, grad_start, grad_final),
        tape_width=width,
        grad_output=_dense(grad_output),
        grad_gates=grad_gates,
    )
    of_vectors = _by_direction(inputs.merge(grad_gates), inputs.count, 0, gates)

    grads, products = [], []
    if wanted.x:
        grad_x = native.empty(x, *inputs.table.shape)
        if inputs.count < grad_x.shape[0]:
            grad_x.zero_()
        terms = list(zip(of_vectors, w_ih, strict=True))
        products.append(Product(rows_of(grad_x, inputs.rows), terms))
        grads.append(grad_x.view(x.shape))
    if wanted.parameters:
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
    return grads + [grad for grad in grad_start if grad is not None]


def _by_direction(buffer: Tensor, rows: int, start: int, width: int) -> list[Tensor]:
    """`buffer[:rows, d, start : start + width]` for each d, at a third of what indexing costs."""
    (_, directions, size), first = buffer.shape, buffer.storage_offset() + start
    strides = directions * size, 1
    return [buffer.as_strided((rows, width), strides, first + d * size) for d in range(directions)]


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def _scan(
    kernel: str,
    cell: str,
    inputs: _Inputs,
    weights: Sequence[Tensor],
    tape: Tensor,
    keep: Tensor | None,
    start: State,
    final: State,
    **arguments: object,
) -> None:
    (gates, hidden), packing, stacked, scratch = weights[0].shape, inputs.packing, None, None
    if native.on_gpu(tape):
        turned = [w.t() if kernel == "RecurrentForward" else w for w in weights]
        stacked = native.widened(torch.stack(turned))
        if missing := -stacked.shape[2] % 4:
            stacked = torch.nn.functional.pad(stacked, (0, missing))
        stacked = stacked.contiguous()
        scratch = stacked.new_empty(len(weights), packing.batch, 2 * hidden + gates)
    native.run(
        kernel,
        tape,
        **arguments,
        batch=packing.batch,
        time=packing.time,
        count=packing.count,
        plan=packing.plan,
        positions=inputs.positions,
        cell=GATES[cell],
        hidden=hidden,
        weights=weights,
        tape=tape,
        keep=_dense(keep),
        start_hidden=_dense(start.hidden),
        start_carried=_dense(start.cell),
        final_hidden=_dense(final.hidden),
        final_carried=_dense(final.cell),
        stacked=stacked,
        scratch=scratch,
    )
