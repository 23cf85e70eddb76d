"""All of a workspace's live sensors, kept in step with its files."""

import threading
import time
from concurrent.futures import Future
from functools import partial

from flows.adapters.console import log_progress
from flows.adapters.webhook import ALL_SENSORS, Event
from flows.ingest.database import run_in_daemon_thread
from flows.ingest.inbox import format_signature
from flows.ingest.sql import TablePull, select_queries
from flows.registry.store import Registry
from flows.workspace.applied import (
    apply_committed_settings,
    describe_unapplied_edits,
    list_changed_keys,
    read_committed_sensors,
)
from flows.workspace.notifications import flush_notifications, queue_notification
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from flows.workspace.settings_audit import record_applied_settings
from labnow.live.heartbeat import Heartbeat
from labnow.live.sensor import LiveSensor, collect_latest
from labnow.live.sources import share_record_states
from labnow.live.tasks import BackgroundTasks
from pipeline.durations import parse_duration
from pipeline.errors import InputError, describe_error
from pipeline.settings import Params, SensorSettings

LOAD_RETRY_DELAY = 30  # seconds; loading is slow, and its failure rarely passes by itself
PROCESS_OVERLAP = 3600.0  # seconds of process rows that each poll of a database asks for again


class SensorService:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self._edited_params = workspace, load_params(workspace)
        self._params_text = workspace.params_file.read_bytes()
        self.params = self._edited_params  # as applied; it is replaced only when it changes
        self._applied_from: tuple[object, object] = None, None  # the edited and the committed settings
        self._live_versions: dict[str, tuple[object, str | None]] = {}  # with the signature of the registry's file
        self._compared_params: dict[str, tuple[Params, Params]] = {}  # by sensor, the last pair that was equal
        self.sensors: dict[str, LiveSensor] = {}
        self._problems: dict[tuple[str, str], str | None] = {}  # by sensor and topic
        self._load_attempts: dict[str, tuple[object, float]] = {}
        self._polls: dict[tuple[str, str], tuple[float, Future[object]]] = {}
        self.tasks = BackgroundTasks(lambda task, problem: self.report_problem(ALL_SENSORS, task, problem))
        self.heartbeat = Heartbeat(workspace, self.notify_webhook)
        self.refresh_sensors()

    def start_threads(self, stop: threading.Event) -> None:
        """Each has its own thread, since loading a version, a database or the webhook may take a while."""
        self.tasks.start_task("refresh", self.refresh_sensors, stop)
        self.tasks.start_task("databases", self.poll_databases, stop)
        self.tasks.start_task("heartbeat", self.write_heartbeat, stop)
        self.tasks.start_task("notifications", partial(flush_notifications, self.workspace), stop)

    def write_heartbeat(self) -> None:
        responses = collect_latest(self.sensors)
        self.heartbeat.write_status(responses, is_healthy=not self.tasks.list_failures())

    def refresh_sensors(self) -> None:
        self._refresh_params()
        self.sensors = {name: sensor for name, sensor in self.sensors.items() if name in self.params.sensors}
        with share_record_states():
            for name in self.params.sensors:
                try:
                    self._refresh_sensor(name)
                except Exception as error:  # The old version goes on answering, and so do the other sensors.
                    self.report_problem(name, "version", describe_error(error))

    def poll_databases(self) -> None:
        """Each table is polled in a thread of its own. `refresh_sensors` finds its rows in the journal."""
        params = self.params
        sensors = {each.store.record.name: each for each in self.sensors.values() if each.name in params.sensors}
        for sensor in sensors.values():
            for kind, query in select_queries(params, name := sensor.name).items():
                started, poll = self._polls.get((name, kind), (-float("inf"), None))
                if poll and poll.done():
                    error = poll.exception()
                    self.report_problem(
                        name, f"{kind} table", describe_error(error) if isinstance(error, Exception) else None
                    )
                if (not poll or poll.done()) and time.monotonic() - started >= parse_duration(query.every):
                    newest = min(sensor.timeline.newest, sensor.clock.get_time())
                    since = newest - (PROCESS_OVERLAP if kind == "process" else parse_duration(query.late))
                    pull = TablePull(self.workspace, params, name, kind, since)
                    self._polls[name, kind] = time.monotonic(), run_in_daemon_thread(pull.run)

    def list_sharing(self, sensors: list[LiveSensor]) -> list[LiveSensor]:
        """The live sensors that read the same data as any of `sensors`."""
        names = {sensor.store.record.name for sensor in sensors}
        return [sensor for sensor in self.sensors.values() if sensor.store.record.name in names]

    def list_problems(self) -> dict[tuple[str, str], str]:
        """By sensor and topic."""
        names = ALL_SENSORS, *self.params.sensors
        problems = {key: text for key, text in self._problems.copy().items() if text and key[0] in names}
        for name, sensor in self.sensors.items():
            problems |= {
                (name, f"delivery {index + 1}"): text for index, text in enumerate(sensor.snapshot.watcher.problems)
            }
        return problems

    def report_problem(self, sensor: str, topic: str, problem: str | None, notifies: bool = True) -> None:
        """Show `problem` on the pages, or with None end it. The webhook is notified when it begins."""
        if (previous := self._problems.get((sensor, topic))) == problem:
            return
        self._problems[sensor, topic] = problem
        if problem:
            log_progress(f"{sensor}: {problem}")
            if notifies and not previous:
                self.notify_webhook(sensor, Event.FAILED, problem)

    def notify_webhook(self, sensor: str, event: Event, text: str) -> None:
        queue_notification(self.workspace, sensor, event, text)

    def _refresh_params(self) -> None:
        if (text := self.workspace.params_file.read_bytes()) != self._params_text:
            try:
                self._edited_params, problem = load_params(self.workspace), None
            except InputError as error:
                problem = f"{error} The earlier settings still apply, and no night can run until it is corrected."
            self.report_problem(ALL_SENSORS, "params.yaml", problem)
            self._params_text = text
        applied_from = self._edited_params, read_committed_sensors(self.workspace)
        if applied_from == self._applied_from:
            return
        params = apply_committed_settings(self.workspace, self._edited_params)
        record_applied_settings(self.workspace, params)
        self.params, self._applied_from = self.params if params == self.params else params, applied_from
        for name, settings in self.params.sensors.items():
            keys = list_changed_keys(settings, self._edited_params.sensors[name])
            self.report_problem(name, "unapplied", describe_unapplied_edits(keys) if keys else None, notifies=False)

    def _read_live_version(self, name: str) -> str | None:
        """The registry holds every decision, so it is parsed only when its file has changed."""
        file = self.workspace.get_models_directory(name) / "registry.json"
        signature = file.exists() and format_signature(file.stat())
        if not signature or self._live_versions.get(name, (None, None))[0] != signature:
            self._live_versions[name] = signature, Registry(self.workspace, name).state.live
        return self._live_versions[name][1]

    def _has_applied_settings(self, sensor: LiveSensor) -> bool:
        """The OPC UA client reads its block from `params`, so a change there needs no slow reload."""
        loaded = sensor.snapshot.watcher.reader.params
        if (
            (compared := self._compared_params.get(sensor.name))
            and compared[0] is loaded
            and compared[1] is self.params
        ):
            return True
        if _select_model_blocks(loaded, sensor.name) != _select_model_blocks(self.params, sensor.name):
            return False
        self._compared_params[sensor.name] = loaded, self.params
        return True

    def _refresh_sensor(self, name: str) -> None:
        sensor, version = self.sensors.get(name), self._read_live_version(name)
        if not (sensor or version):
            self.report_problem(name, "untrained", f"The sensor {name} has no live version yet.", notifies=False)
            return
        self.report_problem(name, "untrained", None)
        expected = version, self.params.select_sharing(name)
        attempted, attempt_time = self._load_attempts.get(name, (None, 0.0))
        if sensor and sensor.snapshot.saved.version == version and self._has_applied_settings(sensor):
            sensor.poll_record()
        elif attempted == expected and time.monotonic() - attempt_time < LOAD_RETRY_DELAY:
            if sensor:
                sensor.poll_record()
            return
        else:
            self._load_attempts[name] = expected, time.monotonic()
            if sensor:
                sensor.load_version(self.params)
            else:
                self.sensors = self.sensors | {name: LiveSensor(self.workspace, name, self.params, self.notify_webhook)}
            del self._load_attempts[name]
        self.report_problem(name, "version", None)


def _select_model_blocks(params: Params, sensor: str) -> dict[str, SensorSettings]:
    return {name: each.model_copy(update={"opcua": None}) for name, each in params.select_sharing(sensor).items()}
