"""Tensors that say they are on `cuda:0`, and keep their values on the CPU.

They follow CUDA's rules on mixing devices, and count launches and the host's waits. They show
nothing of kernels, streams or speed.
"""

import collections
import traceback

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

DEVICE = torch.device("cuda", 0)
waits, launches = collections.Counter(), collections.Counter()
"""By the library's line that waited, and by the name of the operation."""

_NEED_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique2"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_ALLOCATING = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view"}
_KEYS = torch._C.DispatchKey


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, **layout, dtype=held.dtype, device=DEVICE
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def __repr__(self):
        return f"GpuTensor({self.held})"

    def __format__(self, spec):
        return format(self.cpu(), spec)


class Factories(TorchDispatchMode):
    """Catches the operations that make a tensor on the device out of none."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def values_of(tree):
    return tree_map_only(GpuTensor, lambda tensor: tensor.held, tree)


def _wait():
    ours = [frame for frame in traceback.extract_stack() if "/adversharing/" in frame.filename]
    waits[f"{ours[-1].filename}:{ours[-1].lineno}" if ours else "the caller"] += 1


def _run(op, args, kwargs):
    leaves, name = tree_leaves((args, kwargs)), op.overloadpacket.__name__
    inputs = [leaf for leaf in leaves if isinstance(leaf, GpuTensor)]
    devices = [leaf.type for leaf in leaves if isinstance(leaf, torch.device)]
    if not inputs and "cuda" not in devices:
        return op(*args, **kwargs)
    ours = op.namespace == "adversharing"
    if ours or op.has_kernel_for_dispatch_key(_KEYS.CompositeImplicitAutograd):
        key = _KEYS.CompositeExplicitAutograd if ours else _KEYS.CompositeImplicitAutograd
        with Factories():
            return op._op_dk(key, *args, **kwargs)

    lands = "cuda" in devices if devices else name != "copy_" or isinstance(args[0], GpuTensor)
    _account(op, name, args, kwargs, leaves, lands)
    if name.endswith("softmax") and args[2]:  # Only CUDA widens halves as it goes.
        args = args[0].float(), args[1], False
    elif name.endswith("softmax_backward_data") and args[3] != args[0].dtype:
        return op(*args[:3], args[0].dtype).to(args[3])
    host = tree_map_only(torch.device, lambda _: torch.device("cpu"), values_of((args, kwargs)))
    with torch._C._DisableAutocast():
        result = op(*host[0], **host[1])
    if torch.Tag.inplace_view in op.tags:  # as `squeeze_`, which must reshape the wrapper too
        with no_dispatch(), torch._C._IncludeDispatchKeyGuard(_KEYS.Meta):
            op(*args, **kwargs)
    written = {id(tensor.held): tensor for tensor in inputs if op._schema.is_mutable}

    def placed(value):
        if not (lands and isinstance(value, torch.Tensor)):
            return value
        if id(value) in written:
            return written[id(value)]
        with torch.inference_mode(value.is_inference()):
            return GpuTensor(value)

    if name == "_pack_padded_sequence":  # Its batch sizes stay on the host.
        return placed(result[0]), result[1]
    return tree_map(placed, result)


def _account(op, name, args, kwargs, leaves, lands):
    """Counts the operation, and refuses it if CUDA would."""
    strays = [t for t in leaves if isinstance(t, torch.Tensor) and not isinstance(t, GpuTensor)]
    if not op.is_view and name not in _ALLOCATING:
        launches[name] += 1
    if name in ("_to_copy", "copy_"):
        source = args[name == "copy_"]
        later = kwargs.get("non_blocking") or any(args[2:])
        if isinstance(source, GpuTensor) != lands and source.numel() and not later:
            _wait()
    elif name in _INDEXING and isinstance(args[0], GpuTensor):
        for index in args[1]:
            if index is not None and (index.dtype == torch.bool or index.is_cpu):
                _wait()
    elif name != "_pack_padded_sequence" and any(
        stray.dim() or (op._schema.is_mutable and stray is args[0]) for stray in strays
    ):
        raise RuntimeError(f"{op} expected all tensors to be on the same device")
    elif name in _NEED_VALUES or (name == "repeat_interleave" and not kwargs.get("output_size")):
        _wait()
