"""The chat trainer's settings and presets."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from adversharing.blocks.critics import Lipschitz
from adversharing.models.chat import ChatArchitecture
from adversharing.settings import Size
from adversharing.training.settings import TrainingSettings

MAX_CANDIDATES = 1000
Method = Literal["source-only", "fine-tune", "joint", "wgan"]


class ChatSettings(TrainingSettings, ChatArchitecture):
    """Everything that decides which chat model comes out. `batch_size` is per language."""

    method: Method = "joint"
    """What follows training on the sources. With one language there is only that."""
    sources: tuple[str, ...] = ()
    """By default the language with the most samples that is not a target."""
    targets: tuple[str, ...] = ()
    """By default all the others."""
    transfer_epochs: PositiveInt = 10
    """Passes over the largest target in the second stage. `epochs` is for the first."""
    context: Annotated[int, Field(ge=1, le=500)] = 15
    """Lines before the response that the model reads."""
    candidates: Annotated[int, Field(ge=2, le=MAX_CANDIDATES)] = 4
    """In training. Dev is scored with 2, or with as many as its file fixes."""
    max_words: Size = 32
    """Words or subwords read of each line."""
    run_length: PositiveInt = 4
    """Neighbouring samples that are batched together. They share lines, which are encoded once."""
    vocabulary_size: PositiveInt = 12_000
    """Of learned subwords."""
    train_vectors: bool = False
    """Whether pretrained vectors are trained too."""
    spare_words: NonNegativeInt = 20_000
    """Each language's first words in a vector file, kept for texts that training did not see."""
    critic_weight: NonNegativeFloat = 0.5
    """λ, for `wgan`."""
    critic_bound: NonNegativeFloat | None = 0.3
    """The most that the critic's gradient may be, relative to the task's."""
    lipschitz: Lipschitz = "clip"
    """What bounds the critic's slope."""
    critic_steps: NonNegativeInt = 5
    """The critic's own steps in each batch; with 0 it trains with the model."""


PRESETS = {
    "default": ChatSettings(epochs=4),
    "paper": ChatSettings(
        model="dynamic",
        embedding_size=512,
        hidden_size=256,
        dropout=0.33,
        method="wgan",
        critic_bound=None,
        batch_size=32,
        optimizer="adam",
        learning_rate=1e-3,
        weight_decay=1e-4,
        schedule="constant",
        candidates=2,
        max_words=20,
        run_length=1,
    ),
}
