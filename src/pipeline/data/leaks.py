"""Tags whose stored history knows the future, and their causal replacements.

An interpolated tag already leans towards its next stored reading. A second lab result is stored under its sampled
time, hours before it was known.
"""

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.dataset import Dataset, LazyRows, ProcessRows
from pipeline.data.lazy_matrix import LazyMatrix

MAX_ROWS = 20_000  # bounds the time of the check
# Heuristics: lower limits find shorter interpolated stretches, and also flag smooth signals.
MIN_RUN_LENGTH = 4  # consecutive steps on one sloping line
MIN_COLLINEAR_SHARE = 0.1  # of the sloping steps that must end such a run
# Heuristics for a tag that changes only with the lab results.
MIN_CHANGES, MIN_COINCIDING_SHARE = 10, 0.95
MAX_SAMPLED_SHARE = 0.5  # of the rows; with more results, any tag's changes coincide with them


def find_interpolated_tags(table: pd.DataFrame) -> list[str]:
    time = (table.index - table.index[0]).total_seconds().to_numpy()
    return [tag for tag in table if estimate_line_tolerance(time, table[tag].to_numpy())]


def estimate_line_tolerance(time: Array, values: Array) -> float:
    """For an interpolated tag, return the curvature that its rounding can cause on a line; otherwise zero."""
    time, values = time[-MAX_ROWS:], values[-MAX_ROWS:]
    time, values = time[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) < 4 * MIN_RUN_LENGTH:
        return 0.0
    decimals = next((count for count in range(9) if np.allclose(values, values.round(count), 0, 1e-10)), 9)
    rounding = max(2 * 10.0**-decimals, 1e-6 * float(np.abs(values).max()))
    curvature = _compute_curvature(time, values)
    # A slope within the rounding proves nothing, and a line without corners is a counter or a smooth curve.
    sloping = np.abs(np.diff(values)[1:]) > 3 * rounding
    collinear = np.convolve(sloping & (curvature <= rounding), np.ones(MIN_RUN_LENGTH - 1)) == MIN_RUN_LENGTH - 1
    has_lines = collinear.sum() > max(MIN_COLLINEAR_SHARE * sloping.sum(), 3)
    is_totaliser = np.mean(np.diff(values)[1:][sloping] > 0) > 0.9 if has_lines else False
    return rounding if has_lines and not is_totaliser and np.sum(curvature > 5 * rounding) >= 3 else 0.0


def hold_interpolated_tags(rows: ProcessRows) -> tuple[ProcessRows, list[str]]:
    """Return `rows` with each interpolated value replaced by the stored reading before it, and those tags' names."""
    recent = rows[-MAX_ROWS:]
    tolerances = np.array([estimate_line_tolerance(recent.time, column) for column in recent.values.T])
    if not len(indices := np.flatnonzero(tolerances)):
        return rows, []
    tags, held = [rows.tags[index] for index in indices], np.empty((len(indices), len(rows)))
    for column, tag, tolerance in zip(held, tags, tolerances[indices], strict=True):
        values = rows.read_tag(tag)
        is_corner = np.pad(~(_compute_curvature(rows.time, values) <= tolerance), 1, constant_values=True)
        column[:] = values[np.maximum.accumulate(np.where(is_corner, np.arange(len(rows)), 0))]
    matrix = rows.matrix
    matrix = LazyMatrix(
        matrix.shape, matrix.tiles + LazyMatrix.from_array(held.T).move_tiles(range(len(rows)), indices)
    )
    return LazyRows(rows.time, matrix, rows.batch, rows.tags, rows.grade), tags


def delay_readings(time: Array, values: Array, delay: float) -> Array:
    """Move each reading to the first row at which it is `delay` seconds old."""
    delayed, present = np.full(len(values) + 1, np.nan), np.isfinite(values)
    delayed[np.searchsorted(time, time[present] + delay)] = values[present]
    return delayed[:-1]


def find_lab_tags(dataset: Dataset) -> list[str]:
    """Return the tags that change only at the rows that lab results describe."""
    rows, is_sampled = dataset.rows, np.zeros(len(dataset.rows) + 1, bool)
    is_sampled[np.searchsorted(rows.time, dataset.results.time)] = True
    in_lab_period = (rows.time >= dataset.results.time.min()) & (rows.time <= dataset.results.time.max())
    if not in_lab_period.any() or is_sampled[:-1][in_lab_period].mean() > MAX_SAMPLED_SHARE:
        return []
    # A property of the batch's charge changes at its start, where a sample may also be taken.
    is_inside_batch = np.append(False, rows.batch[1:] == rows.batch[:-1])

    def changes_with_results(values: Array) -> bool:
        present = np.flatnonzero(np.isfinite(values) & in_lab_period)
        changes = present[1:][np.diff(values[present]) != 0]
        return (
            len(changes) >= MIN_CHANGES
            and (is_sampled[changes] & is_inside_batch[changes]).mean() >= MIN_COINCIDING_SHARE
        )

    return [tag for tag in dataset.input_tags if changes_with_results(rows.read_tag(tag))]


def _compute_curvature(time: Array, values: Array) -> Array:
    changes, steps = np.diff(values), np.diff(time)
    return np.abs(changes[1:] - changes[:-1] * steps[1:] / steps[:-1])
