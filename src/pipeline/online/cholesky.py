"""A Cholesky factorisation in place and without the GIL: scipy's wrapper holds it, and numpy's copies twice."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from pipeline.arrays import Array


def factorize_matrix(matrix: Array) -> Array:
    """Replace the lower triangle of a positive definite `matrix` by its Cholesky factor. The upper one is not used.

    Example:
        >>> factorize_matrix(np.array([[4.0, 0.0], [2.0, 10.0]])).tolist()
        [[2.0, 0.0], [1.0, 3.0]]
    """
    if matrix.dtype != float or not matrix.flags.carray or matrix.shape != (len(matrix),) * 2:
        raise ValueError(f"`matrix` must be square, writable, C-contiguous and of float64, but is {matrix!r}.")
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int(0)
    if len(matrix):  # The lower triangle in C order is the upper one in Fortran's.
        _load_routine()(b"U", size, matrix.ctypes.data, size, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError(f"The matrix is not positive definite: dpotrf returned {status.value}.")
    return matrix


@cache
def _load_routine() -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_void_p] * 4)(address)
