"""Build a `KalmanRegressor` from training results: choose its basis, then its variances."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Array
from pipeline.learners.base import Scaler
from pipeline.learners.trees import ExtraTrees
from pipeline.online.basis import Basis, NystroemFeatures
from pipeline.online.kernel_fitting import fit_space_time_kernel
from pipeline.online.likelihood import DriftProcess, LikelihoodProblem, maximize_likelihood
from pipeline.online.regressor import KalmanRegressor
from pipeline.serialization import Serializable

# Heuristics that trade detail for time: a kernel's inputs by importance, the current readings that are added to
# them, and the kernel features whose weights may drift.
MAX_KERNEL_COLUMNS, MAX_CURRENT_COLUMNS, MAX_KERNEL_GAINS = 25, 12, 12
MAX_FOREST_ROWS = 1500  # heuristic: the forest only ranks the columns, so more rows are not worth their time


@dataclass
class KalmanConfig(Serializable):
    """The structure of a `KalmanRegressor`, and the effort spent on tuning it.

    Parameters:
        view: The name of the view that gives its inputs.
        fit_weights: False leaves only the drifting terms, to correct a learner that does the rest.
        landmark_count: The Nyström landmarks of its kernel; 0 makes it linear.
        learn_lengths: Whether likelihood sets the kernel's length scales. Otherwise a forest's importances do.
        gain_count: The number of inputs whose gain may drift.
        segment_length: The approximate number of consecutive results in a segment.
        segment_count: The maximum number of segments on which the likelihood is evaluated.
        max_iterations: The limit for the likelihood's optimiser.
        signs: For each input, 1 or -1 to constrain its effect, or 0. A kernel uses only inputs without a sign.
    """

    view: str
    fit_weights: bool = True
    landmark_count: int = 0
    learn_lengths: bool = False
    gain_count: int = 10
    segment_length: int = 250
    segment_count: int = 8
    max_iterations: int = 40
    signs: Array | None = None


def build_kalman_regressor(
    config: KalmanConfig, x: Array, target: Array, time: Array, column_groups: list[Array]
) -> KalmanRegressor:
    """Tune a regressor by marginal likelihood, and return it in its prior state.

    Parameters:
        target: The lab results, on the transformed scale.
        column_groups: See `View.get_column_groups`. The first labels the tags, and the last the windows.

    Example:
        >>> time = np.arange(60.0)
        >>> x = np.sin(time)[:, None]
        >>> regressor = build_kalman_regressor(KalmanConfig("tags"), x, 2 * x[:, 0], time, [])
        >>> accepted = regressor.partial_fit(x, 2 * x[:, 0], time)
        >>> regressor.predict(np.array([[0.5]]), np.array([60.0]), pending_counts=np.array([0])).round(1)
        array([1.])
    """
    order = np.argsort(time, kind="stable")
    x, target, time = x[order], target[order], time[order]
    spacing = compute_spacing(time)
    basis = _build_basis(config, x, target, time, column_groups, spacing)
    columns, segments = basis(x), select_segments(len(time), config.segment_length, config.segment_count)

    # The timescales of drift reach from the spacing of the results to twice the duration of a segment.
    span = max(float(np.median([np.ptp(time[rows]) for rows in segments])), 16 * spacing)
    biases = [DriftProcess(scale) for scale in np.geomspace(2 * span, spacing, 5)]
    biases += [DriftProcess(2 * spacing, 3), DriftProcess(8 * spacing, 3)]
    gains = [DriftProcess(scale) for scale in np.geomspace(2 * span, 4 * spacing, 3)] if len(basis.gain_columns) else []
    prior, groups = _build_weight_prior(basis, column_groups) if config.fit_weights else (np.empty(0), [])
    fixed, drifting = columns[:, : len(prior)], columns[:, basis.gain_columns]
    problem = LikelihoodProblem(fixed, prior, groups, drifting, biases, gains, time, target, segments)
    variances = maximize_likelihood(problem, config.max_iterations)
    return KalmanRegressor(basis, variances, biases, gains, spacing, config.signs)


def compute_spacing(time: Array) -> float:
    """Return the typical time between results."""
    return float(np.median(np.diff(np.unique(time))))


def compute_importances(scaled: Array, target: Array) -> Array:
    stride = 1 + len(target) // MAX_FOREST_ROWS
    forest = ExtraTrees(n_estimators=30, min_samples_leaf=3, max_features=0.3)
    return forest.fit_native(scaled[::stride], target[::stride]).feature_importances_ + 1e-12


def select_segments(result_count: int, length: int, max_count: int) -> list[Array]:
    """Return runs of about `length` consecutive indices, spread over the history and including the latest."""
    segments = np.array_split(np.arange(result_count), max(1, round(result_count / length)))
    indices = np.linspace(len(segments) - 1, 0, min(max_count, len(segments))).round().astype(int)
    return [segments[index] for index in indices]


def _build_basis(
    config: KalmanConfig, x: Array, target: Array, time: Array, column_groups: list[Array], spacing: float
) -> Basis:
    scaler = Scaler(x)
    scaled = scaler(x)
    is_free = np.ones(x.shape[1], bool) if config.signs is None else config.signs == 0
    if not (config.landmark_count and is_free.any()):
        importance = np.abs(scaled.T @ (target - target.mean()))
        return Basis(scaler, _select_gain_columns(importance, column_groups, config.gain_count), [])
    importance = compute_importances(scaled, target)
    gain_columns = _select_gain_columns(importance, column_groups, config.gain_count)
    ranked = np.argsort(-importance, kind="stable")
    columns = ranked[is_free[ranked]][:MAX_KERNEL_COLUMNS]
    if config.learn_lengths:
        # A forest spreads a tag's importance over its windows, so the current readings are always candidates.
        current = np.flatnonzero((column_groups[-1] == 0) & is_free)
        columns = np.union1d(columns, current[np.argsort(-importance[current], kind="stable")[:MAX_CURRENT_COLUMNS]])
    weights = np.sqrt(importance[columns] / importance[columns].sum())
    # Two kernels, the smoother first: a factor on the length scales, and a landmark count.
    shapes: list[tuple[float, int]] = [(4, config.landmark_count // 3), (1.3, config.landmark_count)]
    if config.learn_lengths:
        rows = np.concatenate(select_segments(len(time), length=80, max_count=8))
        x_rows = scaled[np.ix_(rows, columns)]
        weights = fit_space_time_kernel(x_rows, target[rows], time[rows], weights / 3, spacing).inverse_lengths
        shapes = [(1, config.landmark_count), (0.4, config.landmark_count // 2)]
    kernels = [NystroemFeatures(scaled, columns, weights / factor, count) for factor, count in shapes]
    if config.learn_lengths:  # The weights of the smoother kernel's leading components may drift as well.
        leading = np.arange(1, kernels[0].whitening.shape[1])[:MAX_KERNEL_GAINS]
        gain_columns = np.append(gain_columns, x.shape[1] + 1 + leading)
    return Basis(scaler, gain_columns, kernels)


def _select_gain_columns(importance: Array, column_groups: list[Array], count: int) -> Array:
    """Return the most important column of each of the `count` most important tags."""
    order = np.argsort(-importance, kind="stable")
    ranks = np.unique(column_groups[0][order], return_index=True)[1] if column_groups else np.arange(len(order))
    return order[np.sort(ranks)][:count]


def _build_weight_prior(basis: Basis, column_groups: list[Array]) -> tuple[Array, list[tuple[Array, float]]]:
    """Return `prior_log_variances` and `column_groups` for a `LikelihoodProblem`. The values are heuristics."""
    input_count = basis.intercept_column
    sizes = [input_count, 1, *(kernel.whitening.shape[1] for kernel in basis.kernels)]
    block = np.repeat(np.arange(len(sizes)), sizes)  # 0: inputs, 1: the intercept, 2 and 3: kernels
    groups = [(np.where(block == 1, -1, block), 3.0)]
    for labels in (np.arange(input_count), *column_groups):
        groups.append((np.pad(labels, (0, len(block) - input_count), constant_values=-1), 1.5))
    return np.array([np.log(0.3 / max(input_count, 1)), 0, -2, -2])[block], groups
