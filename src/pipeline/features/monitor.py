"""Judge each row's tags against the rows that lab results describe.

A deviation counts by its effect: the tag's sensitivity times the deviation, in units of the model's own error. So a
tag that does not matter raises no flag. All limits here are heuristics.
"""

import zlib
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.features.monitor_loop import CAUSE_BITS, CONDITION_CODES, assess_tags
from pipeline.serialization import Serializable

MIN_FAULT_EFFECT = 0.3  # of one standard deviation of the faulty tags together
RESIDUAL_QUANTILE, RESIDUAL_MARGIN = 0.995, 1.5
START_MARGIN = 4  # standard deviations of a tag's first reading in a batch


@dataclass
class Assessment:
    """For each row, what is wrong with its tags."""

    condition: Array
    tag_index: Array  # of the tag that is most to blame
    novelty: Array  # the largest effect of an unfamiliar tag
    causes: Array  # a bit for each unfamiliar tag or grade
    is_far: Array  # whether a tag is so unfamiliar that it may be broken, or the grade is new


@dataclass
class InputMonitor(Serializable):
    """Arrays have an entry for each of the cleaner's `columns`.

    Parameters:
        sensitivity: The change in the prediction for one unit of the tag, in units of the model's error.
        residual_matrix: Maps centred tags to what the other tags leave unexplained of each.
        remainders: For each of `ages` and each tag, the share of its effect that comes from older readings.
        start_range: The lowest and highest first reading of a batch, infinite for tags that do not tell a start.
        computed_count: How many of the last entries are computed tags.
    """

    sensitivity: Array
    mean: Array
    std: Array
    low: Array
    high: Array
    residual_matrix: Array
    residual_limits: Array
    ages: Array
    remainders: Array
    grades: list[str]
    start_range: Array | None = None
    computed_count: int = 0

    def assess_rows(self, clean: CleanRows, indices: Array) -> Assessment:
        """`indices` are in ascending order."""
        values, is_new_grade = np.ascontiguousarray(clean.values), np.zeros(len(indices), bool)
        if self.grades and clean.grade is not None:
            is_new_grade = ~np.isin(clean.grade[indices], self.grades)
        assessment = Assessment(
            *assess_tags(
                (clean.time.astype(float), values, clean.faults, clean.lost, clean.batch_start),
                indices,
                (values[indices] - self.mean) @ self.residual_matrix,
                is_new_grade,
                np.array([self.sensitivity, self.mean, self.std, self.low, self.high, self.residual_limits]),
                (self.ages, self.remainders),
                len(self.low) - self.computed_count,
                MIN_FAULT_EFFECT,
                CONDITION_CODES,
            )
        )
        if clean.grade is not None and is_new_grade.any():
            grades = clean.grade[indices][is_new_grade]
            assessment.causes[is_new_grade] |= [1 << zlib.crc32(each.encode()) % CAUSE_BITS for each in grades]
        return assessment

    def compute_lost_shares(self, lost: Array) -> Array:
        """For each row, the share of the tags' squared effects that falls on the `lost` ones."""
        squares = (self.sensitivity * self.std) ** 2 + 1e-12
        return lost @ squares / squares.sum()

    def is_batch_start(self, values: Array, after_gap: Array) -> Array:
        """Whether batches whose first known rows are `values` began there. If no tag tells, a gap before them must."""
        if self.start_range is None:
            return after_gap
        return ((values >= self.start_range[0]) & (values <= self.start_range[1])).all(axis=1)


def fit_input_monitor(
    values: Array, grades: list[str], sensitivity: Array, ages: Array, remainders: Array, computed_count: int = 0
) -> InputMonitor:
    """Learn the familiar region from `values`, the cleaned tags at the rows that lab results describe.

    The residuals are those of regressing each tag on all others, by a ridge-regularised precision matrix. Computed
    tags take no part in that: they would explain their operands, and so hide a contradiction with the other tags.
    """
    (row_count, tag_count), mean, std = values.shape, values.mean(axis=0), values.std(axis=0)
    scale = np.where(std > 0, std, 1)
    is_regressed = (std > 0) & (np.arange(tag_count) < tag_count - computed_count)
    scaled = (values - mean) / scale * is_regressed
    precision = np.linalg.inv(
        scaled.T @ scaled / row_count + max(1e-3, 0.1 * tag_count / row_count) * np.eye(tag_count)
    )
    residual_matrix = precision / np.diag(precision) * scale / scale[:, None] * is_regressed[:, None]
    # In-sample residuals are smaller than later ones by the degrees of freedom that the regression used.
    inflation = RESIDUAL_MARGIN * row_count / max(row_count - tag_count, row_count / 3)
    limits = inflation * np.quantile(np.abs((values - mean) @ residual_matrix), RESIDUAL_QUANTILE, axis=0)
    low, high = values.min(axis=0), values.max(axis=0)
    return InputMonitor(
        sensitivity, mean, std, low, high, residual_matrix, limits, ages, remainders, grades, None, computed_count
    )


def fit_start_range(first_values: Array, later_values: Array) -> Array | None:
    """Return the range of a batch's first readings, or None if over a tenth of `later_values` lie in it too."""
    margin = START_MARGIN * first_values.std(axis=0) + 1e-9
    limits = first_values.mean(axis=0) + np.outer([-1, 1], margin)
    limits = np.array(
        [np.minimum(limits[0], first_values.min(axis=0)), np.maximum(limits[1], first_values.max(axis=0))]
    )
    is_inside = (later_values >= limits[0]) & (later_values <= limits[1])
    is_telling = is_inside.sum(axis=0) < 0.5 * len(later_values)
    if is_inside[:, is_telling].all(axis=1).sum() > 0.1 * len(later_values):
        return None
    return np.where(is_telling, limits, [[-np.inf], [np.inf]])
