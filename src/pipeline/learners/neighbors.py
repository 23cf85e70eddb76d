"""Learners that store their training rows, scaled from 0 to 1."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from pipeline.arrays import Array
from pipeline.learners.base import Learner, Scaler

# Heuristic: truncating the Gaussian kernel to the nearest rows trades exactness at a large `std` for time.
MAX_KERNEL_NEIGHBORS = 200


class NeighborsRegressor(Learner):
    def fit(self, x: Array, y: Array) -> Self:
        self.scaler_ = Scaler(x, min_max=True)
        self.x_, self.y_ = x.astype(np.float32), y.astype(float)
        vars(self).pop("_tree", None)
        return self

    def find_neighbors(self, x: Array, count: int, p: float) -> tuple[Array, Array]:
        """Return the distances and the labels of each row's `count` nearest training rows, nearest first."""
        distances, rows = self._tree.query(self.scaler_(x), np.arange(min(count, len(self.y_))) + 1, p=p)
        return distances, self.y_[rows]

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.scaler_(self.x_))


class KNeighbors(NeighborsRegressor):
    """The mean of `n_neighbors` labels, weighted by inverse Minkowski distance of order `p`.

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> KNeighbors(n_neighbors=3).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    n_neighbors: int = 5
    p: float = 2

    def predict(self, x: Array) -> Array:
        distances, labels = self.find_neighbors(x, self.n_neighbors, self.p)
        return np.average(labels, axis=1, weights=1 / (distances + 1e-12))


class GeneralRegression(NeighborsRegressor):
    """The mean of the labels, weighted by a Gaussian kernel of width `std` on the scaled inputs.

    Source: Specht (1991), "A general regression neural network".

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> GeneralRegression(std=0.05).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    std: float = 0.1

    def predict(self, x: Array) -> Array:
        distances, labels = self.find_neighbors(x, MAX_KERNEL_NEIGHBORS, 2)
        excess = distances**2 - distances[:, :1] ** 2  # The nearest row gets weight 1, which avoids underflow.
        return np.average(labels, axis=1, weights=np.exp(-excess / (2 * self.std**2)))
