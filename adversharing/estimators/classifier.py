"""`AdaptiveHead` on a small network, as a scikit-learn classifier."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_consistent_length, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from adversharing import AdaptiveHead
from adversharing.estimators import fitting
from adversharing.estimators.labels import (
    Examples,
    encode_domains,
    encode_labels,
    is_unknown,
    read_mixes,
)
from adversharing.estimators.scaling import Scaling
from adversharing.models.table_encoder import TableEncoder

_ROWS_AT_ONCE = 4096
_FEWEST_STEPS, _MOST_STEPS, _PASSES = 400, 20_000, 8


class AdaptiveClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator
):
    """A classifier that learns from labelled rows, and adapts to the domains of unlabelled ones.

    It trains one hidden layer and an `AdaptiveHead`, and corrects the head's guesses by how each
    domain's rows cluster. Without unlabelled rows, it is the same network with no adaptation.
    Columns need no scaling.

    Args:
        hidden_size: The hidden layer's width. By default 64, or twice the classes if that is more.
        steps: How many steps to train for. By default enough for eight passes, from 400 to 20,000.
        batch_size: The labelled rows in a step. It has as many unlabelled ones besides.
        learning_rate: AdamW's, which falls to zero over the second half of the steps.
        class_mix: For any domains, each class's share of the unlabelled rows, if you know it: as
            `{domain: {label: share}}`, or with a list in the order of `classes_`.
        verbose: Whether to show progress: a bar in a terminal, and elsewhere a line on standard
            error every five seconds.
        random_state: Makes fits repeatable.

    Attributes:
        classes_: The labels, sorted.
        domains_: The domains, sorted; or `[None]` if `fit` was given none.
        class_mix_: `[domains, classes]`: each domain's estimated share of each class.

    Example:
        >>> from adversharing.estimators import AdaptiveClassifier
        >>> X = [[0.0, 1], [4, 1], [0, 2], [4, 2]] * 20
        >>> y, sites = ["cat", "dog", None, None] * 20, ["lab", "lab", "field", "field"] * 20
        >>> model = AdaptiveClassifier(random_state=0).fit(X, y, domain=sites)
        >>> model.predict([[0, 2], [4, 2]], domain="field").tolist()
        ['cat', 'dog']
    """

    def __init__(
        self,
        *,
        hidden_size: int | None = None,
        steps: int | None = None,
        batch_size: int = 64,
        learning_rate: float = 3e-3,
        class_mix: Mapping[Any, Any] | None = None,
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_size, self.steps, self.batch_size = hidden_size, steps, batch_size
        self.learning_rate, self.class_mix = learning_rate, class_mix
        self.verbose, self.random_state = verbose, random_state

    def fit(self, X: Any, y: Any, domain: Any = None) -> Self:
        """Trains on all rows, labelled or not.

        Args:
            X: `[rows, columns]`: an array, a sparse matrix or a data frame.
            y: Numbers or text. An unknown label is -1, as elsewhere in scikit-learn, None or NaN.
            domain: Each row's domain, by any names. Without it, the unlabelled rows are one domain
                and the labelled rows another.
        """
        for name in ("hidden_size", "steps", "batch_size"):
            if name == "batch_size" or getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, Integral, min_val=1)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=0)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = self._validated(X, reset=True)
        self.classes_, labels = encode_labels(y)
        check_consistent_length(X, labels)
        if domain is None:
            self.domains_, index = np.array([None]), (labels < 0).astype(np.int64)
        else:
            self.domains_, index = encode_domains(domain, None, len(labels))
        mixes = read_mixes(self.class_mix, None if domain is None else self.domains_, self.classes_)
        largest = max(np.sum(labels >= 0), np.sum(labels < 0))
        steps = int(np.clip(_PASSES * largest // self.batch_size, _FEWEST_STEPS, _MOST_STEPS))
        self._n_features_out = width = self.hidden_size or max(64, 2 * len(self.classes_))
        self._default_domain = 1 if domain is None and (labels < 0).any() else -1

        self.scaling_ = Scaling(X)
        seed = check_random_state(self.random_state).randint(2**31)
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            self.encoder_ = TableEncoder(X.shape[1], width).float()
            self.head_ = AdaptiveHead(
                *(width, len(self.classes_), max(int(index.max()) + 1, 1)),
                total_steps=self.steps or steps,
                class_mix=mixes,
                start=fitting.START,
                cautious=False,
            ).float()
            examples = Examples(self.scaling_(X), labels, index)
            options = self.batch_size, self.learning_rate, np.random.default_rng(seed), self.verbose
            fitting.fit(self.encoder_, self.head_, examples, *options)
        self.class_mix_ = self.head_.class_mix.numpy()[-len(self.domains_) :]
        # In float64, a row's result does not depend on the rows that it is predicted with.
        self.encoder_.double()
        self.head_.double()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """`[rows, hidden_size]`: the features that the domains share."""
        return self._features(X).numpy()

    def _features(self, X: Any) -> torch.Tensor:
        check_is_fitted(self)
        X = self._validated(X, reset=False)
        with torch.no_grad():
            parts = [
                self.encoder_(self.scaling_(X[start : start + _ROWS_AT_ONCE], np.float64))
                for start in range(0, X.shape[0], _ROWS_AT_ONCE)
            ]
        return torch.cat(parts)

    def predict_proba(self, X: Any, domain: Any = None) -> np.ndarray:
        """`[rows, classes]`, in the order of `classes_`.

        Args:
            X: As for `fit`.
            domain: One of `domains_`, or one for each row. It decides which class mix is expected.
                By default it is the labels' own; or if `fit` had no domains, the unlabelled rows'.
        """
        features = self._features(X)
        index: Any = self._default_domain
        if domain is not None:
            index = torch.from_numpy(encode_domains(domain, self.domains_, len(features))[1])
        with torch.no_grad():
            return self.head_(features, index).logits.softmax(1).numpy()

    def predict(self, X: Any, domain: Any = None) -> np.ndarray:
        """Each row's likeliest label. The arguments are those of `predict_proba`."""
        chosen = self.predict_proba(X, domain).argmax(1)
        return self.classes_[chosen]

    def score(self, X: Any, y: Any, sample_weight: Any = None, domain: Any = None) -> float:
        """The accuracy on the rows whose label is known."""
        predicted, y = self.predict(X, domain), np.asarray(y, dtype=object).ravel()
        check_consistent_length(predicted, y, sample_weight)
        known = ~is_unknown(y) | np.isin(y.astype(str), self.classes_.astype(str))
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return accuracy_score(y[known].tolist(), predicted[known].tolist(), sample_weight=weights)

    def _validated(self, X: Any, *, reset: bool) -> Any:
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
        return sparse.csr_array(X) if sparse.issparse(X) else X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
