"""Read the served log for the trend. Long periods come from a summary in memory, since the log is too slow."""

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from flows.ingest.journal import open_journal
from flows.ingest.served import COLUMNS, read_served_values
from labnow.live.sensor import LiveSensor
from labnow.live.service import SensorService
from labnow.live.trend.decimation import find_changes, select_extremes
from pipeline.inference.status import STATUSES

DAY = 86400.0
SUMMARY_BUCKET_SECONDS = 600.0  # about one pixel of a week, so shorter periods read the log itself
SUMMARY_INTERVAL = 30.0  # seconds between updates in the background; a request reads the rest
CHUNK_ROWS = 50_000  # of the log in one read; a heuristic that bounds the memory and the wait of other threads
NUMBER_COLUMNS = ["prediction", "lower", "upper", "control_value", "correction"]


def to_trend_rows(served: pd.DataFrame) -> pd.DataFrame:
    """Convert rows of the served log to numeric columns: `time`, `NUMBER_COLUMNS`, `status_code` and `version`."""
    codes, versions = pd.factorize(served["version"])
    return (
        served.assign(correction=served["prediction"] - served["base_prediction"])[["time", *NUMBER_COLUMNS]]
        .astype(float)
        .assign(
            status_code=pd.Index(STATUSES).get_indexer(served["status"]).astype(np.int8),
            version=np.array([int(version.removeprefix("v")) for version in versions], np.int32)[codes],
        )
    )


def decimate_rows(rows: pd.DataFrame, bucket_seconds: float) -> pd.DataFrame:
    """Keep each bucket's extreme predictions and statuses, and the first row of each version."""
    columns = [rows["prediction"].to_numpy(), rows["status_code"].to_numpy()]
    is_selected = select_extremes(rows["time"].to_numpy(), columns, bucket_seconds)
    return rows[is_selected | find_changes(rows["version"].to_numpy())]


def slice_period(rows: pd.DataFrame, start: float, end: float) -> pd.DataFrame:
    return rows.iloc[rows["time"].searchsorted(start) : rows["time"].searchsorted(end, "right")]


def create_empty_rows() -> pd.DataFrame:
    return to_trend_rows(pd.DataFrame(columns=COLUMNS))


class ServedHistory:
    """One sensor's served log, in the journal and in the archive."""

    def __init__(self, sensor: LiveSensor) -> None:
        self.sensor, self._lock = sensor, threading.Lock()
        self._summary = create_empty_rows()
        self._source: object = None
        self._last_rowid = 0

    def read_rows(self, start: float, end: float, bucket_seconds: float) -> pd.DataFrame:
        """Return trend rows that hold at least the extremes of each bucket."""
        if bucket_seconds >= SUMMARY_BUCKET_SECONDS:
            return slice_period(self.update_summary(), start, end)
        return self._read_decimated(start, end, bucket_seconds)

    def read_chunks(self, start: float, end: float) -> Iterator[pd.DataFrame]:
        """Yield the log's rows from `start` to `end`, both included, in time order."""
        store = self.sensor.store
        first, last = self._find_extent()
        start, end = max(start, first), min(end, last)
        chunk_seconds = max(CHUNK_ROWS * self.sensor.snapshot.saved.model.features.cleaner.step_, DAY)
        while start <= end:
            chunk_end = min(start + chunk_seconds, end)
            with open_journal(store.workspace, store.name) as journal:
                chunk = read_served_values(journal, self._get_archive_directory(), start, chunk_end, sys.maxsize - 1)
            yield chunk
            start = float(np.nextafter(chunk_end, np.inf))

    def update_summary(self) -> pd.DataFrame:
        """Summarize the periods that the log has new rows for, and return the whole summary."""
        store = self.sensor.store
        with self._lock:
            # A new journal file reuses rowids, and a new time zone shifts every time.
            source = store.journal.connection_count, self.sensor.snapshot.saved.settings.timezone
            is_current = source == self._source
            with open_journal(store.workspace, store.name) as journal:
                query = "SELECT min(time), max(time), max(rowid) FROM predictions NOT INDEXED WHERE rowid > ?"
                start, end, last_rowid = journal.database.execute(query, [self._last_rowid * is_current]).fetchone()
            if not is_current:
                self._summary = self._read_decimated(-np.inf, np.inf, SUMMARY_BUCKET_SECONDS)
                self._source, self._last_rowid = source, last_rowid or 0
            elif last_rowid:
                start -= start % SUMMARY_BUCKET_SECONDS
                changed = self._read_decimated(start, end, SUMMARY_BUCKET_SECONDS)
                time = self._summary["time"]
                before, after = self._summary[time < start], self._summary[time > end]
                self._summary, self._last_rowid = pd.concat([before, changed, after], ignore_index=True), last_rowid
            return self._summary

    def _read_decimated(self, start: float, end: float, bucket_seconds: float) -> pd.DataFrame:
        chunks = [decimate_rows(to_trend_rows(chunk), bucket_seconds) for chunk in self.read_chunks(start, end)]
        return pd.concat([create_empty_rows(), *chunks], ignore_index=True)

    def _find_extent(self) -> tuple[float, float]:
        """Return times that enclose the whole log. Archive files are named by local dates, hence the margins."""
        with open_journal(self.sensor.store.workspace, self.sensor.name) as journal:
            query = "SELECT (SELECT min(time) FROM predictions), (SELECT max(time) FROM predictions)"
            times = [time for time in journal.database.execute(query).fetchone() if time is not None]
        dates = [date for file in self._get_archive_directory().glob("*.parquet") for date in file.stem.split("_")[:2]]
        if dates:
            times += [pd.Timestamp(min(dates)).timestamp() - DAY, pd.Timestamp(max(dates)).timestamp() + 2 * DAY]
        return min(times, default=np.inf), max(times, default=-np.inf)

    def _get_archive_directory(self) -> Path:
        store = self.sensor.store
        return store.workspace.get_served_directory(store.record.name, store.name)


class HistoryCache:
    """The `ServedHistory` of each live sensor."""

    def __init__(self, service: SensorService) -> None:
        self.service, self._lock = service, threading.Lock()
        self._histories: dict[str, ServedHistory] = {}

    def get_history(self, sensor: LiveSensor) -> ServedHistory:
        with self._lock:
            if sensor.name not in self._histories or self._histories[sensor.name].sensor is not sensor:
                self._histories[sensor.name] = ServedHistory(sensor)
            return self._histories[sensor.name]

    def update_summaries(self, stop: threading.Event) -> None:
        """Keep the summaries current until `stop` is set, so that no request has much of the log to read."""
        revisions: dict[str, int] = {}
        while True:
            for name, sensor in self.service.sensors.items():
                if revisions.get(name) != (revision := sensor.store.revision):
                    # A request for the trend meets the same error, and reports it.
                    with suppress(Exception):
                        self.get_history(sensor).update_summary()
                        revisions[name] = revision
            if stop.wait(SUMMARY_INTERVAL):
                return
