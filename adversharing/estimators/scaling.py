"""Brings a table's columns to a size that the network's learning rate suits."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

_LENGTH = 4  # of a typical row
_MOSTLY_ZERO = 0.1  # the share of values that are not


class Scaling:
    """Standardises a table of measurements, and leaves one of rare events in proportion.

    In counts of words and the like, a column's size is evidence, and standardising would make the
    rarest columns the loudest. Such a table is kept sparse, however it arrived.
    """

    def __init__(self, x: Any) -> None:
        filled = x.count_nonzero() if sparse.issparse(x) else np.count_nonzero(x)
        self.is_sparse = filled < _MOSTLY_ZERO * x.shape[0] * x.shape[1]
        moments = StandardScaler(with_mean=False).fit(x)
        self.centre, variance = moments.mean_, moments.var_
        if self.is_sparse:
            scale, squares = np.ones_like(variance), variance + self.centre**2
        else:
            scale, squares = 1 / moments.scale_, variance
        self.scale = scale * _LENGTH / (np.sqrt(squares @ scale**2) or 1)

    def __call__(self, x: Any, dtype: type = np.float32) -> Any:
        if self.is_sparse:
            return (sparse.csr_array(x) * self.scale[0]).astype(dtype, copy=False)
        centred = (x.toarray() if sparse.issparse(x) else x) - self.centre
        centred *= self.scale
        return np.ascontiguousarray(centred, dtype)
