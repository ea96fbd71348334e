"""A network's loss for guessing the domain, plus the features' loss for its not being uniform."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import linear

from adversharing.ops.fused_loss import Outputs, fused_loss
from adversharing.ops.standardise import Absent, standardise


def confusion(
    x: Tensor, network: Sequence[Tensor], member: Tensor, weights: Tensor, absent: Absent | None
) -> Outputs:
    """Returns the loss and the logits.

    Args:
        x: `[batch, dim]`, in at least fp32.
        network: The weights and biases of `Linear - ReLU - Linear`.
        member: `[batch, domains]`.
        weights: `[batch]`, of the samples' losses.
    """

    def plain(x: Tensor, *network: Tensor) -> Outputs:
        return reference(x, network, member, weights, absent)

    shares, moments = absent or (None, None)
    arguments = {"weights": weights, "shares": shares, "moments": moments}
    return fused_loss("Confusion", plain, x, network, member, {"logits": member.shape}, **arguments)


def reference(
    x: Tensor, network: Sequence[Tensor], member: Tensor, weights: Tensor, absent: Absent | None
) -> Outputs:
    """The specification. The first term trains only the network, and the second only x."""
    z = standardise(x, member, absent)
    logits = _guess(z.detach(), network)
    fooled = _guess(z, [parameter.detach() for parameter in network]).to(x.dtype)
    from_truth = -(logits.to(x.dtype).log_softmax(1) * member).sum(1)
    from_uniform = -fooled.log_softmax(1).mean(1) - math.log(member.shape[1])
    return ((from_truth + from_uniform) * weights).sum(), logits


def _guess(x: Tensor, network: Sequence[Tensor]) -> Tensor:
    return linear(linear(x.to(network[0].dtype), *network[:2]).relu(), *network[2:])
