"""Keep the links, readers and writers of `up` in step with the settings and the live versions."""

import asyncio
import difflib
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from labnow.live.readings import list_input_names
from labnow.live.responses import get_max_silence
from labnow.live.sensor import LiveSensor, collect_latest
from labnow.live.service import SensorService
from labnow.opcua.link import Link
from labnow.opcua.outputs import HEARTBEAT
from labnow.opcua.plan import build_read_plan, list_readable_names
from labnow.opcua.reader import RowReader
from labnow.opcua.writer import NodeWriter, Output, create_down_answer
from pipeline.data.readers.export import format_names
from pipeline.durations import format_duration
from pipeline.errors import ServiceError, describe_error
from pipeline.settings.opcua import ServerSettings

POLL_INTERVAL = 0.25  # seconds between looks at the settings, the links, and answers that change without a new row
PROBLEM_DELAY = 3.0  # seconds for which a link must be lost to be a problem; reconnecting takes one or two
RESTART_DELAY = 1.0  # seconds after an unexpected error


class OpcUaBridge:
    """All of its work runs in one event loop, in a thread of its own."""

    def __init__(self, service: SensorService) -> None:
        self.service = service
        self.links: dict[ServerSettings, Link] = {}
        self.readers: dict[str, RowReader] = {}  # by data directory
        self._writers: dict[ServerSettings, NodeWriter] = {}
        self._tasks: dict[object, asyncio.Task[None]] = {}  # by server or data directory
        self._outputs: dict[ServerSettings, list[Output]] = {}
        self._inputs: dict[str, list[ServerSettings]] = {}  # by sensor, the servers that have its tags
        self._configured: list[object] = []
        self._setting_problems: dict[str, str] = {}
        self._heartbeats: dict[str, tuple[int, object]] = {}  # by sensor, the count and what it last counted
        self._wakeups: dict[ServerSettings, asyncio.Event] = {}
        self._served = asyncio.Event()  # set after each row
        self._error: str | None = None

    def start_thread(self, stop: threading.Event) -> threading.Thread:
        """Join the thread after `stop`, so that it can mark its nodes as out of service."""
        thread = threading.Thread(target=lambda: asyncio.run(self._run_until_stopped(stop)), name="opcua", daemon=True)
        thread.start()
        self.service.tasks.start_task("opcua", self._require_no_error, stop)
        return thread

    def _require_no_error(self) -> None:
        if self._error:
            raise ServiceError(self._error)

    async def _run_until_stopped(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._served.clear()
                self._apply_settings()
                self._update_sensors()
                self._error = None
            except Exception as error:
                self._error = describe_error(error)
                for name in self._inputs.keys() & self.service.sensors.keys():
                    self.service.sensors[name].set_outage(f"The OPC UA client has failed. {self._error}")
                await asyncio.sleep(RESTART_DELAY)
            for wakeup in self._wakeups.values():
                wakeup.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._served.wait(), POLL_INTERVAL)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _apply_settings(self) -> None:
        for key, task in list(self._tasks.items()):
            if task.done():
                del self._tasks[key]
                self._configured = []
                if not task.cancelled():
                    task.result()
        params, sensors = self.service.params, self.service.sensors
        configured = [params, *(sensor.snapshot for sensor in sensors.values())]
        if list(map(id, configured)) == list(map(id, self._configured)):
            return
        blocks = {name: each.opcua for name, each in params.sensors.items() if each.opcua}
        self._outputs = {block.server: [] for block in blocks.values() if block.read or block.write}
        for name, block in blocks.items():
            for field, node in block.write.items():
                self._outputs[block.server].append(Output(name, field, node))
        plans = {}
        for data_name, name in {
            params.get_data_name(name): name for name, block in blocks.items() if block.read
        }.items():
            if snapshots := [each.snapshot for each in sensors.values() if each.store.record.name == data_name]:
                plans[data_name] = build_read_plan(params.select_sharing(name), snapshots)
        for key in self._tasks.keys() - plans.keys() - self._outputs.keys():
            if not self._tasks[key].cancelling():
                self._tasks[key].cancel()
        for server in self.links.keys() - self._outputs.keys():
            del self.links[server]
        for server in self._outputs:
            if server not in self._tasks:
                self.links[server] = Link(self.service.workspace, server)
                self._tasks[server] = asyncio.create_task(self._run_link(self.links[server]))
            self.links.setdefault(server, Link(self.service.workspace, server))  # Its predecessor is still closing.
        self.readers = {name: reader for name, reader in self.readers.items() if name in plans and name in self._tasks}
        for data_name, plan in plans.items():
            reader = self.readers.setdefault(data_name, RowReader(self.service, self.links, data_name, self._served))
            reader.set_plan(plan)
            if data_name not in self._tasks:
                self._tasks[data_name] = asyncio.create_task(reader.run_forever())
        self._inputs = {name: self._list_input_servers(sensor) for name, sensor in sensors.items()}
        self._setting_problems = {name: self._describe_setting_problem(each) for name, each in sensors.items()}
        self._configured = configured

    def _list_input_servers(self, sensor: LiveSensor) -> list[ServerSettings]:
        reader, names = self.readers.get(sensor.store.record.name), list_input_names(sensor)
        return [server for server, rules in reader.plan.rules.items() if rules.keys() & names] if reader else []

    def _describe_setting_problem(self, sensor: LiveSensor) -> str:
        """What the validation of params.yaml cannot know, since it depends on the live version."""
        params = self.service.params
        if not (sensor.name in params.sensors and (block := params.sensors[sensor.name].opcua)):
            return ""
        fields = [*sensor.get_latest(), HEARTBEAT]
        for field in (field for field in block.write if field not in fields):
            advice = "".join(f" Did you mean `{match}`?" for match in difflib.get_close_matches(field, fields, 1))
            return f"`opcua.write` has `{field}`, which is no field of this sensor's answer.{advice}"
        prepares = [each.prepare for each in params.select_sharing(sensor.name).values()]
        prepares += [each.snapshot.saved.settings for each in self.service.list_sharing([sensor])]
        names = {name for prepare in prepares for name in list_readable_names(prepare)}
        if unknown := [tag for tag in block.read if tag not in names]:
            return f"`opcua.read` has names that are no tags of this sensor: {format_names(unknown)}."
        if reader := self.readers.get(sensor.store.record.name):
            limit = min(get_max_silence(sensor.snapshot), sensor.timeline.model.features.cleaner.max_gap_)
            if reader.plan.clock.interval >= limit and not reader.plan.clock_node:
                return f"`opcua.interval` must be under {format_duration(limit)}, or each row follows a gap."
        return ""

    def _update_sensors(self) -> None:
        sensors = self.service.sensors
        for name, settings in self.service.params.sensors.items():
            servers, reader = self._inputs.get(name, []), self.readers.get(self.service.params.get_data_name(name))
            failures = [reader.describe_failure(server) for server in servers] if reader else []
            if name in sensors:
                sensors[name].set_outage(next(filter(None, failures), None))
            used = [*servers, *([settings.opcua.server] if settings.opcua else [])]
            problems = [self._setting_problems.get(name), *(self._describe_link_problem(name, each) for each in used)]
            if reader and servers:
                problems += [None if reader.is_label_missing else reader.refusal, reader.backfill_problem]
            self.service.report_problem(name, "opcua", " ".join(dict.fromkeys(filter(None, problems))) or None)
            faults = [
                f"The node of {tag!r} {cause}."
                for server in (servers if reader else [])
                for tag, cause in reader.sources[server].faults.items()  # type: ignore[union-attr]
                if self.links[server].session and name in sensors and tag in sensors[name].timeline.rows.tags
            ]
            self.service.report_problem(name, "opcua tags", _join_first(faults), notifies=False)

    def _describe_link_problem(self, sensor: str, server: ServerSettings) -> str | None:
        if not (link := self.links.get(server)):
            return None
        if not link.session:
            return link.failure if time.monotonic() - link.failed_since > PROBLEM_DELAY else None
        states = self._writers[server].states if server in self._writers else {}
        return _join_first(
            [state.problem for output, state in states.items() if output.sensor == sensor and state.problem]
        )

    async def _run_link(self, link: Link) -> None:
        """When cancelled, it marks the nodes that it has written as out of service, and then closes the session."""
        server, connecting = link.server, asyncio.create_task(link.run_forever())
        wakeup = self._wakeups[server] = asyncio.Event()
        try:
            while await wakeup.wait():
                wakeup.clear()
                if session := link.session:
                    if server not in self._writers or self._writers[server].session is not session:
                        self._writers[server] = NodeWriter(session)
                    await _call_server(self._writers[server], self._write_answers(server))
        finally:
            del self._wakeups[server]
            if (writer := self._writers.pop(server, None)) and writer.session is link.session:
                await _call_server(writer, writer.invalidate_nodes(list(writer.states), "labnow has disconnected."))
            connecting.cancel()
            await asyncio.wait([connecting])

    async def _write_answers(self, server: ServerSettings) -> None:
        outputs, writer = self._outputs.get(server, []), self._writers[server]
        answers = await asyncio.to_thread(self._get_answers, {output.sensor for output in outputs})
        blocks = [each.opcua for each in self.service.params.sensors.values() if each.opcua]
        read_nodes = [node for block in blocks if block.url == server.url for node in block.read.values()]
        await writer.write_answers(outputs, answers, read_nodes)

    def _get_answers(self, names: set[str]) -> dict[str, dict[str, Any]]:
        """The heartbeat counts each new row that has a current prediction."""
        latest = collect_latest({name: sensor for name, sensor in self.service.sensors.items() if name in names})
        answers = {}
        for name in names:
            answer = latest[name] if name in latest else create_down_answer("No version is live.")
            count, counted = self._heartbeats.get(name, (0, None))
            if answer.get("prediction") is not None and not answer["stale"]:
                if answer["time"] != counted:
                    self._heartbeats[name] = (count := count + 1), answer["time"]
                answer |= {HEARTBEAT: count}
            answers[name] = answer
        return answers


async def _call_server(writer: NodeWriter, call: Coroutine[Any, Any, None]) -> None:
    try:
        await call
    except Exception as error:
        await writer.session.set_failure(error)


def _join_first(sentences: list[str]) -> str | None:
    return " ".join([*sentences[:2], *[f"{len(sentences) - 2} more nodes fail."] * (len(sentences) > 2)]) or None
