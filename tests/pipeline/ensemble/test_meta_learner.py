import numpy as np
import pytest
from scipy.optimize import nnls

from pipeline.ensemble.convex_weights import WEIGHT_PENALTY, solve_convex_weights
from pipeline.ensemble.meta_learner import MetaLearner, OutOfFoldPredictions


def fit_stack(errors, prior_weights=None):
    """`errors` has a column for each member. Every result is zero, and is reported before the next."""
    count = len(errors)
    out_of_fold = OutOfFoldPredictions(
        np.zeros(count), errors[None], np.ones((1, count)), np.zeros(count, int), np.full(count, "")
    )
    return MetaLearner("non-negative", prior_weights).fit(out_of_fold, feedback=True)


def feed_errors(stack, errors):
    """Return the estimates that were issued before each of these results."""
    pending_counts, ages = np.arange(len(errors), 0, -1), np.ones(len(errors))
    stack.partial_fit(errors, np.zeros(len(errors)), ages, pending_counts)
    return stack.predict(errors, ages, pending_counts)


def test_the_range_follows_a_rise_in_scatter_within_three_results():
    rng = np.random.default_rng(0)
    errors = 5 * np.resize([1.0, -1.0], (30, 1))
    _, below, above = feed_errors(fit_stack(rng.normal(size=(300, 1))), errors)
    assert max(below[0], above[0]) < 3
    assert min(below[3:].min(), above[3:].min()) > 5


def test_the_range_is_asymmetric_where_the_errors_are():
    rng = np.random.default_rng(0)
    excess = rng.exponential(size=(3000, 1)) - np.log(2)  # of the lab over the prediction
    center, below, above = feed_errors(fit_stack(-excess[:1000]), -excess[1000:])
    assert np.median(above / below) > 2
    assert np.mean((center - below <= 0) & (center + above >= 0)) == pytest.approx(0.9, abs=0.02)


def test_the_weights_equal_those_of_non_negative_least_squares():
    rng = np.random.default_rng(0)
    for count in [1, 2, 5, 12] * 50:
        errors = rng.normal(size=(40, 2)) @ rng.normal(1, 0.7, (2, count)) + rng.normal(size=(40, count)) / 10
        moment = errors.T @ errors / 40
        lower = np.linalg.cholesky(moment + WEIGHT_PENALTY * moment.diagonal().min() * np.eye(count))
        expected = nnls(lower.T, np.linalg.solve(lower, np.ones(count)))[0]
        np.testing.assert_allclose(solve_convex_weights(moment), expected / expected.sum(), atol=1e-7)


def test_equal_members_get_their_prior_weights():
    np.testing.assert_allclose(solve_convex_weights(np.ones((3, 3)), np.array([6.0, 3.0, 1.0])), [0.6, 0.3, 0.1])


def test_the_weight_moves_to_an_unlikely_member_when_the_others_fail():
    rng = np.random.default_rng(0)
    stack = fit_stack(rng.normal(size=(300, 2)) * [1, 3], np.array([0.99, 0.01]))
    assert stack.weights_[0, 1] < 0.1
    center = feed_errors(stack, np.tile([30.0, 1.0], (6, 1)))[0]
    assert center[0] > 25
    assert center[3] < center[0] / 2
