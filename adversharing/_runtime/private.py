"""Everything that the library asks of torch's private API, each beside a public way round it.

The private calls let ordinary eager code skip the dispatcher, which saves a sixth of a small
model's step. They are made only on the torch versions that we have tested, since a newer one may
have a tracer that they do not know. Elsewhere no tensor counts as plain, so every op goes through
the dispatcher or takes its reference. `ADVERSHARING_PUBLIC_API=1` forces that on any version.
"""

import ctypes
import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

TESTED_VERSIONS = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")
IS_FORBIDDEN = os.environ.get("ADVERSHARING_PUBLIC_API") == "1"
ORDINARY_TYPES = {Tensor, nn.Parameter}
_NAMES = (
    "_C._any_requires_grad",
    "_C._are_functorch_transforms_active",
    "_C._autograd._get_current_graph_task_keep_graph",
    "_C._functorch.is_functorch_wrapped_tensor",
    "_C._functorch.is_legacy_batchedtensor",
    "_C._is_tracing",
    "_C._len_torch_dispatch_stack",
    "Tensor._is_zerotensor",
    "_assert_async",
    "_disable_dynamo",
    "_foreach_mul_",
    "autograd.forward_ad._current_level",
    "nn.modules.module._global_forward_hooks",
    "nn.modules.module._global_forward_pre_hooks",
)


def is_known(module: Any) -> bool:
    """Whether this torch is a tested version, with every private name that we use."""
    try:
        operator.attrgetter(*_NAMES)(module)
    except AttributeError:
        return False
    return ".".join(module.__version__.split(".")[:2]) in TESTED_VERSIONS


IN_USE = not IS_FORBIDDEN and is_known(torch)
# torch is removing TorchScript, and where it is gone nothing traces.
_is_jit_tracing = getattr(getattr(torch, "jit", None), "is_tracing", lambda: False)
if IN_USE:
    _is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
    _is_batched = torch._C._functorch.is_legacy_batchedtensor  # as under `is_grads_batched`


def may_be_traced() -> bool:
    """Whether operations may be recorded or intercepted, so that none may bypass torch."""
    return (
        not IN_USE
        or torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


class _RefusedByTransforms(torch.autograd.Function):
    """`torch.func` documents that it refuses a Function which has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def is_transformed() -> bool:
    """Whether this runs under `torch.func`, where a module may not change its buffers."""
    if IN_USE:
        return torch._C._are_functorch_transforms_active()
    if torch.compiler.is_compiling() or _is_jit_tracing():
        return False
    try:
        _RefusedByTransforms.apply()
    except RuntimeError:
        return True
    return False


def is_plain(*values: Any) -> bool:
    """Whether this is ordinary eager code on ordinary tensors, whose memory a kernel may read."""
    if may_be_traced() or torch._C._are_functorch_transforms_active():
        return False
    for value in values:
        if type(value) in ORDINARY_TYPES:
            if _is_wrapped(value) or _is_batched(value):
                return False
            if value._is_zerotensor() or value.is_neg():  # Their memory is missing, or misleads.
                return False
        elif value is not None and isinstance(value, Tensor):
            return False
    return True


def is_eager(*tensors: Tensor) -> bool:
    """Whether Python runs at every call, so that it may hook these tensors and read them."""
    if IN_USE:
        return is_plain(*tensors)
    if torch.compiler.is_compiling() or _is_jit_tracing() or is_transformed():
        return False
    try:
        return all(type(x) in ORDINARY_TYPES and x.data_ptr() >= 0 for x in tensors)
    except RuntimeError:  # A batched tensor has no memory of its own.
        return False


def needs_gradient(*values: Any) -> bool:
    """Whether autograd would record an op on these eager values."""
    if not IN_USE:
        return torch.is_grad_enabled() and any(getattr(v, "requires_grad", 0) for v in values)
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*values)


def may_be_forward_mode() -> bool:
    """Whether a forward-mode derivative may be being taken, which a kernel would drop."""
    return not IN_USE or forward_ad._current_level >= 0


def is_last_backward() -> bool:
    """Whether the backward pass now running surely frees its graph, and builds none."""
    return not (
        torch.is_grad_enabled()
        or may_be_forward_mode()
        or torch._C._autograd._get_current_graph_task_keep_graph()
    )


def direct_apply(function: Any) -> Callable[..., Any]:
    """A Function's `apply` for eager tensors, without the 10 µs of checks for `torch.func`."""
    return super(torch.autograd.Function, function).apply if IN_USE else function.apply


def run_last(node: Any) -> None:
    """Asks the backward pass to run this node only when no other is ready. It is only a hint."""
    if IN_USE and hasattr(node, "_set_sequence_nr"):
        node._set_sequence_nr(0)


def assert_later(holds: Tensor, message: str) -> None:
    """Fails unless a 0-d flag on a GPU is true. The device checks it, so the host need not wait."""
    if IN_USE:
        torch._assert_async(holds, message)
    elif not torch.cuda.is_current_stream_capturing() and not holds:
        raise ValueError(message)


def current_stream(device: int) -> int:
    """The handle of a GPU's current stream, without the 5 µs that making a `Stream` takes."""
    if IN_USE and hasattr(torch._C, "_cuda_getCurrentRawStream"):  # CPU builds lack it.
        return torch._C._cuda_getCurrentRawStream(device)
    return torch.cuda.current_stream(device).cuda_stream


def scale_all(tensors: list[Tensor], factor: Tensor) -> None:
    """Multiplies each in place by a 0-d tensor, which on a GPU takes one launch."""
    if IN_USE:
        torch._foreach_mul_(tensors, factor)
    else:
        for tensor in tensors:
            tensor.mul_(factor)


def is_bare_linear(layer: nn.Module) -> bool:
    """Whether reading the layer's weights surely does all that calling it would: it has no hook."""
    return (IN_USE and type(layer) is nn.Linear) and not (
        "forward" in vars(layer)
        or layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
    )


def attributes(module: nn.Module, names: Sequence[str]) -> list[Any]:
    """`getattr` for each name, without the microsecond that it takes to find a parameter."""
    own = module._parameters if IN_USE else {}
    return [own[name] if name in own else getattr(module, name) for name in names]


def never_compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.disable`, without the second that importing the compiler takes."""
    if not IN_USE:
        return torch.compiler.disable(function)
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (disabled if torch.compiler.is_compiling() else function)(*args, **kwargs)

    return call


def constant_when_compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.assume_constant_result`, likewise without importing the compiler."""
    if not IN_USE:
        return torch.compiler.assume_constant_result(function)
    vars(function)["_dynamo_marked_constant"] = True
    return function


def thread_pool() -> tuple[int, int]:
    """The addresses of two functions in torch's stable C interface; or zeros, for one thread."""
    try:
        library = ctypes.CDLL(torch._C.__file__)
        functions = library.torch_parallel_for, library.torch_get_num_threads
    except (AttributeError, OSError):
        return 0, 0
    run, count = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
    return (0, 0) if IS_FORBIDDEN else (run, count)


def tensor_exchange() -> object | None:
    """DLPack's C interface to torch's tensors. Without it, the kernels read their attributes."""
    return None if IS_FORBIDDEN else getattr(Tensor, "__dlpack_c_exchange_api__", None)
