"""Has the plant changed since a version was trained?

Stream detectors such as Page-Hinkley take their input as independent, and residuals and tags are not. So both
tests here measure against the plant's own past.
"""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import Cleaner
from pipeline.data.dataset import ProcessRows
from pipeline.evaluation.scores import compute_rmse

# These limits are heuristics; benchmarks/drift.py measures the false alarms and the delays that they lead to.
WINDOW = 60  # the latest residuals, among which a change is sought
FALSE_ALARM = 2e-5  # for each start and kind of change tried
# Most of the allowance goes to steps that are new tonight; an older one has been tested before.
FRESH_WINDOW, FRESH_FALSE_ALARM = 24, 1e-4
MIN_CHANGE = 1.5  # standard deviations of the reference residuals
MAX_AR_ORDER = 14  # of the autoregression
MIN_BLOCKS, MAX_BLOCKS = 4, 30


@dataclass(frozen=True)
class ResidualChange:
    kind: str  # "shifted" or "grown"
    result_count: int  # since it began
    size: float  # the shift in usual standard deviations, or the factor of growth


def detect_residual_change(
    reference: Array, recent: Array, block_size: int = 1, untested_count: int = 0
) -> ResidualChange | None:
    """A step in the level of the residuals, or a rise in their scatter, after whitening by the `reference` ones.

    Each `block_size` residuals are averaged, so that a quick lab's window still reaches back beyond the last night.
    The last `untested_count` may exceed a window, as after a weekly export; earlier windows are then tried first.
    """
    block_size = max(
        1, min(block_size, (len(reference) + len(recent)) // (WINDOW + 10))
    )  # Some must be left for the reference.
    for skipped_count in reversed(range(0, max(untested_count, 1), 2 * FRESH_WINDOW * block_size)):
        if change := _detect_final_change(reference, recent[: len(recent) - skipped_count], block_size):
            return replace(change, result_count=change.result_count + skipped_count)
    return None


def _detect_final_change(reference: Array, recent: Array, block_size: int) -> ResidualChange | None:
    from scipy.signal import lfilter
    from scipy.special import fdtrc, stdtr

    if len(recent) < 3 * block_size or len(reference) < 3:
        return None
    # Validation alone is too short to show how far a plant wanders.
    reference = np.append(reference, recent[: -WINDOW * block_size])
    reference, recent = _remove_spikes(reference, reference), _remove_spikes(recent, reference)
    spread, reference = _compute_scale(reference), _average_blocks(reference, block_size)
    whitening = _fit_whitening_filter(reference)
    reference_innovations = lfilter(whitening, 1, reference)[len(whitening) - 1 :]
    scale = _compute_scale(reference_innovations)
    innovations = lfilter(whitening, 1, _average_blocks(recent, block_size)) / scale
    innovations[:2] *= scale / _compute_scale(reference)  # These have too little past to be judged by.
    innovations = innovations[-WINDOW:]
    degrees_of_freedom = min(len(reference_innovations) / 2, 200)
    kurtosis_factor = max(
        float(np.mean((reference_innovations / scale) ** 4) - 1) / 2, 1.0
    )  # With heavy tails each residual counts less.

    signature = lfilter(whitening, 1, np.ones(len(innovations)))
    candidates = []
    for count in range(3, len(innovations) + 1):
        latest, pattern, result_count = innovations[-count:], signature[:count], count * block_size
        length = float(np.linalg.norm(pattern))
        t_statistic = float(latest @ pattern) / length
        # The step counts from where the bias had wandered to, and not from zero.
        step, factor = t_statistic / length * scale / spread, _compute_scale(recent[-result_count:]) / spread
        if abs(step) > MIN_CHANGE:
            alpha = FRESH_FALSE_ALARM if count <= FRESH_WINDOW else FALSE_ALARM
            candidates.append(
                (
                    2 * stdtr(degrees_of_freedom, -abs(t_statistic)) / alpha,
                    ResidualChange("shifted", result_count, step),
                )
            )
        if factor > MIN_CHANGE:
            p_value = fdtrc(count / kurtosis_factor, degrees_of_freedom / kurtosis_factor, np.mean(latest**2))
            candidates.append((p_value / FALSE_ALARM, ResidualChange("grown", result_count, factor)))
    p_ratio, change = min(candidates, key=lambda pair: pair[0], default=(1.0, None))
    return change if p_ratio < 1 else None


def _compute_scale(residuals: Array) -> float:
    return max(compute_rmse(residuals), 1e-9)


def _average_blocks(residuals: Array, block_size: int) -> Array:
    return residuals[len(residuals) % block_size :].reshape(-1, block_size).mean(axis=1)


def _remove_spikes(residuals: Array, reference: Array) -> Array:
    """Replace single outliers with the median of three, so that one wrong lab result raises no alarm."""
    from scipy.ndimage import median_filter

    median = median_filter(residuals, 3, mode="mirror")
    return np.where(np.abs(residuals - median) > 4 * np.median(np.abs(np.diff(reference))), median, residuals)


def _fit_whitening_filter(reference: Array) -> Array:
    """The filter of an autoregression. It is fitted about zero, so a usual bias counts as slow wander."""
    from scipy.linalg import solve_toeplitz

    order = min(len(reference) // 20, MAX_AR_ORDER)
    if not order or not reference.any():
        return np.ones(1)
    moments = np.array([reference[lag:] @ reference[: len(reference) - lag] for lag in range(order + 1)])
    return np.append(1, -solve_toeplitz(moments[:-1], moments[1:]))


def find_drifted_tags(cleaner: Cleaner, rows: ProcessRows, trained_until: float) -> list[str]:
    """Tags whose latest readings lie much further from the training data than any stretch of that data did."""
    from scipy.stats import wasserstein_distance

    rows = rows.select_tags(cleaner.tags_)
    running = ~cleaner.find_stopped_rows(rows)
    before, after = (np.flatnonzero(running & side) for side in (rows.time <= trained_until, rows.time > trained_until))
    length = min(len(after), len(before) // (2 * MIN_BLOCKS))
    if length < 10:
        return []
    starts = np.linspace(0, len(before) - length, min(len(before) // length, MAX_BLOCKS)).astype(int)
    blocks = [after[-length:], *(before[start : start + length] for start in starts)]
    drifted = []
    for tag in rows.tags:
        column = rows.read_tag(tag)
        reference, latest, *earlier = (_sample_readings(column, indices) for indices in (before, *blocks))
        distances = [wasserstein_distance(reference, each) for each in earlier if len(each)]
        if len(latest) and len(distances) >= MIN_BLOCKS:
            limit = max(2 * max(distances), 1.5 * float(np.std(reference)))
            drifted += [tag] * bool(wasserstein_distance(reference, latest) > limit)
    return drifted


def find_dead_tags(cleaner: Cleaner, rows: ProcessRows, trained_until: float) -> list[str]:
    """Tags that varied in training, and were empty or frozen for nearly all of the last day of running."""
    rows = rows.slice_time(trained_until - cleaner.lookback, np.inf).select_tags(cleaner.tags_)
    running = rows.time[~cleaner.find_stopped_rows(rows) & (rows.time > trained_until)]
    if len(running) < 10:
        return []
    start = max(running[0], min(running[-1] - 86400, running[-10]))
    clean = cleaner.transform(rows.slice_time(start - cleaner.lookback, running[-1]))
    share = clean.filled[np.isin(clean.time, running[running >= start]), : len(rows.tags)].mean(axis=0)
    return [tag for tag, dead in zip(rows.tags, (share > 0.8) & (cleaner.high_ > cleaner.low_), strict=True) if dead]


def _sample_readings(column: Array, indices: Array) -> Array:
    """A few hundred finite readings at `indices`, clipped to their 1% and 99% quantiles against spikes."""
    values = column[indices][np.isfinite(column[indices])]
    values = values[:: 1 + len(values) // 400]
    return np.clip(values, *np.quantile(values, [0.01, 0.99])) if len(values) else values
