"""Learning between retrainings: a linear model whose bias and gains drift, corrected by each lab result."""

from typing import Self

import numpy as np
from numba import njit

from pipeline.arrays import Array
from pipeline.learners.constraints import project_weights
from pipeline.online.basis import Basis
from pipeline.online.kalman import STATISTIC_COUNT, TIME, VARIANCE_RATIO, update_state
from pipeline.online.kernels import compute_decay
from pipeline.online.likelihood import DriftProcess, Variances
from pipeline.serialization import Serializable

# Both are heuristics, in units of one result's innovation variance.
# A fixed weight with less variance is dropped, since an update is quadratic in the states; drift needs ten times this.
MIN_TERM_VARIANCE = 1e-4
# The floor on the slowest bias: a plant that has not drifted yet still may.
MIN_BIAS_VARIANCE = 0.05


class KalmanRegressor(Serializable):
    """A Gaussian process in state-space form: fixed weights on `basis`, plus a drifting bias and drifting gains.

    Methods replace arrays and never write to them, so a shallow copy is independent.

    Source: Hartikainen and Särkkä (2010), "Kalman filtering and smoothing solutions to temporal Gaussian process
    regression models".

    Parameters:
        variances: The prior variance of each term, and the noise variance.
        biases: The drift processes of the intercept, slowest first.
        gains: The drift processes of each of `basis.gain_columns`.
        spacing: The typical time between results.
        signs: For each input, 1 or -1 to constrain its weight, or 0. The filter itself runs unconstrained, and each
            state that `predict` uses is its projection onto the constraints.
    """

    robust_limit = np.inf  # the z-score beyond which a result counts less; set for use, after the fit
    signs: Array | None = None
    unconstrained_mean: Array | None = None  # with `signs`, the filter's own latest state

    def __init__(
        self,
        basis: Basis,
        variances: Variances,
        biases: list[DriftProcess],
        gains: list[DriftProcess],
        spacing: float,
        signs: Array | None = None,
    ) -> None:
        from scipy.linalg import block_diag

        self.signs = signs
        self.basis, self.noise_variance, self.robust_limit = basis, variances.noise, np.inf
        semivariances = [1 - drift.compute_kernel(np.array([0, spacing]))[0, 1] for drift in biases]
        innovation_variance = variances.noise + 2 * variances.bias @ semivariances
        bias = np.append(max(variances.bias[0], MIN_BIAS_VARIANCE * innovation_variance), variances.bias[1:])
        terms = [(basis.intercept_column, drift, variance) for drift, variance in zip(biases, bias, strict=True)]
        for drift, row in zip(gains, variances.gain, strict=True):
            terms += [(column, drift, variance) for column, variance in zip(basis.gain_columns, row, strict=True)]
        terms = [term for term in terms if term[2] > 10 * MIN_TERM_VARIANCE * innovation_variance]
        self.decay_rates = np.concatenate([drift.get_state_space()[0] for _, drift, _ in terms])
        self.drift_covariance = block_diag(*(variance * drift.get_state_space()[1] for _, drift, variance in terms))
        fixed = np.flatnonzero(variances.fixed > MIN_TERM_VARIANCE * innovation_variance)
        self.fixed_variances = variances.fixed[fixed]
        self.state_columns = np.concatenate([[column for column, drift, _ in terms for _ in range(drift.order)], fixed])
        self.reset_state()

    def reset_state(self) -> Self:
        """Return to the prior."""
        drift_count, self.unconstrained_mean = len(self.decay_rates), None
        self.covariance = np.diag(np.concatenate([np.zeros(drift_count), self.fixed_variances]))
        self.covariance[:drift_count, :drift_count] = self.drift_covariance
        return self._restart_history(np.zeros((1, len(self.state_columns))), variance_ratio=1.0)

    def forget_drift(self) -> Self:
        """Discard the drift and keep the fixed weights, so that filtering can restart at any time."""
        return self._restart_history(self.state_means[-1:], self.statistics[VARIANCE_RATIO])

    def _restart_history(self, state_means: Array, variance_ratio: float) -> Self:
        # The history holds the state after each recent result. From time -inf, all drift has decayed.
        self.state_means, self.state_times = state_means, np.array([-np.inf])
        self.statistics = np.zeros(STATISTIC_COUNT)
        self.statistics[[TIME, VARIANCE_RATIO]] = -np.inf, variance_ratio
        return self

    def partial_fit(
        self, x: Array, target: Array, time: Array, history_length: int | None = None, jump_limits: Array | None = None
    ) -> Array:
        """Learn from results in the order given, and return whether each was accepted.

        Parameters:
            history_length: How many of the latest states to keep for `predict`; None keeps all.
            jump_limits: With them, outliers and jumps are rejected; see `update_state`.
        """
        self.covariance = self.covariance.copy()
        self.statistics = np.append(self.statistics, np.zeros(STATISTIC_COUNT - len(self.statistics)))
        mean = (self.state_means[-1] if self.unconstrained_mean is None else self.unconstrained_mean).copy()
        state = mean, self.covariance, self.statistics
        state_times = np.maximum(np.maximum.accumulate(time), self.statistics[TIME])
        history = np.empty((min(history_length or len(time), len(time)), len(self.state_columns)))
        loadings = self.basis(x).take(self.state_columns, 1)
        target, time = np.array(target, float), np.array(time, float)
        drift = self.decay_rates, self.drift_covariance
        settings = drift, self.noise_variance, self.robust_limit, self._find_step_state()
        limits = np.empty((0, 6)) if jump_limits is None else jump_limits

        def filter_results(part: slice, states: Array) -> Array:
            return update_state(loadings[part], target[part], time[part], *settings, limits[part], state, states)

        if self.signs is None:
            accepted = filter_results(slice(None), history)
        else:  # A projection needs the covariance after its own result.
            constraints, first = self._build_constraints(self.signs), len(time) - len(history)
            parts = [filter_results(slice(first), history[:0])]
            for index in range(len(history)):
                parts.append(filter_results(slice(first + index, first + index + 1), history[:0]))
                history[index] = project_weights(mean, self.covariance, *constraints)
            accepted, self.unconstrained_mean = np.concatenate(parts), mean
        self.state_means = np.concatenate([self.state_means, history])
        self.state_times = np.concatenate([self.state_times, state_times[len(time) - len(history) :]])
        if history_length:
            self.trim_history(history_length)
        return accepted

    def _build_constraints(self, signs: Array) -> tuple[Array, Array]:
        """Return the indices of the states of signed inputs, and the `constraints` of `project_weights` on them.

        An input's weight is a sum of states that decay at their own rates. It keeps its sign at every later time if
        each partial sum of them does, taken from the slowest state to the fastest.
        """
        state_signs = np.append(signs, 0)[np.minimum(self.state_columns, len(signs))]
        rates = np.pad(self.decay_rates, (0, len(state_signs) - len(self.decay_rates)))
        indices = np.flatnonzero(state_signs)
        indices = indices[np.argsort(rates[indices], kind="stable")]
        columns = self.state_columns[indices]
        return indices, np.tril(columns[:, None] == columns) * state_signs[indices].astype(float)

    def _find_step_state(self) -> int:
        """In use, a large step goes to the fixed intercept: a bias decays, and so would keep falling behind it."""
        is_intercept = self.state_columns == self.basis.intercept_column
        is_intercept[: len(self.decay_rates)] = False
        return int(is_intercept.argmax()) if np.isfinite(self.robust_limit) else 0

    def predict(self, x: Array, time: Array, pending_counts: Array) -> Array:
        """Predict each row without its `pending_counts` latest results. That array may have a leading axis of cases."""
        predictions = _predict_states(
            self.basis(x),
            time.astype(float),
            np.ascontiguousarray(np.atleast_2d(pending_counts)),
            (self.state_columns, self.decay_rates, self.state_means, self.state_times),
        )
        return predictions.reshape(pending_counts.shape)

    def trim_history(self, history_length: int) -> None:
        self.state_means, self.state_times = self.state_means[-history_length:], self.state_times[-history_length:]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _predict_states(
    basis: Array, time: Array, pending_counts: Array, history: tuple[Array, Array, Array, Array]
) -> Array:
    columns, rates, means, times = history
    predictions, loadings = np.empty(pending_counts.shape), np.empty(len(columns))
    for row in range(len(time)):
        for index in range(len(columns)):
            loadings[index] = basis[row, np.uintp(columns[index])]
        for case in range(len(pending_counts)):
            state = max(len(means) - 1 - pending_counts[case, row], 0)
            elapsed, total = abs(time[row] - times[state]), 0.0
            for index in range(len(rates)):
                total += loadings[index] * means[state, index] * compute_decay(rates[index] * elapsed)
            fixed_loadings, fixed_means = loadings[len(rates) :], means[state, len(rates) :]
            for index in range(len(fixed_means)):
                total += fixed_loadings[index] * fixed_means[index]
            predictions[case, row] = total
    return predictions
