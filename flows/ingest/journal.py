"""A sensor's pending deliveries and what was served, in one SQLite file that survives being moved or damaged."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from filelock import FileLock

from flows.adapters.console import format_current_time, log_progress
from flows.adapters.webhook import Event
from flows.ingest.deliveries import Delivery
from flows.ingest.format_1 import pop_unexported_posts
from flows.workspace.notifications import queue_notification
from flows.workspace.paths import Workspace
from pipeline.errors import ServiceError, require_known_format

FORMAT = 3
SCHEMA = """
CREATE TABLE IF NOT EXISTS deliveries (id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, delivery TEXT, content BLOB);
CREATE INDEX IF NOT EXISTS deliveries_by_source ON deliveries (source);
CREATE TABLE IF NOT EXISTS inbox_files (path TEXT PRIMARY KEY, signature TEXT, digest TEXT);
CREATE TABLE IF NOT EXISTS sql_rows (kind TEXT, time INTEGER, digest BLOB, PRIMARY KEY (kind, time)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS predictions
    (time REAL, version TEXT, prediction REAL, lower REAL, upper REAL, status TEXT, served REAL);
CREATE INDEX IF NOT EXISTS predictions_by_time ON predictions (time);
CREATE TABLE IF NOT EXISTS handed_over (kind TEXT PRIMARY KEY, id INTEGER);
CREATE TABLE IF NOT EXISTS clock (zone TEXT);
CREATE TABLE IF NOT EXISTS control (id INTEGER PRIMARY KEY, state TEXT);
CREATE TABLE IF NOT EXISTS alerts (id INTEGER PRIMARY KEY, alert TEXT);
CREATE TABLE IF NOT EXISTS shadow_predictions
    (time REAL, version TEXT, prediction REAL, lower REAL, upper REAL, status TEXT, served REAL);
CREATE INDEX IF NOT EXISTS shadow_predictions_by_time ON shadow_predictions (time)
"""
FORMAT_3_COLUMNS = "base_prediction REAL", "control_value REAL", "feedback_frozen INTEGER DEFAULT 0"  # of `predictions`
LAST_ARCHIVED_PREDICTION = "coalesce((SELECT id FROM handed_over WHERE kind = 'predictions'), 0)"
# What no other place holds, by table.
UNARCHIVED_ROWS = {
    "deliveries": "",
    "inbox_files": "",
    "sql_rows": "",
    "clock": "",
    "control": "",
    "alerts": "",
    "shadow_predictions": "",
    "predictions": f"WHERE rowid > {LAST_ARCHIVED_PREDICTION}",
}
type Tables = dict[str, list[tuple[Any, ...]]]


class Journal:
    """A transaction is on the disk when it ends. The caller keeps threads apart.

    Parameters:
        check_integrity: Whether to read the whole file first, which finds damage before any query does.
    """

    def __init__(self, workspace: Workspace, sensor: str, check_integrity: bool = False) -> None:
        self.workspace, self.sensor, self.file = workspace, sensor, workspace.get_journal_file(sensor)
        self._rescued: Tables = {}
        self.connection_count = 0  # A reader of the earlier file may have missed rows.
        try:
            self._connect()
            if check_integrity and (verdict := self.database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                self._replace_damaged_file(verdict)
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise ServiceError(f"{self.file} cannot be opened ({error}).") from error
            self._replace_damaged_file(str(error))

    def close(self) -> None:
        self.database.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Unless it raises, what was written is in the file under the workspace's live/ directory."""
        self.reopen_if_moved()
        with self.handle_errors(), self.database as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
        self.reopen_if_moved()

    @contextmanager
    def handle_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if _is_damage(error):
                self._replace_damaged_file(str(error))
            raise ServiceError(f"{self.file} failed ({error}).") from error

    def reopen_if_moved(self) -> None:
        """An open file takes writes even after it was moved or deleted. Copy its rows to one at the right path."""
        if self._get_identity() == self._identity:
            return
        if not self.workspace.exists:
            raise ServiceError(f"The workspace {self.workspace.root} was moved or deleted. Start `labnow up` again.")
        # Another connection may have set it aside as damaged, and reported that.
        damaged_inodes = {file.stat().st_ino for file in self.file.parent.glob(f"{self.file.name}.damaged-*")}
        is_reported = bool(self._identity and self._identity[0] in damaged_inodes)
        self._rescued = self._rescued or self._read_unarchived_rows()
        self.close()
        self._connect()
        if not is_reported:
            self._report_failure(f"live/{self.file.name} was moved or deleted while in use, and was written anew.")

    def add_delivery(self, delivery: Delivery, content: bytes | None = None) -> int:
        """Return the id: the time in microseconds, which grows even if the clock is set back."""
        last_id = "coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'deliveries'), 0)"
        text = delivery.model_copy(update={"received": format_current_time()}).model_dump_json(exclude_defaults=True)
        source = "withdrawal" if delivery.withdrawal else "freeze" if delivery.freeze else delivery.source
        values = time.time_ns() // 1000, source, text, content
        cursor = self.database.execute(f"INSERT INTO deliveries VALUES (max(?, {last_id} + 1), ?, ?, ?)", values)
        return cursor.lastrowid or 0

    def read_deliveries(self, source: str | None = None, after: int = 0) -> list[Delivery]:
        """In the order of their ids. `content` holds the stored bytes, and only a file has an arrival of its own."""
        query = "SELECT id, delivery, content FROM deliveries WHERE id > ? AND source = coalesce(?, source) ORDER BY id"
        deliveries = []
        for entry_id, text, content in self.database.execute(query, (after, source)):
            deliveries.append(delivery := Delivery.model_validate_json(text))
            delivery.sequence, delivery.content = entry_id, content
            delivery.arrival = delivery.arrival if delivery.source == "file" or delivery.is_repeat else entry_id
        return deliveries

    def delete_deliveries(self, ids: list[int]) -> None:
        self.database.executemany("DELETE FROM deliveries WHERE id = ?", zip(ids))

    def _connect(self) -> None:
        self.file.parent.mkdir(exist_ok=True)
        self.database = database = sqlite3.connect(self.file, timeout=30, check_same_thread=False)
        self._identity = self._get_identity()
        require_known_format(self.file, found := database.execute("PRAGMA user_version").fetchone()[0], FORMAT)
        database.execute("PRAGMA synchronous = FULL")
        if found < FORMAT:
            # Changing the journal mode does not wait for other connections.
            with FileLock(self.workspace.local_directory / "journal.lock"):
                database.execute("PRAGMA journal_mode = WAL")
        if found < FORMAT or self._rescued:
            with database:
                database.execute("BEGIN IMMEDIATE")
                self._create_tables()
            self._rescued = {}
        self._identity, self.connection_count = self._get_identity(), self.connection_count + 1

    def _create_tables(self) -> None:
        for statement in SCHEMA.split(";"):
            self.database.execute(statement)
        if (found := self.database.execute("PRAGMA user_version").fetchone()[0]) < 3:
            for column in FORMAT_3_COLUMNS:
                self.database.execute(f"ALTER TABLE predictions ADD COLUMN {column}")
        if found == 1:
            for delivery, content in pop_unexported_posts(self.database, self.workspace, self.sensor):
                self.add_delivery(delivery, content)
        self.database.execute(f"PRAGMA user_version = {FORMAT}")
        for table, rows in self._rescued.items():
            for row in rows:
                self.database.execute(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(row))})", row)

    def _get_identity(self) -> tuple[int, int] | None:
        """The inodes of the database and of its write-ahead log."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.file.stat().st_ino, self.file.with_name(f"{self.file.name}-wal").stat().st_ino
        return None

    def _read_unarchived_rows(self) -> Tables:
        """Of a damaged file, the rows before the damage in each table."""
        tables: Tables = {}
        for table, condition in UNARCHIVED_ROWS.items():
            with suppress(sqlite3.DatabaseError):
                tables.setdefault(table, []).extend(self.database.execute(f"SELECT * FROM {table} {condition}"))
        return tables

    def _replace_damaged_file(self, cause: str) -> None:
        self._rescued, copy = self._read_unarchived_rows(), f"{self.file.name}.damaged-{time.time_ns() // 10**6}"
        self._rescued.pop("sql_rows")  # They would claim rows as delivered whose delivery may be lost.
        self.close()
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                self.file.with_name(self.file.name + suffix).rename(self.file.with_name(copy + suffix))
        count = len(self._rescued["deliveries"])
        self._connect()
        self._report_failure(
            f"live/{self.file.name} is damaged ({' '.join(cause.split())[:100]}), and was set aside as live/{copy}. "
            f"{count:,} pending deliveries could be read from it; post again what was sent since the last night."
        )

    def _report_failure(self, text: str) -> None:
        """It is delivered by `up`, or with the night's other events."""
        log_progress(text)
        queue_notification(self.workspace, self.sensor, Event.FAILED, text)


@contextmanager
def open_journal(workspace: Workspace, sensor: str, check_integrity: bool = False) -> Iterator[Journal]:
    with closing(Journal(workspace, sensor, check_integrity)) as journal, journal.handle_errors():
        yield journal


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
