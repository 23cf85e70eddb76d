"""A plant's data as arrays. Times are seconds since 1970."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pipeline.arrays import Array
from pipeline.data.lazy_matrix import LazyMatrix
from pipeline.serialization import Serializable

UNDATED = 1  # a result whose reported time is unknown: it is trained on, but never fed back
CONFIRMED = 2  # a result that a person has declared real, however far it jumps
CHUNK_ROWS = 2**14  # read at a time, which bounds the memory
MIN_HISTORY = 365 * 86400.0  # seconds; with fewer than all seasons, the usual range of a tag would be too narrow
MAX_LOADED_CELLS = 2**23  # heuristic: 67 MB, which is little beside the imports, and is quicker to use in memory


@dataclass
class ArrayTable(Serializable):
    """A table whose columns are arrays, or dicts of arrays, of equal length."""

    time: Array

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, index: Array | slice) -> Self:
        return replace(self, **{name: _index_column(value, index) for name, value in self._get_columns().items()})

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        if len(tables) == 1:
            return tables[0]
        names = tables[0]._get_columns()
        return replace(tables[0], **{name: _join_columns([getattr(table, name) for table in tables]) for name in names})

    def _get_columns(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: value for name, value in values.items() if isinstance(value, (np.ndarray, dict))}


def _index_column(column: Any, index: Array | slice) -> Any:
    return {key: item[index] for key, item in column.items()} if isinstance(column, dict) else column[index]


def _join_columns(columns: list[Any]) -> Any:
    if isinstance(columns[0], dict):
        return {key: np.concatenate([column[key] for column in columns]) for key in columns[0]}
    return np.concatenate(columns)


@dataclass
class ProcessRows(ArrayTable):
    """Process rows in time order, with a column of `values` per tag. `batch` is "" in a continuous plant."""

    values: Array
    batch: Array
    tags: list[str]
    grade: Array | None = None  # for a sensor with a grade column

    def select_tags(self, tags: list[str]) -> ProcessRows:
        if tags == self.tags:
            return self
        return replace(self, values=self.values[:, [self.tags.index(tag) for tag in tags]], tags=tags)

    @property
    def matrix(self) -> LazyMatrix:
        return LazyMatrix.from_array(self.values)

    def read_tag(self, tag: str) -> Array:
        return self.values[:, self.tags.index(tag)]

    def iterate_chunks(self) -> Iterator[Self]:
        return (self[start : start + CHUNK_ROWS] for start in range(0, max(len(self), 1), CHUNK_ROWS))

    def slice_time(self, start: float, end: float) -> ProcessRows:
        """Return the rows from `start` to `end`, both included."""
        return self[self.find_period(start, end)]

    def slice_history(self, end: float, window: float) -> ProcessRows:
        """Return the rows up to `end` that show what is usual for a model with that `window`; for zero, all."""
        rows = self.slice_time(-np.inf, end)
        return rows.slice_time(rows.time[-1] - max(window, MIN_HISTORY), end) if window and len(rows) else rows

    def find_period(self, start: float, end: float) -> slice:
        return slice(np.searchsorted(self.time, start), np.searchsorted(self.time, end, "right"))

    def merge_rows(self, later: ProcessRows) -> ProcessRows:
        """Return the rows of both. A reading of `later` replaces one for the same time, and a NaN does not."""
        indices = np.searchsorted(self.time, later.time)
        exists = np.append(self.time, np.nan)[indices] == later.time
        joined = ProcessRows.concatenate([later, self])
        joined.values[np.flatnonzero(exists)] = np.where(
            np.isnan(later.values[exists]), self.values[indices[exists]], later.values[exists]
        )
        return joined[np.unique(joined.time, return_index=True)[1]]

    def count_equal_rows(self, other: ProcessRows) -> int:
        """Return the length of the common prefix."""
        own, theirs = self[: len(other)], other[: len(self)]
        is_equal = ((own.values == theirs.values) | (np.isnan(own.values) & np.isnan(theirs.values))).all(axis=1)
        is_equal &= (own.time == theirs.time) & (own.batch == theirs.batch) & (own.grade == theirs.grade)
        return int(np.argmin(np.append(is_equal, False)))

    @property
    def step(self) -> float:
        """The median time between rows, in seconds."""
        return float(np.median(np.diff(self.time))) if len(self) > 1 else 1.0


class LazyRows(ProcessRows):
    """Rows whose readings are read when `values` is first used, so select rows and tags before that."""

    def __init__(
        self, time: Array, values: Array | LazyMatrix, batch: Array, tags: list[str], grade: Array | None = None
    ) -> None:
        self.time, self.readings, self.batch, self.tags, self.grade = time, values, batch, tags, grade

    @property
    def values(self) -> Array:  # type: ignore[override]
        self.readings = np.asarray(self.readings)
        return self.readings

    @property
    def matrix(self) -> LazyMatrix:
        return self.readings if isinstance(self.readings, LazyMatrix) else super().matrix

    def __getitem__(self, index: Array | slice) -> Self:
        grade = None if self.grade is None else self.grade[index]
        return type(self)(self.time[index], self.readings[index], self.batch[index], self.tags, grade)

    def select_tags(self, tags: list[str]) -> ProcessRows:
        """Even for the same `tags` it returns a new object, so that this one never holds what the other reads."""
        matrix = self.matrix.select_columns(list(map(self.tags.index, tags)))
        return LazyRows(self.time, matrix, self.batch, tags, self.grade)

    def read_tag(self, tag: str) -> Array:
        return self.matrix.read_column(self.tags.index(tag))

    def to_stored(self) -> ProcessRows:
        return ProcessRows(self.time, self.values, self.batch, self.tags, self.grade)


def should_load_lazily(matrix: LazyMatrix) -> bool:
    return matrix.shape[0] * matrix.shape[1] > MAX_LOADED_CELLS


@dataclass
class LabResults(ArrayTable):
    """Lab results in order of `reported`, the time at which each became known.

    `time` is the process time that a result describes. A later entry with the same `time` corrects the earlier one,
    or withdraws it if its value is NaN.
    """

    value: Array
    reported: Array
    batch: Array
    flags: Array = field(default_factory=lambda: np.zeros(0, np.int8))  # the sum of `UNDATED` and `CONFIRMED`

    def __post_init__(self) -> None:
        if len(self.flags) != len(self):
            self.flags = np.zeros(len(self), np.int8)

    @classmethod
    def create_empty(cls) -> LabResults:
        return cls(np.empty(0), np.empty(0), np.empty(0), np.empty(0, "U1"))

    def drop_superseded(self) -> LabResults:
        """Drop the values that were later corrected or withdrawn."""
        last = len(self) - 1 - np.unique(self.time[::-1], return_index=True)[1]
        kept = self[np.sort(last)]
        return kept[np.isfinite(kept.value)]


@dataclass
class StopRule(Serializable):
    """The plant runs while `tag` is over `above` and under `below`, from `settle` seconds after a stop."""

    tag: str
    above: float | None
    below: float | None
    settle: float

    def find_stopped_rows(self, time: Array, reading: Array) -> Array:
        """Return a mask of the rows where the plant is stopped or settling. A NaN reading counts as running."""
        is_stopped = np.zeros(len(time), bool)
        if self.above is not None:
            is_stopped |= reading <= self.above
        if self.below is not None:
            is_stopped |= reading >= self.below
        return time - np.maximum.accumulate(np.where(is_stopped, time, -np.inf)) <= self.settle


@dataclass
class Dataset(Serializable):
    """The process rows and lab results of one sensor: the only data that the stages after `prepare` read."""

    rows: ProcessRows
    results: LabResults
    input_tags: list[str]  # the tags that may feed a model; the rows may also hold the stop rule's tag
    feedback: bool  # whether the reported times are known, so that results can be fed back
    stop_rule: StopRule | None
    specimens: LabResults | None = None  # the individual values, if each result summarizes many
    label_noise: float | None = None
    tag_delays: dict[str, float] = field(default_factory=dict)  # seconds until a tag's stored reading was known
    computed_tags: dict[str, str] = field(default_factory=dict)  # each one's expression

    def truncate_at(self, cutoff: float) -> Dataset:
        """Return the data that was known at `cutoff`. Its serialized bytes do not depend on later data."""
        rows, results = self.rows.slice_time(-np.inf, cutoff), self.results[self.results.reported <= cutoff]
        # Rebuild the labels, because a longer one after the cutoff widens the string dtype.
        rows.batch, results.batch = _narrow_labels(rows.batch), _narrow_labels(results.batch)
        rows.grade = None if rows.grade is None else _narrow_labels(rows.grade)
        return replace(self, rows=rows, results=results, specimens=None, label_noise=None)


def _narrow_labels(labels: Array) -> Array:
    labels = np.asarray(labels, str)
    return labels.astype(f"U{np.strings.str_len(labels).max(initial=1)}")


def align_results(rows: ProcessRows, results: LabResults, tolerance: float) -> Array:
    """Return, for each result, the index of the last row at or before its time.

    The index is -1 if that row is more than `tolerance` seconds older, or belongs to another batch.
    """
    if not len(rows):
        return np.full(len(results), -1)
    row_index = np.searchsorted(rows.time, results.time, "right") - 1
    is_near = (row_index >= 0) & (results.time - rows.time[row_index] <= tolerance)
    return np.where(is_near & ((results.batch == "") | (results.batch == rows.batch[row_index])), row_index, -1)
