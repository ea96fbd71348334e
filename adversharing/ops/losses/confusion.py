"""A network's loss for guessing the domain, plus the features' loss for its not being uniform."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor
from torch.nn.functional import linear

from adversharing.ops.losses.fused import Outputs, fused_loss
from adversharing.ops.losses.standardise import loss_weights, standardise

Network = Callable[[Tensor], Tensor]


def confusion(x: Tensor, network: Sequence[Tensor], member: Tensor, balanced: bool) -> Outputs:
    """Returns the loss and the logits.

    Args:
        x: `[batch, dim]`, in at least fp32.
        network: The weights and biases of `Linear - ReLU - Linear`.
        member: `[batch, domains]`: each sample's weight at its domain.
        balanced: Whether each domain that is present has an equal share of the loss.
    """

    def plain(x: Tensor, *network: Tensor) -> Outputs:
        return reference(x, network, member, balanced)

    shapes = {"logits": tuple(member.shape)}
    return fused_loss("Confusion", plain, x, network, member, shapes, balanced=balanced)


def reference(x: Tensor, network: Sequence[Tensor], member: Tensor, balanced: bool) -> Outputs:
    """The specification."""
    frozen = [parameter.detach() for parameter in network]
    return confuse(x, lambda z: _guess(z, network), lambda z: _guess(z, frozen), member, balanced)


def confuse(x: Tensor, guess: Network, frozen: Network, member: Tensor, balanced: bool) -> Outputs:
    """The loss for any network. `frozen` is the same network with no gradient for its weights.

    So the first term trains only the network, and the second only x.
    """
    z = standardise(x, member)
    logits, fooled = guess(z.detach()), frozen(z).to(x.dtype)
    from_truth = -(logits.to(x.dtype).log_softmax(1) * (member > 0)).sum(1)
    from_uniform = -fooled.log_softmax(1).mean(1) - math.log(member.shape[1])
    return ((from_truth + from_uniform) * loss_weights(member, balanced)).sum(), logits


def _guess(x: Tensor, network: Sequence[Tensor]) -> Tensor:
    return linear(linear(x.to(network[0].dtype), *network[:2]).relu(), *network[2:])
