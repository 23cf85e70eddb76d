"""Accept or reject each lab result, by the same test in training and in use."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Array
from pipeline.data.dataset import CONFIRMED
from pipeline.data.validation import compute_plausible_range
from pipeline.features.inputs import Samples
from pipeline.features.target import TargetTransformer
from pipeline.online.kalman import JUMP_RATIOS, JUMP_Z_SCORES
from pipeline.online.regressor import KalmanRegressor
from pipeline.online.tuning import KalmanConfig, build_kalman_regressor
from pipeline.serialization import Serializable

# Heuristic: outside the limits, a step of under a third of their width is taken as drift, not as another unit.
MIN_STEPS_ACROSS_LIMITS = 3
# Heuristic: a spike deviates from the running median by this many times the 90th percentile of such deviations.
# It is high because the filter's own test finds the smaller outliers.
SPIKE_FACTOR = 6


@dataclass
class LabOutlierFilter(Serializable):
    """Rejects lab results that are far from what a small `KalmanRegressor` expects from tags and earlier results."""

    view: str
    target_transformer: TargetTransformer
    kalman: KalmanRegressor
    limits: Array  # a jump beyond these is rejected, however many results agree with it
    last_plausible_value: float

    def screen_results(self, samples: Samples) -> Array:
        """Return whether each result is accepted, and learn from those that are."""
        accepted = self.check_plausibility(samples.value, samples.flags & CONFIRMED > 0)
        plausible = samples[accepted]
        x, target = plausible.x[self.view], self.target_transformer(plausible.value)
        accepted[accepted] = self.kalman.partial_fit(x, target, plausible.time, 1, self._build_jump_limits(plausible))
        return accepted

    def _build_jump_limits(self, samples: Samples) -> Array:
        transform, values = self.target_transformer, samples.value
        ranges = [transform(np.sort(np.outer(values, [1 / ratio, ratio]))) for ratio in JUMP_RATIOS]
        is_inside = (values >= transform.fitted_range[0]) & (values <= transform.fitted_range[1])
        z_scores = np.where(is_inside, JUMP_Z_SCORES[1], JUMP_Z_SCORES[0])
        return np.column_stack([*ranges, np.where(samples.flags & CONFIRMED, np.nan, z_scores), transform(0 * values)])

    def check_plausibility(self, values: Array, is_confirmed: Array) -> Array:
        """Return whether each value is within `limits` or near `last_plausible_value`, which is updated.

        A plant may leave the limits gradually, whereas a result in another unit jumps.
        """
        low, high = self.limits
        plausible = ((values >= low) & (values <= high)) | is_confirmed
        for index, value in enumerate(values.tolist()):
            if plausible[index] or abs(value - self.last_plausible_value) < (high - low) / MIN_STEPS_ACROSS_LIMITS:
                plausible[index], self.last_plausible_value = True, value
        return plausible

    def copy(self) -> LabOutlierFilter:
        return replace(self, kalman=copy.copy(self.kalman))


def build_lab_filter(samples: Samples, view: str, column_groups: list[Array]) -> LabOutlierFilter:
    """Fit a filter on `view` twice: without isolated spikes, then without the results that the first fit rejects."""
    config = KalmanConfig(view, gain_count=4, segment_length=120, segment_count=6, max_iterations=20)
    inliers = samples[~_find_spikes(samples.value)]
    for _ in range(2):
        transformer = TargetTransformer.select_for(inliers.value)
        training = inliers.x[view], transformer(inliers.value), inliers.time
        kalman = build_kalman_regressor(config, *training, column_groups)
        kalman.partial_fit(*training, history_length=1)
        limits = np.array(compute_plausible_range(inliers.value))
        lab_filter = LabOutlierFilter(view, transformer, kalman.forget_drift(), limits, float(np.median(inliers.value)))
        previous, inliers = inliers, samples[lab_filter.copy().screen_results(samples)]
        if np.array_equal(previous.time, inliers.time):
            break
    return lab_filter


def _find_spikes(values: Array) -> Array:
    """Mark the values that are far from their neighbours on both sides, which would distort the filter's own fit."""
    from scipy.ndimage import median_filter

    deviations = np.abs(values - median_filter(values, 5, mode="mirror"))
    iqr = np.subtract(*np.quantile(values, [0.75, 0.25]))
    return deviations > max(SPIKE_FACTOR * np.quantile(deviations, 0.9), iqr, 1e-12)
