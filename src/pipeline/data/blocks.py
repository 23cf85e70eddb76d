"""Store a matrix of readings as files that each hold a block of rows, and are named after a digest of their content.

New rows change only the last block, and a reader takes only the rows and columns that it needs. The files are read
and not mapped, since mapped pages stay resident, and Windows cannot delete a mapped file.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pipeline.arrays import Array
from pipeline.data.dataset import Dataset
from pipeline.data.lazy_matrix import Indices, LazyMatrix, Tile, encode_indices
from pipeline.data.memo import Memo
from pipeline.errors import InputError
from pipeline.serialization import Serializable

BLOCK_ROWS = 2**14  # heuristic: 26 MB at 200 tags, and long enough for one column to be worth a system call
DTYPE = np.dtype("<f8")


@dataclass
class BlockFile:
    """The raw values of one block, column after column."""

    path: Path
    row_count: int

    def iterate_columns(self, rows: Indices, columns: Array) -> Iterator[Array]:
        start, stop = (rows.start, rows.stop) if isinstance(rows, range) else (int(rows.min()), int(rows.max()) + 1)
        selection = slice(None) if isinstance(rows, range) else rows - start
        with self.path.open("rb") as file:
            for column in columns.tolist():
                file.seek(DTYPE.itemsize * (column * self.row_count + start))
                if file.readinto((values := np.empty(stop - start, DTYPE)).data) < values.nbytes:
                    raise InputError(f"{self.path} is truncated. Delete it, and run `labnow train`.")
                yield values[selection]

    def identify_values(self, rows: Indices, columns: Array) -> Iterable[Any]:
        return f"{self.path.name} {self.row_count}".encode(), encode_indices(rows), columns.tobytes()


@dataclass
class BlockIndex(Serializable):
    """The files of one matrix, in order of their rows."""

    names: list[str]
    row_counts: list[int]
    column_count: int

    def open_matrix(self, directory: Path) -> LazyMatrix:
        columns, tiles, start = np.arange(self.column_count), [], 0
        for name, count in zip(self.names, self.row_counts, strict=True):
            rows = range(start, start := start + count)
            tiles.append(Tile(BlockFile(directory / name, count), range(count), columns, rows, columns))
        return LazyMatrix((start, self.column_count), tiles)

    def list_signatures(self, directory: Path) -> list[list[int]]:
        """They change if a file is edited, truncated or deleted."""
        return [_get_signature(directory / name) for name in self.names]


@dataclass
class StoredDataset(Serializable):
    dataset: Dataset  # whose `rows.values` has no columns
    blocks: BlockIndex
    format: int = 2  # Format 1 was a `Dataset` with its values.


@dataclass
class BlockWriter:
    """Writes the blocks that `directory` lacks.

    Parameters:
        open_file: Opens a path for an atomic write.
        memo: Has each block's file by the fingerprint of its rows, so that an unchanged block is not even read.
    """

    directory: Path
    open_file: Callable[[Path], AbstractContextManager[BinaryIO]]
    memo: Memo = field(default_factory=Memo)

    def write_matrix(self, matrix: LazyMatrix) -> BlockIndex:
        blocks = [matrix[start : start + BLOCK_ROWS] for start in range(0, len(matrix), BLOCK_ROWS)]
        return BlockIndex(list(map(self._write_block, blocks)), list(map(len, blocks)), matrix.shape[1])

    def _write_block(self, block: LazyMatrix) -> str:
        name, *signature = self.memo.get_value(key := f"block {block.compute_fingerprint()}") or [""]
        if name and signature == _get_signature(self.directory / name):
            return name
        values = np.asarray(block).T.astype(DTYPE, copy=False)
        values[np.isnan(values)] = np.nan  # NaN has several bit patterns.
        path = self.directory / f"{hashlib.sha256(values.data).hexdigest()[:32]}.f8"
        if not (path.exists() and path.read_bytes() == values.tobytes()):
            with self.open_file(path) as file:
                file.write(values.data)
        self.memo.current[key] = [path.name, *_get_signature(path)]
        return path.name


def _get_signature(path: Path) -> list[int]:
    """The size and the modification time, or an empty list for a missing file."""
    try:
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    except FileNotFoundError:
        return []
