"""The settings that every model's training has."""

from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from adversharing.errors import InputError
from adversharing.settings import Settings


class TrainingSettings(Settings):
    """How a model is optimised."""

    seed: NonNegativeInt = 0
    """The same seed, data and settings give the same model on the same machine."""
    epochs: PositiveInt = 10
    """How many passes are made over the training data."""
    min_steps: NonNegativeInt = 400
    """Unless `epochs` is given, small data gets more epochs, to make this many steps."""
    batch_size: PositiveInt = 64
    """How many samples a step takes, over all processes."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """The optimizer of everything but the embedding table."""
    learning_rate: PositiveFloat = 3e-3
    """The peak learning rate of everything but the embedding table and a pretrained encoder."""
    table_optimizer: Literal["adagrad", "sgd"] = "adagrad"
    """The optimizer of the embedding table, whose rows move only when they are in the batch."""
    table_learning_rate: PositiveFloat = 0.1
    """The peak learning rate of the embedding table."""
    encoder_learning_rate: PositiveFloat = 1.5e-4
    """The peak learning rate of a pretrained encoder's weights."""
    weight_decay: NonNegativeFloat = 0.05
    """The weight decay, which is decoupled under `adamw` and otherwise an L2 penalty."""
    clip: PositiveFloat = 5.0
    """The most that the gradient's norm may be."""
    schedule: Literal["linear", "plateau", "constant"] = "linear"
    """`linear` warms the learning rate up and lets it fall to zero; `plateau` halves it whenever
    the dev loss stalls."""
    precision: Literal["fp32", "bf16", "auto"] = "fp32"
    """The precision of products in training; `auto` is bf16 where the hardware has it. Predicting
    is always in fp32."""
    checkpoint_seconds: PositiveFloat = 300
    """How often, within an epoch, to save what a resume needs."""

    def epochs_for(self, steps_per_epoch: int, epochs: int) -> int:
        return max(epochs, -(-self.min_steps // steps_per_epoch))


def from_preset[S: TrainingSettings](
    presets: dict[str, S], name: str, changes: dict[str, Any]
) -> S:
    if name not in presets:
        raise InputError(f"unknown preset {name!r}; the presets are {list(presets)}")
    exact = {"min_steps": 0} if any(key.endswith("epochs") for key in changes) else {}
    return presets[name].updated(**exact | changes)
