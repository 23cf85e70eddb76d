"""The stack's non-negative weights with sum one, and their adaptation to each new result."""

import numpy as np
from numba import njit

from pipeline.arrays import Array

# All are heuristics.
# The number of recent results that the weights follow, and the share of their evidence that stays with validation.
# Lower values adapt faster, with noisier weights.
ADAPTATION_WINDOW, VALIDATION_SHARE = 40, 0.1
# A squared error counts as at most five times the validation RMSE, so that one outlier cannot set the weights for long.
MAX_SQUARED_ERROR_RATIO = 25
# The ridge penalty on the weights, as a share of the best member's squared error. More makes them more even.
WEIGHT_PENALTY = 0.1
PRIOR_PENALTY = 0.3  # likewise, towards prior weights
MAX_PIVOTS = 10_000  # far above the usual few dozen; it ends a cycle that rounding could cause at a tie


def solve_convex_weights(moment: Array, prior_weights: Array | None = None) -> Array:
    """Return the non-negative weights with sum one that minimise the squared error, given the errors' second `moment`.

    A penalty spreads the weight over members that are about equally good: evenly, or as `prior_weights` say.

    Example:
        >>> solve_convex_weights(np.diag([1.0, 1.0, 100.0])).round(2)
        array([0.5 , 0.5 , 0.01])
    """
    return _solve_penalized_weights(
        np.ascontiguousarray(moment), _compute_penalty_shares(len(moment), prior_weights), np.inf
    )


def adapt_weights(
    errors: Array, freshness: Array, moment: Array, validation_moment: Array, prior_weights: Array | None
) -> tuple[Array, Array]:
    """Return the weights after each row of the members' `errors`, and the recent `moment` after the last.

    Parameters:
        freshness: From 0 to 1, how much each row counts.
    """
    moment, weights = moment.copy(), np.empty(errors.shape)
    shares = _compute_penalty_shares(len(moment), prior_weights)
    prior = np.empty(0) if prior_weights is None else prior_weights.astype(float)
    _update_weights(errors, freshness, np.ascontiguousarray(validation_moment), shares, prior, moment, weights)
    return weights, moment


def _compute_penalty_shares(member_count: int, prior_weights: Array | None) -> Array:
    if prior_weights is None:
        return np.full(member_count, WEIGHT_PENALTY)
    # Among weights with sum one, the prior minimises this penalty.
    return PRIOR_PENALTY * prior_weights.sum() / (prior_weights * member_count)


@njit(cache=True, nogil=True)
def _update_weights(
    errors: Array,
    freshness: Array,
    validation_moment: Array,
    shares: Array,
    prior: Array,
    recent_moment: Array,
    weights: Array,
) -> None:
    count = len(validation_moment)
    mixed, max_squared_error, best_usual = np.empty((count, count)), 1e-12, np.inf
    for i in range(count):
        max_squared_error += MAX_SQUARED_ERROR_RATIO * validation_moment[i, i]
        best_usual = min(best_usual, validation_moment[i, i])
    for index in range(len(errors)):
        error, squared_error, usual_loss, recent_loss = errors[index], 0.0, 0.0, 1e-300
        for i in range(count):
            squared_error += error[i] ** 2
        for i in range(count):
            for j in range(count):
                product = error[i] * error[j] / max(1.0, squared_error / max_squared_error)
                recent_moment[i, j] += (product - recent_moment[i, j]) * freshness[index] / ADAPTATION_WINDOW
                mixed[i, j] = VALIDATION_SHARE * validation_moment[i, j] + (1 - VALIDATION_SHARE) * recent_moment[i, j]
        # The further the usual members miss, the less the prior says, and the weight is free to move to the others.
        for i in range(len(prior)):
            usual_loss += prior[i] * validation_moment[i, i]
            recent_loss += prior[i] * mixed[i, i]
        max_penalty_scale = best_usual * min(usual_loss / recent_loss, 1.0) if len(prior) else np.inf
        solution = _solve_penalized_weights(mixed, shares, max_penalty_scale)
        for i in range(count):
            weights[index, i] = solution[i]


@njit(cache=True, nogil=True)
def _solve_penalized_weights(moment: Array, shares: Array, max_penalty_scale: float) -> Array:
    """The penalties are `shares` of the best member's squared error, or of `max_penalty_scale` if that is less.

    The weights are proportional to the w >= 0 with a slack `penalized @ w - 1` >= 0, where one of each pair is zero.
    Murty's (1974) least-index pivoting finds it in a finite number of steps for any positive definite matrix.
    """
    count, penalty_scale, trace = len(moment), max_penalty_scale, 0.0
    for i in range(count):
        penalty_scale, trace = min(penalty_scale, moment[i, i]), trace + moment[i, i]
    # Each row gives a slack or, once pivoted, a weight. The last column holds its value.
    tableau, is_weighted = np.empty((count, count + 1)), np.zeros(count, np.bool_)
    for i in range(count):
        for j in range(count):
            tableau[i, j] = moment[i, j]
        tableau[i, i] += shares[i] * penalty_scale + 1e-12 * (1 + trace)
        tableau[i, count] = -1.0
    for _ in range(MAX_PIVOTS):
        pivot = 0
        while pivot < count and not tableau[pivot, count] < 0:
            pivot += 1
        if pivot == count:
            break
        is_weighted[pivot], divisor = not is_weighted[pivot], tableau[pivot, pivot]
        tableau[pivot, pivot] = -1.0
        for j in range(count + 1):
            tableau[pivot, j] /= -divisor
        for i in range(count):
            if i != pivot:
                factor, tableau[i, pivot] = tableau[i, pivot], 0.0
                for j in range(count + 1):
                    tableau[i, j] += factor * tableau[pivot, j]
    weights, total = np.zeros(count), 0.0
    for i in range(count):
        weights[i] = max(tableau[i, count], 0.0) if is_weighted[i] else 0.0
        total += weights[i]
    for i in range(count):
        weights[i] /= total
    return weights
