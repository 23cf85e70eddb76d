"""The probability that the lab value lies beyond a limit, from the distribution of the version's own test errors."""

import numpy as np

from pipeline.arrays import Array
from pipeline.ensemble.calibration import standardize_errors
from pipeline.ensemble.model import Model
from pipeline.settings import Limits


def compute_exceedance_probabilities(model: Model, values: Array, limits: Limits) -> dict[str, Array]:
    """Return `p_below` if `limits.low` is set, and `p_above` if `limits.high` is.

    With n test results, no probability is nearer to 0 or 1 than 1 / (n + 1).

    Parameters:
        values: Rows of prediction, lower and upper.
    """
    assert model.calibration
    errors, cumulative = model.calibration.error_distribution

    def compute_cdf(limit: float) -> Array:
        return np.interp(standardize_errors(np.full(len(values), limit), values), errors, cumulative)

    probabilities = {} if limits.low is None else {"p_below": compute_cdf(limits.low)}
    return probabilities if limits.high is None else probabilities | {"p_above": 1 - compute_cdf(limits.high)}
