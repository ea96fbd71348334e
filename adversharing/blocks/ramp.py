"""A scale that grows over training."""

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from adversharing._runtime.checks import check_factor
from adversharing.blocks.buffers import Initialised


class Ramp(Initialised):
    """DANN's schedule, `2 / (1 + exp(-10 p)) - 1` at progress p, to pass as any block's `scale`.

    It advances only on `step()`, and its position is saved in the `state_dict`.

    Args:
        total_steps: How many steps your optimizer will take.

    Example:
        >>> ramp = ash.Ramp(total_steps=10)
        >>> ramp.step()
        >>> round(float(ramp()), 2)
        0.46
    """

    steps: Tensor

    def __init__(self, total_steps: int) -> None:
        super().__init__()
        if not total_steps >= 1:
            raise ValueError(f"total_steps is {total_steps}; expected at least 1")
        self.total_steps, self._stepped = total_steps, False
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def reset_parameters(self) -> None:
        self.steps.zero_()

    def step(self) -> None:
        self.steps += 1
        self._stepped = True

    def has_stepped(self) -> bool:
        """Whether it is past its start. If `step` has been called, no device needs to be asked."""
        return self._stepped or bool(self.steps)

    def forward(self) -> Tensor:
        """The current value, as a 0-d tensor."""
        return torch.tanh(5 * (self.steps / self.total_steps).clamp(max=1))

    def extra_repr(self) -> str:
        return f"total_steps={self.total_steps}"


def tie_ramps(model: nn.Module, optimizer: torch.optim.Optimizer) -> RemovableHandle:
    """Advances every `Ramp` in the model, once, after each of the optimizer's steps.

    Args:
        model: Any module that holds ramps or `AdaptiveHead`s.
        optimizer: The one whose steps they should count.

    Returns:
        A handle, whose `remove()` unties them.

    Example:
        >>> head = ash.AdaptiveHead(8, 3, 2, total_steps=100)
        >>> optimizer = torch.optim.SGD(head.parameters())
        >>> handle = ash.tie_ramps(head, optimizer)
        >>> optimizer.step()
        >>> int(head.progress.steps)
        1
    """
    ramps = [module for module in model.modules() if isinstance(module, Ramp)]

    def advance(*_: object) -> None:
        for ramp in ramps:
            ramp.step()

    # Accelerate and Lightning hand out wrappers, which step the optimizer that they hold.
    return getattr(optimizer, "optimizer", optimizer).register_step_post_hook(advance)


def checked_scale(scale: float | Ramp) -> float | Ramp:
    return scale if isinstance(scale, Ramp) else check_factor(float(scale), "scale")


def current(scale: float | Ramp) -> float | Tensor:
    return scale() if isinstance(scale, Ramp) else scale
