"""The settings that every model's training has."""

from typing import Any, Literal, TypeVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from adversharing.errors import InputError
from adversharing.settings import Settings


class TrainingSettings(Settings):
    """How a model is optimised."""

    seed: NonNegativeInt = 0
    """The same seed, data and settings give the same model on the same machine."""
    epochs: PositiveInt = 10
    """Passes over the training data."""
    min_steps: NonNegativeInt = 400
    """Unless `epochs` is given, small data gets more epochs, to make this many steps."""
    batch_size: PositiveInt = 64
    """Samples in a step, over all processes."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """For everything but embedding tables."""
    learning_rate: PositiveFloat = 3e-3
    """The optimizer's peak rate."""
    table_optimizer: Literal["adagrad", "sgd"] = "adagrad"
    """For embedding tables, whose rows move only when they are in the batch."""
    table_learning_rate: PositiveFloat = 0.1
    """Its peak rate."""
    encoder_learning_rate: PositiveFloat = 1.5e-4
    """The peak rate for a pretrained encoder's weights."""
    weight_decay: NonNegativeFloat = 0.05
    """Decoupled under `adamw`, and otherwise an L2 penalty."""
    clip: PositiveFloat = 5.0
    """The most that the gradient's norm may be."""
    schedule: Literal["linear", "plateau", "constant"] = "linear"
    """`linear` warms up and falls to zero; `plateau` halves when the dev loss stalls."""
    precision: Literal["fp32", "bf16", "auto"] = "fp32"
    """Of products in training; `auto` is bf16 where the hardware has it. Predicting is in fp32."""
    checkpoint_seconds: PositiveFloat = 300
    """Within an epoch, how often to save what a resume needs."""

    def epochs_for(self, steps_per_epoch: int, epochs: int) -> int:
        return max(epochs, -(-self.min_steps // steps_per_epoch))


S = TypeVar("S", bound=TrainingSettings)


def from_preset(presets: dict[str, S], name: str, changes: dict[str, Any]) -> S:
    if name not in presets:
        raise InputError(f"unknown preset {name!r}; the presets are {list(presets)}")
    exact = {"min_steps": 0} if any(key.endswith("epochs") for key in changes) else {}
    return presets[name].updated(**exact | changes)
