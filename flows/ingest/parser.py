"""Parse each delivery alone, with a sensor's settings."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from flows.ingest.deliveries import ARRIVAL, BLOCK_BYTES, ROW_SOURCES, TIME, Delivery, FileVersion, list_file_versions
from flows.ingest.format_1 import POSTED_PATTERN, read_posted_file
from flows.ingest.parse_cache import ParseCache
from flows.ingest.posted import read_posted_results, read_posted_rows
from flows.ingest.sql import DELETED
from pipeline.data.assembly import find_excluded_times
from pipeline.data.lab import extract_lab_entries, has_column, read_lab
from pipeline.data.overlaps import get_row_times, select_rows
from pipeline.data.process import join_readings, read_process
from pipeline.data.readers.export import Export, Source
from pipeline.errors import InputError
from pipeline.settings import Params, PrepareSettings

TABLE_ORIGINS = {"api": "posted", "opcua": "OPC UA", "sql": "SQL"}  # with which the names of their deliveries begin
type Parse = Callable[[list[Delivery]], list[Export]]


@dataclass
class ParsedDelivery:
    """A file's version with the parts that were appended to it, or a table of posted, OPC UA or SQL rows."""

    parts: list[Delivery]
    name: str  # unique, and as messages give it
    state: str = "current"
    export: Export | None = None  # None if no row can be read. Its key `part` is an index into `parts`.
    errors: dict[int, str] = field(default_factory=dict)  # by part

    def get_part_name(self, index: int) -> str:
        return f"{self.name} from line {self.parts[index].line_arrivals[0][0]}" if index else self.name


@dataclass
class DeliveryParser:
    """Keeps what it has parsed, so that a later call reads only new deliveries.

    Parameters:
        params: The workspace's, which name the sensors that share the data.
        settings: How to read, which for a saved version may differ from `params`.
        disk_cache: Keeps parsed deliveries for later processes too. All deliveries must then be archived ones, and
            their readings stay on disk.
    """

    params: Params
    sensor: str
    settings: PrepareSettings
    since: float = -np.inf  # process rows before this are dropped, which bounds the memory of `up`
    disk_cache: ParseCache | None = None
    _cache: dict[object, ParsedDelivery] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.data_name = self.params.get_data_name(self.sensor)

    def is_relevant(self, delivery: Delivery) -> bool:
        """Posted lab results are for one sensor."""
        is_posted = delivery.source == "api" or PurePosixPath(delivery.name).match(POSTED_PATTERN)
        return not (is_posted and delivery.kind == "lab") or (delivery.sensor or self.data_name) == self.sensor

    def parse_deliveries(self, deliveries: list[Delivery]) -> list[ParsedDelivery]:
        previous_cache, self._cache, deliveries = self._cache, {}, list(filter(self.is_relevant, deliveries))
        for item, revision, parse in [*self._list_files(deliveries), *self._list_tables(deliveries)]:
            key = item.name, item.parts[-1].digest, item.parts[-1].arrival, revision
            if cached := previous_cache.pop(key, None):
                item.export, item.errors = cached.export, cached.errors
            else:
                self._load_or_parse(item, parse, revision)
            if item.export and item.parts[0].kind == "process" and np.isfinite(self.since):
                item.export = select_rows(item.export, get_row_times(item.export) >= self.since)
            self._cache[key] = item
        return [replace(item, errors=dict(item.errors)) for item in self._cache.values()]

    def parse_posts(self, delivery: Delivery) -> list[Export]:
        read_posted = read_posted_rows if delivery.kind == "process" else read_posted_results
        return [read_posted(load_table(delivery), self.settings)]

    def _list_files(self, deliveries: list[Delivery]) -> Iterator[tuple[ParsedDelivery, int, Parse]]:
        """A removed file is parsed only if it replaced another, whose rows it then took with it."""
        versions = list_file_versions(deliveries)
        replaced_paths = {version.latest.path for version in versions if version.state == "replaced"}
        for version in versions:
            if version.state != "removed" or version.latest.path in replaced_paths:
                name = f"data/{self.data_name}/{version.latest.path}"
                if version.state != "current":  # The current version's name must be no part of this one.
                    name = f"delivery {version.parts[0].sequence} ({version.latest.name} before it was overwritten)"
                yield ParsedDelivery(version.parts, name, version.state), 0, partial(self._parse_file, version.state)

    def _list_tables(self, deliveries: list[Delivery]) -> list[tuple[ParsedDelivery, int, Parse]]:
        """A later SQL delivery replaces all rows of its times, before they can fail to parse."""
        later_times: dict[str, set[int]] = {"process": set(), "lab": set()}
        tables: list[tuple[ParsedDelivery, int, Parse]] = []
        for delivery in reversed([each for each in deliveries if each.source != "file" and each.action == "add"]):
            origin = TABLE_ORIGINS[delivery.source]
            name = f"{origin} {delivery.kind} data up to {delivery.received[:16]} (delivery {delivery.sequence})"
            if delivery.source in ROW_SOURCES:
                tables.append((ParsedDelivery([delivery], name), 0, lambda parts: self.parse_posts(parts[0])))
                continue
            times = set(load_table(delivery, [TIME])[TIME].tolist())
            replaced = times & later_times[delivery.kind]
            revision = hash(frozenset(replaced))  # of integers, so it is the same in every process
            tables.append((ParsedDelivery([delivery], name), revision, partial(self._parse_sql_rows, replaced)))
            later_times[delivery.kind] |= times
        return tables[::-1]

    def _load_or_parse(self, item: ParsedDelivery, parse: Parse, revision: int) -> None:
        cache = self.disk_cache
        if not (cache and (file := cache.get_file(item.parts, (item.name, item.state, revision)))):
            self._parse_item(item, parse)
        elif export := cache.load_export(file):
            item.export = export
        else:
            self._parse_item(item, parse)
            if item.export and not item.errors:
                item.export = cache.save_export(file, item.export, item.parts[0].kind)

    def _parse_item(self, item: ParsedDelivery, parse: Parse) -> None:
        """A fault in an appended part leaves the parts before it in use."""
        own_name = PurePosixPath(item.parts[0].name).name or "the table"
        for count in range(len(item.parts), 0, -1):
            try:
                for export in filter(lambda export: len(export.keys), parse(item.parts[:count])):
                    self._check_alone(replace(export, name=item.name, notes=[]), item.parts[0])
                    item.export = export
                return
            except InputError as error:
                text = str(error) if item.name in str(error) else str(error).replace(own_name, item.name, 1)
                item.errors = {count - 1: text}
            except FileNotFoundError as error:
                advice = f"Fetch it with `dvc pull data/{self.data_name}.dvc`."
                raise InputError(f"{error.filename} is missing. {advice}") from None

    def _check_alone(self, export: Export, delivery: Delivery) -> None:
        """Raise what the join would find wrong with `export`. Posts were checked among the rows of their time."""
        if delivery.source in ROW_SOURCES:
            return
        if delivery.kind == "process":
            join_readings([export])
        else:
            extract_lab_entries([export], self.settings, pd.Series())

    def _parse_sql_rows(self, replaced_times: set[int], parts: list[Delivery]) -> list[Export]:
        table = load_table(parts[0])
        is_latest = table[ARRIVAL] == table.groupby(TIME)[ARRIVAL].transform("max")
        table = table[is_latest & ~table[DELETED] & ~table[TIME].isin(replaced_times)]
        try:
            return self._read_sql_table(table, parts[0])
        except InputError:  # A row that is past `late` can only be excluded.
            times = table[TIME].to_numpy() / 1e6
            naive_settings = self.settings.model_copy(update={"timezone": None})
            is_excluded = find_excluded_times(times, self.settings) | find_excluded_times(times, naive_settings)
            if not is_excluded.any():
                raise
            return self._read_sql_table(table[~is_excluded], parts[0])

    def _read_sql_table(self, table: pd.DataFrame, delivery: Delivery) -> list[Export]:
        exports = self._read_source(delivery, table.drop(columns=[TIME, ARRIVAL, DELETED])) if len(table) else []
        for export in filter(lambda export: len(export.keys), exports):
            export.keys = export.keys.assign(arrival=table[ARRIVAL].to_numpy()[export.keys.index - 1])
            self._check_alone(replace(export, notes=[]), delivery)
        return exports

    def _parse_file(self, state: str, parts: list[Delivery]) -> list[Export]:
        first = parts[0]
        if PurePosixPath(first.path).full_match(f"lab/{POSTED_PATTERN}"):
            return [read_posted_results(read_posted_file(first.content), self.settings)]
        # A writer that ends its lines is in the middle of one.
        is_unfinished = len(parts) > 1 and _ends_line(first.content) and not _ends_line(parts[-1].content)
        try:
            with _open_whole_file(parts, is_unfinished) as file:
                exports = self._read_source(first, file)
        except InputError as error:
            if state != "replaced":
                raise
            try:  # It may have been taken in while it was being written, and nobody can complete it any more.
                with _open_whole_file(parts, drops_last_line=True) as file:
                    exports = self._read_source(first, file)
            except InputError:
                raise error from None
        starts = [(line, arrival, index) for index, part in enumerate(parts) for line, arrival in part.line_arrivals]
        lines, arrivals, indices = np.array([(0, first.arrival, 0), *starts]).T
        for export in exports:
            segments = np.searchsorted(lines, export.keys.index, "right") - 1
            export.keys = export.keys.assign(arrival=arrivals[segments], part=indices[segments])
            if PurePosixPath(first.name).match(POSTED_PATTERN):
                export.keys["posted"] = True
        return exports

    def _read_source(self, delivery: Delivery, source: Source) -> list[Export]:
        try:
            return (read_process if delivery.kind == "process" else read_lab)([source], self.settings)
        except InputError:
            if delivery.kind == "lab" and self._holds_only_other_targets(source):
                return []
            raise

    def _holds_only_other_targets(self, source: Source) -> bool:
        """Whether a lab file is for other sensors that share the inbox."""
        for name, other in self.params.select_sharing(self.sensor).items():
            with suppress(InputError):
                if name != self.sensor and read_lab([source], other.prepare):
                    return not has_column(source, self.settings.target, other.prepare.lab_files, other.prepare.timezone)
        return False


def load_table(delivery: Delivery, columns: list[str] | None = None) -> pd.DataFrame:
    is_archived = isinstance(delivery.content, Path)
    return pd.read_parquet(delivery.content, columns=columns) if is_archived else delivery.content


def _ends_line(file: Path) -> bool:
    with file.open("rb") as stream:
        stream.seek(-1, 2)
        return stream.read() == b"\n"


@contextmanager
def _open_whole_file(parts: list[Delivery], drops_last_line: bool) -> Iterator[Path]:
    if len(parts) == 1 and not drops_last_line:
        parts[0].content.stat()  # A missing one is no fault of the delivery.
        yield parts[0].content
        return
    with tempfile.TemporaryDirectory() as directory:
        with (file := Path(directory, parts[0].content.name)).open("w+b") as stream:
            stream.writelines(FileVersion(parts).iterate_blocks())
            if drops_last_line:
                start = stream.seek(max(stream.tell() - BLOCK_BYTES, 0))
                stream.truncate(start + stream.read().rfind(b"\n") + 1)
        yield file
