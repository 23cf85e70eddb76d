"""The meta-learner and the 90% ranges. Both depend on the age of the newest lab result, and adapt to recent errors."""

import copy
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numba import njit
from numba.extending import register_jitable

from pipeline.arrays import Array
from pipeline.ensemble.convex_weights import adapt_weights, solve_convex_weights
from pipeline.serialization import Serializable

COVERAGE = 0.9  # of the documented prediction range
STD_PER_HALF_WIDTH = 0.6  # about 1 / 1.645, for that range of a normal distribution
# The other values are heuristics.
# The step size and the bounds of the log factor on the range's width. A larger step reacts faster, and jitters more.
WIDTH_STEP, LOG_WIDTH_BOUNDS = 0.2, (-1.5, 3.0)
# The weight of the newest error in the recent scatter, and the share of the variance that follows that scatter.
SCATTER_WEIGHT, SCATTER_SHARE = 0.25, 0.6
MAX_SCATTER_GROWTH = 10  # the factor by which one result's error may exceed the recent scatter, as far as it counts
ASYMMETRY_PRIOR_COUNT, MAX_ASYMMETRY = 100, 0.5  # with this many errors, half of their asymmetry is believed
# Beyond the oldest validated age, the width grows as this power of the age ratio: by at most 45%.
AGE_EXPONENT, MAX_AGE_RATIO = 0.08, 100
MIN_LOG_AGE_GAP = 0.1  # a case whose results are not about 10% older than those of the case before is redundant
MAX_REFERENCE_RESIDUALS = 1000  # bounds the size of a stored model

MetaMethod = Literal["non-negative", "ridge", "linear"]


@dataclass
class OutOfFoldPredictions(Serializable):
    """The members' validation predictions, repeated in several cases with ever older lab results."""

    truth: Array
    predictions: Array  # axes: case, result, member
    ages: Array  # of the newest result that a prediction used; axes: case, result
    pending_counts: Array  # how many results before each one were still in the lab
    batch: Array


class MetaLearner(Serializable):
    """Combines the members' predictions and gives a range, with weights and a width for each validated lab age.

    Like a `KalmanRegressor`, it keeps its state after each recent result, and a shallow copy is independent.

    Sources: Breiman (1996), "Stacked regressions", for non-negative weights. The widths are split conformal quantiles,
    and their online update is a variant of Gibbs and Candès (2021), "Adaptive conformal inference under distribution
    shift".
    """

    # A stack that was saved before these existed keeps its behaviour.
    asymmetry_ = 0.0
    scatters: Array | None = None  # the recent mean squared error, over that in validation

    prior_weights: Array | None = None

    def __init__(self, method: MetaMethod, prior_weights: Array | None = None) -> None:
        self.method, self.prior_weights = method, prior_weights

    def fit(self, out_of_fold: OutOfFoldPredictions, feedback: bool) -> Self:
        self.feedback_ = feedback
        truth, count = out_of_fold.truth, len(out_of_fold.truth)
        log_ages = np.log(np.maximum(np.median(out_of_fold.ages, axis=1), 1e-3)) if feedback else np.zeros(1)
        is_distinct = np.append(True, log_ages[1:] > np.maximum.accumulate(log_ages)[:-1] + MIN_LOG_AGE_GAP)
        self.log_ages_, cases = log_ages[is_distinct], out_of_fold.predictions[is_distinct]
        # Later forward folds count more: they were fitted on more results, as the final model is.
        sample_weight = np.linspace(0.1, 1, count) ** (2 * feedback)
        fits = [fit_meta_weights(self.method, case, truth, sample_weight, self.prior_weights) for case in cases]
        self.weights_, self.intercepts_ = np.array([fit[0] for fit in fits]), np.array([fit[1] for fit in fits])
        errors = np.einsum("crm,cm->cr", cases, self.weights_) + self.intercepts_[:, None] - truth
        # Inflate widths for the degrees of freedom used by the non-zero weights.
        weight_counts = np.count_nonzero(self.weights_, axis=1)
        inflation = np.sqrt((count + weight_counts) / np.maximum(count - weight_counts, 1))
        below, above = np.maximum(np.quantile(errors[0], [0.5 + COVERAGE / 2, 0.5 - COVERAGE / 2]) * [1, -1], 1e-9)
        asymmetry = np.clip((above - below) / (above + below), -MAX_ASYMMETRY, MAX_ASYMMETRY)
        self.asymmetry_ = float(asymmetry) * count / (count + ASYMMETRY_PRIOR_COUNT)
        widths = compute_conformal_widths(self._measure_errors(errors))
        self.widths_ = np.maximum.accumulate(np.maximum(widths * inflation, 1e-6))
        # Drift tests compare with residuals without feedback, since feedback would hide a bias.
        residuals = truth - (out_of_fold.predictions[-1] @ self.weights_[-1] + self.intercepts_[-1])
        self.reference_residuals_ = average_by_batch(residuals, out_of_fold.batch)[-MAX_REFERENCE_RESIDUALS:]
        self.validation_moment_ = self.error_moment = _compute_second_moment(cases[0] - truth[:, None], sample_weight)
        self.scatters = np.ones(1)
        self.reset_state()
        if feedback:
            pending_counts = np.minimum(np.arange(count, 0, -1) + out_of_fold.pending_counts, count)
            self.partial_fit(cases[0], truth, out_of_fold.ages[0], pending_counts)
        return self

    def reset_state(self) -> None:
        """Return to the validated weights and width."""
        self.recent_weights, self.log_width_factors = self.weights_[:1], np.zeros(1)
        self.scatters = None if self.scatters is None else np.ones(1)

    def partial_fit(self, predictions: Array, truth: Array, age: Array, pending_counts: Array) -> None:
        """Adapt the weights and the width for fresh lab results to the new results `truth`.

        Parameters:
            predictions: Each member's prediction of each result, as it was issued.
            age: The age of the newest result that each prediction used.
            pending_counts: How many results each prediction could not use, counted from the last of `truth`.
        """
        offset, weights = len(self.log_width_factors), self.recent_weights[[-1] * len(truth)]
        if self.method == "non-negative":
            errors, freshness = np.ascontiguousarray(predictions - truth[:, None]), self._compute_case_shares(age)[:, 0]
            weights, self.error_moment = adapt_weights(
                errors, freshness.copy(), self.error_moment, self.validation_moment_, self.prior_weights
            )
        log_factors, scatters = np.append(self.log_width_factors, np.empty(len(truth))), np.ones(offset + len(truth))
        scatters[:offset], scatter_weight = (1, 0.0) if self.scatters is None else (self.scatters, SCATTER_WEIGHT)
        self.recent_weights = np.concatenate([self.recent_weights, weights])
        self.log_width_factors, self.scatters = np.zeros(len(log_factors)), None
        center, below, above = self.predict(predictions, age, pending_counts)
        ratios = self._measure_errors(center - truth) / ((below + above) / 2)
        _adapt_widths(
            ratios, np.maximum(len(log_factors) - 1 - pending_counts, 0), scatter_weight, log_factors, scatters
        )
        self.log_width_factors, self.scatters = log_factors, scatters if scatter_weight else None

    def predict(self, predictions: Array, age: Array, pending_counts: Array) -> Array:
        """Return rows of the stack's prediction, and of how far its range reaches below and above it.

        They are on the transformed scale.
        """
        states = np.maximum(len(self.log_width_factors) - 1 - pending_counts, 0)
        shares = self._compute_case_shares(age)
        weights = shares[:, :1] * self.recent_weights[states] + shares[:, 1:] @ self.weights_[1:]
        center = np.sum(weights * predictions, axis=1) + shares @ self.intercepts_
        scatters = np.ones(len(states)) if self.scatters is None else self.scatters[states]
        fresh = self.widths_[0] * _compute_width_factor(self.log_width_factors[states], scatters)
        # Age adds its variance to a widened range. A narrowed range applies only while fresh results confirm it.
        aged = np.sqrt(np.maximum(fresh, self.widths_[0])[:, None] ** 2 + self.widths_[1:] ** 2 - self.widths_[0] ** 2)
        width = shares[:, 0] * fresh + np.sum(shares[:, 1:] * aged, axis=1)
        if self.feedback_:  # Plants go on drifting beyond the oldest age that validation saw.
            width *= np.clip(np.maximum(age, 1e-3) / np.exp(self.log_ages_[-1]), 1, MAX_AGE_RATIO) ** AGE_EXPONENT
        return np.array([center, width * (1 - self.asymmetry_), width * (1 + self.asymmetry_)])

    def copy_without(self, is_excluded: Array) -> MetaLearner:
        """Return a copy in which the other members share the weight of the excluded ones."""

        def redistribute(weights: Array) -> Array:
            kept = (weights + 1e-6) * ~is_excluded
            return kept / kept.sum(axis=1, keepdims=True)

        other = copy.copy(self)
        other.weights_, other.recent_weights = redistribute(self.weights_), redistribute(self.recent_weights)
        return other

    def _measure_errors(self, errors: Array) -> Array:
        """Return the half-width that would just cover each error, which is a prediction minus its result."""
        return np.abs(errors) / (1 - np.sign(errors) * self.asymmetry_)

    @property
    def active_members(self) -> Array:
        """A mask of the members that have any weight."""
        return np.abs(self.weights_).sum(axis=0) + np.abs(self.recent_weights).sum(axis=0) > 0

    def trim_history(self, length: int) -> None:
        self.recent_weights, self.log_width_factors = self.recent_weights[-length:], self.log_width_factors[-length:]
        self.scatters = None if self.scatters is None else self.scatters[-length:]

    def _compute_case_shares(self, age: Array) -> Array:
        """Return the weight of each validated age for each row, by linear interpolation in log age."""
        cases = np.arange(len(self.log_ages_))
        position = np.interp(np.log(np.maximum(age, 1e-3)), self.log_ages_, cases)
        return np.maximum(1 - np.abs(position[:, None] - cases), 0)


def fit_meta_weights(
    method: MetaMethod,
    predictions: Array,
    truth: Array,
    sample_weight: Array | None = None,
    prior_weights: Array | None = None,
) -> tuple[Array, float]:
    """Return the members' weights and an intercept. Only the non-negative method uses the last two arguments."""
    if method == "non-negative":
        return solve_convex_weights(
            _compute_second_moment(predictions - truth[:, None], sample_weight), prior_weights
        ), 0.0
    from sklearn.linear_model import LinearRegression, Ridge

    model = (Ridge() if method == "ridge" else LinearRegression()).fit(predictions, truth)
    return model.coef_, float(model.intercept_)


def average_by_batch(values: Array, batch: Array) -> Array:
    """Return the mean of each batch in order, since its errors are correlated; without batches, `values` itself."""
    if not len(batch) or not batch[0]:
        return values
    batch_indices = np.cumsum(np.append(False, batch[1:] != batch[:-1]))
    return np.bincount(batch_indices, values) / np.bincount(batch_indices)


def compute_conformal_widths(errors: Array) -> Array:
    """Return the split conformal quantile of the absolute errors in each row."""
    rank = min(int(np.ceil((errors.shape[1] + 1) * COVERAGE)), errors.shape[1])
    return np.sort(np.abs(errors))[:, rank - 1]


@register_jitable
def _compute_width_factor(log_factor: Any, scatter: Any) -> Any:
    return np.exp(log_factor) * np.sqrt(1 + SCATTER_SHARE * (scatter - 1))


@njit(cache=True, nogil=True)
def _adapt_widths(ratios: Array, states: Array, scatter_weight: float, log_factors: Array, scatters: Array) -> None:
    """Fill the last entries of `log_factors` and `scatters`, from each error's ratio to the validated half-width."""
    for number in range(len(ratios)):
        ratio, state, index = ratios[number], states[number], len(log_factors) - len(ratios) + number
        missed = ratio > _compute_width_factor(log_factors[state], scatters[state])
        log_factor = log_factors[index - 1] + WIDTH_STEP * (missed - 1 + COVERAGE)
        log_factors[index] = min(max(log_factor, LOG_WIDTH_BOUNDS[0]), LOG_WIDTH_BOUNDS[1])
        square = min((ratio / STD_PER_HALF_WIDTH) ** 2, MAX_SCATTER_GROWTH**2 * max(scatters[index - 1], 1))
        scatters[index] = scatters[index - 1] + scatter_weight * (square - scatters[index - 1])


def _compute_second_moment(errors: Array, sample_weight: Array | None) -> Array:
    weights = np.ones(len(errors)) if sample_weight is None else sample_weight
    return (errors.T * weights) @ errors / weights.sum()
