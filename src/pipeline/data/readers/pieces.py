"""Parse a large text file piece by piece. In one call, pyarrow would take three times the memory of its table."""

import codecs
import mmap
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.arrays import Array

PIECE_BYTES = 2**24  # heuristic: enough for several threads, and little beside the table
CAPACITY_MARGIN = 1.2  # on the estimated row count; unused capacity is not resident

# Takes UTF-8 lines and whether they start the file. Given column names, it returns only those, and as text.
type PieceParser = Callable[[pa.Buffer, bool, list[str]], pa.Table]


def read_in_pieces(path: Path, encoding: str, parse_piece: PieceParser) -> pd.DataFrame:
    """Each column gets a type that fits all pieces. No cell may hold a line break."""
    builders: dict[str, _ColumnBuilder] = defaultdict(_ColumnBuilder)
    row_count = 0
    for index, (piece, progress) in enumerate(_iterate_pieces(path, encoding)):
        table = parse_piece(piece, index == 0, [])
        expected_count = int((row_count + len(table)) / progress * CAPACITY_MARGIN)
        for name, chunk in zip(table.column_names, table.columns, strict=True):
            builders[name].add_chunk(row_count, chunk, expected_count)
        row_count += len(table)
    if mixed := [name for name, builder in builders.items() if builder.has_mixed_types]:
        builders |= {name: _ColumnBuilder() for name in mixed}
        for index, (piece, _) in enumerate(_iterate_pieces(path, encoding)):
            for name, chunk in zip(mixed, parse_piece(piece, index == 0, mixed).columns, strict=True):
                builders[name].chunks.append((0, chunk))
    columns = {name: builders.pop(name).build_column(row_count) for name in list(builders)}
    pa.default_memory_pool().release_unused()
    return pd.DataFrame(columns, copy=False)


def _iterate_pieces(path: Path, encoding: str) -> Iterator[tuple[pa.Buffer, float]]:
    """Yield whole lines in UTF-8, with the share of the file that has been read."""
    decoder = None if codecs.lookup(encoding).name == "utf-8" else codecs.getincrementaldecoder(encoding)()
    size, rest = path.stat().st_size, b""
    with path.open("rb") as file:
        while file.tell() < size and (block := file.read(PIECE_BYTES)):
            is_last = file.tell() >= size
            block = rest + (decoder.decode(block, is_last).encode() if decoder else block)
            end = len(block) if is_last else block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            rest = block[end:]
            if end:
                yield pa.py_buffer(block)[:end], min(file.tell() / size, 1)


@dataclass
class _ColumnBuilder:
    """Floats go straight to their final array. Chunks of other types are kept, each with its first row."""

    floats: Array | None = None
    chunks: list[tuple[int, pa.ChunkedArray]] = field(default_factory=list)

    @property
    def types(self) -> set[pa.DataType]:
        return {chunk.type for _, chunk in self.chunks} - {pa.null()}

    @property
    def has_mixed_types(self) -> bool:
        return len(self.types) > 1 if self.floats is None else bool(self.types - {pa.int64()})

    def add_chunk(self, start: int, chunk: pa.ChunkedArray, expected_count: int) -> None:
        if chunk.type == pa.float64():
            self._write_floats(start, chunk, expected_count)
        else:
            self.chunks.append((start, chunk))

    def build_column(self, row_count: int) -> Array | pd.Series:
        if self.floats is None:
            dtype = next(iter(self.types), pa.null())
            return pa.chunked_array(
                [part for _, each in self.chunks for part in each.cast(dtype).chunks], dtype
            ).to_pandas()
        for start, chunk in self.chunks:
            self._write_floats(start, chunk.cast(pa.float64(), safe=False), row_count)
        return self.floats[:row_count]

    def _write_floats(self, start: int, chunk: pa.ChunkedArray, expected_count: int) -> None:
        if self.floats is None or len(self.floats) < start + len(chunk):
            written = np.empty(0) if self.floats is None else self.floats
            # An anonymous map returns its pages when it is freed, which the heap may not.
            self.floats = np.frombuffer(mmap.mmap(-1, 8 * expected_count))
            self.floats[: len(written)] = written
        for part in chunk.chunks:
            self.floats[start : (start := start + len(part))] = part.to_numpy(zero_copy_only=False)
