"""Compiled covariance functions.

numba's cache does not notice an edit of a function that another file calls, so delete `__pycache__` after one here.
"""

import numpy as np
from numba import njit

from pipeline.arrays import Array

MAX_DECAY_EXPONENT = 50.0  # numerical: beyond it, products become subnormal numbers, which are slow
MATERN_QUADRATIC = 1 / 3  # the coefficient of d² in the Matérn 5/2 kernel


@njit(cache=True, inline="always")
def compute_decay(exponent: float) -> float:
    """Return exp(-exponent), to 1e-14, for `exponent` >= 0. Unlike a call to `exp`, it compiles to vector instructions.

    It is the 64th power of a Taylor polynomial.
    """
    x = min(exponent, MAX_DECAY_EXPONENT) * (-1 / 64)
    y = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * y)))
    y = y * y
    y = y * y
    y = y * y
    y = y * y
    y = y * y
    return y * y


def compute_matern(first: Array, second: Array, quadratic: float = MATERN_QUADRATIC) -> Array:
    """Return the Matérn 5/2 kernel between each row of `first` and each row of `second`.

    It is (1 + d + `quadratic` d²) exp(-d), where d is √5 times the distance. Its gradient needs `quadratic` = 0.

    Example:
        >>> compute_matern(np.zeros((1, 1)), np.array([[0.0], [1.0]])).round(4)
        array([[1.   , 0.524]])
    """
    return evaluate_matern(first @ second.T, sum_squares(first), sum_squares(second), quadratic)


def sum_squares(points: Array) -> Array:
    return np.vecdot(points, points)


@njit(cache=True, nogil=True, fastmath={"contract"})
def evaluate_matern(products: Array, first_squares: Array, second_squares: Array, quadratic: float) -> Array:
    """Overwrite the inner `products` of two sets of points with their kernel; see `compute_matern`."""
    for row in range(len(products)):
        values, square = products[row], first_squares[row]
        for column in range(len(values)):
            squared = 5 * max(square + second_squares[column] - 2 * values[column], 0.0)
            distance = min(np.sqrt(squared), MAX_DECAY_EXPONENT)
            values[column] = (1 + distance * (1 + quadratic * distance)) * compute_decay(distance)
    return products


@njit(cache=True, nogil=True, fastmath={"contract"})
def compute_decays(rates: Array, first_times: Array, second_times: Array) -> Array:
    """Return the exponential kernel, with an axis for each argument."""
    decays = np.empty((len(rates), len(first_times), len(second_times)))
    for scale in range(len(rates)):
        for row in range(len(first_times)):
            values, rate, time = decays[scale, row], rates[scale], first_times[row]
            for column in range(len(values)):
                values[column] = compute_decay(rate * abs(time - second_times[column]))
    return decays
