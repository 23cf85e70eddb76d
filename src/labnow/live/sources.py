"""What a live sensor polls for: changes in its inboxes, its journal and its archive."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from flows.ingest.inbox import format_signature
from flows.ingest.journal import Journal, open_journal
from flows.ingest.parser import TABLE_ORIGINS
from flows.ingest.prepared import read_prepare_record
from flows.ingest.reader import RecordReader
from flows.ingest.record import Record
from pipeline.data.assembly import AssembledData
from pipeline.data.expectations import load_suite
from pipeline.data.readers.export import Export
from pipeline.data.validation import SuiteValidator
from pipeline.errors import InputError

MIN_FILE_AGE = 1.0  # seconds for which a file must have lain unchanged
_shared_states: ContextVar[dict[str, object] | None] = ContextVar("shared_states", default=None)  # by record


@contextmanager
def share_record_states() -> Iterator[None]:
    """Within it, the sensors of one record look at its inboxes, journal and archive once between them."""
    with _shared_states.set({}):
        yield


class RecordWatcher:
    def __init__(self, record: Record, reader: RecordReader) -> None:
        self.record, self.reader = record, reader
        self.problems: list[str] = []  # about deliveries that are left out; one does not hold up the others
        self._state: object = None
        # The last `prepare` has validated these, and doing so again would delay the start.
        self._passed_digests = set(read_prepare_record(record.workspace, reader.sensor).files.values())

    def has_changes(self) -> bool:
        """Posts do not count, since they enter the timeline as they are acknowledged."""
        states = shared if (shared := _shared_states.get()) is not None else {}
        if self.record.name not in states:
            with open_journal(self.record.workspace, self.record.name) as journal:
                states[self.record.name] = self._get_record_state(journal, self._scan_settled_files())
        return (states[self.record.name], self._get_suite_signature()) != self._state

    def read_record(self, journal: Journal) -> tuple[AssembledData, int]:
        """Return the data, and the id of the last journal entry in it. The caller holds the record's lock."""
        files = self._scan_settled_files()
        self.record.take_in_files(journal, {path: status for path, status in files.items() if status})
        self._state = self._get_record_state(journal, files), self._get_suite_signature()
        deliveries, last_id = self.record.list_deliveries(journal)
        try:
            content = self.reader.read_deliveries(deliveries, self._validate_files, self._passed_digests)
        except InputError as error:
            self.problems = [str(error)]
            raise
        self._passed_digests.update(content.digests.values())
        self.problems = [*content.rejected.values(), *list(content.warnings.values())[-1:]]
        return content.assembled, last_id

    def _validate_files(self, assembled: AssembledData, exports: list[Export]) -> dict[str, str]:
        """Rows that are not from files are served as they come, with a status, and are validated by the night."""
        if not (new := [export for export in exports if not export.name.startswith(tuple(TABLE_ORIGINS.values()))]):
            return {}
        settings = self.reader.settings
        try:
            suite = load_suite(self.record.workspace.get_suite_file(self.reader.sensor), settings)
        except InputError as error:
            return {export.name: f"{export.name} cannot be validated. {error}" for export in new}
        return SuiteValidator(suite, settings).check_exports(assembled, new)

    def _scan_settled_files(self) -> dict[str, os.stat_result | None]:
        """None for a file that is still being written. The first reading waits for none."""
        statuses, min_age = self.record.inbox.scan_files().items(), MIN_FILE_AGE if self._state else -1
        return {path: each if abs(time.time() - each.st_mtime) > min_age else None for path, each in statuses}

    def _get_suite_signature(self) -> object:
        suite_file = self.record.workspace.get_suite_file(self.reader.sensor)
        return suite_file.exists() and format_signature(suite_file.stat())

    def _get_record_state(self, journal: Journal, files: dict[str, os.stat_result | None]) -> object:
        return (
            {path: status and format_signature(status) for path, status in files.items()},
            journal.database.execute("SELECT max(id) FROM deliveries WHERE source IN ('sql', 'withdrawal')").fetchone(),
            self.record.archive.get_last_sequence(),
        )
