"""Intent classification on a language × task grid."""

from adversharing.errors import require_training

require_training()

from adversharing.data.utterances import Layout
from adversharing.intent.classifier import IntentClassifier, load
from adversharing.intent.exporting import CellModel, export
from adversharing.intent.scores import IntentScores
from adversharing.intent.settings import IntentSettings
from adversharing.intent.training import train
from adversharing.portable.answers import Prediction

__all__ = [
    "CellModel",
    "IntentClassifier",
    "IntentScores",
    "IntentSettings",
    "Layout",
    "Prediction",
    "export",
    "load",
    "train",
]
