"""Join process exports into one table in time order."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.lazy_matrix import Indices, LazyMatrix, Tile, compact_indices, to_array
from pipeline.data.readers.export import Export, Source, format_names, read_export
from pipeline.data.readers.invariants import check_conflicts
from pipeline.data.readers.pivot import check_table_fill, check_table_size, round_to_interval_end
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.settings import FileLayout, PrepareSettings


def read_process(sources: Sequence[Source], settings: PrepareSettings) -> list[Export]:
    """Read the sensor's columns from each source, and rename aliases to their tags."""
    columns = [*settings.columns, *settings.aliases, *([settings.target] if settings.lab_in_process else [])]
    reported = {"reported": settings.reported} if settings.reported and settings.lab_in_process else {}
    layout, zone = settings.process_files, settings.timezone
    exports = [
        read_export(source, layout, zone, settings.batch, reported, columns, grade=settings.grade) for source in sources
    ]
    for export in exports:
        apply_aliases(export, settings.aliases)
        if settings.batch and "batch" not in export.keys:
            raise InputError(f"{export.name} has no batch column {settings.batch!r}. Add it, or correct `batch`.")
        require_zone(export, zone)
    return exports


def apply_aliases(export: Export, aliases: dict[str, str]) -> None:
    for alias, tag in aliases.items():
        if alias in export.numbers:
            renamed = export.numbers.pop(alias).to_numpy()
            current = export.numbers[tag].to_numpy() if tag in export.numbers else renamed
            export.numbers[tag] = np.where(np.isnan(current), renamed, current)


def require_zone(export: Export, zone: str | None) -> None:
    if zone is None and any(isinstance(dtype, pd.DatetimeTZDtype) for dtype in export.keys.dtypes):
        raise InputError(
            f"{export.name} has times with an offset from UTC, and the sensor's times have none. "
            "Set the plant's `timezone` (--timezone), such as Europe/Berlin."
        )


@dataclass
class JoinedReadings:
    matrix: LazyMatrix
    tags: list[str]  # the columns of `matrix`
    keys: pd.DataFrame  # indexed by time


def join_process(exports: Sequence[Export]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the numbers and the keys of `join_readings`, both indexed by time."""
    joined = join_readings(exports)
    return pd.DataFrame(load_matrix(joined.matrix, exports), joined.keys.index, joined.tags, copy=False), joined.keys


def join_readings(exports: Sequence[Export]) -> JoinedReadings:
    """Join `exports` in time order, without reading or copying their numbers.

    Where exports overlap, the reading with the later `arrival` key wins, and otherwise that of the later export.
    """
    used = [export for export in exports if len(export.keys)] or exports
    key_tables: list[pd.DataFrame] = []
    for export in used:
        time = _build_time_index(export, key_tables[-1].index.max() if key_tables and export.layout.interval else None)
        names = [key for key in export.keys.columns.tolist() if key not in ("time", "posted")]
        key_tables.append(pd.DataFrame({key: export.keys[key].array for key in names}, time, copy=False))
    keys = pd.concat(key_tables) if len(key_tables) > 1 else key_tables[0]
    file_names = format_names([export.name for export in exports])
    rows: Indices = range(len(keys))
    layers = None
    if not (keys.index.is_monotonic_increasing and keys.index.is_unique):
        rows, layers, keys = _merge_keys(keys)
    matrix, tags = _overlay_readings(used, rows, layers, len(keys))
    cell_count = sum(len(export.keys) * len(export.numbers.columns) for export in used)
    check_table_fill(file_names, len(tags), len(keys), cell_count)
    if "batch" in keys:
        matrix, keys = matrix[keys["batch"].notna().to_numpy()], keys[keys["batch"].notna()]
        _check_batches_contiguous(keys["batch"])
    if 0 in matrix.shape:
        raise InputError(
            f"{file_names}: no rows with readings of the sensor's tags. {' '.join(exports[0].notes)}".strip()
        )
    return JoinedReadings(matrix, tags, keys)


def load_matrix(matrix: LazyMatrix, exports: Sequence[Export]) -> Array:
    """Raise `InputError`, naming `exports`, if `matrix` does not fit in the free memory."""
    check_table_size(format_names([export.name for export in exports]), *matrix.shape[::-1], copy_count=1)
    return np.asarray(matrix)


def _merge_keys(keys: pd.DataFrame) -> tuple[Array, Array, pd.DataFrame]:
    """Return each row's index in the join, the number of earlier arrivals for its time, and the keys of the join."""
    if "batch" in keys and keys.index.has_duplicates:
        _check_batch_overlap(keys["batch"])
    times = keys.index.asi8
    order = np.lexsort([keys["arrival"].to_numpy(), times] if "arrival" in keys else [times])
    is_first = np.append(True, np.diff(times[order]) > 0)
    rows, layers = np.empty(len(keys), int), np.empty(len(keys), int)
    rows[order] = np.cumsum(is_first) - 1
    layers[order] = np.arange(len(keys)) - np.flatnonzero(is_first)[rows[order]]
    return rows, layers, keys.iloc[order].groupby(level=0).last()


def _overlay_readings(
    exports: Sequence[Export], rows: Indices, layers: Array | None, row_count: int
) -> tuple[LazyMatrix, list[str]]:
    """`rows` and `layers` have the rows of `exports` end to end. Without `layers`, no two rows share a time."""
    indices: dict[str, int] = {}
    tiles: dict[int, list[Tile]] = {0: []}
    start = 0
    for export in exports:
        columns = np.array([indices.setdefault(tag, len(indices)) for tag in export.numbers.columns.tolist()], int)
        matrix, own = export.matrix, slice(start, start := start + len(export.keys))
        if layers is None:
            tiles[0] += matrix.move_tiles(rows[own], columns)
            continue
        own_rows, own_layers = to_array(rows[own]), layers[own]
        order = np.lexsort([own_rows, own_layers])
        for group in np.split(order, np.flatnonzero(np.diff(own_layers[order])) + 1):
            layer, targets = int(own_layers[group[0]]), compact_indices(own_rows[group])
            tiles.setdefault(layer, []).extend(matrix[group].move_tiles(targets, columns, is_overlay=layer > 0))
    ordered = [tile for layer in sorted(tiles) for tile in tiles[layer]]
    return LazyMatrix((row_count, len(indices)), ordered), list(indices)


def require_columns(name: str, available: Sequence[str], required: Sequence[str], advice: str) -> None:
    """Raise `InputError`, ending in `advice`, if the source `name` lacks one of the `required` columns."""
    present = set(available)
    if missing := [column for column in required if column not in present]:
        matches = difflib.get_close_matches(missing[0], list(available), 1) if len(missing) == 1 else []
        listing = format_names(available) or "none of the columns needed"
        hint = f"Did you mean {matches[0]!r}?" if matches else f"It has {listing}."
        raise InputError(f"{name} has no numbers under {format_names(missing)}. {hint} {advice}")


def _build_time_index(export: Export, previous_end: pd.Timestamp | None) -> pd.DatetimeIndex:
    """Return the row times after `interval`, `averaged_over` and `resample`. Resampling sorts `export` in place."""
    if "time" not in export.keys:
        raise InputError(
            f"{export.name} has no column of dates and times. Name it with `time` (--time) or, "
            "if the rows only have an order, give the time between them with `interval` (--interval)."
        )
    time, layout = export.keys["time"], export.layout
    if layout.interval and previous_end is not None:
        time = time - time.min() + previous_end + pd.Timedelta(seconds=parse_duration(layout.interval))
    if not time.is_unique and "posted" not in export.keys:  # A time that is posted again is a correction.
        _check_duplicate_times(export)
    if layout.resample:
        order = np.argsort(time.to_numpy(), kind="stable")
        ordered, time = export.take_rows(order), time.iloc[order]
        export.numbers, export.stored, export.keys = ordered.numbers, ordered.stored, ordered.keys
    return pd.DatetimeIndex(to_row_times(time, layout), name="time").as_unit("us")


def to_row_times(time: pd.Series, layout: FileLayout) -> pd.Series:
    """Return the time of the row that each timestamp belongs to, after `averaged_over` and `resample`."""
    if layout.averaged_over:
        time = time + pd.Timedelta(seconds=parse_duration(layout.averaged_over))
    return round_to_interval_end(time, layout.resample) if layout.resample else time


def _check_duplicate_times(export: Export) -> None:
    """Reject conflicting readings at one time if they point to a clock change or to coarse timestamps."""
    time = export.keys["time"]
    is_duplicate = time.duplicated(keep=False).to_numpy()
    numbers = export.take_rows(is_duplicate).load_numbers()
    has_conflict = numbers.groupby(time.array[is_duplicate]).nunique().max(axis=1) > 1
    if "batch" in export.keys:
        _check_batch_overlap(export.keys["batch"].set_axis(time))
    conflicts = pd.DatetimeIndex(has_conflict.index[has_conflict])
    check_conflicts(export.name, time[is_duplicate], conflicts, len(conflicts) / time.nunique())
    export.notes.append(f"{time.duplicated().sum():,} rows repeat a time; the last reading of each was kept")


def _check_batch_overlap(batch: pd.Series) -> None:
    counts = batch.groupby(level=0).nunique()
    # One batch may end at the moment that the next begins.
    if (counts > 1).sum() >= batch.nunique() or counts.max() > 2:
        raise InputError(
            f"Several batches have rows at {counts.idxmax()}. If each batch restarts its clock, give `interval` "
            "(--interval); if they ran side by side, make one sensor for each unit."
        )


def _check_batches_contiguous(batch: pd.Series) -> None:
    starts = batch[batch != batch.shift()]
    if len(restarts := starts[starts.duplicated()]):
        raise InputError(
            f"Batch {restarts.iloc[0]!r} comes back at {restarts.index[0]}, after another batch. "
            "Give each run its own number; if batches ran side by side, make one sensor for each unit."
        )
