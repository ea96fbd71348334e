"""Runs a network that tells domains apart, which may be the caller's own."""

import torch
from torch import Tensor, nn


def score(network: nn.Module, x: Tensor, outputs: tuple[int, ...], frozen: bool = False) -> Tensor:
    """Maps `[rows, dim]` to `[rows, n]`, in x's dtype, where n must be one of `outputs`.

    If `frozen`, the network's weights get no gradient.
    """
    parameters = dict(network.named_parameters())
    inputs = x.to(next(iter(parameters.values()), x).dtype)
    if frozen:
        detached = {name: value.detach() for name, value in parameters.items()}
        result = torch.func.functional_call(network, detached, (inputs,))
    else:
        result = network(inputs)
    result = result[:, None] if result.dim() == 1 else result
    if result.dim() != 2 or len(result) != len(x) or result.shape[1] not in outputs:
        raise ValueError(
            f"the discriminator maps {list(x.shape)} to {list(result.shape)}; expected "
            f"{[len(x), outputs[0]]}"
        )
    return result.to(x.dtype)


def guess_domains(network: nn.Module, x: Tensor, domains: int, frozen: bool = False) -> Tensor:
    """`[rows, domains]` logits. Of two domains, the network may give only the second one's."""
    logits = score(network, x, (2, 1) if domains == 2 else (domains,), frozen)
    return (
        logits if logits.shape[1] == domains else torch.cat([torch.zeros_like(logits), logits], 1)
    )
