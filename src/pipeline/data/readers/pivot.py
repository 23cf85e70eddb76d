"""Turn a list of readings into a table with a column for each tag."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.readers.invariants import check_long_conflicts
from pipeline.data.readers.limits import require_memory
from pipeline.data.readers.sheet import Sheet
from pipeline.durations import parse_duration
from pipeline.errors import InputError

MAX_CELLS = 1_000_000_000  # 8 GB of float64
# Heuristics: a table of over 1 GB in which under 2% of the cells have a reading has no common clock.
MAX_SPARSE_CELLS, MIN_FILLED_SHARE = 2**27, 0.02
SIZE_ADVICE = "Set `resample` (--resample), such as 1min, or export fewer tags."


def pivot_readings(
    sheet: Sheet, keys: pd.DataFrame, tag_codes: Array, tags: Sequence[str], values: Array, is_lab: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the numbers and their keys. Of several readings of a tag in one row, the last is kept."""
    has_times = "time" in keys and not is_lab
    readings = {"tag": tag_codes, "time": keys.get("time"), "value": values}
    if resample := sheet.layout.resample if has_times else None:
        check_long_conflicts(sheet, pd.DataFrame(readings))
        order = np.argsort(pd.DatetimeIndex(keys["time"]).asi8, kind="stable")
        keys, tag_codes, values = keys.iloc[order], tag_codes[order], values[order]
        keys = keys.assign(time=round_to_interval_end(keys["time"], resample))
    # Lab rows stay apart, since two values of one sample are repeats and not overwrites.
    if is_lab or keys.columns.empty:
        row, row_count = np.arange(len(keys)), len(keys)
    else:
        row = _number_rows(keys)
        row_count = int(row.max(initial=-1)) + 1
    check_table_fill(sheet.name, len(tags), row_count, len(values))
    check_table_size(sheet.name, len(tags), row_count, copy_count=2)  # Joining the files may copy the table once.
    first = np.empty(row_count, int)
    first[row[::-1]] = np.arange(len(row) - 1, -1, -1)
    cell = row
    cell += np.multiply(tag_codes, row_count, dtype=np.int64)
    if (is_empty := np.isnan(values)).any():
        cell, values = cell[~is_empty], values[~is_empty]
    table = np.full((len(tags), row_count), np.nan)
    table.reshape(-1)[cell] = values
    if has_times and not resample and table.size - np.count_nonzero(np.isnan(table)) < len(values):
        check_long_conflicts(sheet, pd.DataFrame(readings))
    keys = keys.iloc[first]
    return pd.DataFrame(table.T, keys.index, list(tags), copy=False), keys


def _number_rows(keys: pd.DataFrame) -> Array:
    """Number the distinct rows of `keys` in order of appearance."""
    if list(keys) == ["time"]:
        return pd.factorize(pd.DatetimeIndex(keys["time"], copy=False).asi8)[0]
    return keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy(copy=True)


def check_table_fill(name: str, tag_count: int, row_count: int, reading_count: int) -> None:
    if reading_count < MIN_FILLED_SHARE * tag_count * row_count:
        _check_cell_count(name, tag_count, row_count, MAX_SPARSE_CELLS)


def check_table_size(name: str, tag_count: int, row_count: int, copy_count: int) -> None:
    """For a table that is to be held in memory."""
    _check_cell_count(name, tag_count, row_count, MAX_CELLS)
    require_memory(copy_count * 8 * tag_count * row_count, _describe_table(name, tag_count, row_count), SIZE_ADVICE)


def _check_cell_count(name: str, tag_count: int, row_count: int, limit: int) -> None:
    if tag_count * row_count > limit:
        subject = _describe_table(name, tag_count, row_count)
        raise InputError(f"{subject} is over the limit of {limit:,} cells. {SIZE_ADVICE}")


def _describe_table(name: str, tag_count: int, row_count: int) -> str:
    return f"{name}, with {tag_count:,} tags at {row_count:,} different times,"


def round_to_interval_end(times: pd.Series, interval: str) -> pd.Series:
    """Round `times` up to a multiple of `interval`, so that no row holds a later reading."""
    step = pd.Timedelta(seconds=parse_duration(interval))
    return times.dt.tz_convert("UTC").dt.ceil(step).dt.tz_convert(times.dt.tz) if times.dt.tz else times.dt.ceil(step)
