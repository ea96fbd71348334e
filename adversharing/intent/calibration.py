"""Makes `probability` mean what it says, by temperature scaling (Guo et al. 2017)."""

import numpy as np
import torch
from torch import Tensor

LOG_SCALES = np.linspace(-1.5, 1.5, 41)  # The logits are multiplied by the exp of one of these.
_BINS = 15


def confidences(logits: Tensor) -> np.ndarray:
    """`[rows, scales]`: the likeliest label's probability under each of `LOG_SCALES`."""
    gaps = logits - logits.amax(1, keepdim=True)
    totals = [(gaps * scale).exp_().sum(1) for scale in np.exp(LOG_SCALES)]
    return torch.stack(totals, 1).reciprocal().cpu().numpy()


def best_log_scale(confidence: np.ndarray, right: np.ndarray) -> float:
    """The scale under which the confidences best foretell which answers are right.

    As in Platt's method, one imagined error and one success keep a few rows that are all right from
    making the model certain.
    """
    target = ((len(right) * right + 1) / (len(right) + 2))[:, None]
    losses = np.square(confidence - target).sum(0) + LOG_SCALES**2
    return float(LOG_SCALES[losses.argmin()])


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over 15 equal ranges of confidence."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(np.int64)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))
