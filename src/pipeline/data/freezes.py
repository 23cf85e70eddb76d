"""Periods of frozen feedback. Their lab results are kept, but neither feedback nor training uses them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.arrays import Array

POSTED_PREFIX = "posted "  # of the `file` of lab entries that came through the API


@dataclass
class FreezePeriod:
    """Times are on the plant's clock, and arrivals in microseconds on this machine's."""

    start: float
    last_sampled: float  # of the results that were known at `start`
    start_arrival: float
    end: float = math.inf
    end_arrival: float = math.inf


def find_frozen_entries(entries: pd.DataFrame, periods: Sequence[FreezePeriod]) -> Array:
    """Return a mask of the lab values that were reported, or first arrived, in one of `periods`.

    A file's arrival counts only for samples after `last_sampled`, since an export may repeat the whole history.
    A withdrawal is never frozen.
    """
    is_frozen = np.zeros(len(entries), bool)
    if not periods or entries.empty:
        return is_frozen
    time, value, reported, arrival = (entries[key].to_numpy(float) for key in ("time", "value", "reported", "arrival"))
    is_posted = entries["file"].str.startswith(POSTED_PREFIX).to_numpy(bool)
    for period in periods:
        is_new = time > period.last_sampled
        is_frozen |= (reported < period.end) & (is_new | (reported > period.start))
        is_frozen |= (arrival > period.start_arrival) & (arrival < period.end_arrival) & (is_new | is_posted)
    return is_frozen & ~np.isnan(value)
