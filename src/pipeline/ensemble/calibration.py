"""What is usual for a version's errors and for its lab. Statuses and probabilities are measured against it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.features.target import TargetTransformer
from pipeline.serialization import Serializable

# Heuristics. The floor lets any lab miss one whole day and deliver the next result a few hours late.
MIN_SILENCE_LIMIT = 27 * 3600.0
SILENCE_TO_USUAL, SILENCE_TO_MEDIAN = 1.5, 3
# The share by which a range has grown when the silence reaches its limit, since the plant may drift unseen.
OVERDUE_WIDENING = 0.5
MAX_DISTRIBUTION_POINTS = 2000


@dataclass
class Calibration(Serializable):
    value_range: Array  # of the results that were trained on
    usual_silence: float  # the longest time between results that recurs, such as a weekend
    max_silence: float
    error_scale: float = 1.0  # the RMSE in the test, on the transformed scale
    # The standardized test errors, and their cumulative probabilities.
    error_distribution: Array = field(default_factory=lambda: np.empty((2, 0)))
    overdue_widening: float = OVERDUE_WIDENING

    def add_test(self, transform: TargetTransformer, holdout: pd.DataFrame) -> Calibration:
        lab, values = holdout["lab"].to_numpy(), holdout[["prediction", "lower", "upper"]].to_numpy()
        errors = (transform(lab) - transform(values[:, 0]))[holdout["accepted"] | (not holdout["accepted"].any())]
        # Results that were set aside count in the distribution, since a heavy tail may be real.
        ranks = np.unique(np.linspace(0, len(lab) - 1, MAX_DISTRIBUTION_POINTS).astype(int))
        distribution = np.array([np.sort(standardize_errors(lab, values))[ranks], (ranks + 1) / (len(lab) + 1)])
        return replace(self, error_scale=max(float(np.sqrt(np.mean(errors**2))), 1e-6), error_distribution=distribution)

    def compute_width_factors(self, silence: Array) -> Array:
        return np.interp(silence, [self.usual_silence, self.max_silence], [1, 1 + self.overdue_widening])


def standardize_errors(lab: Array, values: Array) -> Array:
    """Return each error in units of its side of the range. `values` are rows of prediction, lower and upper."""
    prediction, lower, upper = values.T
    half_width = np.where(lab < prediction, prediction - lower, upper - prediction)
    return (lab - prediction) / np.maximum(half_width, 1e-12)


def fit_calibration(values: Array, reported: Array) -> Calibration:
    """Learn from the `values` and `reported` times of the training results."""
    gaps = np.sort(np.diff(np.unique(reported))) if np.ptp(reported) else np.zeros(1)
    # Nine tenths of the time lie in gaps up to this length. In a long history, the longest alone is an outage.
    usual = gaps[np.searchsorted(np.cumsum(gaps), 0.9 * gaps.sum())]
    usual = min(usual, gaps[-2]) if gaps.sum() > 14 * 86400 and len(gaps) > 1 else usual
    limit = max(MIN_SILENCE_LIMIT, SILENCE_TO_USUAL * usual, SILENCE_TO_MEDIAN * np.median(gaps))
    return Calibration(np.array([values.min(), values.max()]), float(usual), float(limit))
