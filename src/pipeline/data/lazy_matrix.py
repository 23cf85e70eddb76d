"""A matrix of readings that is selected and joined without copying, and read only when it is converted to an array."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pipeline.arrays import Array

type Indices = range | Array  # a range takes no memory, and selects a view
MAX_COPIED_CELLS = 2**20  # heuristic: up to here, copying a DataFrame is faster than taking its columns one by one


class ColumnSource(Protocol):
    def iterate_columns(self, rows: Indices, columns: Array) -> Iterable[Array]: ...

    def identify_values(self, rows: Indices, columns: Array) -> Iterable[Any]:
        """Yield buffers that differ whenever the selected values do."""


@dataclass
class MemoryColumns:
    columns: Sequence[Array] | Array

    def iterate_columns(self, rows: Indices, columns: Array) -> Iterable[Array]:
        selection = to_selection(rows)
        return (self.columns[column][selection] for column in columns.tolist())

    def identify_values(self, rows: Indices, columns: Array) -> Iterable[Any]:
        return map(np.ascontiguousarray, self.iterate_columns(rows, columns))


@dataclass
class Tile:
    """Maps cells of `source` to the `rows` and `columns` of a matrix. `rows` is strictly increasing and not empty."""

    source: ColumnSource
    source_rows: Indices
    source_columns: Array
    rows: Indices
    columns: Array
    is_overlay: bool = False  # whether a NaN keeps the value of an earlier tile

    def take_rows(self, positions: Indices, rows: Indices, is_overlay: bool = False) -> Tile:
        """Return the tile of its own rows at `positions`, mapped to `rows`."""
        source_rows = take_indices(self.source_rows, positions)
        return Tile(self.source, source_rows, self.source_columns, rows, self.columns, self.is_overlay or is_overlay)


@dataclass
class LazyMatrix:
    """Tiles that are applied in order to a matrix of NaN. `matrix[rows]` is lazy too, and `np.asarray` reads it.

    Example:
        >>> first = LazyMatrix.from_array(np.array([[1.0, 2.0], [3.0, 4.0]]))
        >>> later = LazyMatrix.from_array(np.array([[np.nan, 5.0]]))
        >>> tiles = first.tiles + later.move_tiles(range(1, 2), np.arange(2), is_overlay=True)
        >>> np.asarray(LazyMatrix((2, 2), tiles)[1:]).tolist()
        [[3.0, 5.0]]
    """

    shape: tuple[int, int]
    tiles: list[Tile]

    @classmethod
    def from_source(cls, source: ColumnSource, row_count: int, column_count: int) -> LazyMatrix:
        rows, columns = range(row_count), np.arange(column_count)
        return cls((row_count, column_count), [Tile(source, rows, columns, rows, columns)] if row_count else [])

    @classmethod
    def from_array(cls, values: Array) -> LazyMatrix:
        return cls.from_source(MemoryColumns(values.T), *values.shape)

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> LazyMatrix:
        if table.size <= MAX_COPIED_CELLS:
            return cls.from_array(table.to_numpy(float))
        return cls.from_source(MemoryColumns([column.to_numpy(float) for _, column in table.items()]), *table.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        transposed = np.full(self.shape[::-1], np.nan)
        for tile in self.tiles:
            rows, columns = to_selection(tile.rows), tile.source.iterate_columns(tile.source_rows, tile.source_columns)
            for index, values in zip(tile.columns.tolist(), columns, strict=True):
                column = transposed[index]
                column[rows] = np.where(np.isnan(values), column[rows], values) if tile.is_overlay else values
        return transposed.T

    def __getitem__(self, index: Array | slice) -> LazyMatrix:
        """Select rows by a slice, a mask, or indices in any order."""
        if isinstance(index, slice):
            rows = range(len(self))[index]
            selected = rows if rows.step == 1 else to_array(rows)
        else:
            selected = compact_indices(
                np.flatnonzero(index) if index.dtype == bool else _wrap_indices(index, len(self))
            )
        tiles = self._slice_tiles(selected) if isinstance(selected, range) else self._gather_tiles(selected)
        return LazyMatrix((len(selected), self.shape[1]), list(tiles))

    def select_columns(self, columns: Sequence[int]) -> LazyMatrix:
        """`columns` has no duplicates."""
        targets, tiles = np.full(self.shape[1], -1), []
        targets[list(columns)] = np.arange(len(columns))
        for tile in self.tiles:
            if (is_kept := (moved := targets[tile.columns]) >= 0).any():
                kept = tile.source_columns[is_kept]
                tiles.append(Tile(tile.source, tile.source_rows, kept, tile.rows, moved[is_kept], tile.is_overlay))
        return LazyMatrix((len(self), len(columns)), tiles)

    def read_column(self, index: int) -> Array:
        return np.asarray(self.select_columns([index]))[:, 0]

    def move_tiles(self, rows: Indices, columns: Array, is_overlay: bool = False) -> list[Tile]:
        """Return the tiles that put this matrix at the strictly increasing `rows`, and the `columns`, of another."""
        return [
            Tile(
                tile.source,
                tile.source_rows,
                tile.source_columns,
                take_indices(rows, tile.rows),
                columns[tile.columns],
                tile.is_overlay or is_overlay,
            )
            for tile in self.tiles
        ]

    def compute_fingerprint(self) -> str:
        """Equal fingerprints imply equal values. Sources on disk are not read."""
        checksum = hashlib.sha256(repr(self.shape).encode())
        for tile in self.tiles:
            checksum.update(repr((len(tile.rows), len(tile.columns), tile.is_overlay)).encode())
            identity = tile.source.identify_values(tile.source_rows, tile.source_columns)
            for buffer in (encode_indices(tile.rows), tile.columns.tobytes()):
                checksum.update(buffer)
            for buffer in identity:
                checksum.update(buffer)
        return checksum.hexdigest()

    @cached_property
    def _tile_bounds(self) -> Array:
        """The first rows and the last rows of the tiles."""
        return np.array([(tile.rows[0], tile.rows[-1]) for tile in self.tiles], int).reshape(-1, 2).T

    def _slice_tiles(self, selected: range) -> Iterator[Tile]:
        first_rows, last_rows = self._tile_bounds
        for index in np.flatnonzero((first_rows < selected.stop) & (last_rows >= selected.start)):
            tile = self.tiles[index]
            if positions := range(*_search_indices(tile.rows, np.array([selected.start, selected.stop])).tolist()):
                yield tile.take_rows(positions, _shift_indices(take_indices(tile.rows, positions), -selected.start))

    def _gather_tiles(self, selected: Array) -> Iterator[Tile]:
        order = np.argsort(selected, kind="stable")
        ordered, (first_rows, last_rows) = selected[order], self._tile_bounds
        starts, stops = np.searchsorted(ordered, first_rows), np.searchsorted(ordered, last_rows, "right")
        for index in np.flatnonzero(starts < stops):
            tile, rows = self.tiles[index], np.sort(order[starts[index] : stops[index]], kind="stable")
            positions = _search_indices(tile.rows, selected[rows])
            if (is_present := to_array(take_indices(tile.rows, positions)) == selected[rows]).any():
                yield tile.take_rows(compact_indices(positions[is_present]), compact_indices(rows[is_present]))


def compact_indices(indices: Array) -> Indices:
    """Return a range if `indices` are consecutive."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1 and (np.diff(indices) == 1).all():
        return range(int(indices[0]), int(indices[-1]) + 1)
    return indices


def to_array(indices: Indices) -> Array:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def to_selection(indices: Indices) -> Array | slice:
    return slice(indices.start, indices.stop) if isinstance(indices, range) else indices


def encode_indices(indices: Indices) -> bytes:
    return repr(indices).encode() if isinstance(indices, range) else indices.tobytes()


def take_indices(indices: Indices, positions: Indices) -> Indices:
    if isinstance(indices, range):
        return _shift_indices(positions, indices.start)
    return compact_indices(indices[to_selection(positions)])


def _wrap_indices(indices: Array, length: int) -> Array:
    return np.where(indices < 0, indices + length, indices)


def _shift_indices(indices: Indices, offset: int) -> Indices:
    return range(indices.start + offset, indices.stop + offset) if isinstance(indices, range) else indices + offset


def _search_indices(indices: Indices, values: Array) -> Array:
    if isinstance(indices, range):
        return np.minimum(np.maximum(values - indices.start, 0), len(indices))
    return np.searchsorted(indices, values)
