"""Gradient reversal as a module."""

from torch import Tensor, nn

from adversharing.blocks.ramp import Ramp, checked_scale, current
from adversharing.functional import reverse_gradient


class GradientReversal(nn.Module):
    """The identity, whose gradient is multiplied by `-scale`.

    Args:
        scale: A number of at least 0, or a `Ramp`.

    Example:
        >>> x = torch.ones(2, requires_grad=True)
        >>> ash.GradientReversal(0.5)(x).sum().backward()
        >>> x.grad
        tensor([-0.5000, -0.5000])
    """

    def __init__(self, scale: float | Ramp = 1.0) -> None:
        super().__init__()
        self.scale = checked_scale(scale)

    def forward(self, x: Tensor) -> Tensor:
        return reverse_gradient(x, current(self.scale))

    def extra_repr(self) -> str:
        return "" if isinstance(self.scale, Ramp) else f"scale={self.scale}"
