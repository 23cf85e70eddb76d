"""Streaming inference that accepts late, repeated or changed data, with the same result as if it came in order."""

from collections import deque
from dataclasses import replace

import numpy as np

from pipeline.arrays import Array
from pipeline.data.dataset import LabResults, ProcessRows
from pipeline.ensemble.model import Model
from pipeline.inference.predictor import Predictions, StreamingPredictor, find_unseen_results, predict_all

# Rows between predictor snapshots, and how many are kept. Heuristics that trade memory for the length of a replay.
SNAPSHOT_ROWS, MAX_SNAPSHOTS = 200, 30
# A trend spans this many lab intervals, but at least this many rows; or this many batches. Chosen for legibility.
TREND_RESULTS, MIN_TREND_ROWS, TREND_BATCHES = 48, 100, 4
MAX_ROWS = 250_000  # bounds the memory: older rows are dropped, unless predictions after the training need them


class Timeline:
    """All rows and lab results of a live sensor, with their predictions. A change replays from a snapshot."""

    predictor: StreamingPredictor
    _predictions: Predictions
    _rows_since_snapshot: int
    _first_predicted: int  # the index from which rows of the training period have predictions

    def __init__(
        self, model: Model, rows: ProcessRows, results: LabResults, max_correction: float | None = None
    ) -> None:
        self.model, self.results, self.max_correction = model, results, max_correction
        first_needed = np.searchsorted(rows.time, model.trained_until - model.max_lab_delay - model.features.lookback)
        self._snapshots: deque[tuple[float, StreamingPredictor]] = deque(maxlen=MAX_SNAPSHOTS)
        first = max(0, min(int(first_needed), len(rows) - MAX_ROWS))
        self.start = float(rows.time[first]) if first else -np.inf  # Earlier rows are not kept.
        self._reallocate_buffers(rows[first:])
        self._replay_since(-np.inf)

    @property
    def rows(self) -> ProcessRows:
        return self._rows[: self._row_count]

    @property
    def times(self) -> Array:
        return self._rows.time[: self._row_count]

    @property
    def tags(self) -> list[str]:
        return self._rows.tags

    @property
    def newest(self) -> float:
        """The time of the latest row."""
        return float(self._rows.time[self._row_count - 1])

    @property
    def newest_batch(self) -> str:
        return str(self._rows.batch[self._row_count - 1])

    @property
    def rejected(self) -> set[float]:
        return self.predictor.rejected

    def get_predictions(self, indices: Array) -> Predictions:
        """Return the predictions of the rows at `indices`."""
        split = int(self.times.searchsorted(self.model.trained_until))
        if len(indices) and indices.min() < min(split, self._first_predicted):
            # Rows of the training period are predicted on demand, after a warm-up for the feedback.
            feedback_warmup = self.model.max_lab_delay * self.model.feedback
            start = self.rows.time[indices.min()] - feedback_warmup - self.model.features.lookback
            first, self._first_predicted = int(np.searchsorted(self.rows.time, start)), int(indices.min())
            past = predict_all(
                self.model, self.rows[first:split], self.results, 0, self.max_correction, tracks_correction=True
            )[0]
            self._write_predictions(self._first_predicted, past[self._first_predicted - first :])
        return self._predictions[indices]

    def get_predictions_at(self, times: Array) -> Predictions:
        """Return the predictions of the rows at `times`. A row that is too old to be kept is `down`."""
        is_kept = times >= self.start
        kept = self.get_predictions(self.times.searchsorted(times[is_kept]))
        if is_kept.all():
            return kept
        joined = Predictions.concatenate([Predictions.create_down(times[~is_kept]), kept])
        return joined[np.argsort(np.argsort(is_kept, kind="stable"))]

    def find_trend_start(self) -> int:
        """Return the index of the first row that a trend chart shows."""
        rows, results = self.rows, self.results
        if rows.batch[-1]:
            starts = np.flatnonzero(np.append(True, rows.batch[1:] != rows.batch[:-1]))
            return int(starts[-TREND_BATCHES:][0])
        sampled = np.unique(results.time)[-200:]
        span = TREND_RESULTS * float(np.median(np.diff(sampled))) if len(sampled) > 1 else 0
        return max(0, min(int(np.searchsorted(rows.time, rows.time[-1] - span)), len(rows) - MIN_TREND_ROWS))

    def add_rows(self, new_rows: ProcessRows) -> None:
        """Merge `new_rows`, which are in time order. A value replaces an earlier one for its time; NaN does not."""
        if self._can_append(new_rows):
            self._append_rows(new_rows)
        else:
            self.set_rows(self.rows.merge_rows(new_rows))

    def set_rows(self, rows: ProcessRows) -> None:
        """Replace all rows, and replay from the earliest one that differs."""
        rows, old = rows.slice_time(self.start, np.inf), self.rows
        unchanged_count = old.count_equal_rows(rows)
        if unchanged_count == len(old) and self._can_append(rows[unchanged_count:]):
            self._append_rows(rows[unchanged_count:])
        elif changed_times := [*old.time[unchanged_count:][:1], *rows.time[unchanged_count:][:1]]:
            self._reallocate_buffers(rows, unchanged_count)
            self._replay_since(min(changed_times))

    def set_results(self, results: LabResults) -> None:
        """Replace all lab results, and replay from the earliest one that differs."""
        before, after = (
            set(zip(table.time, table.reported, np.nan_to_num(table.value, nan=np.inf), strict=True))
            for table in (self.results, results)
        )
        self.results = results
        if changed_times := [reported for _, reported, _ in before ^ after]:
            self._replay_since(min(changed_times))

    def _can_append(self, new_rows: ProcessRows) -> bool:
        has_capacity = 0 < len(new_rows) <= len(self._rows) - self._row_count
        labels = [(getattr(new_rows, name), getattr(self._rows, name)) for name in ("batch", "grade")]
        fits = has_capacity and all(new is None or new.itemsize <= old.itemsize for new, old in labels)
        return fits and new_rows.time[0] > self.newest >= self.model.trained_until

    def _reallocate_buffers(self, rows: ProcessRows, unchanged_count: int = 0) -> None:
        """Allocate spare capacity, so that appending costs constant time. Keep `unchanged_count` predictions."""
        spare = rows[np.zeros(max(1000, len(rows) // 2), int)]
        unchanged = self._predictions[:unchanged_count] if unchanged_count else None
        self._rows, self._row_count = ProcessRows.concatenate([rows, spare]), len(rows)
        self._predictions = Predictions.create_down(self._rows.time)
        if unchanged:
            self._write_predictions(0, unchanged)

    def _append_rows(self, new_rows: ProcessRows) -> None:
        start, self._row_count = self._row_count, self._row_count + len(new_rows)
        for name in ("time", "values", "batch", *["grade"] * (new_rows.grade is not None)):
            getattr(self._rows, name)[start : self._row_count] = getattr(new_rows, name)
        self._predict_from(start)

    def _predict_from(self, start: int) -> None:
        while start < self._row_count:
            # A backlog is predicted in one chunk, except for its last rows, which get a snapshot before them.
            end = self._row_count if self._row_count - start <= 2 * SNAPSHOT_ROWS else self._row_count - SNAPSHOT_ROWS
            chunk = self._rows[start:end]
            self._write_predictions(start, self.predictor.predict_rows(replace(chunk, values=chunk.values.copy())))
            self._rows_since_snapshot += end - start
            if self._rows_since_snapshot >= SNAPSHOT_ROWS:
                self._snapshots.append((chunk.time[-1], self.predictor.copy()))
                self._rows_since_snapshot = 0
            start = end

    def _write_predictions(self, start: int, predictions: Predictions) -> None:
        span = slice(start, start + len(predictions))
        for name in ("values", "condition", "tag_index", "base", "lab_step", "is_limited", "is_excursion"):
            getattr(self._predictions, name)[span] = getattr(predictions, name)

    def _replay_since(self, changed_time: float) -> None:
        if changed_time < self.model.trained_until:
            self._first_predicted = self._row_count
        while self._snapshots and self._snapshots[-1][0] >= changed_time:
            self._snapshots.pop()
        results, self._rows_since_snapshot = self.results[find_unseen_results(self.model, self.results)], 0
        if self._snapshots:
            time, snapshot = self._snapshots[-1]
            self.predictor, results = snapshot.copy(), results[results.reported > time]
            start = int(np.searchsorted(self.rows.time, time, "right"))
        else:
            self.predictor = StreamingPredictor(self.model, self.max_correction, tracks_correction=True)
            start = int(np.searchsorted(self.rows.time, self.model.trained_until))
            self.predictor.add_history(self.rows[:start])
        self.predictor.add_results(results)
        self._predict_from(start)
