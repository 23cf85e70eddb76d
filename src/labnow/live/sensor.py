"""One sensor in live use: it passes each request through validation, the store, the log and the alert."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flows.adapters.console import format_current_time
from flows.adapters.webhook import Event
from flows.ingest.alerts import Alert, read_alert
from flows.ingest.deliveries import FreezeChange, Withdrawal
from flows.ingest.posted import format_posted_time
from flows.ingest.served import ServedValue, add_served_values, read_last_arrival, set_log_timezone
from flows.workspace.audit import UNKNOWN_ACTOR, Actor, Change, record_changes
from flows.workspace.paths import Workspace
from labnow.live.alert import AlertTracker
from labnow.live.control_value import ControlValueTracker
from labnow.live.invalid_readings import InvalidTags, find_invalid_tags, mark_invalid_readings
from labnow.live.lab_results import LabResultValidator
from labnow.live.payloads import (
    LabResult,
    parse_posted_time,
    require_contiguous_batches,
    require_present_times,
)
from labnow.live.plant_clock import PlantClock
from labnow.live.responses import (
    LivePredictions,
    describe_latest,
    format_predictions,
    get_max_silence,
    have_readings_stopped,
    to_served_values,
)
from labnow.live.shadow import ShadowRunner
from labnow.live.store import LiveStore, SensorSnapshot
from pipeline.arrays import Array
from pipeline.data.dataset import ProcessRows
from pipeline.data.overlaps import to_row_seconds
from pipeline.errors import InputError, ServiceError
from pipeline.inference.predictor import Predictions
from pipeline.inference.timeline import Timeline
from pipeline.settings import Params

QUEUE_LOCK_TIMEOUT = 0.5  # seconds for which a reader waits for the lock; a longer task must not stop the heartbeat


class QueuedRows(NamedTuple):
    snapshot: SensorSnapshot
    rows: ProcessRows
    arrival: int


class LatestRow(NamedTuple):
    snapshot: SensorSnapshot
    time: float
    formatted: dict[str, Any]


class LiveSensor:
    clock: PlantClock
    _newest: float  # the time of the newest row that has been served
    # Readers use this without the lock, so that a backfill keeps neither them nor the heartbeat waiting.
    _latest: LatestRow

    def __init__(
        self, workspace: Workspace, name: str, params: Params, notify: Callable[[str, Event, str], None]
    ) -> None:
        self.name, self.store = name, LiveStore(workspace, name, params.get_data_name(name))
        self.shadow = ShadowRunner(self.store)
        self.outage: str | None = None
        self._logged: ServedValue | None = None
        self._invalid_tags: InvalidTags = {}  # of the rows that were polled last
        self._queue: list[QueuedRows] = []  # posted to another sensor on the same data, and not predicted yet
        self.status_counts = Counter[str]()  # of the predictions for posted and polled rows
        try:
            with self.store.journal.handle_errors():
                self._control = ControlValueTracker(self.store.journal)
                self._alerts = AlertTracker(self.store.journal, partial(notify, name))
            self.store.load_version(params, self._serve_new_rows)  # The shadow waits for the first poll.
        except BaseException:
            self.store.close()
            raise

    @property
    def snapshot(self) -> SensorSnapshot:
        return self.store.snapshot

    @property
    def timeline(self) -> Timeline:
        return self.snapshot.timeline

    def load_version(self, params: Params) -> None:
        self.store.load_version(params, self._serve_new_rows)
        self.shadow.poll_record()

    def poll_record(self) -> None:
        self.store.poll_record(self._serve_new_rows)
        self.shadow.poll_record()

    def check_readings(self, given: ProcessRows, rows: ProcessRows) -> None:
        """`given` are in the order of the request, and `rows` in that of time. The caller holds the store's lock."""
        limit = self.clock.get_limit(get_max_silence(self.snapshot))
        require_present_times(self.timeline.rows, given, limit, self.snapshot.saved.settings)
        require_contiguous_batches(self.timeline.rows, rows)

    def serve_readings(
        self, given: ProcessRows, rows: ProcessRows, arrival: int, polled_tags: list[str]
    ) -> LivePredictions:
        """Predict readings that have been checked and stored. `polled_tags` are those that were read from a server."""
        if polled_tags:
            self._invalid_tags = find_invalid_tags(rows, polled_tags)
        with self._write_journal():
            self.store.add_readings(rows, arrival)
            predictions = self._serve_rows(given.time)
        self.status_counts = self.status_counts + Counter(predictions.status.tolist())  # Readers take no lock.
        return predictions

    def can_queue(self, rows: ProcessRows) -> bool:
        """Whether `rows` only continue the latest row and its batch. The caller holds the store's lock."""
        last = self._queue[-1].rows.time[-1] if self._queue else self.timeline.newest
        return rows.time[0] > last and set(rows.batch.tolist()) == {self.timeline.newest_batch}

    def queue_readings(self, rows: ProcessRows, arrival: int) -> None:
        """Leave stored readings to `process_queue`. The caller holds the store's lock."""
        self._queue.append(QueuedRows(self.snapshot, rows, arrival))

    def process_queue(self, timeout: float = QUEUE_LOCK_TIMEOUT) -> bool:
        """Predict the queued readings together. Return False if the lock is not free within `timeout` seconds.

        After a failure, the next poll reads them from the journal.
        """
        if not self._queue:
            return True
        if not self.store.lock.acquire(timeout=timeout):
            return False
        try:
            if queue := [entry for entry in self._queue if entry.snapshot is self.snapshot]:
                rows = ProcessRows.concatenate([entry.rows for entry in queue])
                with suppress(ServiceError, OSError):
                    self.serve_readings(rows, rows, queue[-1].arrival, [])
        finally:
            self._queue = []
            self.store.lock.release()
        return True

    def create_lab_validator(self) -> LabResultValidator:
        """The caller holds the store's lock."""
        self.process_queue()
        limit = self.clock.get_limit(get_max_silence(self.snapshot))
        return LabResultValidator(self.timeline, self.snapshot.saved.settings, self.clock.get_time(), limit)

    def add_results(self, items: list[LabResult]) -> None:
        """For `lab_changes.post_results`, which writes the audit entries."""
        with self.store.lock:
            self.shadow.read_posts()
            validator = self.create_lab_validator()
            pairs = [(item, validator.parse_result(item, f"Result {number}:")) for number, item in enumerate(items, 1)]
            records = [entry.record for item, entry in pairs if not validator.is_retry(item, entry)]
            self.store.add_results(records)
            with self._write_journal():
                self._serve_rows(np.empty(0))

    def withdraw_readings(
        self, start_text: str, end_text: str, tags: list[str], actor: Actor = UNKNOWN_ACTOR, dry_run: bool = False
    ) -> int:
        """Return the number of rows in that period."""
        zone = self.snapshot.saved.settings.timezone
        (start_text, start), (end_text, end) = (
            parse_posted_time(start_text, zone, "`start`"),
            parse_posted_time(end_text, zone, "`end`"),
        )
        start, end = to_row_seconds(np.array([start, end]), self.snapshot.saved.settings)
        withdrawal = Withdrawal(start=start_text, end=end_text, tags=tags)
        with self.store.lock:
            rows = self.timeline.rows
            if unknown := [tag for tag in withdrawal.tags if tag not in rows.tags]:
                raise InputError(f"This sensor has no tag {unknown[0]!r}.")
            if not (count := len(rows.slice_time(start, end))) and start >= self.timeline.start:
                raise InputError(f"There is no reading from {withdrawal.start} to {withdrawal.end}.")
            if count == len(rows) and not withdrawal.tags:
                raise InputError("That would withdraw every row. Remove the files from the inbox instead.")
        if dry_run:
            return count
        subject, old = f"{start_text} to {end_text}", {"rows": count, "tags": tags or "all"}
        change = Change(action="readings withdrawn", sensor=self.name, subject=subject, old=old)
        with record_changes(self.store.workspace, actor, [change]):
            self.store.withdraw_readings(withdrawal, self._serve_new_rows)
        return count

    def set_outage(self, reason: str | None) -> None:
        """While `reason` is set, the sensor is `down`, since the source of its readings is lost. It takes no lock."""
        if reason != self.outage:
            self.outage = reason
            self.store.revision += 1

    def set_frozen(self, is_frozen: bool, actor: Actor, use_results: bool = False, dry_run: bool = False) -> None:
        """Freeze or unfreeze lab feedback. With `use_results`, unfreezing takes in the results of the period."""
        self.shadow.read_posts()
        with self.store.lock:
            self.process_queue()
            timeline, zone = self.timeline, self.snapshot.saved.settings.timezone
            if is_frozen and not timeline.model.feedback:
                raise InputError(f"The sensor {self.name} has no lab feedback, so there is none to freeze.")
            if dry_run or is_frozen == self.snapshot.is_frozen:
                return
            now = self.create_lab_validator().infer_reported_time(timeline.newest)
            last_sampled = timeline.results.time[timeline.results.time <= now].max(initial=timeline.model.last_sampled)
            # Stored times are rounded to microseconds, which must not put a result on the other side of them.
            start, last = (format_posted_time(math.ceil(each), zone) for each in (now, last_sampled))
            stored_time = start if is_frozen else format_posted_time(math.floor(now), zone)
            change = FreezeChange(
                time=stored_time, last_sampled=last, user=actor.user, reason=actor.reason, use_results=use_results
            )
            action = "feedback frozen" if is_frozen else "feedback unfrozen"
            subject = "its results are used" if use_results else ""
            entry = Change(action=action, sensor=self.name, subject=subject, old=not is_frozen, new=is_frozen)
            with record_changes(self.store.workspace, actor, [entry]):
                self.store.add_freeze_change("freeze" if is_frozen else "unfreeze", change)
            with self._write_journal():
                self._serve_rows(np.empty(0))

    def acknowledge_alert(self, alert_id: int, actor: Actor) -> Alert | None:
        """None if there is no such alert. The first acknowledgement stands."""
        with self.store.lock:
            with self.store.journal.handle_errors():
                alert = read_alert(self.store.journal, alert_id)
            if not alert or alert.acknowledged_by:
                return alert
            change = Change(action="alert acknowledged", sensor=self.name, subject=f"alert {alert_id}", new=alert.text)
            with record_changes(self.store.workspace, actor, [change]), self._write_journal():
                self.store.revision += 1
                return self._alerts.save_changes(
                    alert, acknowledged_by=actor.user, acknowledged_at=format_current_time()
                )

    def get_latest(self, timeout: float = QUEUE_LOCK_TIMEOUT) -> dict[str, Any]:
        self.process_queue(timeout)
        response, value = self._describe_latest()
        # Every change is logged as it is made, except that readings have stopped. A full disk must not hide that.
        if value != self._logged and self.store.lock.acquire(blocking=False):
            try:
                with suppress(ServiceError, OSError), self.store.journal.transaction():
                    self._log_latest()
                response = self._describe_latest()[0]
            finally:
                self.store.lock.release()
        return response

    @contextmanager
    def _write_journal(self) -> Iterator[None]:
        try:
            with self.store.journal.transaction():
                yield
        except Exception:
            self.store.needs_reading, self._logged = True, None  # Memory may hold what the disk does not.
            raise

    def _serve_new_rows(self) -> None:
        """After the record has been read, and with it the queued readings."""
        self._queue = []
        journal, zone = self.store.journal, self.snapshot.saved.settings.timezone
        if not hasattr(self, "clock") or self.clock.zone != zone:
            set_log_timezone(journal, zone)
            self.clock, self._newest = PlantClock(zone), self.timeline.newest
            self.clock.record_arrival(*read_last_arrival(journal))
        with self._write_journal():
            self._serve_rows(self.timeline.rows.time[self.timeline.rows.time > self._newest])

    def _serve_rows(self, times: Array) -> LivePredictions:
        """Log the predictions for `times`, and publish the latest one. The caller has a transaction open."""
        snapshot, newest = self.snapshot, self.timeline.newest
        was_down = bool(self.outage) or have_readings_stopped(snapshot, self._newest, self.clock)
        self._control.update_state(snapshot, was_down)
        predictions = self._add_live_columns(self.timeline.get_predictions_at(times))
        latest = predictions if times.tolist() == [newest] else self._add_live_columns(snapshot.predict_latest())
        add_served_values(self.store.journal, values := to_served_values(predictions, snapshot.saved.version))
        if newest > self._newest:
            self.clock.record_arrival(newest, time.time())
        self._newest, self._latest = newest, LatestRow(snapshot, newest, format_predictions(latest, snapshot)[0])
        self._logged = next((value for value in values if value.time == newest), self._logged)
        self._log_latest()
        self.store.revision += 1
        return predictions

    def _add_live_columns(self, predictions: Predictions) -> LivePredictions:
        predictions = mark_invalid_readings(self.timeline.model, predictions, self._invalid_tags)
        control_value = self._control.get_values(self.snapshot, predictions)
        return LivePredictions(**vars(predictions), control_value=control_value, is_frozen=self.snapshot.is_frozen)

    def _describe_latest(self) -> tuple[dict[str, Any], ServedValue]:
        snapshot, row_time, formatted = self._latest
        response = describe_latest(snapshot, formatted, row_time, self.clock, self.outage)
        response |= self._alerts.describe_alert(response, snapshot.settings.limits)
        freeze, choice, run = snapshot.current_freeze, self.shadow.choice, self.shadow.run
        shadow_value = run.latest if run and response["prediction"] is not None else None
        # The shadow is polled by the thread that also loads versions, so it can fall behind.
        is_shadow_current = shadow_value and row_time - shadow_value.time <= get_max_silence(snapshot)
        response |= {
            "frozen_by": freeze.start.user if freeze else None,
            "frozen_since": freeze.start.time if freeze else None,
            "shadow_version": choice.version if choice else None,
            "shadow_prediction": shadow_value.prediction if shadow_value and is_shadow_current else None,
        }
        return response, ServedValue(row_time, *(response[key] for key in ServedValue._fields[1:]))

    def _log_latest(self) -> None:
        response, value = self._describe_latest()
        if value != self._logged:
            add_served_values(self.store.journal, [value])
            self._logged = value
        self._alerts.update_log(response, self._latest.snapshot.settings.limits)


def collect_latest(sensors: dict[str, LiveSensor]) -> dict[str, dict[str, Any]]:
    """Return each sensor's `get_latest`. After one timeout it waits for no other lock, since a post holds them all."""
    responses, timeout = {}, QUEUE_LOCK_TIMEOUT
    for name, sensor in sensors.items():
        timeout = timeout if sensor.process_queue(timeout) else 0
        responses[name] = sensor.get_latest(timeout=0)
    return responses
