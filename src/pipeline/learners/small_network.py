"""A small network on the residuals of a ridge, for plants with many lab results."""

from functools import cached_property
from typing import Self

import numpy as np

from pipeline.arrays import Array
from pipeline.learners.base import Learner
from pipeline.learners.dense import Layers, apply_layers, train_layers
from pipeline.learners.linear import Ridge

RIDGE_INPUT_SCALE = 3  # heuristic: the ridge's prediction is the perceptron's most useful input


class SmallNetwork(Learner):
    """A ridge plus a multilayer perceptron on its residuals.

    The inputs are partly whitened: quality often depends on small differences between similar tags, which gradient
    descent would be slow to find.

    Parameters:
        whitening_floor: Added to each eigenvalue of the inputs' correlation matrix; a larger one whitens less.
        alpha: The L2 penalty, as in scikit-learn's `MLPRegressor`.
        max_steps: The number of minibatches.
        signs: See `Ridge`. The perceptron does not see the columns that have one.

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> SmallNetwork(max_steps=100).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    hidden_layer_sizes: tuple[int, ...] = (32, 16)
    whitening_floor: float = 0.1
    alpha: float = 2.0
    max_steps: int = 1000
    signs: list[int] | None = None
    sign_parameter = "signs"

    def fit(self, x: Array, y: Array) -> Self:
        self.ridge_ = Ridge(signs=self.signs).fit(x, y)
        scaled = self.ridge_.scaler_(self._mask_signed(x))
        eigenvalues, eigenvectors = np.linalg.eigh(scaled.T @ scaled / len(x))
        self.whitening_ = eigenvectors / np.sqrt(eigenvalues + self.whitening_floor)
        inputs, residuals = self._build_inputs(x).astype(np.float32), (y - self.ridge_.predict(x)).astype(np.float32)
        sizes, rng = [inputs.shape[1], *self.hidden_layer_sizes, 1], np.random.default_rng(self.random_state)
        self.layers_ = train_layers(inputs, residuals, sizes, self.alpha, self.max_steps, rng)
        vars(self).pop("_merged_layers", None)
        return self

    def predict(self, x: Array) -> Array:
        scaled = self.ridge_.scaler_(x)
        return scaled @ self.ridge_.weights_ + self.ridge_.intercept_ + apply_layers(self._merged_layers, scaled)

    @cached_property
    def _merged_layers(self) -> Layers:
        """`_build_inputs` is affine in the scaled columns, so it is multiplied into the first layer."""
        (weights, bias), *others = [(weights.astype(float), bias.astype(float)) for weights, bias in self.layers_]
        merged = np.column_stack([self.whitening_, RIDGE_INPUT_SCALE * self.ridge_.weights_]) @ weights
        merged[np.flatnonzero(self.signs or [])] = 0
        return [(merged, bias + RIDGE_INPUT_SCALE * self.ridge_.intercept_ * weights[-1]), *others]

    def _build_inputs(self, x: Array) -> Array:
        x = self._mask_signed(x)
        return np.column_stack([self.ridge_.scaler_(x) @ self.whitening_, RIDGE_INPUT_SCALE * self.ridge_.predict(x)])

    def _mask_signed(self, x: Array) -> Array:
        return np.where(self.signs, self.ridge_.scaler_.shift, x) if self.signs else x
