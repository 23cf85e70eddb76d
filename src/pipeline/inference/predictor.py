"""Streaming inference: process rows and lab results go in as they arrive, and predictions come out.

A file is fed in large chunks and a live plant row by row, with the same results.
"""

import bisect
import copy
import itertools
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from pipeline.arrays import Array
from pipeline.data.conditions import Condition
from pipeline.data.dataset import ArrayTable, LabResults, ProcessRows
from pipeline.ensemble.model import Model
from pipeline.features.inputs import CHUNK_ROWS, Inputs
from pipeline.inference.status import STATUS_NAMES, assess_predictions
from pipeline.threads import map_on_threads

BLOCK_ROWS = 1000  # rows that one core predicts at a time; heuristic, so that their arrays stay in its cache
MIN_CHUNK_ROWS = 256  # heuristic: a shorter stored chunk is extended, which trades copying for fewer chunks
# Results that are reported within this many seconds share a checkpoint, which holds a few MB. A correction learns
# them all again.
CHECKPOINT_INTERVAL = 86400.0


@dataclass
class Predictions(ArrayTable):
    values: Array  # prediction, lower, upper
    condition: Array
    tag_index: Array  # of the tag that is to blame for the condition
    base: Array  # the prediction without lab feedback; NaN unless the predictor tracks the correction
    lab_step: Array  # by how much the lab results since the row before have moved the prediction; likewise
    is_limited: Array  # whether `max_correction` binds
    is_excursion: Array  # whether the tags are faulty or far, so that the row has a correction of its own

    @classmethod
    def create_down(cls, time: Array) -> Predictions:
        count = len(time)
        values, conditions = np.full((count, 3), np.nan), np.full(count, Condition.TAGS_LOST)
        base, lab_step = np.full((2, count), np.nan)
        return cls(time, values, conditions, np.zeros(count, int), base, lab_step, *np.zeros((2, count), bool))

    @property
    def status(self) -> Array:
        return STATUS_NAMES[self.condition]


@dataclass
class Checkpoint:
    """The model before it learned `results`, so that a correction can be applied after the fact."""

    model: Model
    results: LabResults


class StreamingPredictor:
    """Predicts rows in time order, and learns from each lab result at its reported time.

    It learns on a copy of `model` each time, so a model that it has predicted with never changes.
    A result for a time that already has one is a correction: the model is rolled back, and learns the new value.

    Parameters:
        max_correction: How far the results may move a prediction from that of `model` itself.
        tracks_correction: Whether to compute `base` and `lab_step`, which takes a second pass through the model.
    """

    def __init__(self, model: Model, max_correction: float | None = None, tracks_correction: bool = False) -> None:
        self.model, self._base_model = model, model
        self._max_correction = np.inf if max_correction is None else max_correction
        self._tracks_correction = tracks_correction or max_correction is not None
        self._has_learned = False
        self._step_times = np.empty(0)  # when each learned result takes effect, if after the last row; sorted
        self.rejected: set[float] = set()  # the times of the rows whose results were rejected
        self.unused: set[float] = set()  # and of those whose results correct nothing, as on a row that is down
        self._chunks: list[ProcessRows] = []
        self._tail: ProcessRows | None = None
        self._pending = LabResults.create_empty()
        self._checkpoints: list[Checkpoint] = []
        self._learned_times: set[float] = set()

    def copy(self) -> StreamingPredictor:
        """Return a copy as of the last row, without the pending results."""
        other = copy.copy(self)
        other._pending = LabResults.create_empty()
        other._chunks, other._checkpoints = [*self._chunks], [*self._checkpoints]
        other._learned_times = {*self._learned_times}
        return other

    def add_history(self, rows: ProcessRows) -> None:
        """Store `rows` as history for later rows, without predicting them."""
        if len(rows):
            self._append_rows(rows.select_tags(self.model.features.cleaner.tags_))

    def add_results(self, results: LabResults) -> None:
        """Queue `results` until the rows reach their reported time. A value later than `max_lab_delay` is dropped."""
        if self.model.feedback and len(results):
            is_timely = (results.reported - results.time <= self.model.max_lab_delay) | np.isnan(results.value)
            pending = LabResults.concatenate([self._pending, results[is_timely]])
            self._pending = pending[np.lexsort((pending.time, pending.reported))]

    def predict_rows(self, rows: ProcessRows) -> Predictions:
        """Predict `rows`, which must be later than all rows given before."""
        rows = rows.select_tags(self.model.features.cleaner.tags_)
        starts = set(range(0, len(rows), CHUNK_ROWS))
        if len(self._pending):
            starts.update(
                rows.time.searchsorted(self._pending.reported[self._find_corrections(self._pending)]).tolist()
            )
        chunks = [
            self._predict_chunk(rows[start:end]) for start, end in itertools.pairwise(sorted({*starts, len(rows)}))
        ]
        return Predictions.concatenate(chunks or [Predictions.create_down(np.empty(0))])

    def _predict_chunk(self, rows: ProcessRows) -> Predictions:
        window = self._append_rows(rows)
        inputs = self.model.features.build_inputs(window, np.arange(len(window) - len(rows), len(window)))
        earlier_model, previous_time = self.model, window.time[-len(rows) - 1] if len(window) > len(rows) else -np.inf
        has_rolled_back = self._learn_until(rows.time[-1])
        inputs = self.model.mark_unanswerable(inputs)
        values, is_overridden = _predict_in_blocks(self.model, inputs)
        predictions = replace(
            Predictions.create_down(rows.time),
            values=np.where(inputs.down[:, None], np.nan, self.model.apply_floor(values, inputs.time)),
            condition=assess_predictions(self.model, inputs, values, is_overridden),
            tag_index=inputs.tag_index,
            is_excursion=inputs.is_excursion,
        )
        if self._tracks_correction:
            self._track_correction(predictions, inputs, earlier_model if has_rolled_back else None, previous_time)
        self._step_times = self._step_times[self._step_times > rows.time[-1]]
        if self.model is not earlier_model:
            self.model.trim_history()
        self._discard_before(rows.time[-1] - self.model.max_lab_delay)
        return predictions

    def _track_correction(
        self, predictions: Predictions, inputs: Inputs, earlier_model: Model | None, previous_time: float
    ) -> None:
        """Set `base` and `lab_step`, and apply `max_correction`. `earlier_model` is that before a rollback."""
        values, limit = predictions.values, self._max_correction
        base, before = values[:, 0].copy(), values[:, 0].copy()
        if self._has_learned:
            base_values = self._base_model.apply_floor(_predict_in_blocks(self._base_model, inputs)[0], inputs.time)
            base = np.where(inputs.down, np.nan, base_values[:, 0])
        step_times = self._step_times[(self._step_times > previous_time) & (self._step_times <= inputs.time[-1])]
        if len(step_times):
            # A model uses only the results reported by `inputs.time`, so an earlier time leaves out the new ones.
            indices, first = np.unique(np.searchsorted(inputs.time, step_times), return_index=True)
            earlier = replace(inputs[indices], time=np.nextafter(step_times[first], -np.inf))
            before[indices] = self.model.predict(earlier)[:, 0]
        if earlier_model:
            before[0] = earlier_model.predict(inputs[:1])[0, 0]
        limited = values[:, 0].clip(base - limit, base + limit)
        predictions.base, predictions.lab_step = base, limited - before.clip(base - limit, base + limit)
        if (is_limited := np.abs(excess := limited - values[:, 0]) > 0).any():
            # Either the lab or the limit may be wrong, so the range covers both.
            lower = np.maximum(values[:, 1] + np.minimum(excess, 0), self.model.get_floor(inputs.time))
            predictions.values = np.column_stack([limited, lower, values[:, 2] + np.maximum(excess, 0)])
            predictions.condition = np.maximum(predictions.condition, is_limited * Condition.CORRECTION_LIMITED)
            predictions.is_limited = is_limited

    def _append_rows(self, rows: ProcessRows) -> ProcessRows:
        """Store `rows`, and return them with the earlier rows that their features need."""
        window = ProcessRows.concatenate([self._tail, rows]) if self._tail else rows
        self._tail = window[max(np.searchsorted(window.time, window.time[-1] - self.model.features.lookback) - 1, 0) :]
        if self._chunks and len(self._chunks[-1]) < MIN_CHUNK_ROWS:
            self._chunks[-1] = ProcessRows.concatenate([self._chunks[-1], rows])
        else:
            self._chunks.append(rows)
        return window

    def _learn_until(self, now: float) -> bool:
        """Return whether a correction has rolled the model back."""
        count, earlier_model = int(self._pending.reported.searchsorted(now, "right")), self.model
        if not count:
            return False
        due, self._pending = self._pending[:count], self._pending[count:]
        is_correction = self._find_corrections(due)
        if is_correction.any():
            due = self._roll_back(due, set(due.time[is_correction]))
        has_rolled_back = self.model is not earlier_model
        self._learned_times.update(due.time.tolist())
        due = due.drop_superseded()
        if len(due):
            rows = self._get_rows_around(due.time)
            samples = self.model.features.build_samples(rows, due)
            self._add_checkpoint(due)
            self.model = self.model.copy()
            with threadpool_limits(1):  # numpy and scipy each have a BLAS, whose idle threads stall the other's.
                accepted = self.model.partial_fit(samples)
            self._has_learned, self._step_times = True, np.union1d(self._step_times, samples.reported)
            self.rejected = self.rejected.difference(samples.time).union(samples.time[~accepted])
            row_times = rows.time[np.maximum(np.searchsorted(rows.time, due.time, "right") - 1, 0)]
            self.unused = self.unused.union(row_times).difference(samples.time[samples.is_valid | samples.is_excursion])
        return has_rolled_back

    def _add_checkpoint(self, results: LabResults) -> None:
        checkpoint = Checkpoint(self.model, results)
        if self._checkpoints and results.reported[-1] - self._checkpoints[-1].results.reported[0] < CHECKPOINT_INTERVAL:
            last = self._checkpoints.pop()
            checkpoint = Checkpoint(last.model, LabResults.concatenate([last.results, results]))
        self._checkpoints.append(checkpoint)

    def _find_corrections(self, results: LabResults) -> Array:
        is_repeated = np.ones(len(results), bool)
        is_repeated[np.unique(results.time, return_index=True)[1]] = False
        return is_repeated | np.array([time in self._learned_times for time in results.time.tolist()], bool)

    def _roll_back(self, due: LabResults, corrected_times: set[float]) -> LabResults:
        """Restore the model from before the first corrected result, and return all results to learn from there."""
        times = (checkpoint.results.time for checkpoint in self._checkpoints)
        affected = (index for index, learned in enumerate(times) if corrected_times.intersection(learned))
        first = next(affected, len(self._checkpoints))
        undone, self._checkpoints = self._checkpoints[first:], self._checkpoints[:first]
        if undone:
            self.model = undone[0].model.copy()
        results = LabResults.concatenate([*(checkpoint.results for checkpoint in undone), due])
        # A result that was withdrawn and entered again counts from then on, however the rows were split into chunks.
        withdrawals = {results.time[index]: index for index in np.flatnonzero(np.isnan(results.value))}
        results = results[np.arange(len(results)) >= [withdrawals.get(time, -1) + 1 for time in results.time]]
        latest = dict(zip(results.time.tolist(), results.value.tolist(), strict=True))
        results = results[np.sort(np.unique(results.time, return_index=True)[1])]
        return replace(results, value=np.array([latest[time] for time in results.time.tolist()]))

    def _get_rows_around(self, times: Array) -> ProcessRows:
        start = times.min() - self.model.features.lookback - self.model.features.cleaner.max_gap_
        first = bisect.bisect_left(self._chunks, start, key=lambda chunk: chunk.time[-1])
        last = bisect.bisect_right(self._chunks, times.max(), key=lambda chunk: chunk.time[0])
        return ProcessRows.concatenate(self._chunks[max(first - 1, 0) : max(last, first + 1)] or self._chunks[-1:])

    def _discard_before(self, time: float) -> None:
        while self._checkpoints and self._checkpoints[0].results.time.max() < time:
            self._learned_times.difference_update(self._checkpoints.pop(0).results.time.tolist())
        oldest = min(time, self._checkpoints[0].results.time.min()) if self._checkpoints else time
        oldest -= self.model.features.lookback + self.model.features.cleaner.max_gap_
        while len(self._chunks) > 1 and self._chunks[1].time[0] < oldest:
            self._chunks.pop(0)


def _predict_in_blocks(model: Model, inputs: Inputs) -> tuple[Array, Array]:
    if len(inputs) <= BLOCK_ROWS:
        return model.predict_with_overrides(inputs)
    blocks = [inputs[start : start + BLOCK_ROWS] for start in range(0, len(inputs), BLOCK_ROWS)]
    with threadpool_limits(1):
        outputs = map_on_threads(lambda index: model.predict_with_overrides(blocks[index]), len(blocks))
    values, is_overridden = map(np.concatenate, zip(*outputs, strict=True))
    return values, is_overridden


def find_unseen_results(model: Model, results: LabResults) -> Array:
    """Return a mask of the results that were sampled or reported after the model's training."""
    return (results.time > model.last_sampled) | (results.reported > model.trained_until)


def predict_all(
    model: Model,
    rows: ProcessRows,
    results: LabResults,
    start: int = 0,
    max_correction: float | None = None,
    tracks_correction: bool = False,
) -> tuple[Predictions, list[float]]:
    """Predict every row with the lab results reported by its time, and return the times of rejected results too.

    Parameters:
        start: The index of the first row to predict. Earlier rows serve as history.
        max_correction, tracks_correction: As for `StreamingPredictor`.
    """
    split = max(start, int(np.searchsorted(rows.time, model.trained_until)))
    chunks, rejected = [], set[float]()
    for is_past, first, end in ((True, start, split), (False, split, len(rows))):
        if first < end:
            # The model's drift state dates from the end of training, so it would leak into rows before that.
            predictor = StreamingPredictor(
                model.copy_without_drift() if is_past else model, max_correction, tracks_correction
            )
            predictor.add_results(results if is_past else results[find_unseen_results(model, results)])
            predictor.add_history(rows[:first])
            chunks.append(predictor.predict_rows(rows[first:end]))
            rejected |= predictor.rejected
    return Predictions.concatenate(chunks or [Predictions.create_down(np.empty(0))]), sorted(rejected)
