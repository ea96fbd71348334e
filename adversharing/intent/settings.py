"""The intent trainer's settings and presets."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from adversharing.errors import InputError
from adversharing.models.intent import IntentArchitecture
from adversharing.settings import Rate, Size
from adversharing.training.settings import TrainingSettings


class IntentSettings(TrainingSettings, IntentArchitecture):
    """Everything that decides which intent model comes out. `train` takes each as a keyword.

    Example:
        >>> from adversharing import intent
        >>> intent.IntentSettings(hidden_size=32).hidden_size
        32
    """

    features: Literal["ngrams", "words"] = "ngrams"
    """A token is its character n-grams plus its pair with the word before, or only the word."""
    min_count: PositiveInt = 2
    """Features seen fewer times are unknown."""
    max_tokens: Size = 256
    """Longer texts are cut."""
    embedding_spread: NonNegativeFloat = 0.03
    """The standard deviation that embeddings start with."""
    feature_dropout: Rate = 0.4
    """The share of features left out in training."""
    word_dropout: Rate = 0.1
    """The share of tokens blanked in training."""
    unlabelled_word_dropout: Rate = 0.4
    """What `word_dropout` is for the unlabelled rows in self-training. A guess is made from the
    whole text, and learning it from a part teaches the model the text's other words."""
    perturbation: NonNegativeFloat = 0.1
    """If positive, each batch is seen again with its embeddings moved this far the worst way."""
    temperature: Annotated[float, Field(ge=1)] = 1.0
    """A cell of n rows is sampled in proportion to `n ** (1 / temperature)`."""
    summed_loss: bool = False
    """Whether losses are sums over the batch, as in the paper, or means."""
    self_training: bool = True
    """Whether an `AdaptiveHead` learns from unlabelled rows. If not, they feed only adversaries."""
    exact_labels: bool = False
    """Whether labels such as `C` and `c` are two. If not, they are refused as a slip of typing."""

    @property
    def learns_from_unlabelled(self) -> bool:
        return self.self_training and self.share_languages


PRESETS = {
    "default": IntentSettings(epochs=14),
    "paper": IntentSettings(
        features="words",
        embedding_spread=0.3,
        hidden_size=200,
        residual=False,
        bottleneck=False,
        one_lower_encoder=False,
        dropout=0.5,
        recurrent_dropout=0.5,
        feature_dropout=0,
        word_dropout=0,
        label_smoothing=0,
        perturbation=0,
        self_training=False,
        objective="reversal",
        align="distributions",
        balanced=False,
        bound=None,
        task_adversary=0.01,
        language_adversary=0.01,
        summed_loss=True,
        batch_size=32,
        optimizer="sgd",
        table_optimizer="sgd",
        learning_rate=0.1,
        table_learning_rate=0.1,
        weight_decay=0,
        schedule="plateau",
        epochs=20,
    ),
}

# Embeddings that move slowly are less quick to fix a wrong guess in place.
WITH_SELF_TRAINING: dict[str, Any] = {"table_learning_rate": 0.03}

WITH_PRETRAINED_ENCODER: dict[str, Any] = {
    "epochs": 2,
    "batch_size": 64,
    "learning_rate": 3e-3,
    "feature_dropout": 0,
    "word_dropout": 0,
    "perturbation": 0,
    "precision": "auto",
    "clip": 1.0,
    "weight_decay": 0.01,
}

# A pretrained encoder first fits the labels, and then reads its guessed rows with some noise.
WITH_BOTH: dict[str, Any] = {
    "epochs": 3,
    "min_steps": 800,
    "word_dropout": 0.15,
    "unlabelled_word_dropout": 0.15,
    "self_training_start": 0.6,
}

# Table 3: whether tasks share, languages share, the task is hidden, and the language is hidden.
_CONDITIONS = ["0000", "1000", "1010", "0100", "0101", "1100", "1110", "1101", "1111"]


def table_3_condition(number: int, settings: IntentSettings) -> IntentSettings:
    """An adversary that the settings lack gets the other one's weight."""
    if not 1 <= number <= len(_CONDITIONS):
        raise InputError(f"the condition is {number}; expected 1 to {len(_CONDITIONS)}")
    tasks, languages, alpha, beta = (flag == "1" for flag in _CONDITIONS[number - 1])
    return settings.updated(
        share_tasks=tasks,
        share_languages=languages,
        task_adversary=alpha * (settings.task_adversary or settings.language_adversary),
        language_adversary=beta * (settings.language_adversary or settings.task_adversary),
    )
