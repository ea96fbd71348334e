"""Makes a Python function over kernels into an op that autograd and every tracer understand."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from adversharing._runtime import native
from adversharing._runtime.private import (
    direct_apply,
    is_last_backward,
    is_plain,
    is_transformed,
    may_be_forward_mode,
    needs_gradient,
)

_LIBRARY = torch.library.Library("adversharing", "DEF")


def has_kernel(x: Tensor) -> bool:
    """Whether an op may take its kernel for x. The compiler cannot trace one under `torch.func`."""
    return native.serves(x) and not (torch.compiler.is_compiling() and is_transformed())


def fake_rows(x: Tensor, *, static: bool) -> Any:
    """How many rows an op saves for x: one per real token, or if `static`, one per position.

    Ops are `static` while traced, so that no shape in a graph depends on the mask's values.
    """
    return x.shape[0] * x.shape[1] if static else torch.library.get_ctx().new_dynamic_size()


def may_overwrite(ctx: Any, saved: Tensor, *grads: Tensor | None) -> bool:
    """Whether a backward pass may overwrite a tensor that its forward pass made and saved.

    It may if it is that tensor's last reader, which saves it as much memory again.
    """
    last = is_plain(saved, *grads) and hasattr(ctx, "was_direct") and is_last_backward()
    if last:  # If this pass fails halfway, a second attempt must not read what it left.
        torch.autograd.graph.increment_version(saved)
    return last


def gradients_of(
    reference: Callable[..., Sequence[Any]],
    inputs: Sequence[Any],
    wanted: Sequence[bool],
    upstream: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """A backward pass by way of an op's plain reference, which can be differentiated again."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [None if t is None else t.view_as(t) for t in inputs]  # without their hooks
        pairs = zip(reference(*inputs), upstream, strict=True)
    used = [(output, grad) for output, grad in pairs if grad is not None and output.requires_grad]
    if not used:
        return [None] * len(inputs)
    outputs, grads = zip(*used, strict=True)
    wanted = wanted[: len(inputs)]
    asked = [tensor for tensor, want in zip(inputs, wanted, strict=True) if want]
    found = iter(torch.autograd.grad(outputs, asked, grads, create_graph=again, allow_unused=True))
    return [next(found) if want else None for want in wanted]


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
    uses_host: bool = False,
) -> Callable[..., Any]:
    """Registers `torch.ops.adversharing.<name>` and returns the function to call it by.

    Without `backward`, differentiating through the op raises. That is how ops which compute a
    gradient refuse a second derivative. `in_onnx` takes the op's place in an ONNX export.
    An op that `uses_host` reads or uploads values at each call, so no CUDA graph may capture it.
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
    _LIBRARY.define(
        schema, tags=[torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * uses_host]
    )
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
        if needs_gradient(*args) or may_be_forward_mode():
            return direct(*args)
        return kernel(*args)

    return call
