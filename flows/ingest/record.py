"""A sensor's one record of what arrived: the archive, and then the journal's pending deliveries."""

import io
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
from filelock import FileLock

from flows.adapters.console import format_current_time
from flows.ingest.archive import FORMAT, Archive, ArchiveManifest, SqlWatermark
from flows.ingest.deliveries import ARRIVAL, ROW_SOURCES, Delivery, Kind
from flows.ingest.inbox import Inbox, format_signature
from flows.ingest.journal import Journal, open_journal
from flows.ingest.prepared import read_prepare_record
from flows.ingest.reader import RecordReader
from flows.ingest.sql import to_storable_table
from flows.workspace.paths import Workspace
from pipeline.data.assembly import prepare_for_training
from pipeline.data.dataset import Dataset
from pipeline.errors import InputError
from pipeline.settings import Params

CHUNK_ROWS = 5000  # decoded at a time, since a row takes ten times as much memory as a dictionary as in a table
LOCK_TIMEOUT = 900  # seconds; after as long, `up` counts its own task as hung


class Record:
    """`up` and the runs add to it at the same time. Only a run moves pending deliveries into the archive.

    Parameters:
        name: That of its directory under data/: a sensor's `data` setting.
    """

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name = workspace, name
        self.archive, self.inbox = Archive(workspace, name), Inbox(workspace, name)
        self._sql_tables: dict[int, pd.DataFrame] = {}  # decoded, by journal id

    @contextmanager
    def open_locked(self, check_integrity: bool = False) -> Iterator[Journal]:
        """While the lock is held, no pending delivery leaves the journal. Posts and SQL rows may still be added."""
        with (
            FileLock(self.workspace.local_directory / f"record-{self.name}.lock", LOCK_TIMEOUT),
            open_journal(self.workspace, self.name, check_integrity) as journal,
        ):
            self.archive.restore_files()
            self._drop_void_entries(journal)
            yield journal

    def take_in_files(self, journal: Journal, statuses: dict[str, os.stat_result] | None = None) -> None:
        known = [*self.archive.list_deliveries(), *self._read_pending(journal, "file")]
        self.inbox.take_in_files(journal, known, self.inbox.scan_files() if statuses is None else statuses)

    def list_deliveries(self, journal: Journal) -> tuple[list[Delivery], int]:
        """All deliveries, and the id of the last journal entry among them."""
        pending, ids = self._list_pending(journal)
        return [*self.archive.list_deliveries(), *pending], max(ids, default=0)

    def list_posts(self, journal: Journal, after: int) -> list[Delivery]:
        """The rows from all `ROW_SOURCES` after that journal id, as one posted delivery of each kind and sensor."""
        entries = [entry for source in ROW_SOURCES for entry in journal.read_deliveries(source, after)]
        entries.sort(key=lambda entry: entry.sequence)
        return self._merge_rows([entry.model_copy(update={"source": "api"}) for entry in entries])

    def archive_pending(self, watermarks: dict[Kind, SqlWatermark] | None = None, files_only: bool = False) -> None:
        """Take in the inboxes, and archive what is pending.

        Parameters:
            files_only: For a caller that commits nothing. DVC may then take the archive back, and rows have no copy.
        """
        with self.open_locked(check_integrity=True) as journal:
            self.take_in_files(journal)
            pending, ids = self._list_pending(journal, "file" if files_only else None)
            if pending:
                span = min(ids, default=0), max(ids, default=0)
                self.archive.add_manifest(
                    ArchiveManifest(format=FORMAT, journal_ids=span, watermarks=watermarks or {}, deliveries=pending)
                )
            with journal.transaction() as database:
                journal.delete_deliveries(ids)
                removed = [[delivery.path] for delivery in pending if delivery.action == "remove"]
                database.executemany("DELETE FROM inbox_files WHERE path = ?", removed)
            shutil.rmtree(self.inbox.staging_directory, ignore_errors=True)

    def is_prepared(self, sensor: str) -> bool:
        """Whether the `prepare` stage has read the whole archive."""
        return 0 < read_prepare_record(self.workspace, sensor).sequence == self.archive.get_last_sequence()

    def has_new_data(self, sensor: str) -> bool:
        """A quick guess, without the lock and without reading any file."""
        with open_journal(self.workspace, self.name) as journal:
            seen = dict(journal.database.execute("SELECT path, signature FROM inbox_files"))
            is_pending = journal.database.execute("SELECT 1 FROM deliveries").fetchone()
        signatures = {path: format_signature(status) for path, status in self.inbox.scan_files().items()}
        return bool(is_pending) or signatures != seen or not self.is_prepared(sensor)

    def _read_pending(self, journal: Journal, source: str | None = None) -> list[Delivery]:
        deliveries = journal.read_deliveries(source)
        for delivery in deliveries:
            if delivery.source == "file":
                delivery.content = self.inbox.get_staged_file(delivery)
        return deliveries

    def _list_pending(self, journal: Journal, source: str | None = None) -> tuple[list[Delivery], list[int]]:
        """A removal is final only in the archive, since a historian may delete its file before it writes the next."""
        entries = self._read_pending(journal, source)
        self._sql_tables = {
            entry.sequence: self._sql_tables[entry.sequence] for entry in entries if entry.sequence in self._sql_tables
        }
        removals = self.inbox.list_removals(journal, [*self.archive.list_deliveries(), *entries])
        for removal in removals:
            removal.arrival, removal.received = time.time_ns() // 1000, format_current_time()
        return [*self._merge_rows(entries), *removals], [entry.sequence for entry in entries]

    def _merge_rows(self, entries: list[Delivery]) -> list[Delivery]:
        """Make one delivery of the rows of each source and kind. Each row keeps its own arrival."""
        merged: list[Delivery] = []
        groups: dict[tuple[str, str, str], list[Delivery]] = {}
        for entry in entries:
            if isinstance(entry.content, bytes):
                groups.setdefault((entry.source, entry.kind, entry.sensor), []).append(entry)
            else:
                merged.append(entry)
        for (source, *_), group in groups.items():
            if source in ROW_SOURCES:
                rows = (row | {ARRIVAL: each.arrival} for each in group for row in json.loads(each.content))
                chunks = (pd.DataFrame(list(chunk)) for chunk in itertools.batched(rows, CHUNK_ROWS, strict=False))
                table = pd.concat(chunks, ignore_index=True).infer_objects()
            else:
                table = to_storable_table(pd.concat(map(self._decode_sql_rows, group), ignore_index=True))
            merged.append(group[-1].model_copy(update={"content": table}))
        return merged

    def _decode_sql_rows(self, entry: Delivery) -> pd.DataFrame:
        if entry.sequence not in self._sql_tables:
            table = pd.read_parquet(io.BytesIO(entry.content))
            self._sql_tables[entry.sequence] = table.assign(**{ARRIVAL: entry.arrival})
        return self._sql_tables[entry.sequence]

    def _drop_void_entries(self, journal: Journal) -> None:
        """Drop what a crash or a restored backup left pending though it is archived, and files whose copy has gone."""
        sources, void = dict(journal.database.execute("SELECT id, source FROM deliveries")), []
        for manifest in self.archive.list_manifests():
            if (span := manifest.journal_ids)[0] in sources:
                has_rows = any(delivery.source != "file" for delivery in manifest.deliveries)
                void += [
                    each for each in sources if span[0] <= each <= span[1] and (has_rows or sources[each] == "file")
                ]
        files = self._read_pending(journal, "file")
        lost_paths = {delivery.path for delivery in files if not delivery.content.exists()}
        if void := void + [delivery.sequence for delivery in files if delivery.path in lost_paths]:
            with journal.transaction():
                journal.delete_deliveries(void)


def read_current_dataset(workspace: Workspace, params: Params, sensor: str) -> Dataset:
    """All that has arrived until now, without running a stage."""
    reader = RecordReader(params, sensor, params.sensors[sensor].prepare)
    with (record := Record(workspace, reader.data_name)).open_locked() as journal:
        record.take_in_files(journal)
        content = reader.read_deliveries(record.list_deliveries(journal)[0])
    if content.rejected:
        raise InputError(next(iter(content.rejected.values())))
    return prepare_for_training(content.assembled.dataset, reader.settings)
