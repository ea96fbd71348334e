"""`ash.fuse` on torch's own layers: forward and backward, and inference beside ONNX Runtime."""

import copy
import importlib.util
import io
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

import adversharing as ash
from benchmarks.speed import plain, shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients
from benchmarks.speed.timing import Work

KINDS = nn.LSTM, nn.GRU


def _layer(setup: Setup, kind: Any, width: int, most_layers: int) -> Any:
    layers, directions = setup.rng.integers(1, [most_layers + 1, 3]).tolist()
    options = {"batch_first": True, "bidirectional": directions == 2, "device": setup.device}
    return kind(width, width // directions, layers, **options)


def _described(layer: Any, shape: object) -> str:
    return f"{layer.num_layers} {'Bi' * layer.bidirectional}{type(layer).__name__}, {shape}"


def _operations(layer: Any, tokens: int) -> int:
    return 2 * tokens * sum(p.numel() for p in layer.parameters() if p.dim() == 2)


def _training(setup: Setup, kind: Any, shape: shapes.Shape) -> Case:
    theirs, x = _layer(setup, kind, shape.width, 3), shape.features()
    given: Any = x
    if not shape.mask.all():
        packed = plain.pack(x.detach(), shape.mask)
        x = packed.data.requires_grad_()
        given = PackedSequence(x, *packed[1:])
    width = theirs.hidden_size * (1 + theirs.bidirectional)
    upstream = torch.randn(*x.shape[:-1], width, device=x.device)

    def work(layer: nn.Module) -> Work:
        def output() -> Tensor:
            found = layer(given)[0]
            return found if given is x else found.data

        return gradients(output, [x, *layer.parameters()], upstream)

    return Case(
        f"fuse, {'no padding' if given is x else 'packed'}",
        _described(theirs, shape),
        {OURS: work(ash.fuse(copy.deepcopy(theirs))), f"nn.{kind.__name__}": work(theirs)},
        operations=3 * _operations(theirs, int(shape.mask.sum())),
    )


def _inference(setup: Setup, kind: Any, batch: int, time: int, width: int) -> Case:
    import onnxruntime

    theirs, x, file = (
        _layer(setup, kind, width, 2).eval(),
        torch.randn(batch, time, width),
        io.BytesIO(),
    )
    with warnings.catch_warnings(action="ignore"):  # This exporter gives ONNX's own LSTM and GRU.
        torch.onnx.export(theirs, (x,), file, dynamo=False, input_names=["x"])  # type: ignore[arg-type]
    ours = torch.inference_mode()(ash.fuse(copy.deepcopy(theirs)).__call__)
    contenders: dict[str, Work] = {OURS: partial(ours, x)}
    for threads in {1, torch.get_num_threads()}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Its idle threads must not spin through our turn. They still spin during its own calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(file.getvalue(), options)
        contenders[f"ONNX Runtime on {threads}"] = partial(session.run, None, {"x": x.numpy()})
    return Case(
        f"fuse, inference on {'one sequence' if batch == 1 else 'batches'}",
        _described(theirs, f"{batch}x{time}x{width}"),
        contenders,
        {name: [torch.as_tensor(work()[0])] for name, work in contenders.items()},
        operations=_operations(theirs, batch * time),
    )


def cases(setup: Setup) -> Iterator[Case]:
    # On the largest shapes, torch's packed backward pass takes minutes.
    ragged = [shape for shape in shapes.ragged(setup) if shape.mask.numel() * shape.width < 1.5e6]
    dense = [shape for shape in shapes.unpadded(setup) if shape.width < 1000]
    for kind in KINDS:
        for shape in [s for s in ragged if s.mask.shape[1] < 1000] + dense:
            yield _training(setup, kind, shape)
    if setup.device.type != "cpu" or not importlib.util.find_spec("onnxruntime"):
        return
    sizes = [(1, 12, 128), (1, 30, 400), (1, 100, 64), (1, 300, 256)]
    sizes += [(8, 40, 128), (32, 30, 256), (128, 15, 400)]
    for kind in KINDS:
        for batch, time, width in sizes[:: 4 if setup.quick else 1]:
            yield _inference(
                setup, kind, batch, shapes.near(setup, time), shapes.near(setup, width)
            )
