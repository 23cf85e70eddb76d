"""Read one record's rows on the row clock, and pass them to its sensors.

It polls and has no subscription, since one that does not survive a server's restart leaves old values looking current.
"""

import asyncio
import datetime
import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from asyncua import ua

from labnow.live.readings import serve_readings
from labnow.live.sensor import LiveSensor
from labnow.live.service import SensorService
from labnow.opcua.history import Row, read_history_rows
from labnow.opcua.link import Link
from labnow.opcua.plan import ReadPlan
from labnow.opcua.session import Sample, Session, is_good
from pipeline.data.clock import format_iso, format_timestamp
from pipeline.errors import InputError, describe_error
from pipeline.settings.opcua import ServerSettings

MAX_READ_DELAY = 2.0  # seconds after a row's time; a later read would put the future into that row
MAX_RECORD_LEAD = 60.0  # seconds by which another source's clock may be ahead of this machine's
MAX_PENDING_READS = 1000  # bounds the memory while storing hangs
MAX_BACKFILL_ATTEMPTS = 3  # A request for history may itself be what breaks the link.
BACKFILL_CHUNK_ROWS = 1000  # stored at a time, so that requests are answered in between


@dataclass
class SourceState:
    """The progress of one server's tags, on the plant's clock."""

    last_read: float
    last_served: float
    last_current: float  # the last row that was served with no later one waiting
    gaps: list[tuple[float, float, int]] = field(default_factory=list)  # with the number of failed attempts
    faults: dict[str, str] = field(default_factory=dict)  # by tag, why its latest reading is missing


class RowReader:
    """Reading and serving are separate tasks, so that a slow prediction delays no read."""

    def __init__(
        self, service: SensorService, links: dict[ServerSettings, Link], data_name: str, served: asyncio.Event
    ) -> None:
        self.service, self.links, self.data_name, self.served = service, links, data_name, served
        self.sources: dict[ServerSettings, SourceState] = {}
        self.refusal: str | None = None  # why the latest row was not stored
        self.is_label_missing = False  # whether that is the reason, as is usual between batches
        self.backfill_problem: str | None = None
        self.plan: ReadPlan
        self._pending: deque[tuple[float, ReadPlan, dict[ServerSettings, Sample]]] = deque(maxlen=MAX_PENDING_READS)
        self._has_pending, self._is_storage_failing = asyncio.Event(), False

    def list_sensors(self) -> list[LiveSensor]:
        return [sensor for sensor in self.service.sensors.values() if sensor.store.record.name == self.data_name]

    def set_plan(self, plan: ReadPlan) -> None:
        self.plan, previous = plan, self.sources
        self.sources = {server: previous.get(server) or self._create_state(server) for server in plan.rules}

    def describe_failure(self, server: ServerSettings) -> str | None:
        """Return why the latest row does not show the present state of this server's tags, if it does not."""
        link, clock = self.links[server], self.plan.clock
        if not link.session:
            return link.failure
        if self.refusal or self.sources[server].last_current < clock.find_tick(
            link.session.opened_at + clock.get_offset()
        ):
            return self.refusal or f"No row has been read since the link to the OPC UA server {server.url} opened."
        return None

    async def run_forever(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._serve_forever())
            while True:
                await self._read_next_row()

    def _create_state(self, server: ServerSettings) -> SourceState:
        """Resume after the last row that has any of this server's tags."""
        newest = -math.inf
        for sensor in [] if self.plan.clock_node else self.list_sensors():
            rows, aliases = sensor.timeline.rows, sensor.snapshot.saved.settings.aliases
            columns = np.isin(rows.tags, [aliases.get(name, name) for name in self.plan.rules[server]])
            if columns.any():
                indices = (index for index in range(len(rows))[::-1] if np.isfinite(rows.values[index, columns]).any())
                newest = max([newest, *rows.time[list(itertools.islice(indices, 1))].tolist()])
        newest = min(newest, self.plan.clock.get_time())
        return SourceState(newest, newest, newest)

    async def _read_next_row(self) -> None:
        """After a missed tick, the next whole second gets a row, so that a long interval does not delay recovery."""
        clock, now = self.plan.clock, self.plan.clock.get_time()
        is_behind = any(
            source.last_read < clock.find_tick(now) and self.links[server].session
            for server, source in self.sources.items()
        )
        tick, next_second = clock.find_tick(now, 1), math.floor(now) + 1.0
        await asyncio.sleep((row_time := min(tick, next_second)) - now + 1e-3)
        is_on_time = 0 <= clock.get_time() - row_time < min(clock.interval, MAX_READ_DELAY)
        if clock != (plan := self.plan).clock or not is_on_time or not (is_behind or row_time == tick):
            return
        sessions = {
            server: session
            for server, source in self.sources.items()
            if (session := self.links[server].session) and source.last_read < row_time
        }
        sources = self.sources
        results = await asyncio.gather(*(self._read_sample(plan, *pair) for pair in sessions.items()))
        if samples := {server: sample for server, sample in zip(sessions, results, strict=True) if sample}:
            for server in samples:
                sources[server].last_read = row_time
            self._pending.append((row_time, plan, samples))
            self._has_pending.set()

    async def _read_sample(self, plan: ReadPlan, server: ServerSettings, session: Session) -> Sample | None:
        nodes = [rule.node for rule in plan.rules[server].values()]
        try:
            return await session.read_values([*nodes, *filter(None, [plan.clock_node])])
        except Exception as error:
            await session.set_failure(error)
            return None

    async def _serve_forever(self) -> None:
        while await self._has_pending.wait():
            self._has_pending.clear()
            while self._pending:
                await self._serve_read(*self._pending.popleft())
                self.served.set()

    async def _serve_read(self, row_time: float, plan: ReadPlan, samples: dict[ServerSettings, Sample]) -> None:
        sources = {server: source for server, source in self.sources.items() if server in samples}
        readings: dict[str, Any] = {}
        for server, source in sources.items():
            sample = samples[server]
            judged = {
                tag: rule.to_reading(sample.values[rule.node], sample.server_time)
                for tag, rule in plan.rules[server].items()
            }
            readings |= {tag: reading for tag, (reading, _) in judged.items()}
            source.faults = {tag: cause for tag, (_, cause) in judged.items() if cause}
            if not plan.clock_node:
                await self._fill_gaps(plan, server, source, row_time, sample)
        try:
            self.is_label_missing = bool(label := _find_missing_label(plan, readings))
            if label:
                raise InputError(f"The node of {label!r} has no valid value.")
            stamp = self._read_plant_time(plan, samples) if plan.clock_node else row_time
            if readings and stamp is not None:
                await asyncio.to_thread(self._store_rows, plan, [(stamp, readings)])
            self.refusal, self._is_storage_failing = None, False
        except Exception as error:
            self.refusal = f"The row from OPC UA was not stored. {describe_error(error).removeprefix('Row 1: ')}"
            self._is_storage_failing = not isinstance(error, InputError)
        for source in [] if self._is_storage_failing else sources.values():
            source.last_served = row_time
            source.last_current = source.last_current if self._pending else row_time

    def _read_plant_time(self, plan: ReadPlan, samples: dict[ServerSettings, Sample]) -> float | None:
        """Return None while the simulator's clock stands still."""
        value = next(iter(samples.values())).values[plan.clock_node or ""]
        if not (is_good(value) and isinstance(plant_time := value.to_python(), datetime.datetime)):
            raise InputError(f"The node {plan.clock_node} of `clock` holds no valid DateTime.")
        is_new = any(plant_time.timestamp() > sensor.timeline.newest for sensor in self.list_sensors())
        return plant_time.timestamp() if is_new else None

    async def _fill_gaps(
        self, plan: ReadPlan, server: ServerSettings, source: SourceState, row_time: float, sample: Sample
    ) -> None:
        clock, start = plan.clock, max(source.last_served, row_time - plan.max_backfill)
        if clock.find_tick(start, 1) < row_time:
            # Rows that could not be stored extend one gap, which is filled once storing works again.
            source.gaps = [*(gap for gap in source.gaps if gap[1] <= source.last_served), (start, row_time, 0)]
        link = None if self._is_storage_failing else self.links.get(server)
        while source.gaps and link and (session := link.session):
            start, end, attempt_count = source.gaps.pop()
            shift = session.clock_offset - clock.get_offset()  # from the plant's clock to the server's
            ticks = (np.arange(clock.find_tick(start, 1), end - 1e-4, clock.interval).round(3) + shift).tolist()
            try:
                rows = await read_history_rows(session, plan.rules[server], ticks, clock.interval, sample)
                rows = [(round(tick - shift, 3), row) for tick, row in rows if not _find_missing_label(plan, row)]
                for chunk in itertools.batched(rows, BACKFILL_CHUNK_ROWS, strict=False):
                    await asyncio.to_thread(self._store_rows, plan, list(chunk))
                self.backfill_problem = None
            except Exception as error:
                if isinstance(error, ua.UaStatusCodeError) and not session.failure.done():
                    continue  # The server has no history service.
                if attempt_count + 1 < MAX_BACKFILL_ATTEMPTS and not isinstance(error, InputError):
                    source.gaps.append((start, end, attempt_count + 1))
                    return
                period = " to ".join(format_timestamp(each, clock.zone) for each in (start, end))
                self.backfill_problem = f"The gap from {period} was not filled. {describe_error(error)}"

    def _store_rows(self, plan: ReadPlan, rows: list[Row]) -> None:
        sensors, zone = self.list_sensors(), plan.clock.zone
        newest = max((sensor.timeline.newest for sensor in sensors), default=-math.inf)
        if not plan.clock_node and newest > plan.clock.get_time() + plan.max_lead + MAX_RECORD_LEAD:
            # These rows would overwrite recorded ones, and none of them would be the latest.
            advice = "Check this machine's clock" + ("." if zone else ", or set the plant's `timezone`.")
            raise InputError(f"The newest row is from {format_timestamp(newest, zone)}, in the future. {advice}")
        items = [readings | {"time": format_iso(row_time - plan.stamp_lag, zone)} for row_time, readings in rows]
        serve_readings(sensors, items, "opcua")


def _find_missing_label(plan: ReadPlan, readings: dict[str, Any]) -> str | None:
    labels = (tag for rules in plan.rules.values() for tag, rule in rules.items() if rule.is_label)
    return next((tag for tag in labels if tag in readings and readings[tag] is None), None)
