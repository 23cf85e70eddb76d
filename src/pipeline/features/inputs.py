"""The one path from process rows to learners' inputs, for training and predicting alike."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import MAX_LOST_SHARE, Cleaner, CleanRows
from pipeline.data.conditions import Condition
from pipeline.data.dataset import UNDATED, ArrayTable, LabResults, ProcessRows, align_results
from pipeline.features.monitor import Assessment, InputMonitor
from pipeline.serialization import Serializable

STAGE_VIEW = "stage"  # if present, its first column is negative unless the batch is at an early stage
LAB_VIEW = "lab"  # if present, it holds no tag, and its members predict from lab results alone
CHUNK_ROWS = 20_000  # rows processed at a time, which bounds the memory


class View(Serializable):
    """Computes a row's features from the cleaned rows up to it."""

    names: list[str]
    lookback: float = 0.0  # seconds of history that it reads
    warmup: float = 0.0  # seconds of history without which a row's status is `warming`

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        """Return the features of the rows of `clean` at `indices`, with a column for each of `names`."""
        raise NotImplementedError

    def get_column_groups(self) -> list[Array]:
        """Return arrays of column labels, such as the tag. Columns with one label share a prior on their relevance."""
        return []

    def get_tag_indices(self) -> Array | None:
        """Return the one tag with which each column rises, or -1 for none. None if not all columns are of that kind."""
        return None


class TagView(View):
    """The current values of the tags in `inputs`."""

    def __init__(self, tags: list[str], inputs: list[str]) -> None:
        self.columns = np.array([tags.index(tag) for tag in inputs])
        self.names = inputs

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        return clean.values[np.ix_(indices, self.columns)]

    def get_tag_indices(self) -> Array:
        return self.columns


class ColumnSelector(View):
    """Columns of earlier views, which are not computed again. Each keyword names a view and lists its columns."""

    def __init__(self, views: dict[str, View], **names: list[str]) -> None:
        self.columns = {view: np.array([views[view].names.index(name) for name in names[view]], int) for view in names}
        self.names = [name for view in names for name in names[view]]


@dataclass
class Inputs(ArrayTable):
    """The features of some rows, and what is wrong with each. `Assessment` describes the columns that it shares."""

    x: dict[str, Array]  # by view
    batch: Array
    grade: Array | None
    filled: Array  # whether any reading was replaced
    is_valid: Array  # whether its lab result may correct the predictions of rows with valid tags
    condition: Array
    tag_index: Array
    novelty: Array
    causes: Array
    is_far: Array

    @property
    def down(self) -> Array:
        return self.condition >= Condition.TAGS_LOST

    @property
    def is_excursion(self) -> Array:
        """Whether the tags are far from the familiar, or faulty."""
        is_faulty = ~self.is_valid & (self.condition <= Condition.SHORT_HISTORY)
        return (self.is_valid & self.is_far) | is_faulty | (self.condition == Condition.LAB_ONLY)


@dataclass
class Samples(Inputs):
    """Inputs at the rows that lab results describe, in the order in which the results became known."""

    value: Array
    reported: Array
    flags: Array

    @property
    def is_dated(self) -> Array:
        return self.flags & UNDATED == 0


@dataclass
class FeaturePipeline(Serializable):
    """Cleans process rows, and computes each of `views` on them."""

    cleaner: Cleaner
    views: dict[str, View]
    monitor: InputMonitor | None = None

    @property
    def history(self) -> float:
        """The seconds of cleaned rows that the views read."""
        return max(view.lookback for view in self.views.values())

    @property
    def lookback(self) -> float:
        """The seconds of raw rows that cleaning and the views read together."""
        return self.cleaner.lookback + self.history

    def transform_views(self, clean: CleanRows, indices: Array, skipped: Collection[str] = ()) -> dict[str, Array]:
        x: dict[str, Array] = {}
        for name, view in self.views.items():
            if name in skipped:
                continue
            if isinstance(view, ColumnSelector):
                x[name] = np.hstack([x[source][:, columns] for source, columns in view.columns.items()])
            else:  # Single precision hides the rounding that depends on where a chunk starts.
                x[name] = view.transform(clean, indices).astype(np.float32, copy=False)
        return x

    def build_inputs(self, rows: ProcessRows, indices: Array, reuse: dict[str, Array] | None = None) -> Inputs:
        """Return the inputs of the `rows` at `indices`, in any order. The views in `reuse` are not computed again."""
        order = None if (indices[1:] >= indices[:-1]).all() else np.argsort(indices, kind="stable")
        ordered = indices if order is None else indices[order]
        numbers = (ordered - ordered[:1]) // CHUNK_ROWS
        edges = [0, *(numbers[1:] != numbers[:-1]).nonzero()[0] + 1, len(ordered)]
        chunks = [self._build_chunk(rows, ordered[start:end], reuse or {}) for start, end in pairwise(edges)]
        inputs = Inputs.concatenate(chunks) if order is None else Inputs.concatenate(chunks)[np.argsort(order)]
        inputs.x |= reuse or {}
        return inputs

    def build_samples(self, rows: ProcessRows, results: LabResults) -> Samples:
        """Pair each result with its row's inputs. Results without a nearby row of a running plant are dropped."""
        indices = align_results(rows, results, self.cleaner.max_gap_ / 2)
        results = results[indices >= 0]
        inputs = self.build_inputs(rows, indices[indices >= 0])
        # No row may use the result that describes it, even if the lab took no time.
        reported = np.maximum.accumulate(np.maximum(results.reported, np.nextafter(inputs.time, np.inf)))
        return Samples(**vars(inputs), value=results.value, reported=reported, flags=results.flags)[~inputs.down]

    def _build_chunk(self, rows: ProcessRows, indices: Array, reused: Collection[str]) -> Inputs:
        # One more row shows whether a batch that starts at the edge follows a gap, or begins the input.
        first = (
            max(int(np.searchsorted(rows.time, rows.time[indices[0]] - self.lookback)) - 1, 0) if len(indices) else 0
        )
        rows, indices = rows[first : indices[-1] + 1 if len(indices) else 1], indices - first
        clean = self.cleaner.transform(rows.select_tags(self.cleaner.tags_))
        x, time, batch = self.transform_views(clean, indices, reused), clean.time[indices], rows.batch[indices]
        history = time - clean.time[clean.segment_start[indices]]
        # A batch has no earlier history to wait for.
        is_short = (history < max(view.warmup for view in self.views.values())) & (batch == "")
        zeros = np.zeros(len(indices), np.int64)
        assessment = (
            self.monitor.assess_rows(clean, indices)
            if self.monitor
            else Assessment(zeros, zeros, zeros * 0.0, zeros, zeros > 0)
        )
        is_early = x[STAGE_VIEW][:, 0] >= 0 if STAGE_VIEW in x else zeros
        is_unseen = self._find_unseen_starts(clean, indices) if self.monitor and rows.batch[0] else zeros
        condition = np.max(
            [
                assessment.condition,
                self._assess_outages(clean, indices),
                is_early * Condition.EARLY_STAGE,
                is_unseen * Condition.BATCH_START_UNSEEN,
            ],
            0,
        )
        is_valid = condition < Condition.RECOVERING
        assessment.condition = np.maximum(condition, is_short * Condition.SHORT_HISTORY)
        grade = None if clean.grade is None else clean.grade[indices]
        return Inputs(time, x, batch, grade, clean.faults[indices].any(axis=1), is_valid, **vars(assessment))

    def _assess_outages(self, clean: CleanRows, indices: Array) -> Array:
        """A row that has lost most tags is answered if the others carry most of the effect, or else from the lab."""
        outage = clean.outage[indices]
        if not (self.monitor and (is_partial := outage == Condition.LAB_ONLY).any()):
            return np.where(outage == Condition.LAB_ONLY, Condition.TAGS_LOST, outage)
        is_covered = self.monitor.compute_lost_shares(clean.lost[indices]) < MAX_LOST_SHARE
        fallback = Condition.LAB_ONLY if LAB_VIEW in self.views else Condition.TAGS_LOST
        return np.where(is_partial, np.where(is_covered, Condition.TAG_MISSING, fallback), outage)

    def _find_unseen_starts(self, clean: CleanRows, indices: Array) -> Array:
        """Whether the views reach back to a batch's first row that follows no other batch, and looks like no start."""
        assert self.monitor
        starts = clean.batch_start[indices]
        is_detached = (starts == 0) | (clean.time[starts] - clean.time[starts - 1] > self.cleaner.max_gap_)
        is_detached &= clean.time[indices] - clean.time[starts] < self.history
        return is_detached & ~self.monitor.is_batch_start(clean.values[starts], starts > 0)
