"""Which rows of a delivery count: not those that a later one replaces or withdraws, nor those dated in the future."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.clock import to_seconds, to_times
from pipeline.data.dataset import CHUNK_ROWS
from pipeline.data.lazy_matrix import LazyMatrix, compact_indices
from pipeline.data.process import to_row_times
from pipeline.data.readers.export import Export
from pipeline.settings import PrepareSettings

MAX_CLOCK_LEAD = 900.0  # seconds by which a sender's clock may be fast; a heuristic
MAX_UTC_OFFSET = 14 * 3600.0  # of any zone; it stands in for a plant's unknown one
MAX_GAP_ROWS = 5  # a heuristic: rows that are closer than this continue the data before them


def select_rows(export: Export, is_kept: Array) -> Export:
    return export if is_kept.all() else export.take_rows(is_kept)


def get_row_times(export: Export) -> Array:
    return to_seconds(to_row_times(export.keys["time"], export.layout))


def to_row_seconds(times: Array, settings: PrepareSettings) -> Array:
    """Return the time of the row that each of a sender's `times` belongs to."""
    if not (settings.process_files.averaged_over or settings.process_files.resample):
        return times
    return to_seconds(to_row_times(pd.Series(to_times(times, settings.timezone)), settings.process_files))


def drop_replaced_rows(old: Export, new: Export) -> Export:
    """Return what remains of `old` after `new` has overwritten its file.

    The rows before the first one that `new` repeats have only left the export's window, and stay. From there on `new`
    speaks for the file, so a row that it lacks was deleted. If it repeats under half of those, it is another export.
    """
    if old.layout.interval:
        return select_rows(old, np.zeros(len(old.keys), bool))
    if not (_has_key(old, "time") and _has_key(new, "time")):  # Lab results may have only a batch number.
        has_batches = "batch" in old.keys and "batch" in new.keys
        return select_rows(old, ~old.keys["batch"].isin(new.keys["batch"]).to_numpy()) if has_batches else old
    old_times, new_times = (to_seconds(export.keys["time"]) for export in (old, new))
    if not (is_repeated := np.isin(old_times, new_times)).any():
        return old
    is_edit = new_times.min() == old_times.min()
    is_covered = (old_times >= old_times[is_repeated].min()) & (is_edit | (old_times <= new_times.max()))
    if _has_key(old, "reported"):  # A lab's window may go by either time.
        reported = to_seconds(old.keys["reported"])
        is_covered &= reported >= reported[is_repeated].min()
    if 2 * is_repeated.sum() < is_covered.sum() and not (is_edit and np.isin(new_times, old_times).all()):
        return old
    return _blank_readings(old, is_covered, list(new.numbers.columns))


def keep_earlier_arrivals(old: Export, new: Export) -> Export:
    """A row that `new` only repeats from `old` is no new arrival, so it overrides no correction made meanwhile."""
    old_rows, new_rows = np.arange(len(old.keys)), np.arange(len(new.keys))
    if _has_key(old, "time") and _has_key(new, "time"):  # Only rows of a shared time need to be read.
        old_times, new_times = (to_seconds(export.keys["time"]) for export in (old, new))
        old_rows, new_rows = old_rows[np.isin(old_times, new_times)], new_rows[np.isin(new_times, old_times)]
    if not len(old_rows):
        return new
    earlier = pd.Series(old.keys["arrival"].to_numpy()[old_rows], _hash_rows(old, old_rows)).groupby(level=0).max()
    indices, arrivals = earlier.index.get_indexer(_hash_rows(new, new_rows)), new.keys["arrival"].to_numpy(copy=True)
    arrivals[new_rows[indices >= 0]] = earlier.to_numpy()[indices[indices >= 0]]
    return replace(new, keys=new.keys.assign(arrival=arrivals))


def drop_withdrawn_readings(export: Export, start: float, end: float, tags: list[str], arrival: int) -> Export:
    """Blank the readings of `tags`, or of all tags, from `start` to `end` that came before `arrival`."""
    time = get_row_times(export)
    is_withdrawn = (time >= start) & (time <= end) & (export.keys["arrival"].to_numpy() < arrival)
    return _blank_readings(export, is_withdrawn, tags or list(export.numbers.columns))


def get_clock_limit(utc_time: Array | float, zone: str | None) -> Array | float:
    """The latest time that the plant's clock can show at `utc_time`."""
    return utc_time + MAX_CLOCK_LEAD + (0 if zone else MAX_UTC_OFFSET)


def is_jump_into_future(first: float, limit: float, earlier_times: Array) -> bool:
    """Whether `first`, the earliest new time beyond `limit`, breaks with the rows that came before or with it.

    Data that runs past the limit without a gap, or lay beyond it already, keeps a clock of its own.
    """
    if not len(earlier_times) or earlier_times.max() > limit:
        return False
    recent = np.unique(earlier_times)[-1000:]
    return bool(first - recent[-1] > MAX_GAP_ROWS * (np.median(np.diff(recent)) if len(recent) > 1 else 0))


def find_future_rows(exports: list[Export], clocks: list[Array], zone: str | None) -> list[Array]:
    """Return, for each export, a mask of the rows that were dated in the future when they arrived.

    Parameters:
        clocks: For each export, when each row arrived, in UTC seconds.
    """
    times, limits = [to_seconds(each.keys["time"]) for each in exports], [get_clock_limit(c, zone) for c in clocks]
    masks = [time > limit for time, limit in zip(times, limits, strict=True)]
    for index in sorted(np.flatnonzero([mask.any() for mask in masks]), key=lambda each: clocks[each].min()):
        row = np.flatnonzero(masks[index])[np.argmin(times[index][masks[index]])]
        arrived = zip(times, clocks, masks, strict=True)
        earlier = np.concatenate([time[(clock <= clocks[index][row]) & ~mask] for time, clock, mask in arrived])
        masks[index] &= is_jump_into_future(times[index][row], np.asarray(limits[index])[row], earlier)
    return masks


def _hash_rows(export: Export, rows: Array) -> Array:
    def hash_chunk(chunk: Export) -> Array:
        keys = chunk.keys[[key for key in ("time", "reported", "batch") if key in chunk.keys]]
        numbers = chunk.load_numbers().sort_index(axis=1)
        table = pd.concat([keys.reset_index(drop=True), numbers.reset_index(drop=True)], axis=1, ignore_index=True)
        return pd.util.hash_pandas_object(table, index=False).to_numpy()

    return np.concatenate([hash_chunk(export.take_rows(chunk)) for chunk in _split_indices(rows)])


def _split_indices(rows: Array) -> list[Array]:
    return np.split(rows, range(CHUNK_ROWS, len(rows), CHUNK_ROWS))


def _has_key(export: Export, key: str) -> bool:
    return key in export.keys and bool(len(export.keys)) and bool(export.keys[key].notna().all())


def _blank_readings(export: Export, is_selected: Array, tags: list[str]) -> Export:
    """Selected rows that are left without a reading are dropped."""
    if not is_selected.any():
        return export
    if (is_blanked := export.numbers.columns.isin(tags)).all():
        return select_rows(export, ~is_selected)
    matrix, blanked, others = export.matrix, np.flatnonzero(is_blanked), np.flatnonzero(~is_blanked)
    untouched, is_kept = matrix.select_columns(others.tolist()), ~is_selected
    tiles = untouched.move_tiles(range(len(matrix)), others)
    tiles += (
        matrix[is_kept].select_columns(blanked.tolist()).move_tiles(compact_indices(np.flatnonzero(is_kept)), blanked)
    )
    for chunk in _split_indices(np.flatnonzero(is_selected)):
        is_kept[chunk] = ~np.isnan(np.asarray(untouched[chunk])).all(axis=1)
    result = replace(export, stored=LazyMatrix(matrix.shape, tiles))
    if export.stored is None:
        result = replace(export, numbers=result.load_numbers())
    return select_rows(result, is_kept)
