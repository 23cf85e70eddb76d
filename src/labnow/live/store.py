"""A live sensor's data: the record of deliveries, as the live version's timeline."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from flows.ingest.deliveries import ARRIVAL, Delivery, FreezeChange, Kind, RowSource, Withdrawal
from flows.ingest.freezes import Freeze, list_freeze_periods, list_freezes
from flows.ingest.journal import Journal
from flows.ingest.reader import RecordReader
from flows.ingest.record import Record
from flows.workspace.paths import Workspace
from labnow.live.sources import RecordWatcher
from labnow.sensor import SoftSensor
from pipeline.arrays import Array
from pipeline.data.assembly import assemble_dataset, get_batch_ends, select_results, to_lab_results
from pipeline.data.dataset import LabResults, ProcessRows
from pipeline.data.freezes import POSTED_PREFIX, FreezePeriod, find_frozen_entries
from pipeline.data.lab import ENTRY_COLUMNS, extract_lab_entries
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.inference.predictor import Predictions
from pipeline.inference.timeline import Timeline
from pipeline.settings import Params, SensorSettings


@dataclass
class SensorSnapshot:
    """All that is replaced when the version or the settings change."""

    saved: SoftSensor
    settings: SensorSettings
    watcher: RecordWatcher
    entries: pd.DataFrame  # every lab value
    timeline: Timeline
    freeze_changes: list[Delivery] = field(default_factory=list)

    @cached_property
    def input_key(self) -> str:
        """Sensors with the same key get the same rows from `parse_readings`."""
        keys = {"aliases", "batch", "grade", "timezone", "process_files"}
        return json.dumps(self.timeline.tags) + self.saved.settings.model_dump_json(include=keys)

    @property
    def current_freeze(self) -> Freeze | None:
        return next((freeze for freeze in list_freezes(self.freeze_changes)[-1:] if not freeze.end), None)

    @property
    def is_frozen(self) -> bool:
        return bool(self.freeze_changes) and self.freeze_changes[-1].action == "freeze"

    def list_freeze_periods(self) -> list[FreezePeriod]:
        return list_freeze_periods(self.freeze_changes, self.saved.settings.timezone)

    def find_frozen_entries(self) -> Array:
        """Return a mask of the `entries` that are not used, since they came while feedback was frozen."""
        return find_frozen_entries(self.entries, self.list_freeze_periods())

    def predict_latest(self) -> Predictions:
        return self.timeline.get_predictions(np.array([len(self.timeline.rows) - 1]))


class LiveStore:
    """A caller holds `lock` to use `journal`, the timeline or an `add_` method, and must not hold it to load."""

    snapshot: SensorSnapshot

    def __init__(self, workspace: Workspace, name: str, data_name: str) -> None:
        self.workspace, self.name, self.record = workspace, name, Record(workspace, data_name)
        self.lock, self.journal = threading.RLock(), Journal(workspace, name, check_integrity=True)  # for served values
        self.record_journal = self.journal if data_name == name else Journal(workspace, data_name)
        self.revision, self.needs_reading, self._connection_count = 0, False, self.record_journal.connection_count
        self._last_post_id = 0  # of the journal's entries that have been read

    def load_version(self, params: Params, on_change: Callable[[], None], version: str | None = None) -> None:
        """By default the live one."""
        saved = SoftSensor(self.workspace.root, self.name, version, params)
        watcher = RecordWatcher(self.record, RecordReader(params, self.name, saved.settings))
        self._read_record(on_change, (saved, params.sensors[self.name], watcher))

    def close(self) -> None:
        self.journal.close()
        self.record_journal.close()

    def poll_record(self, on_change: Callable[[], None]) -> None:
        with self.lock:
            self.journal.reopen_if_moved()
            self.record_journal.reopen_if_moved()
            previous_count, self._connection_count = self._connection_count, self.record_journal.connection_count
            self.needs_reading |= previous_count != self._connection_count
        if self.snapshot.watcher.has_changes() or self.needs_reading:
            self._read_record(on_change)

    def read_posts(self) -> None:
        """Take in the posts that another store has stored, without reading the whole record."""
        with self.record_journal.handle_errors():
            posts = self.record.list_posts(self.record_journal, self._last_post_id)
        if relevant := list(filter(self.snapshot.watcher.reader.is_relevant, posts)):
            self._apply_posts(relevant)
        self._last_post_id = max((post.sequence for post in posts), default=self._last_post_id)

    def store_post(
        self, kind: Kind, records: list[dict[str, Any]], source: RowSource = "api", is_synced: bool = True
    ) -> int:
        """Return its arrival, once it is on the disk.

        Parameters:
            is_synced: False leaves that to the next transaction of `record_journal`, which flushes the whole log.
        """
        delivery = Delivery(kind=kind, source=source, sensor=self._get_sensor_label(kind))
        with (journal := self.record_journal).handle_errors():
            journal.database.execute(f"PRAGMA synchronous = {'FULL' if is_synced else 'NORMAL'}")
        try:
            with journal.transaction():
                return journal.add_delivery(delivery, json.dumps(records).encode())
        finally:
            with journal.handle_errors():
                journal.database.execute("PRAGMA synchronous = FULL")

    def add_freeze_change(self, action: Literal["freeze", "unfreeze"], change: FreezeChange) -> None:
        sensor = self._get_sensor_label("lab")
        delivery = Delivery(kind="lab", source="api", action=action, sensor=sensor, freeze=change)
        with self.record_journal.transaction():
            delivery.arrival = self.record_journal.add_delivery(delivery)
        self.set_freeze_changes([*self.snapshot.freeze_changes, delivery])

    def set_freeze_changes(self, changes: list[Delivery]) -> None:
        self.snapshot.freeze_changes = changes
        self._add_entries()

    def add_readings(self, rows: ProcessRows, arrival: int) -> None:
        """`rows` have been stored, and are as reading them from the journal would give them."""
        self.snapshot.timeline.add_rows(rows)
        settings = self.snapshot.saved.settings
        if settings.lab_in_process and (delay := parse_duration(settings.lab_delay)):
            # The historian carries the lab value, so each change in it is a result.
            values, known = pd.Series(rows.values[:, -1]).dropna(), self.snapshot.timeline.results.drop_superseded()
            changes = values[values != values.shift(fill_value=known.value[-1] if len(known) else np.nan)]
            if len(changes):
                times, batches = rows.time[changes.index], rows.batch[changes.index]
                columns = times - parse_duration(settings.ahead), changes.to_numpy(), times + delay, batches
                self._add_entries(pd.DataFrame(dict(zip(ENTRY_COLUMNS, [*columns, "", 0, arrival], strict=True))))

    def add_results(self, records: list[dict[str, Any]]) -> None:
        if records:
            table = pd.DataFrame(records).assign(**{ARRIVAL: self.store_post("lab", records)})
            self._apply_posts([Delivery(kind="lab", source="api", content=table)])

    def withdraw_readings(self, withdrawal: Withdrawal, on_change: Callable[[], None]) -> None:
        delivery = Delivery(kind="process", source="api", action="withdraw", withdrawal=withdrawal)
        with self.lock, self.record_journal.transaction():
            self.record_journal.add_delivery(delivery)
        self._read_record(on_change)

    def _get_sensor_label(self, kind: Kind) -> str:
        return self.name if kind == "lab" and self.name != self.record.name else ""

    @contextmanager
    def _retry_on_failure(self) -> Iterator[None]:
        """A fault in the data waits for the data to change, and any other is tried again at the next poll."""
        self.needs_reading = False
        try:
            yield
        except Exception as error:
            self.needs_reading |= not isinstance(error, InputError)
            raise

    def _read_record(
        self, on_change: Callable[[], None], loaded: tuple[SoftSensor, SensorSettings, RecordWatcher] | None = None
    ) -> None:
        """The slow part does not hold `lock`, so that requests go on being answered."""
        with self._retry_on_failure(), self.record.open_locked() as journal:
            saved, settings, watcher = loaded or (self.snapshot.saved, self.snapshot.settings, self.snapshot.watcher)
            assembled, last_id = watcher.read_record(journal)
            rows = _pad_tags(assembled.dataset.rows, saved)
            if loaded:
                timeline = Timeline(saved.model, rows, assembled.dataset.results, saved.max_correction)
                timeline.get_predictions(np.array([timeline.find_trend_start()]))
                watcher.reader.since = timeline.start
            archived_freezes = [delivery for delivery in self.record.archive.list_deliveries() if delivery.freeze]
            with self.lock:
                freezes = list(filter(watcher.reader.is_relevant, archived_freezes + journal.read_deliveries("freeze")))
                if loaded:
                    self.snapshot = SensorSnapshot(saved, settings, watcher, assembled.entries, timeline, freezes)
                self.snapshot.entries, self.snapshot.freeze_changes = assembled.entries, freezes
                posts = self.record.list_posts(journal, last_id)
                self._last_post_id = max((post.sequence for post in posts), default=last_id)
                self._apply_posts(list(filter(watcher.reader.is_relevant, posts)), rows)
                on_change()

    def _apply_posts(self, posts: list[Delivery], rows: ProcessRows | None = None) -> None:
        """Set the timeline to `rows`, if given, and to the lab entries, each followed by `posts`."""
        saved, timeline = self.snapshot.saved, self.snapshot.timeline
        exports = {post.kind: self.snapshot.watcher.reader.parse_posts(post) for post in posts}
        later_entries = []
        if "process" in exports:
            posted = assemble_dataset(exports["process"], [], saved.settings)
            posted_rows, later_entries = _pad_tags(posted.dataset.rows, saved), [posted.entries]
            if rows is None:
                timeline.add_rows(posted_rows)
            else:
                rows = rows.merge_rows(posted_rows)
        if rows is None and "lab" not in exports and not any(map(len, later_entries)):
            return
        batch_ends = get_batch_ends(timeline.rows if rows is None else rows)
        self._add_entries(*later_entries, extract_lab_entries(exports.get("lab", []), saved.settings, batch_ends))
        if rows is not None:
            timeline.set_rows(rows)

    def _add_entries(self, *tables: pd.DataFrame) -> None:
        snapshot, settings, results = self.snapshot, self.snapshot.saved.settings, LabResults.create_empty()
        # Entries of one name and reported time would be averaged as repeats.
        parts = [snapshot.entries, *(table.assign(file=f"{POSTED_PREFIX}{self.revision}") for table in tables)]
        if parts := [part for part in parts if len(part)]:
            snapshot.entries = pd.concat(parts, ignore_index=True)
            selected = select_results(snapshot.entries, settings, [], snapshot.list_freeze_periods())
            results = to_lab_results(selected, settings)
        snapshot.timeline.set_results(results)
        self.revision += 1


def _pad_tags(rows: ProcessRows, saved: SoftSensor) -> ProcessRows:
    """Add a blank last column for a target that comes with the process rows."""
    if not saved.settings.lab_in_process:
        return rows
    values = np.hstack([rows.values, np.full((len(rows), 1), np.nan)])
    return replace(rows, values=values, tags=[*rows.tags, saved.settings.target])
