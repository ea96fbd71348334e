"""Drives the recurrent kernels: the large products around a scan, and on a GPU its steps."""

import torch
from torch import Tensor

from adversharing.ops import native
from adversharing.ops.matmul import matmul
from adversharing.ops.packing import Packing

GATES = {"lstm": 4, "gru": 3}  # in the order of CellKind


class _Inputs:
    """The vectors to project: one for each real token, or with `index`, each distinct one."""

    def __init__(self, x: Tensor, index: Tensor | None, mask: Tensor | None) -> None:
        batch, time = (x if index is None else index).shape[:2]
        self.x, self.packing = x, Packing(batch, time, mask, x.device)
        self.sources = None
        if index is not None:
            wanted = index.flatten().index_select(0, self.packing.tokens())
            self.rows, self.sources, self.counts = wanted.unique(True, True, True)

    def vectors(self) -> Tensor:
        if self.sources is not None:
            return native.select_rows(self.x, self.rows)
        if self.packing.batch == 1 and self.packing.count == self.packing.time:
            return self.x[0]
        return native.select_rows(self.x.flatten(0, 1), self.packing.tokens())

    def merge(self, grads: Tensor) -> Tensor:
        """Sums `[tokens, directions, width]` over the tokens that share a vector."""
        if self.sources is None or not len(grads):
            return grads
        order, starts = self.sources.argsort(stable=True), self.counts.cumsum(0) - self.counts
        sums = torch.nn.functional.embedding_bag(order, grads.flatten(1), starts, mode="sum")
        return sums.unflatten(1, grads.shape[1:])

    def spread(self, grads: Tensor) -> Tensor:
        """x's gradient from the vectors'. `grads` has a spare last row."""
        if self.sources is not None:
            return self.x.new_zeros(self.x.shape).index_copy_(0, self.rows, grads[:-1])
        grads[-1].zero_()
        return native.select_rows(grads, self.packing.slots()).view(self.x.shape)


def tape_width(cell: str, hidden: int, save: bool, indexed: bool) -> int:
    return hidden * (native.kernels.tape_width if save else 0 if indexed else GATES[cell])


def scan_forward(
    x: Tensor,
    parameters: list[Tensor],
    index: Tensor | None,
    mask: Tensor | None,
    keep: Tensor | None,
    cell: str,
    last_only: bool,
    save: bool,
    static: bool,
) -> tuple[Tensor, Tensor]:
    """Returns the output and the tape."""
    w_ih, w_hh, b_ih, b_hh = parameters[::4], parameters[1::4], parameters[2::4], parameters[3::4]
    inputs, directions, hidden = _Inputs(x, index, mask), len(w_hh), w_hh[0].shape[1]
    packing, gates, dtype = inputs.packing, GATES[cell] * hidden, x.dtype
    count, positions = packing.count, packing.batch * packing.time
    width = tape_width(cell, hidden, save, index is not None)
    tape = used = native.empty(x, positions if static else count, directions, width)
    if static:
        used, _ = tape[:count], tape[count:].zero_()
    vectors = inputs.vectors()
    projected = None if index is None else native.empty(x, len(vectors), directions, gates)
    for d in range(directions):
        out = used[:, d, :gates] if projected is None else projected[:, d]
        matmul(vectors, w_ih[d].T, b_ih[d], out=out)
    shape = (packing.batch, packing.time)[: 1 if last_only else 2]
    output = native.empty(x, *shape, directions * hidden)
    if not 0 < count == positions:
        output.zero_()
    _scan(
        "RecurrentForward",
        packing,
        cell,
        w_hh,
        keep,
        last_only=last_only,
        save=save,
        bias0=(b_hh[0].contiguous(), dtype, (gates,)),
        bias1=(b_hh[-1].contiguous(), dtype, (gates,)),
        projected=(projected, dtype, (vectors.shape[0], directions, gates)),
        sources=(inputs.sources, torch.int64, (count,)),
        tape=(used, dtype, (count, directions, width)),
        output=(output, dtype, output.shape),
    )
    return output, tape


def scan_backward(
    grad: Tensor,
    tape: Tensor,
    x: Tensor,
    weights: list[Tensor],
    index: Tensor | None,
    mask: Tensor | None,
    keep: Tensor | None,
    cell: str,
    last_only: bool,
    wants_x: bool,
    wants_parameters: bool,
) -> tuple[Tensor, ...]:
    """Returns the gradients of x and of the four parameters, those stacked by direction."""
    w_ih, w_hh = weights[0::2], weights[1::2]
    inputs, directions, hidden = _Inputs(x, index, mask), len(w_hh), w_hh[0].shape[1]
    packing, gates, dim = inputs.packing, GATES[cell] * hidden, x.shape[-1]
    tape = tape[: packing.count].contiguous()
    grad_gates = native.empty(x, packing.count, directions, native.kernels.gradient_width * hidden)
    shape = (*(packing.batch, packing.time)[: 1 if last_only else 2], directions * hidden)
    _scan(
        "RecurrentBackward",
        packing,
        cell,
        w_hh,
        keep,
        last_only=last_only,
        tape=(tape, x.dtype, (packing.count, directions, native.kernels.tape_width * hidden)),
        grad_output=(grad.contiguous(), x.dtype, shape),
        grad_gates=(grad_gates, x.dtype, grad_gates.shape),
    )
    merged = inputs.merge(grad_gates)

    grad_x = x.new_empty(0)
    if wants_x:
        rows = native.empty(x, len(merged) + 1, dim)
        for d in range(directions):
            matmul(merged[:, d, :gates], w_ih[d], out=rows[:-1], add=d > 0)
        grad_x = inputs.spread(rows)

    stacked = directions if wants_parameters else 0
    grad_ih, grad_hh = x.new_empty(stacked, gates, dim), x.new_empty(stacked, gates, hidden)
    alike = gates if cell == "lstm" else gates - hidden  # in the two products' gradients
    vectors = inputs.vectors() if wants_parameters else x
    for d in range(stacked):
        matmul(merged[:, d, :gates].T, vectors, out=grad_ih[d])
        states = tape[:, d, -hidden:]
        matmul(grad_gates[:, d, :alike].T, states, out=grad_hh[d, :alike])
        if alike < gates:
            matmul(grad_gates[:, d, gates:].T, states, out=grad_hh[d, alike:])
    totals = merged[:, :stacked].sum(0)
    recurrent_bias = torch.cat([totals[:, :alike], totals[:, gates:]], 1)
    return grad_x, grad_ih, grad_hh, totals[:, :gates].contiguous(), recurrent_bias


def _scan(
    kernel: str,
    packing: Packing,
    cell: str,
    weights: list[Tensor],
    keep: Tensor | None,
    **own_fields: int | native.Buffer,
) -> None:
    weights = [weight.contiguous() for weight in weights]
    keep = None if keep is None else keep.contiguous()
    like, directions, hidden = weights[0], len(weights), weights[0].shape[1]
    device, gates, wide = like.device, GATES[cell] * hidden, native.accumulator(like.dtype)
    scratch = like.new_zeros(directions, packing.batch, 2 * hidden + gates, dtype=wide)
    fields = packing.fields | native.describe(
        device,
        dtype=native.DTYPES[like.dtype],
        cell=list(GATES).index(cell),
        directions=directions,
        hidden=hidden,
        steps=packing.steps,
        step=0,
        weight0=(weights[0], like.dtype, (gates, hidden)),
        weight1=(weights[-1], like.dtype, (gates, hidden)),
        keep=(keep, wide, (directions, packing.batch, hidden)),
        scratch=(scratch, wide, scratch.shape),
        **own_fields,
    )
    if not native.on_gpu(like):
        native.run(kernel, device, fields)
        return

    states, products = scratch[..., hidden : 2 * hidden], scratch[..., 2 * hidden :]
    weight, forward = torch.stack(weights).to(wide), kernel == "RecurrentForward"
    for step in range(packing.steps) if forward else reversed(range(packing.steps)):
        alive = packing.alive(step)
        if forward and step:
            torch.bmm(states[:, :alive], weight.mT, out=products[:, :alive])
        native.run(kernel, device, fields | {"step": step})
        if not forward and step:
            torch.bmm(products[:, :alive], weight, out=states[:, :alive])
