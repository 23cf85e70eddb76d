"""The compiled loop of `Cleaner.transform`. `Cleaner` imports it on use, since numba is slow to import."""

import numpy as np
from numba import njit

from pipeline.arrays import Array

# The faults that it reports are indices into the caller's codes.
VALID, MISSING, SPIKING, FROZEN = range(4)
MAX_FLICKER_IMBALANCE = 0.3  # heuristic: of the small changes, by which the rises and the falls may differ


@njit(cache=True, nogil=True)
def clean_readings(
    time: Array, raw: Array, segment_start: Array, limits: Array, codes: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """Replace spikes, gaps and frozen readings.

    Parameters:
        limits: A row for each tag, with the columns that are unpacked below.
        codes: The fault to report for `VALID`, `MISSING`, `SPIKING` and `FROZEN`.

    Returns the values, the faults, whether each value is lost, the latest readings before cleaning, and for each row
    the counts of lost and of overdue tags.
    """
    row_count, tag_count = raw.shape
    values, held = np.empty(raw.shape), np.empty(raw.shape)
    faults, lost, counts = np.empty(raw.shape, np.int8), np.empty(raw.shape, np.bool_), np.zeros((row_count, 2))
    # For each tag, the row of its latest reading, valid reading, change and move, and the small changes since that.
    states = np.zeros((tag_count, 6), np.int64)
    for row in range(row_count):
        now, start = time[row], segment_start[row]
        for tag in range(tag_count):
            low, typical, high = limits[tag, 0], limits[tag, 1], limits[tag, 2]
            spike_margin, clip_margin, max_jump = limits[tag, 3], limits[tag, 4], limits[tag, 5]
            overdue_after, max_hold, frozen_after = limits[tag, 6], limits[tag, 7], limits[tag, 8]
            flicker, reading = limits[tag, 9], raw[row, tag]
            last_reading, last_valid = (states[tag, 0], states[tag, 1]) if row > start else (-1, -1)
            last_change, last_move, rises, falls = states[tag, 2], states[tag, 3], states[tag, 4], states[tag, 5]

            is_present = np.isfinite(reading)
            last_reading = row if is_present else last_reading
            age = now - time[last_reading] if last_reading >= 0 else np.inf
            held[row, tag] = latest = raw[last_reading, tag] if age <= max_hold else np.nan
            previous = held[row - 1, tag] if row > start else np.nan
            counts[row, 1] += age > overdue_after

            is_spike = reading < low - spike_margin or reading > high + spike_margin
            if is_spike:  # The median of three follows a lasting shift from its third row on.
                usual = previous
                if row - 3 >= start and not np.isnan(previous + held[row - 2, tag] + held[row - 3, tag]):
                    second, third = held[row - 2, tag], held[row - 3, tag]
                    usual = max(min(previous, second), min(max(previous, second), third))
                is_spike = abs(reading - usual) > max_jump

            last_change = row if latest != previous else last_change
            if abs(latest - previous) <= flicker:
                rises, falls = rises + (latest > previous), falls + (latest < previous)
            else:
                last_move, rises, falls = row, 0, 0
            # A slow ramp also moves in small steps, but does not keep turning back.
            is_frozen = now - time[last_change] > frozen_after or (
                now - time[last_move] > frozen_after
                and abs(latest - held[last_move, tag]) <= 2 * flicker
                and abs(rises - falls) <= 1 + MAX_FLICKER_IMBALANCE * (rises + falls)
            )
            # A valve may rest at its limit, and a flow at zero.
            is_frozen = is_frozen and is_present and reading != low and reading != high and reading != 0

            last_valid = row if is_present and not (is_spike or is_frozen) else last_valid
            age = now - time[last_valid] if last_valid >= 0 else np.inf
            lost[row, tag] = is_lost = not age <= max_hold
            counts[row, 0] += is_lost
            values[row, tag] = min(
                max(typical if is_lost else raw[last_valid, tag], low - clip_margin), high + clip_margin
            )
            fault = MISSING if is_lost or age > overdue_after else VALID
            faults[row, tag] = codes[FROZEN if is_frozen else SPIKING if is_spike else fault]
            states[tag, 0], states[tag, 1], states[tag, 2] = last_reading, last_valid, last_change
            states[tag, 3], states[tag, 4], states[tag, 5] = last_move, rises, falls
    return values, faults, lost, held, counts
