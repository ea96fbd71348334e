"""Drives the recurrent kernels: the large products around a scan, and on a GPU its steps."""

import torch
from torch import Tensor

from adversharing.ops import native
from adversharing.ops.matmul import matmul
from adversharing.ops.packing import Packing

GATES = {"lstm": 4, "gru": 3}  # in the order of CellKind


def scan_forward(
    x: Tensor,
    parameters: list[Tensor],
    mask: Tensor | None,
    keep: Tensor | None,
    cell: str,
    last_only: bool,
    save: bool,
    static: bool,
) -> tuple[Tensor, Tensor]:
    """Returns the output and the tape."""
    w_ih, w_hh, b_ih, b_hh = (parameters[i::4] for i in range(4))
    packing, directions, hidden = Packing(x, mask), len(w_hh), w_hh[0].shape[1]
    count, gates = packing.count, GATES[cell] * hidden
    width = native.kernels.tape_width * hidden if save else gates
    if static:
        tape = x.new_zeros(packing.batch * packing.time, directions, width)
    else:
        tape = x.new_empty(count, directions, width)
    packed = packing.pack(x)
    for d in range(directions):
        matmul(packed, w_ih[d].T, b_ih[d], out=tape[:count, d, :gates])
    shape = (*x.shape[: 1 if last_only else 2], directions * hidden)
    output = x.new_empty(shape) if 0 < count == packing.batch * packing.time else x.new_zeros(shape)
    _scan(
        "RecurrentForward",
        packing,
        cell,
        w_hh,
        keep,
        last_only=last_only,
        save=save,
        bias0=(b_hh[0].contiguous(), x.dtype, (gates,)),
        bias1=(b_hh[-1].contiguous(), x.dtype, (gates,)),
        tape=(tape[:count], x.dtype, (count, directions, width)),
        output=(output, x.dtype, shape),
    )
    return output, tape


def scan_backward(
    grad: Tensor,
    tape: Tensor,
    x: Tensor,
    weights: list[Tensor],
    mask: Tensor | None,
    keep: Tensor | None,
    cell: str,
    last_only: bool,
    wants_x: bool,
    wants_parameters: bool,
) -> tuple[Tensor, ...]:
    """Returns the gradients of x and of the four parameters, those stacked by direction."""
    w_ih, w_hh = weights[0::2], weights[1::2]
    packing, directions, hidden = Packing(x, mask), len(w_hh), w_hh[0].shape[1]
    count, gates, dim = packing.count, GATES[cell] * hidden, x.shape[2]
    tape = tape[:count].contiguous()
    grad_gates = x.new_empty(count, directions, gates * (2 if cell == "gru" else 1))
    _scan(
        "RecurrentBackward",
        packing,
        cell,
        w_hh,
        keep,
        last_only=last_only,
        tape=(tape, x.dtype, (count, directions, native.kernels.tape_width * hidden)),
        grad_output=(
            grad.contiguous(),
            x.dtype,
            (*x.shape[: 1 if last_only else 2], directions * hidden),
        ),
        grad_gates=(grad_gates, x.dtype, grad_gates.shape),
    )

    grad_x = x.new_empty(0)
    if wants_x:
        rows = x.new_empty(count + 1, dim)
        rows[count].zero_()
        for d in range(directions):
            matmul(grad_gates[:, d, :gates], w_ih[d], out=rows[:count], add=d > 0)
        grad_x = packing.unpack(rows)

    stacked = directions if wants_parameters else 0
    grad_ih, grad_hh = x.new_empty(stacked, gates, dim), x.new_empty(stacked, gates, hidden)
    if wants_parameters:
        packed = packing.pack(x)
        for d in range(directions):
            matmul(grad_gates[:, d, :gates].T, packed, out=grad_ih[d])
            matmul(grad_gates[:, d, -gates:].T, tape[:, d, -hidden:], out=grad_hh[d])
    totals = grad_gates[:, :stacked].sum(0)
    dense = torch.contiguous_format
    biases = (part.clone(memory_format=dense) for part in (totals[:, :gates], totals[:, -gates:]))
    return grad_x, grad_ih, grad_hh, *biases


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
