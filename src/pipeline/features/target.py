"""The scale on which the target is learned: unchanged, or with its long upper tail compressed."""

from functools import cached_property

import numpy as np

from pipeline.arrays import Array
from pipeline.errors import InputError
from pipeline.serialization import Serializable

MIN_SKEWNESS = 0.5  # for the square root; the usual rule of thumb for a moderately skewed distribution
POWERS = {"none": 1.0, "sqrt": 0.5, "log": 0.0}  # by the value of `train.target_transform`
LOW_QUANTILE = 0.005  # below which the transform is linear, so that a few wrong results do not decide its domain


class TargetTransformer(Serializable):
    """A standardised Box-Cox transform, extended linearly beyond the training range so that extrapolation is safe.

    Source: Box and Cox (1964), "An analysis of transformations".

    Parameters:
        values: The training targets.
        power: The exponent: 1 only standardises, 0.5 is the square root, and 0 the logarithm.

    Example:
        >>> transformer = TargetTransformer(np.array([1.0, 2.0, 4.0, 30.0]), power=0.5)
        >>> transformer.inverse_transform(transformer(np.array([3.0, 100.0]))).round(6)
        array([  3., 100.])
    """

    def __init__(self, values: Array, power: float = 1.0) -> None:
        self.power = power
        low, median, high = np.quantile(values, [LOW_QUANTILE, 0.5, 1])
        self.offset = 0.0 if power in (0, 1) else float(0.1 * median)
        self.fitted_range = np.array([low, high])
        self.center, self.scale = 0.0, 1.0
        transformed = self(values)
        self.center, self.scale = float(transformed.mean()), float(transformed.std()) or 1.0

    @classmethod
    def select_for(cls, values: Array) -> TargetTransformer:
        """Choose the square root for non-negative values with a long upper tail. The logarithm gave larger errors."""
        centred = values - values.mean()
        skewed = np.mean(centred**3) > MIN_SKEWNESS * np.std(values) ** 3
        return cls(values, 0.5 if skewed and _is_in_domain(values, 0.5) else 1.0)

    @classmethod
    def create_named(cls, values: Array, name: str) -> TargetTransformer:
        if not _is_in_domain(values, POWERS[name]):
            requirement = "above zero" if name == "log" else "at or above zero, and mostly above it"
            raise InputError(
                f"params.yaml: `train.target_transform: {name}` needs lab results {requirement}, but the lowest is "
                f"{values.min():g} and the median {np.median(values):g}. Choose another transform."
            )
        return cls(values, POWERS[name])

    def __call__(self, values: Array) -> Array:
        clipped = self._clip_values(values)
        powered = (clipped + self.offset) ** self.power / self.power if self.power else np.log(clipped)
        return (powered - self.center) / self.scale + (values - clipped) * self.compute_slope(clipped)

    def compute_slope(self, values: Array) -> Array:
        return (self._clip_values(values) + self.offset) ** (self.power - 1) / self.scale

    def inverse_transform(self, transformed: Array) -> Array:
        clipped = np.minimum(np.maximum(transformed, self._transformed_range[0]), self._transformed_range[1])
        powered = clipped * self.scale + self.center
        values = (powered * self.power) ** (1 / self.power) - self.offset if self.power else np.exp(powered)
        return values + (transformed - clipped) / self.compute_slope(values)

    @cached_property
    def _transformed_range(self) -> Array:
        return self(self.fitted_range)

    def _clip_values(self, values: Array) -> Array:
        """`np.clip` takes several times as long for one row."""
        return np.minimum(np.maximum(values, self.fitted_range[0]), self.fitted_range[1])


def _is_in_domain(values: Array, power: float) -> bool:
    low, median = np.quantile(values, [LOW_QUANTILE, 0.5])
    return bool(power == 1 or (low > 0 if power == 0 else low >= 0 and median > 0))
