"""Gives this process a pretend GPU, for good. CPU kernels stand in for cuDNN and for our own."""

import contextlib
import ctypes
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import torch._dynamo  # It must look at the machine before we change it.
from torch.utils._pytree import tree_leaves, tree_map_only

from adversharing._runtime import native, private
from tests.cuda_on_cpu import MOST_LAUNCHES
from tests.pretend_gpu.tensors import Factories, GpuTensor, launches, values_of

_ANSWERS = {
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "device_count": 1,
    "current_device": 0,
    "get_device_name": "pretend GPU",
    "get_device_capability": (9, 0),
    "get_device_properties": SimpleNamespace(multi_processor_count=132),
    "memory_allocated": 0,
    "max_memory_allocated": 1,
    "device": contextlib.nullcontext(),
} | dict.fromkeys(
    [
        "_lazy_init",
        "synchronize",
        "set_device",
        "manual_seed",
        "manual_seed_all",
        "get_rng_state",
        "set_rng_state",
        "reset_peak_memory_stats",
    ]
)


def start():
    _driver().install()
    for name, answer in _ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.backends.cudnn.m.is_available = lambda: True
    torch.nn.RNNBase.flatten_parameters = lambda self: None
    torch._C._set_only_lift_cpu_tensors(True)  # so that `torch.tensor` uploads through an op
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.utils._foreach_utils._foreach_supported_types.append(GpuTensor)
    for name in ("lstm", "gru"):
        layer = _through_the_host(getattr(torch, name))
        setattr(torch, name, layer)
        setattr(torch._VF, name, layer)

    modes = torch._C._len_torch_dispatch_stack
    torch._C._len_torch_dispatch_stack = lambda: max(0, modes() - 1)  # Ours is no tracer.
    private.ORDINARY_TYPES.add(GpuTensor)
    native._HAS_CUDA, native.kernels.why_unusable = True, lambda device: ""
    native.kernels.cuda = dict.fromkeys(MOST_LAUNCHES)
    native.run = _on_either_device(native.run)
    Factories().__enter__()


def _driver():
    source, home = Path(__file__).with_name("driver.cpp"), Path(torch.__file__).parent
    built = source.parents[2] / "build" / f"pretend-gpu-{torch.__version__}.so"
    if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
        built.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib"]
            command = ["c++", source, *flags, "-lc10", "-ltorch_cpu", "-o", f"{folder}/so"]
            subprocess.run(command, check=True)
            Path(folder, "so").replace(built)
    return ctypes.CDLL(built)


def _on_either_device(run):
    def checked(kernel, like, /, **arguments):
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        assert {tensor.device for tensor in tensors} <= {like.device}, f"{kernel} mixes devices"
        if like.is_cuda:
            launches[kernel] += MOST_LAUNCHES[kernel]
        return run(kernel, values_of(like), **values_of(arguments))

    return checked


class _Cross(torch.autograd.Function):
    """Moves a tensor to the other side, unseen."""

    @staticmethod
    def forward(ctx, x):
        return x.held.clone() if x.is_cuda else GpuTensor(x.clone())

    @staticmethod
    def backward(ctx, grad):
        return _Cross.apply(grad)


def _through_the_host(layer):
    def call(x, *rest):
        if not x.is_cuda:
            return layer(x, *rest)
        launches[f"cuDNN {x.dtype}"] += 1
        arguments = tree_map_only(GpuTensor, lambda t: native.widened(_Cross.apply(t)), (x, *rest))
        return tuple(_Cross.apply(part.to(x.dtype)) for part in layer(*arguments))

    return call
