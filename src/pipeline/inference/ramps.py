"""Bumpless transfer: the control value is the prediction plus offsets that cancel its steps, and then ramp to zero."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Array

MIN_RELATIVE_STEP = 1e-12  # of the prediction; a smaller change is rounding, as between a batch and single rows


@dataclass
class Ramp:
    """An offset that falls linearly to zero in `remaining` seconds."""

    offset: float
    remaining: float


def advance_ramps(
    ramps: list[Ramp], predictions: Array, steps: Array, intervals: Array, ramp_time: float
) -> tuple[Array, list[Ramp]]:
    """Return the control value of each row, and the ramps that remain after the last one.

    Parameters:
        steps: The part of each row's prediction that is to be taken in gradually, from the next row on.
        intervals: The seconds by which the ramps advance before each row.

    Example:
        >>> predictions, steps = np.array([1.0, 3, 3, 8, 8]), np.array([0.0, 2, 0, 0, 0])
        >>> advance_ramps([], predictions, steps, np.full(5, 60.0), 120)
        (array([1., 1., 2., 8., 8.]), [])
    """
    elapsed, values, unfinished = np.cumsum(intervals), predictions.copy(), []
    is_step = (np.abs(steps) > MIN_RELATIVE_STEP * np.abs(predictions)) & (ramp_time > 0)
    started = [(index, elapsed[index], Ramp(-float(steps[index]), ramp_time)) for index in np.flatnonzero(is_step)]
    for first, start, ramp in [*((0, 0.0, ramp) for ramp in ramps), *started]:
        end, slope = start + ramp.remaining, ramp.offset / ramp.remaining
        span = slice(first, np.searchsorted(elapsed, end))
        values[span] += slope * (end - elapsed[span])
        if (remaining := float(end - elapsed[-1])) > 0:
            unfinished.append(Ramp(slope * remaining, remaining))
    return values, unfinished
