"""Fit the hyperparameters of a `SpaceTimeKernel` by marginal likelihood."""

import numpy as np

from pipeline.arrays import Array
from pipeline.online.kernels import compute_decays, compute_matern
from pipeline.online.likelihood import GRADIENT_TYPE, invert_cholesky_factor
from pipeline.online.space_time_kernel import SpaceTimeKernel

# All are heuristics. The timescales are in spacings of the results, and the first one stands for no drift.
TIMESCALES = np.array([np.inf, 150, 15, 2])
# The prior means of the log variances, for a target of unit variance. Rows: Matérn, linear, constant.
PRIOR_LOG_VARIANCES = np.array([[-1, -3, -4, -6], [-2, -4.5, -5, -7], [-2, -3.5, -3.5, -3.5]])
PRIOR_LOG_NOISE = -2.5
# The prior standard deviations of the logs. Larger ones follow the data more, and overfit.
LENGTH_PRIOR_STD, VARIANCE_PRIOR_STD = 1.0, 2.5
MAX_ITERATIONS = 25  # trades convergence for time, since each iteration inverts the kernel matrix


def fit_space_time_kernel(
    x: Array, target: Array, time: Array, initial_inverse_lengths: Array, spacing: float
) -> SpaceTimeKernel:
    """Maximise the marginal likelihood times a log-normal prior: automatic relevance determination.

    Source: Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", chapter 5.

    Parameters:
        x: Standardised inputs.
        spacing: The typical time between results.
    """
    from scipy.optimize import minimize

    def build_kernel(log_parameters: Array) -> SpaceTimeKernel:
        inverse_lengths, variances, noise = np.split(np.exp(log_parameters), [x.shape[1], -1])
        variances = variances.reshape(PRIOR_LOG_VARIANCES.shape)
        return SpaceTimeKernel(inverse_lengths, 1 / (spacing * TIMESCALES), variances, float(noise[0]))

    prior_mean = np.concatenate([np.log(initial_inverse_lengths), PRIOR_LOG_VARIANCES.ravel(), [PRIOR_LOG_NOISE]])
    prior_std = np.where(np.arange(len(prior_mean)) < x.shape[1], LENGTH_PRIOR_STD, VARIANCE_PRIOR_STD)
    decays, linear = compute_decays(build_kernel(prior_mean).decay_rates, time, time), x @ x.T / x.shape[1]
    flat_decays = decays.reshape(len(decays), -1).astype(GRADIENT_TYPE)

    def compute_loss(log_parameters: Array) -> tuple[float, Array]:
        kernel = build_kernel(log_parameters)
        points = x * kernel.inverse_lengths
        matern, slope = compute_matern(points, points), compute_matern(points, points, quadratic=0.0)
        amplitude, linear_amplitude, covariance = np.tensordot(kernel.variances, decays, 1)
        covariance += amplitude * matern + linear_amplitude * linear
        covariance.flat[:: len(x) + 1] += kernel.noise_variance
        whitening, log_determinant = invert_cholesky_factor(covariance)
        alpha = whitening @ target @ whitening
        loss = target @ alpha + log_determinant
        whitening, alpha, slope, points = (each.astype(GRADIENT_TYPE) for each in (whitening, alpha, slope, points))
        # Each d_name is twice the loss's gradient with respect to that quantity, or to its log for the parameters.
        d_covariance = whitening.T @ whitening - np.outer(alpha, alpha)
        d_pairs = np.multiply(d_covariance, amplitude, dtype=GRADIENT_TYPE) * slope
        d_lengths = -10 / 3 * (d_pairs.sum(axis=1) @ points**2 - np.sum(points * (d_pairs @ points), axis=0))
        terms = [np.multiply(d_covariance, factor, dtype=GRADIENT_TYPE) for factor in (matern, linear, 1)]
        d_variances = kernel.variances * [flat_decays @ term.ravel() for term in terms]
        gradient = np.concatenate([d_lengths, d_variances.ravel(), [kernel.noise_variance * np.trace(d_covariance)]])
        z_scores = (log_parameters - prior_mean) / prior_std
        return (loss + z_scores @ z_scores) / 2, gradient / 2 + z_scores / prior_std

    options, bounds = {"maxiter": MAX_ITERATIONS, "maxfun": MAX_ITERATIONS + 5}, [(-12, 4)] * len(prior_mean)
    return build_kernel(
        minimize(compute_loss, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    )
