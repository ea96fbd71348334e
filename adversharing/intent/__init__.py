"""Intent classification on a language × task grid."""

from adversharing.errors import require_training

require_training()

from adversharing.data.utterances import Layout
from adversharing.intent.classifier import IntentClassifier, Prediction, load
from adversharing.intent.export import CellModel
from adversharing.intent.scores import IntentScores
from adversharing.intent.settings import IntentSettings
from adversharing.intent.training import train

__all__ = [
    "CellModel",
    "IntentClassifier",
    "IntentScores",
    "IntentSettings",
    "Layout",
    "Prediction",
    "load",
    "train",
]
