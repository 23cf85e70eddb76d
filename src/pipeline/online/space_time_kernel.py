"""A covariance over inputs and time."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from pipeline.arrays import Array
from pipeline.online.kernels import compute_decay, compute_matern
from pipeline.serialization import Serializable

TILE_ROWS = 48  # of a kernel matrix that are computed at a time, so that they stay in the cache


@dataclass
class SpaceTimeKernel(Serializable):
    """A sum over timescales of an exponential decay in time, multiplied by a Matérn, a linear and a constant kernel.

    Parameters:
        inverse_lengths: Of the Matérn kernel, for each input.
        variances: Rows for the Matérn, the linear and the constant kernel, with a column for each of `decay_rates`.
    """

    inverse_lengths: Array
    decay_rates: Array
    variances: Array
    noise_variance: float

    def compute_covariance(self, x: Array, time: Array, first_row: int = 0) -> Array:
        """Return the covariance matrix of results with their noise from `first_row` on, zero above the diagonal."""
        covariance, points = np.zeros((len(x) - first_row, len(x))), x * self.inverse_lengths
        for start in range(first_row, len(x), TILE_ROWS):
            end = start + TILE_ROWS
            _add_terms(
                compute_matern(points[start:end], points[:end]),
                x[start:end] / x.shape[1] @ x[:end].T,
                time[:end],
                (self.variances, self.decay_rates, self.noise_variance),
                covariance[start - first_row : end - first_row],
            )
        return covariance


@njit(cache=True, nogil=True, fastmath={"contract"})
def _add_terms(matern: Array, linear: Array, time: Array, kernel: tuple[Array, Array, float], rows: Array) -> None:
    """Add the covariance of the last results of `time` with those before them, and with themselves, to `rows`."""
    variances, rates, noise_variance = kernel
    for row in range(len(rows)):
        diagonal = len(time) - len(rows) + row
        for scale in range(len(rates)):
            a, b, c = variances[0, scale], variances[1, scale], variances[2, scale]
            rate, own_time = rates[scale], time[diagonal]
            for column in range(diagonal + 1):
                decay = compute_decay(rate * abs(own_time - time[column]))
                rows[row, column] += (a * matern[row, column] + b * linear[row, column] + c) * decay
        rows[row, diagonal] += noise_variance
