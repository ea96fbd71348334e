"""The one place where compiled kernels are called."""

import os
import warnings
from typing import Any

import torch
from torch import Tensor

from adversharing._runtime import private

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

kernels.learn_tensors(Tensor, private.tensor_exchange())
kernels.borrow_threads(*private.thread_pool())

_wanted = os.environ.get("ADVERSHARING_CPU_ISA") or kernels.isas[-1]
if _wanted not in kernels.isas:
    raise ImportError(f"ADVERSHARING_CPU_ISA is {_wanted!r}; this processor runs {kernels.isas}")
isa = kernels.isas.index(_wanted)
_HAS_CUDA = bool(kernels.cuda)
_usable: dict[int, bool] = {}


def build_info() -> dict[str, Any]:
    """Describes how the kernels were built, which a bug report should include.

    Returns:
        `cuda`, whether the CUDA kernels are compiled in, and their `cuda_architectures`; the
        `cpu_isa` in use; the `compiler`; and `private_api`, whether this torch is a tested version
        on which calls may skip the dispatcher.

    Example:
        >>> ash.build_info()["cpu_isa"] in ("baseline", "avx2", "avx512", "avx512bf16")
        True
    """
    return {
        "cuda": _HAS_CUDA,
        "cuda_architectures": kernels.cuda_architectures.split(),
        "cpu_isa": kernels.isas[isa],
        "compiler": kernels.compiler,
        "private_api": private.IN_USE,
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
    return (x.is_cpu or (x.is_cuda and _loads_on(x.device.index))) and not is_exporting_onnx()


def serves_batch(x: Tensor, rows: int, domains: int) -> bool:
    """Whether an adversary's kernels serve this batch. On a GPU they are there to save launches,
    so batches that are large enough to keep it busy are left to torch's products."""
    return x.is_cpu or (0 < rows <= 2304 and domains <= 32 and serves(x))


@private.constant_when_compiled
def _loads_on(device: int) -> bool:
    """Asks each GPU once whether our kernels can run there, and warns if they cannot."""
    if device not in _usable:
        if torch.version.hip is not None:
            problem = "They are for NVIDIA's GPUs."
        elif not _HAS_CUDA:
            problem = "Reinstall it with nvcc on the PATH."
        else:
            with torch.cuda.device(device):
                cause = kernels.why_unusable(device)
            problem = cause and (
                f"The driver says: {cause}. Reinstall it on this machine, with an nvcc that is no "
                "newer than the driver."
            )
        _usable[device] = not problem
        if problem:
            warnings.warn(
                f"adversharing has no kernels for GPU {device}, and is using plain PyTorch there, "
                f"which is slower. {problem}",
                stacklevel=4,
            )
    return _usable[device]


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
    return kernels.cuda[kernel](like, arguments, private.current_stream(like.get_device()))
