"""Learn from marginal likelihood how much each input matters, and how fast bias and gains drift.

The model is a Gaussian process: fixed weights on a basis, plus drifting terms, plus noise. Drift is taken as
independent between segments of results, which makes the cost linear in their number.
Source: Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", chapter 5.
"""

from dataclasses import dataclass
from math import comb, prod

import numpy as np

from pipeline.arrays import Array

# For a target of unit variance. Numerical: these keep the covariance matrices well conditioned.
MIN_LOG_VARIANCE, MAX_LOG_VARIANCE = -18.0, 6.0
GRADIENT_TYPE = np.float32  # A search direction needs less precision than the loss, and this halves its time.


@dataclass(frozen=True)
class DriftProcess:
    """A stationary random process with unit variance. Order 1 is Ornstein-Uhlenbeck, and higher orders are smoother."""

    timescale: float
    order: int = 1

    def get_state_space(self) -> tuple[Array, Array]:
        """Return the decay rates and the stationary covariance of the exponential states whose sum is the process."""
        rates = np.arange(1, self.order + 1) / self.timescale
        coefficients = np.array([(-1) ** i * comb(self.order - 1, i) for i in range(self.order)])
        covariance = np.outer(coefficients, coefficients) / np.add.outer(rates, rates)
        return rates, covariance / covariance.sum()

    def compute_kernel(self, time: Array) -> Array:
        rates, covariance = self.get_state_space()
        decay = np.exp(-rates[0] * np.abs(time[:, None] - time))
        return np.polyval([*covariance.sum(axis=1)[::-1], 0], decay)


@dataclass
class Variances:
    fixed: Array  # of each basis column's weight
    bias: Array  # of each bias drift
    gain: Array  # of each gain drift (rows) for each gain column
    noise: float


@dataclass
class LikelihoodProblem:
    basis: Array  # the columns with fixed weights
    prior_log_variances: Array  # one for each of those columns
    # A label for each column (-1: none), and the prior standard deviation of the log variance between labels.
    column_groups: list[tuple[Array, float]]
    gain_basis: Array  # the columns with drifting weights
    bias_drifts: list[DriftProcess]
    gain_drifts: list[DriftProcess]
    time: Array
    target: Array
    segments: list[Array]  # the row indices of each


def maximize_likelihood(problem: LikelihoodProblem, max_iterations: int) -> Variances:
    """Return the variances that maximise the marginal likelihood times a hierarchical log-normal prior, by L-BFGS."""
    from scipy.optimize import minimize

    likelihood = _NegativeLogLikelihood(problem)
    prior_mean, loadings = _build_hyperprior(problem)
    # Preconditioning saves iterations: noise and biases have far steeper gradients than single columns.
    scale = 1 / np.sqrt(1 + np.abs(loadings.T) ** 2 @ likelihood.curvature)

    def compute_loss(point: Array) -> tuple[float, Array]:
        latent = point * scale
        log_variances = prior_mean + loadings @ latent
        clipped = np.clip(log_variances, MIN_LOG_VARIANCE, MAX_LOG_VARIANCE)
        loss, gradient = likelihood(np.exp(clipped))
        gradient = loadings.T @ np.where(log_variances == clipped, gradient, 0) + latent
        return loss + latent @ latent / 2, gradient * scale

    options = {"maxiter": max_iterations, "maxfun": int(1.3 * max_iterations), "ftol": 1e-6}
    optimum = minimize(compute_loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
    log_variances = np.clip(prior_mean + loadings @ (optimum.x * scale), MIN_LOG_VARIANCE, MAX_LOG_VARIANCE)
    return Variances(*likelihood.split_variances(np.exp(log_variances)))


def _build_hyperprior(problem: LikelihoodProblem) -> tuple[Array, Array]:
    """Return `mean` and `loadings` such that the log variances are `mean + loadings @ z`, with standard normal `z`."""
    from scipy.linalg import block_diag

    def encode_labels(labels: Array, prior_std: float) -> Array:
        return prior_std * (labels[:, None] == np.unique(labels[labels >= 0]))

    bias_count, fixed_mean = len(problem.bias_drifts), problem.prior_log_variances
    fixed = np.hstack([np.empty((len(fixed_mean), 0)), *(encode_labels(*group) for group in problem.column_groups)])
    drift_labels, column_labels = np.indices((len(problem.gain_drifts), problem.gain_basis.shape[1]))
    gain = np.hstack([encode_labels(drift_labels.ravel(), 3), encode_labels(column_labels.ravel(), 1.5)])
    log_variance = np.log(np.var(problem.target) + 1e-9)
    # Heuristic prior means: each bias has about 2% of the target's variance, each gain 0.1%, and the noise 8%.
    other_means = log_variance - np.repeat([4, 7, 2.5], [bias_count, len(gain), 1])
    return np.append(fixed_mean, other_means), block_diag(fixed, 3 * np.eye(bias_count), gain, 3.0)


class _NegativeLogLikelihood:
    def __init__(self, problem: LikelihoodProblem) -> None:
        drifts, segments = problem.bias_drifts + problem.gain_drifts, problem.segments
        self.segments = [
            (
                np.column_stack([problem.basis[rows], problem.target[rows]]),
                problem.gain_basis[rows],
                np.array([drift.compute_kernel(problem.time[rows]) for drift in drifts]),
            )
            for rows in segments
        ]
        self.gain_shape = len(problem.gain_drifts), problem.gain_basis.shape[1]
        self.sizes = [len(problem.prior_log_variances), len(problem.bias_drifts), prod(self.gain_shape), 1]
        row_count = sum(map(len, segments))
        # A rough second derivative with respect to each log variance: fixed weights, biases, gains and noise.
        self.curvature = np.repeat([0.1, row_count / 200, 0.3, row_count / 20], self.sizes)

    def split_variances(self, variances: Array) -> tuple[Array, Array, Array, float]:
        fixed, bias, gain = np.split(variances[:-1], np.cumsum(self.sizes[:2]))
        return fixed, bias, gain.reshape(self.gain_shape), variances[-1]

    def __call__(self, variances: Array) -> tuple[float, Array]:
        """Return the negative log likelihood, and its gradient with respect to the log variances."""
        fixed, bias, gain, noise = self.split_variances(variances)
        products, loss, solutions = np.zeros((len(fixed) + 1,) * 2), 0.0, []
        for table, gains, kernels in self.segments:
            covariance = np.tensordot(bias, kernels[: len(bias)], 1)
            for variance, kernel in zip(gain, kernels[len(bias) :], strict=True):
                covariance += kernel * ((gains * variance) @ gains.T)
            covariance.flat[:: len(table) + 1] += noise
            whitening, log_determinant = invert_cholesky_factor(covariance)
            whitened = whitening @ table
            products += whitened.T @ whitened
            loss += log_determinant
            solutions.append((whitening.astype(GRADIENT_TYPE), whitened))
        stds = np.sqrt(fixed)
        root, log_determinant = invert_cholesky_factor(np.eye(len(fixed)) + products[:-1, :-1] * np.outer(stds, stds))
        moment = root @ (stds * products[:-1, -1])
        weights = moment @ root
        loss += log_determinant + products[-1, -1] - moment @ moment

        # Each d_name is twice the gradient with respect to that quantity; `d_fixed` is with respect to its log.
        d_bias, d_gain, d_noise = np.zeros(len(bias)), np.zeros(gain.shape), 0.0
        posterior_factor = (root * stds).T.astype(GRADIENT_TYPE)
        for (whitening, whitened), (_, gains, kernels) in zip(solutions, self.segments, strict=True):
            columns = whitened[:, :-1].astype(GRADIENT_TYPE) @ posterior_factor
            residuals = whitened @ np.append(-stds * weights, 1)
            explained = whitening.T @ np.column_stack([columns, residuals.astype(GRADIENT_TYPE)])
            d_covariance = (whitening.T @ whitening - explained @ explained.T).astype(float)
            d_bias += kernels[: len(bias)].reshape(len(bias), -1) @ d_covariance.ravel()
            for index, kernel in enumerate(kernels[len(bias) :]):
                d_gain[index] += np.sum(gains * ((d_covariance * kernel) @ gains), axis=0)
            d_noise += np.trace(d_covariance)
        d_fixed = 1 - np.sum(root**2, axis=0) - weights**2
        return loss / 2, np.concatenate([d_fixed, d_bias * bias, (d_gain * gain).ravel(), [d_noise * noise]]) / 2


def invert_cholesky_factor(matrix: Array) -> tuple[Array, float]:
    """Return the inverse of the lower Cholesky factor and the log determinant of `matrix`, which is overwritten."""
    from scipy.linalg import cholesky
    from scipy.linalg.lapack import dtrtri

    if not len(matrix):
        return matrix, 0.0
    lower = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = 2 * float(np.log(np.diag(lower)).sum())
    return dtrtri(lower, lower=1, overwrite_c=1)[0], log_determinant
