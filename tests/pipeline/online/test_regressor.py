import numpy as np
from scipy.optimize import approx_fprime

from pipeline.learners.base import Scaler
from pipeline.online.basis import Basis
from pipeline.online.likelihood import DriftProcess, LikelihoodProblem, Variances, _NegativeLogLikelihood
from pipeline.online.regressor import KalmanRegressor

RNG = np.random.default_rng(0)
TIME = np.cumsum(RNG.uniform(0.5, 2, 40))
X, Y = RNG.normal(size=(40, 2)), 0.2 * RNG.normal(size=40)
BIASES, GAINS = [DriftProcess(30), DriftProcess(4, 3)], [DriftProcess(10)]


def test_the_filter_equals_the_gaussian_process():
    basis = Basis(Scaler(X), np.array([0]), [])
    variances = Variances(np.array([0.5, 0.2, 1]), np.array([0.3, 0.4]), np.array([[0.1]]), 0.05)
    regressor, columns = KalmanRegressor(basis, variances, BIASES, GAINS, 1), basis(X)
    kernel = (
        (columns * variances.fixed) @ columns.T
        + 0.3 * BIASES[0].compute_kernel(TIME)
        + 0.4 * BIASES[1].compute_kernel(TIME)
    )
    kernel += 0.1 * GAINS[0].compute_kernel(TIME) * np.outer(columns[:, 0], columns[:, 0])
    regressor.partial_fit(X[:39], Y[:39], TIME[:39])
    for known_count in (39, 30):
        expected = kernel[39, :known_count] @ np.linalg.solve(
            kernel[:known_count, :known_count] + 0.05 * np.eye(known_count), Y[:known_count]
        )
        assert np.isclose(regressor.predict(X[39:], TIME[39:], np.array([39 - known_count]))[0], expected)


def test_the_likelihood_gradient_matches_finite_differences():
    segments = [np.arange(20), np.arange(20, 40)]
    likelihood = _NegativeLogLikelihood(LikelihoodProblem(X, np.zeros(2), [], X, BIASES, GAINS, TIME, Y, segments))
    log_variances = RNG.normal(-2, 1, 7)
    expected = approx_fprime(log_variances, lambda point: likelihood(np.exp(point))[0], 1e-6)
    assert np.allclose(likelihood(np.exp(log_variances))[1], expected, atol=1e-4)
