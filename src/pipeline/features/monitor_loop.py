"""The compiled loop of `InputMonitor.assess_rows`. All limits here are heuristics."""

import numpy as np
from numba import njit

from pipeline.arrays import Array
from pipeline.data.conditions import Condition

RANGE_MARGIN = 0.1  # of a tag's range, beyond which it may be outside
MIN_RANGE_EFFECT, MIN_RESIDUAL_EFFECT, MIN_AFTER_EFFECT = 1.0, 1.5, 1.5
# Further out than this share of its range, or this many times its residual's limit, a tag is probably faulty.
FAR_MARGIN, FAR_RESIDUAL_FACTOR = 0.25, 3
CAUSE_BITS = 63
FAULT, AFTER, RANGE, RESIDUAL = range(4)  # the kinds of effect
# Passed as an argument, since numba would cache their values and not notice a change in their module.
CONDITION_CODES = np.array(
    [
        Condition.TAG_UNDEFINED,
        Condition.RECOVERING,
        Condition.NEW_GRADE,
        Condition.TAG_OUTSIDE,
        Condition.TAGS_INCONSISTENT,
    ]
)


@njit(cache=True, nogil=True)
def assess_tags(
    clean: tuple[Array, Array, Array, Array, Array],
    indices: Array,
    residuals: Array,
    is_new_grade: Array,
    limits: Array,
    response: tuple[Array, Array],
    measured_count: int,
    min_fault_effect: float,
    codes: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the fields of `Assessment` for the rows at the ascending `indices`, without the grades' causes."""
    (time, values, faults, lost, batch_start), (ages, remainders) = clean, response
    sensitivity, mean, std, low, high, residual_limits = (
        limits[0],
        limits[1],
        limits[2],
        limits[3],
        limits[4],
        limits[5],
    )
    tag_undefined, recovering, new_grade, tag_outside, tags_inconsistent = codes
    count, tag_count = len(indices), len(low)
    conditions, tag_indices, causes = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, np.int64)
    novelty, is_far = np.zeros(count), np.zeros(count, np.bool_)
    # For each tag: its distance beyond its range, the last row on which it was far, and that before its last repair.
    excess, far_rows, last_fault_rows = np.zeros(tag_count), np.full(tag_count, -1), np.full(tag_count, -1)
    errors, worst_effects, worst_tags = np.zeros(tag_count), np.zeros(4), np.zeros(4, np.int64)
    row = -1
    for number in range(count):
        while row < indices[number]:
            row += 1
            for tag in range(tag_count):
                excess[tag] = max(values[row, tag] - high[tag], low[tag] - values[row, tag], 0.0)
                was_far = far_rows[tag] == row - 1
                if row and ((was_far and excess[tag] == 0) or (lost[row - 1, tag] and not lost[row, tag])):
                    last_fault_rows[tag], errors[tag] = (
                        row - 1,
                        abs(values[row - 1, tag] - mean[tag]) if was_far else std[tag],
                    )
                if excess[tag] > FAR_MARGIN * (high[tag] - low[tag]):
                    far_rows[tag] = row
        has_lost, undefined_tag, fault_square = False, -1, 0.0
        for tag in range(tag_count):
            has_lost |= lost[row, tag]
        for kind in range(4):
            worst_effects[kind], worst_tags[kind] = -np.inf, 0
        is_far[number] = is_new_grade[number]
        for tag in range(tag_count):
            fault_effect, after_effect = -1.0, 0.0
            if faults[row, tag]:
                fault_square += (sensitivity[tag] * std[tag]) ** 2
                # The reason names the faulty measured tag, and not a computed one that inherited its fault.
                fault_effect = sensitivity[tag] * std[tag] if tag < measured_count else -1.0
                if faults[row, tag] == tag_undefined and undefined_tag < 0:
                    undefined_tag = tag
            # Readings that were lost or far outside and are repaired may still be in the windows.
            age = time[row] - time[last_fault_rows[tag]]
            if last_fault_rows[tag] >= batch_start[row] and age <= ages[-1]:
                after_effect = errors[tag] * sensitivity[tag] * _interpolate(age, ages, remainders[:, tag])
            range_effect = excess[tag] * sensitivity[tag] * (excess[tag] > RANGE_MARGIN * (high[tag] - low[tag]))
            # A lost tag has its median, which contradicts the others whether it matters or not.
            residual = 0.0 if has_lost else abs(residuals[number, tag])
            residual_effect = (residual - residual_limits[tag]) * sensitivity[tag]
            effects = fault_effect, after_effect, range_effect, residual_effect
            for kind in range(4):
                if effects[kind] > worst_effects[kind]:
                    worst_effects[kind], worst_tags[kind] = effects[kind], tag
            if range_effect > MIN_RANGE_EFFECT or residual_effect > MIN_RESIDUAL_EFFECT:
                causes[number] |= 1 << tag % CAUSE_BITS
                # A tag stays far while the windows hold such a reading, since a broken one still moves with the plant.
                is_far[number] |= far_rows[tag] >= 0 and time[row] - time[far_rows[tag]] <= ages[-1]
                is_far[number] |= residual > FAR_RESIDUAL_FACTOR * residual_limits[tag]
        novelty[number] = max(worst_effects[RANGE], worst_effects[RESIDUAL])
        if undefined_tag >= 0:
            conditions[number], tag_indices[number] = tag_undefined, undefined_tag
        elif fault_square > min_fault_effect**2:
            conditions[number], tag_indices[number] = faults[row, worst_tags[FAULT]], worst_tags[FAULT]
        elif worst_effects[AFTER] > MIN_AFTER_EFFECT:
            conditions[number], tag_indices[number] = recovering, worst_tags[AFTER]
        elif is_new_grade[number]:
            conditions[number], tag_indices[number] = new_grade, worst_tags[RANGE]
        elif worst_effects[RANGE] > MIN_RANGE_EFFECT:
            conditions[number], tag_indices[number] = tag_outside, worst_tags[RANGE]
        elif worst_effects[RESIDUAL] > MIN_RESIDUAL_EFFECT:
            conditions[number], tag_indices[number] = tags_inconsistent, worst_tags[RESIDUAL]
    return conditions, tag_indices, novelty, causes, is_far


@njit(cache=True, inline="always")
def _interpolate(x: float, knots: Array, values: Array) -> float:
    """As `np.interp`, which takes seconds to compile, for an `x` up to the last knot."""
    right = 0
    while knots[right] < x:
        right += 1
    if not right:
        return values[0]
    return values[right] + (values[right - 1] - values[right]) * (knots[right] - x) / (knots[right] - knots[right - 1])
