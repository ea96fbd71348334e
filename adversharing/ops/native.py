"""The one place where compiled kernels are called."""

import ctypes
import functools
import os
import warnings
from typing import Any

import torch
from torch import Tensor

try:
    import adversharing._kernels as kernels
except ModuleNotFoundError as error:
    raise ImportError(
        "adversharing's kernels are not built. In a checkout, run `pip install -e .`, "
        "or start Python in another folder to use the installed copy."
    ) from error

DTYPES = {torch.float32, torch.float64, torch.bfloat16, torch.float16}
CPU = torch.device("cpu")
_LARGE = 4 << 20  # bytes

kernels.learn_tensors(Tensor)
_libtorch = ctypes.CDLL(torch._C.__file__)
kernels.borrow_threads(
    ctypes.cast(_libtorch.torch_parallel_for, ctypes.c_void_p).value or 0,
    ctypes.cast(_libtorch.torch_get_num_threads, ctypes.c_void_p).value or 0,
)

_wanted = os.environ.get("ADVERSHARING_CPU_ISA") or kernels.isas[-1]
if _wanted not in kernels.isas:
    raise ImportError(f"ADVERSHARING_CPU_ISA is {_wanted!r}; this processor runs {kernels.isas}")
isa = kernels.isas.index(_wanted)
_HAS_CUDA = bool(kernels.cuda)


def build_info() -> dict[str, Any]:
    """How the kernels were built. `"cuda"` says whether the CUDA kernels are compiled in."""
    return {
        "cuda": _HAS_CUDA,
        "cuda_architectures": kernels.cuda_architectures.split(),
        "cpu_isa": kernels.isas[isa],
        "compiler": kernels.compiler,
    }


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which values of `dtype` are summed."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def widened(x: Tensor) -> Tensor:
    """x in its `accumulator`."""
    return x if x.dtype.itemsize > 2 else x.float()


def is_exporting_onnx() -> bool:
    return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()


def serves(x: Tensor) -> bool:
    """Whether there are kernels for x's device. Other devices, and ONNX, take the references."""
    if x.is_cpu or (x.is_cuda and _HAS_CUDA and torch.version.hip is None):
        return not is_exporting_onnx()
    if x.is_cuda and not torch.compiler.is_compiling():
        _warn_of_missing_cuda()
    return False


@functools.cache
def _warn_of_missing_cuda() -> None:
    warnings.warn(
        "adversharing has no kernels for this GPU and is using plain PyTorch, which is slower. "
        "For an NVIDIA GPU, reinstall it with nvcc on the PATH.",
        stacklevel=4,
    )


def on_gpu(x: Tensor) -> bool:
    """Whether x's kernels are the CUDA ones, which ops drive differently."""
    return x.is_cuda


def empty(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """New memory. Faulting a large block in by small pages can cost more than filling it."""
    tensor = like.new_empty(shape) if dtype is None else like.new_empty(shape, dtype=dtype)
    if tensor.nbytes >= _LARGE and tensor.is_cpu:
        kernels.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


def run(kernel: str, like: Tensor, /, **arguments: object) -> Any:
    """Runs the kernel whose struct in `csrc/` has this name, in the dtype of `like`.

    The struct checks the arguments. On CUDA the kernel is queued in the current stream.
    """
    if like.is_cpu:
        return kernels.cpu[kernel](like, arguments, isa)
    with torch.cuda.device(like.device):
        return kernels.cuda[kernel](like, arguments, torch.cuda.current_stream().cuda_stream)
