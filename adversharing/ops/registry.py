"""Makes a Python function over kernels into an op that autograd and every tracer understand."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pad_sequence

from adversharing.ops import native

P = ParamSpec("P")
R = TypeVar("R")
_LIBRARY = torch.library.Library("adversharing", "DEF")
_ORDINARY = {Tensor, torch.nn.Parameter}
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
_is_batched = torch._C._functorch.is_legacy_batchedtensor  # as under `is_grads_batched`


def is_traced() -> bool:
    """Whether operations are being recorded or intercepted, so that none may bypass torch."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def is_transformed() -> bool:
    """Whether this runs under `torch.func`, where a module may not change its buffers."""
    return torch._C._are_functorch_transforms_active()


def is_plain(*values: Any) -> bool:
    """Whether this is ordinary eager code on ordinary tensors, whose memory may be read."""
    if is_traced() or is_transformed():
        return False
    for value in values:
        if type(value) in _ORDINARY:
            if _is_wrapped(value) or _is_batched(value):
                return False
            if value._is_zerotensor() or value.is_neg():  # Their memory is missing, or misleads.
                return False
        elif value is not None and isinstance(value, Tensor):
            return False
    return True


def has_kernel(x: Tensor) -> bool:
    """Whether an op may take its kernel for x. The compiler cannot trace one under `torch.func`."""
    return native.serves(x) and not (torch.compiler.is_compiling() and is_transformed())


def needs_gradient(*values: Any) -> bool:
    """Whether autograd would record an op on these plain values."""
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*values)


def is_reverse_mode() -> bool:
    """Whether no forward-mode derivative is being taken, which a kernel would drop."""
    return forward_ad._current_level < 0


def direct_apply(function: Any) -> Callable[..., Any]:
    """A Function's `apply` for plain tensors, without the 10 µs of checks for `torch.func`."""
    return super(torch.autograd.Function, function).apply


def notes_of(node: Any) -> dict[str, Any]:
    """A dictionary that lives as long as this node of the backward graph."""
    return node.metadata


def run_last(node: Any) -> None:
    """Asks the backward pass to run this node only when no other is ready. It is only a hint."""
    if hasattr(node, "_set_sequence_nr"):
        node._set_sequence_nr(0)


def is_bare_linear(layer: torch.nn.Module) -> bool:
    """Whether reading the layer's weights does all that calling it would: no wrapper, no hook."""
    modules = torch.nn.modules.module
    return type(layer) is torch.nn.Linear and not (
        "forward" in vars(layer)
        or layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
    )


def never_compiled(function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.disable`, without the second that importing the compiler takes."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (disabled if torch.compiler.is_compiling() else function)(*args, **kwargs)

    return call


def fake_rows(x: Tensor, *, static: bool) -> Any:
    """How many rows an op saves for x: one per real token, or if `static`, one per position.

    Ops are `static` while traced, so that no shape in a graph depends on the mask's values.
    """
    return x.shape[0] * x.shape[1] if static else torch.library.get_ctx().new_dynamic_size()


def _is_recording() -> bool:
    return torch.is_grad_enabled() or forward_ad._current_level >= 0


def is_last_backward() -> bool:
    """Whether the backward pass now running frees its graph, and builds none."""
    return not (_is_recording() or torch._C._autograd._get_current_graph_task_keep_graph())


def take_over(ctx: Any, saved: Tensor, *grads: Tensor | None) -> bool:
    """Whether a backward pass may overwrite a tensor that its forward pass made and saved.

    It may if it is that tensor's last reader, which saves it as much memory again.
    """
    last = is_plain(saved, *grads) and hasattr(ctx, "was_direct") and is_last_backward()
    if last:  # If this pass fails halfway, a second attempt must not read what it left.
        torch.autograd.graph.increment_version(saved)
    return last


def room_for(shape: torch.Size, *operands: Tensor) -> Tensor | None:
    """What a backward pass gives torch as `out=`: `native.empty`, unless it is being recorded."""
    if is_plain(*operands) and not _is_recording():
        return native.empty(operands[0], *shape)
    return None


def unchecked(x: Tensor, *_: Any) -> Tensor:
    """What an op that only checks x becomes where it cannot run."""
    return x


def _save_nothing(ctx: Any, inputs: Any, output: Any) -> None:
    pass


def _as_outputs(result: Any) -> Any:
    return tuple(result) if isinstance(result, list) else result


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    setup_context: Callable[..., None] = _save_nothing,
    backward: Callable[..., Any] | None = None,
    in_onnx: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Registers `torch.ops.adversharing.<name>` and returns the function to call it by.

    Without `backward`, differentiating through the op raises. That is how ops which compute a
    gradient refuse a second derivative. `in_onnx` takes the op's place in an ONNX export.
    """
    name = schema.partition("(")[0]

    def refuse(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError(
            f"adversharing's {name} has no derivative: second derivatives are not supported. "
            "Use the op's plain reference in adversharing.ops for them."
        )

    def refuse_forward_mode(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(f"adversharing's {name} does not support forward-mode autograd")

    def per_sample(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
        results = [
            op(
                *(
                    a if dim is None else a.select(dim, i)
                    for a, dim in zip(args, in_dims, strict=True)
                )
            )
            for i in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        # What is saved for the backward pass has a row per real token, and may have spare ones.
        stacked = type(results[0])(
            pad_sequence(list(parts), batch_first=True) for parts in zip(*results, strict=True)
        )
        return stacked, 0

    gradient = backward or refuse
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.adversharing, name).default
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_vmap(op, per_sample, lib=_LIBRARY)
    torch.library.register_autograd(op, gradient, setup_context=setup_context, lib=_LIBRARY)

    def forward_directly(ctx: Any, *args: Any) -> Any:
        ctx.was_direct, output = True, kernel(*args)
        setup_context(ctx, args, output)
        return _as_outputs(output)

    def function(**methods: Callable[..., Any]) -> Any:
        methods |= {"backward": gradient, "jvp": refuse_forward_mode}
        members = {key: staticmethod(method) for key, method in methods.items()}
        return type(name, (torch.autograd.Function,), {**members, "generate_vmap_rule": True})

    # Skipping the dispatcher and setup_context's argument binding saves some 30 µs a call.
    direct = direct_apply(function(forward=forward_directly))
    # torch.func refuses an op's registered derivative, but accepts this.
    transformable = function(
        forward=lambda *args: _as_outputs(op(*args)), setup_context=setup_context
    )

    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling() and not is_transformed():
            return (in_onnx if in_onnx and native.is_exporting_onnx() else op)(*args)
        if not is_plain(*args):
            return transformable.apply(*args)
        if needs_gradient(*args) or forward_ad._current_level >= 0:
            return direct(*args)
        return kernel(*args)

    return call
