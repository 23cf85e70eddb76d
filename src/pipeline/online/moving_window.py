"""An exact Gaussian process on the latest lab results and a thinning sample of the older ones."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numba import njit

from pipeline.arrays import Array
from pipeline.learners.base import Scaler
from pipeline.online.basis import scale_inputs
from pipeline.online.cholesky import factorize_matrix
from pipeline.online.kernel_fitting import fit_space_time_kernel
from pipeline.online.kernels import MATERN_QUADRATIC, compute_decay, compute_decays, evaluate_matern, sum_squares
from pipeline.online.space_time_kernel import TILE_ROWS, SpaceTimeKernel
from pipeline.online.tuning import compute_importances, compute_spacing, select_segments
from pipeline.serialization import Serializable

# These trade accuracy for time, which is cubic in the results kept. A result that is n results old is kept with
# probability WINDOW / n, up to MAX_AGE: at most 1,300 in all. The choice is renewed after every BLOCK_LENGTH results.
WINDOW, MAX_AGE, BLOCK_LENGTH = 300, 4000, 200
MAX_COLUMNS, TUNING_SEGMENT_LENGTH, TUNING_SEGMENT_COUNT = 50, 100, 5
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples modulo one are evenly spread, and in step with no period of the plant
# Earlier states that a solution also covers. More save solving again, and cost memory in each checkpoint.
SPARE_STATES = 16
CACHED_FACTORS = 4  # of up to 10 MB each; enough for the two windows of a model, and for those of its excursion
FORGOTTEN_AGE = 1e11  # seconds after which no drift remains


@dataclass
class _Solution:
    """Each row of `weights` solves the regression on as many of these results as that entry of `sizes` says."""

    first_count: int  # it holds every state from this many known results to `last_count`
    last_count: int
    numbers: Array
    points: Array  # a column for each result, times the inverse lengths
    squares: Array  # of each point's norm
    times: Array
    sizes: Array
    newest_times: Array  # for each of `sizes`
    weights: Array
    # The linear and constant kernels' share at the newest time. Axes: timescale, state, input and then the intercept.
    coefficients: Array


@dataclass(frozen=True)
class _EarlierResults:
    """The results that are kept from before a block. New results within the block leave their factor as it is."""

    digest: bytes
    kernel: SpaceTimeKernel = field(compare=False)
    points: Array = field(compare=False)
    times: Array = field(compare=False)


@dataclass
class MovingWindowProcess(Serializable):
    """Unlike a `KalmanRegressor`, it learns regions of the inputs that training never saw. Methods return copies.

    Parameters:
        input_columns: The indices of the view's columns that it uses.
        numbers: For each kept result, how many came before it.
    """

    input_columns: Array
    scaler: Scaler
    kernel: SpaceTimeKernel
    numbers: Array
    points: Array
    targets: Array
    times: Array
    result_count: int = 0
    _solutions: dict[int, _Solution] = field(default_factory=dict)

    def __getattr__(self, name: str) -> dict[int, _Solution]:
        if name != "_solutions":  # A stored object comes back without its cache.
            raise AttributeError(name)
        return {}

    def append_results(self, x: Array, target: Array, time: Array) -> MovingWindowProcess:
        return replace(
            self,
            numbers=np.append(self.numbers, self.result_count + np.arange(len(time))),
            points=np.concatenate([self.points, self._scale_inputs(x).astype(np.float32)]),
            targets=np.append(self.targets, target),
            times=np.append(self.times, time),
            result_count=self.result_count + len(time),
        )

    def trim_history(self, history_length: int) -> MovingWindowProcess:
        """Drop the results that no prediction with up to `history_length` pending ones can use."""
        first_block = max(self.result_count - history_length, 0) // BLOCK_LENGTH
        is_kept = self._find_kept(first_block)
        names = () if is_kept.all() else ("numbers", "points", "targets", "times")
        solutions = {block: solution for block, solution in self._solutions.items() if block >= first_block}
        return replace(self, **{name: getattr(self, name)[is_kept] for name in names}, _solutions=solutions)

    def forget_drift(self) -> MovingWindowProcess:
        return replace(self, times=self.times - FORGOTTEN_AGE, _solutions={})

    def predict(self, x: Array, time: Array, pending_counts: Array) -> Array:
        """Predict each row without its `pending_counts` latest results. That array may have a leading axis of cases."""
        known_counts = np.maximum(self.result_count - np.atleast_2d(pending_counts), 0)
        inputs, time, predictions = self._scale_inputs(x), time.astype(float), np.zeros(known_counts.shape)
        points, blocks = inputs * self.kernel.inverse_lengths, known_counts[0] // BLOCK_LENGTH
        for block in sorted(set(blocks.tolist())):
            block_rows = (blocks == block).nonzero()[0]
            solution = self._solve_block(block, known_counts[:, block_rows])
            for start in range(0, len(block_rows), TILE_ROWS):
                rows = block_rows[start : start + TILE_ROWS]
                products = (tile := points[rows]) @ solution.points
                predictions[:, rows] = _sum_terms(
                    evaluate_matern(products, sum_squares(tile), solution.squares, MATERN_QUADRATIC),
                    inputs[rows],
                    time[rows],
                    solution.sizes.searchsorted(solution.numbers.searchsorted(known_counts.take(rows, 1))),
                    (self.kernel.variances[0], self.kernel.decay_rates),
                    (solution.times, solution.sizes, solution.newest_times, solution.weights, solution.coefficients),
                )
        return predictions.reshape(pending_counts.shape)

    def _scale_inputs(self, x: Array) -> Array:
        x = x.take(self.input_columns, 1)
        return scale_inputs(x, self.scaler.shift, self.scaler.factor, np.empty(x.shape))

    def _find_kept(self, block: int) -> Array:
        ages = block * BLOCK_LENGTH - self.numbers
        return (self.numbers * GOLDEN_RATIO % 1 * ages < WINDOW) & (ages < MAX_AGE)

    def _solve_block(self, block: int, known_counts: Array) -> _Solution:
        """One Cholesky factor solves every prefix of the results, and so every state within the block."""
        start, end = block * BLOCK_LENGTH, min(self.result_count, (block + 1) * BLOCK_LENGTH)
        cached = self._solutions.get(block)
        if cached and cached.first_count <= known_counts.min() <= known_counts.max() <= cached.last_count:
            return cached
        first_count = max(start, int(known_counts.min()) - SPARE_STATES)
        is_kept = self._find_kept(block) & (self.numbers < end)
        numbers, points, times = self.numbers[is_kept], self.points[is_kept].astype(float), self.times[is_kept]
        sizes = np.unique(np.searchsorted(numbers, np.append(known_counts, np.arange(first_count, end + 1))))
        kernel, split, targets = self.kernel, int(numbers.searchsorted(start)), self.targets[is_kept]
        weights = _solve_prefixes(kernel, points, times, targets, split, sizes)
        newest_times = np.append(0.0, np.maximum.accumulate(times))[sizes]
        decayed = compute_decays(kernel.decay_rates, newest_times, times)
        decayed *= weights
        coefficients = decayed @ np.column_stack([points / points.shape[1], np.ones(len(points))])
        coefficients[..., :-1] *= kernel.variances[1, :, None, None]
        coefficients[..., -1] *= kernel.variances[2, :, None]
        points *= kernel.inverse_lengths
        columns, squares = np.ascontiguousarray(points.T), sum_squares(points)
        solution = _Solution(
            first_count, end, numbers, columns, squares, times, sizes, newest_times, weights, coefficients
        )
        self._solutions = self._solutions | {block: solution}
        return solution


def _solve_prefixes(
    kernel: SpaceTimeKernel, points: Array, times: Array, targets: Array, split: int, sizes: Array
) -> Array:
    """Return the weights of the regression on the first results, with a row for each count in `sizes`.

    The Cholesky factor is in blocks, [[earlier, 0], [mixed, later]], where `earlier` has `split` rows.
    """
    from scipy.linalg import solve_triangular

    def solve(lower: Array, right: Array, is_transposed: bool = False) -> Array:
        return solve_triangular(lower, right, trans=int(is_transposed), lower=True, check_finite=False)

    digest = hashlib.sha256()
    for part in (*vars(kernel).values(), points[:split], times[:split]):
        digest.update(np.ascontiguousarray(part))
    earlier = _factorize_earlier_results(_EarlierResults(digest.digest(), kernel, points[:split], times[:split]))
    covariance = kernel.compute_covariance(points, times, split)
    mixed = solve(earlier, covariance[:, :split].T).T
    later = factorize_matrix(np.ascontiguousarray(covariance[:, split:] - mixed @ mixed.T))
    whitened = solve(earlier, targets[:split])
    whitened = np.append(whitened, solve(later, targets[split:] - mixed @ whitened))
    prefixes = whitened * (np.arange(len(targets)) < sizes[:, None])
    prefixes[:, split:] = solve(later, prefixes[:, split:].T, True).T
    prefixes[:, :split] = solve(earlier, (prefixes[:, :split] - prefixes[:, split:] @ mixed).T, True).T
    return prefixes


@lru_cache(CACHED_FACTORS)
def _factorize_earlier_results(results: _EarlierResults) -> Array:
    return factorize_matrix(results.kernel.compute_covariance(results.points, results.times))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _sum_terms(
    matern: Array,
    inputs: Array,
    time: Array,
    states: Array,
    kernel: tuple[Array, Array],
    solution: tuple[Array, Array, Array, Array, Array],
) -> Array:
    """Return the prediction for each case and row, from the state of the solution that `states` names.

    An exponential decay is the product of that up to the newest result and that since. The first factor is shared by
    all rows of one state.
    """
    (variances, rates), (times, sizes, newest_times, weights, coefficients) = kernel, solution
    predictions, decayed = np.zeros(states.shape), np.zeros((len(rates), len(times)))
    for state in range(states.min(), states.max() + 1):
        size, newest, is_decayed = sizes[state], newest_times[state], False
        for case in range(len(states)):
            for row in range(len(time)):
                if states[case, row] != state:
                    continue
                for scale in range(len(rates)):
                    rate, total = rates[scale], 0.0
                    for index in range(0 if is_decayed else size):
                        decayed[scale, index] = weights[state, index] * compute_decay(rate * (newest - times[index]))
                    for index in range(size):
                        total += matern[row, index] * decayed[scale, index]
                    total = variances[scale] * total + coefficients[scale, state, -1]
                    for index in range(inputs.shape[1]):
                        total += inputs[row, index] * coefficients[scale, state, index]
                    predictions[case, row] += total * compute_decay(rate * abs(time[row] - newest))
                is_decayed = True
    return predictions


def tune_moving_window(x: Array, target: Array, time: Array, input_columns: Array) -> MovingWindowProcess:
    """Return a process that is tuned on these results, and holds none of them.

    Example:
        >>> time = np.arange(60.0)
        >>> x = np.sin(time)[:, None]
        >>> process = tune_moving_window(x, x[:, 0] ** 2, time, np.array([0])).append_results(x, x[:, 0] ** 2, time)
        >>> process.predict(np.array([[0.5]]), np.array([60.0]), pending_counts=np.array([0])).round(2)
        array([0.25])
    """
    order = np.argsort(time, kind="stable")
    x, target, time = x[np.ix_(order, input_columns)], target[order], time[order]
    importance = compute_importances(Scaler(x)(x), target)
    columns = np.argsort(-importance, kind="stable")[:MAX_COLUMNS]
    scaled = (scaler := Scaler(x[:, columns]))(x[:, columns])
    # Half of the prior relevance follows the forest, and half is shared evenly.
    initial = (np.sqrt(importance[columns] / importance[columns].sum()) + len(columns) ** -0.5) / 6
    rows = np.concatenate(select_segments(len(time), TUNING_SEGMENT_LENGTH, TUNING_SEGMENT_COUNT))
    kernel = fit_space_time_kernel(scaled[rows], target[rows], time[rows], initial, compute_spacing(time))
    points = np.empty((0, len(columns)), np.float32)
    return MovingWindowProcess(
        input_columns[columns], scaler, kernel, np.empty(0, int), points, np.empty(0), np.empty(0)
    )
