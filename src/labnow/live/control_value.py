"""A sensor's `control_value`: which changes of its prediction are steps, and the state that outlives a restart."""

import numpy as np
from pydantic import BaseModel

from flows.ingest.journal import Journal
from labnow.live.responses import get_max_silence
from labnow.live.store import SensorSnapshot
from pipeline.arrays import Array
from pipeline.data.conditions import Condition
from pipeline.data.dataset import LabResults
from pipeline.durations import parse_duration
from pipeline.inference.predictor import Predictions, predict_all
from pipeline.inference.ramps import Ramp, advance_ramps

# The default of `ramp_time` is the longer of these. Heuristics: no row takes in over a sixth of a step, and the
# ramp is short beside the hours between a typical lab's results.
MIN_RAMP_SECONDS, MIN_RAMP_ROWS = 1800.0, 6
MAX_INTERRUPTION = 86400.0  # seconds without a value, after which no controller can still be working from the last


class ControlState(BaseModel):
    """The last row that had a value, as it was last served. The field names are part of the journal's format."""

    zone: str | None
    time: float
    prediction: float
    base: float
    ramps: list[Ramp]
    is_lab_only: bool = False


class ControlValueTracker:
    """The caller holds the store's lock, and for `update_state` has a transaction open on `journal`."""

    def __init__(self, journal: Journal) -> None:
        stored = journal.database.execute("SELECT state FROM control").fetchone()
        self._journal, self._state = journal, ControlState.model_validate_json(stored[0]) if stored else None
        self._snapshot: SensorSnapshot | None = None  # that gave the state's prediction; None after a restart
        self._newest: float | None = None
        self._times, self._values = np.empty(0), np.empty(0)  # of the rows of the last update

    def update_state(self, snapshot: SensorSnapshot, was_down: bool) -> None:
        """Follow a change of the timeline or of `snapshot`. `was_down` says that no value was being served."""
        timeline, state, previous_newest = snapshot.timeline, self._state, self._newest
        self._times, self._values, self._newest = np.empty(0), np.empty(0), timeline.newest
        if state and state.zone != snapshot.saved.settings.timezone:  # Its time no longer names a row.
            state, previous_newest = state.model_copy(update={"time": np.nextafter(timeline.newest, -np.inf)}), None
        # No controller has seen the rows of an interruption, so they must not use up a ramp.
        is_resuming = state is not None and (was_down or previous_newest is None)
        if state and is_resuming and timeline.newest - state.time > MAX_INTERRUPTION:
            state = self._state = None
        if previous_newest is None and was_down and not state:
            return
        times, indices = timeline.times, np.array([len(timeline.times) - 1])
        if previous_newest is not None and previous_newest < timeline.newest and not is_resuming:
            indices = np.arange(np.searchsorted(times, previous_newest, "right"), len(times))
        if (
            state
            and state.time < times[indices[0]]
            and times[index := np.searchsorted(times, state.time)] == state.time
        ):
            indices = np.append(index, indices)  # Its new prediction tells the size of a step.
        predictions = timeline.get_predictions(indices)
        if (has_value := np.isfinite(predictions.base)).any():
            self._advance_state(snapshot, state, predictions[has_value], indices[has_value])

    def get_values(self, snapshot: SensorSnapshot, predictions: Predictions) -> Array:
        """Return the control values. A row that came late or in an interruption gets the present offset."""
        values = predictions.values[:, 0] + (sum(ramp.offset for ramp in self._state.ramps) if self._state else 0)
        if len(self._times):
            indices = np.minimum(np.searchsorted(self._times, predictions.time), len(self._times) - 1)
            values = np.where(self._times[indices] == predictions.time, self._values[indices], values)
        return np.maximum(values, snapshot.timeline.predictor.model.get_floor(predictions.time))

    def _advance_state(
        self, snapshot: SensorSnapshot, state: ControlState | None, rows: Predictions, indices: Array
    ) -> None:
        """`rows` have values, and are at `indices` of the timeline."""
        model, prediction = snapshot.saved.model, rows.values[:, 0]
        last = (state.time, state.prediction, state.base) if state else (-np.inf, prediction[0], rows.base[0])
        table = np.column_stack([last, [rows.time, prediction, rows.base]])
        previous_time, (intervals, change, base_change) = table[0, :-1], table[:, 1:] - table[:, :-1]
        is_successor = np.append(False, indices[1:] == indices[:-1] + 1)
        steps = np.where(is_successor, rows.lab_step, change - base_change)  # What moves the base is the tags.
        if snapshot.timeline.predictor.model.excursion:
            # Rows with faulty or far tags have a correction of their own, so it changes with that state. Only
            # the part of that change that shows in the prediction is a step: the rest cancels an error of the base.
            has_switched = is_successor & np.diff(rows.is_excursion, prepend=rows.is_excursion[0])
            rest = change - steps
            steps += np.where(has_switched, np.clip(rest - base_change, np.minimum(rest, 0), np.maximum(rest, 0)), 0)
        for index in np.flatnonzero((previous_time < model.trained_until) & (rows.time >= model.trained_until)):
            # The model's drift state sets in where its training ends, which moves the base too.
            history = snapshot.timeline.rows[: indices[index] + 1]
            before = predict_all(model.copy_without_drift(), history, LabResults.create_empty(), indices[index])[0]
            steps[index] = change[index] - base_change[index] + rows.base[index] - before.values[0, 0]
        is_lab_only = rows.condition == Condition.LAB_ONLY  # Losing or regaining the tags is no move of the plant.
        steps = np.where(np.diff(is_lab_only, prepend=state.is_lab_only if state else is_lab_only[0]), change, steps)
        if snapshot is not self._snapshot:
            steps[0] = change[0]
        steps[intervals > MAX_INTERRUPTION] = 0

        row_interval = model.features.cleaner.step_
        ramp_time = max(MIN_RAMP_SECONDS, MIN_RAMP_ROWS * row_interval)
        if configured := snapshot.settings.control.ramp_time:
            ramp_time = parse_duration(configured)
        is_gap = ~is_successor | (intervals > get_max_silence(snapshot))
        limited = np.where(is_gap, intervals.clip(0, row_interval), intervals)
        intervals = np.where(intervals > MAX_INTERRUPTION, max(MAX_INTERRUPTION, ramp_time), limited)
        values, ramps = advance_ramps(state.ramps if state else [], prediction, steps, intervals, ramp_time)
        self._times, self._values, self._snapshot = rows.time, values, snapshot
        zone = snapshot.saved.settings.timezone
        state = ControlState(
            zone=zone,
            time=rows.time[-1],
            prediction=prediction[-1],
            base=rows.base[-1],
            ramps=ramps,
            is_lab_only=is_lab_only[-1],
        )
        if state != self._state:
            self._journal.database.execute("REPLACE INTO control VALUES (1, ?)", [state.model_dump_json()])
        self._state = state
