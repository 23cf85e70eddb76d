"""The columns in which a `KalmanRegressor` is linear: scaled inputs, a constant and kernel features."""

import numpy as np
from numba import njit

from pipeline.arrays import Array
from pipeline.learners.base import Scaler
from pipeline.online.kernels import compute_matern
from pipeline.serialization import Serializable

# Heuristic: scaled inputs are clipped here, so that one which hardly varied in training cannot dominate when it does.
MAX_Z_SCORE = 12
# Relative to the largest eigenvalue. Numerical: whitening would amplify rounding errors in smaller components.
MIN_EIGENVALUE = 1e-6


@njit(cache=True, nogil=True)
def scale_inputs(x: Array, shift: Array, factor: Array, scaled: Array) -> Array:
    """Write `x` to the first columns of `scaled`, as a `Scaler` gives it and clipped at `MAX_Z_SCORE`."""
    for row in range(len(x)):
        for column in range(len(shift)):
            value = (x[row, column] - shift[column]) * factor[column]
            scaled[row, column] = min(max(value, -MAX_Z_SCORE), MAX_Z_SCORE)
    return scaled


class NystroemFeatures(Serializable):
    """Nyström features of a Matérn 5/2 kernel: a linear model on them approximates a Gaussian process.

    Source: Williams and Seeger (2001), "Using the Nyström method to speed up kernel machines".

    Parameters:
        scaled: The standardised training inputs, from which the landmarks are drawn.
        columns: The indices of the columns that the kernel uses.
        weights: The inverse length scale of each of those columns.
    """

    def __init__(self, scaled: Array, columns: Array, weights: Array, landmark_count: int) -> None:
        self.columns, self.weights = columns, weights
        points = np.unique(scaled[:, columns] * weights, axis=0)
        self.points = points[np.random.default_rng(0).permutation(len(points))[:landmark_count]]
        eigenvalues, eigenvectors = np.linalg.eigh(compute_matern(self.points, self.points))
        retained = eigenvalues > MIN_EIGENVALUE * eigenvalues[-1]
        self.whitening = np.ascontiguousarray((eigenvectors[:, retained] / np.sqrt(eigenvalues[retained]))[:, ::-1])

    def write_features(self, scaled: Array, output: Array) -> None:
        np.matmul(compute_matern(scaled.take(self.columns, 1) * self.weights, self.points), self.whitening, out=output)


class Basis(Serializable):
    """Expands inputs to the basis columns, of which those in `gain_columns` have drifting weights."""

    def __init__(self, scaler: Scaler, gain_columns: Array, kernels: list[NystroemFeatures]) -> None:
        self.scaler, self.gain_columns, self.kernels = scaler, gain_columns, kernels

    @property
    def intercept_column(self) -> int:
        return len(self.scaler.shift)

    def __call__(self, x: Array) -> Array:
        start = self.intercept_column + 1
        columns = np.empty((len(x), start + sum(kernel.whitening.shape[1] for kernel in self.kernels)))
        scale_inputs(np.ascontiguousarray(x), self.scaler.shift, self.scaler.factor, columns)[:, start - 1] = 1
        for kernel in self.kernels:
            kernel.write_features(columns, columns[:, start : (start := start + kernel.whitening.shape[1])])
        return columns
