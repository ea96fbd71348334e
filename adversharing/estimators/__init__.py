"""scikit-learn estimators, for data that is already rows of numbers."""

from adversharing.errors import require_training

require_training()

from adversharing.estimators.classifier import AdaptiveClassifier

__all__ = ["AdaptiveClassifier"]
