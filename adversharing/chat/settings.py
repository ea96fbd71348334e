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
    """Everything that decides which chat model comes out. `train` takes each as a keyword.

    `batch_size` counts the samples of each language.

    Example:
        >>> from adversharing import chat
        >>> chat.ChatSettings(context=5).context
        5
    """

    method: Method = "joint"
    """How the second stage brings in the target languages. With one language there is none."""
    sources: tuple[str, ...] = ()
    """The languages of the first stage. By default the largest one that is not a target."""
    targets: tuple[str, ...] = ()
    """The languages that the second stage adds. By default all but the sources."""
    transfer_epochs: PositiveInt = 10
    """How many passes the second stage makes over the largest target. `epochs` is for the first."""
    context: Annotated[int, Field(ge=1, le=500)] = 15
    """How many lines before the response the model reads."""
    candidates: Annotated[int, Field(ge=2, le=MAX_CANDIDATES)] = 4
    """How many responses a training sample offers. Dev has 2, or as many as its file fixes."""
    max_words: Size = 32
    """How many words or subwords are read of each line."""
    run_length: PositiveInt = 4
    """How many neighbouring samples are batched together. Their shared lines are encoded once."""
    vocabulary_size: PositiveInt = 12_000
    """How many subwords are learned, where there are no pretrained vectors."""
    train_vectors: bool = False
    """Whether pretrained vectors are trained too."""
    spare_words: NonNegativeInt = 20_000
    """How many of each language's first words in a vector file are kept for unseen texts."""
    critic_weight: NonNegativeFloat = 0.5
    """The weight of the critic's loss under `wgan`, which is the paper's λ."""
    critic_bound: NonNegativeFloat | None = 0.3
    """The most that the critic's gradient may be, relative to the task's."""
    lipschitz: Lipschitz = "clip"
    """What bounds the critic's slope."""
    critic_steps: NonNegativeInt = 5
    """How many steps the critic takes on each batch; with 0 it trains along with the model."""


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
