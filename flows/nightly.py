"""One night: for each sensor, take in data, run the retraining cycle, notify and commit; then push."""

import base64
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import httpx

from flows.adapters.deferred_runs import DeferredRunner, defer_flow_run
from flows.adapters.git import require_branch
from flows.adapters.installation import record_installation
from flows.adapters.prefect_server import to_service_error
from flows.adapters.processes import get_deadline
from flows.adapters.sensor_runner import SensorRunner
from flows.adapters.stage_host import StageHost
from flows.adapters.startup import import_modules
from flows.adapters.webhook import ALL_SENSORS, Event
from flows.ingest.intake import start_intakes
from flows.ingest.served_versions import find_served_versions
from flows.registry.backups import list_backup_remotes
from flows.registry.commits import describe_decision, push_sensors
from flows.registry.notifications import send_night_notifications
from flows.registry.retention import prune_versions
from flows.registry.store import Registry
from flows.sensor_run import UNCHANGED, SensorRun, recover_versions
from flows.workspace.applied import (
    describe_unapplied_edits,
    list_changed_keys,
    restore_unapplied_edits,
    set_aside_unapplied_edits,
)
from flows.workspace.audit import NIGHTLY_ACTOR
from flows.workspace.migration import migrate_workspace
from flows.workspace.notifications import notify
from flows.workspace.paths import Workspace, select_sensors
from flows.workspace.settings import load_params
from flows.workspace.settings_audit import add_trailers, record_applied_settings
from flows.workspace.watchdog import GRACE_PERIOD, SensorsBlockedError, notify_failure
from pipeline.data.clock import format_timestamp, get_current_time
from pipeline.durations import parse_duration
from pipeline.errors import LabnowError, describe_error
from pipeline.policy.cycle import RetrainingCycle
from pipeline.policy.staleness import detect_stale_data
from pipeline.policy.state import Decision, Evidence, Outcome
from pipeline.report.decision import format_decision
from pipeline.runner import Runner, limit_library_threads
from pipeline.settings import Params

# These are imported while DVC runs, which leaves a core idle: to load a version and DVC's settings and, with new
# data, for the drift tests and the plot.
NIGHT_IMPORTS = ("scipy.linalg", "dvc.fs")
DRIFT_IMPORTS = ("scipy.signal", "scipy.stats", "treelite", "pipeline.report.nights")


def run_night(workspace: Workspace, requested: str | None, host: StageHost) -> list[Decision]:
    """Runs inside a flow, whose subflows the stages become. The caller is inside `supervise_night`."""
    from flows.adapters.prefect_runner import PrefectRunner, adopt_stage_runs

    adopt_stage_runs()
    return _run_sensors(workspace, requested, host, PrefectRunner)


def run_deferred_night(workspace: Workspace, requested: str | None, host: StageHost, name: str) -> list[Decision]:
    """The same work without waiting for a Prefect server. A stage that is out of date starts one for its own flow."""
    with defer_flow_run(host.server.directory, "nightly", name, workspace.tag) as record, limit_library_threads():
        return _run_sensors(workspace, requested, host, partial(DeferredRunner, record=record))


def _run_sensors(
    workspace: Workspace, requested: str | None, host: StageHost, create_runner: Callable[[str], SensorRunner]
) -> list[Decision]:
    require_branch(workspace.root)
    restore_unapplied_edits(workspace)
    params = load_params(workspace)
    time_limit = parse_duration(params.nightly.time_limit)
    deadline = get_deadline(workspace.root)
    migrate_workspace(workspace)
    record_installation(workspace.installation_file)
    names, registries, decisions = select_sensors(list(params.sensors), requested), [], {}
    for name in names:
        try:
            recover_versions(registry := Registry(workspace, name, NIGHTLY_ACTOR), params.sensors[name])
            registries.append(registry)
        except (LabnowError, OSError) as error:
            decisions[name] = Decision(sensor=name, outcome=Outcome.BLOCKED, reason=describe_error(error), version=None)
            notify(workspace, name, Event.BLOCKED, decisions[name].reason)
    with set_aside_unapplied_edits(workspace) as edited:
        params, nights = load_params(workspace), []
        record_applied_settings(workspace, params)
        intakes = start_intakes(workspace, params, [registry.sensor for registry in registries])
        for registry in registries:
            name, settings = registry.sensor, params.sensors[registry.sensor]
            run = SensorRun(registry, settings, intakes[name], host, deadline, runner := create_runner(name))
            unapplied = list_changed_keys(settings, edited.sensors[name])
            nights.append(SensorNight(run, runner, params, unapplied))
        for night in _iterate_when_ready(nights, deadline):
            decisions[night.run.sensor] = night.run_steps()
    # Last, so that a slow remote holds up no sensor.
    push_deadline = max(deadline, time.monotonic() + min(time_limit, GRACE_PERIOD / 2))
    sensors = [(registry, decisions[registry.sensor]) for registry in registries]
    _push_stored(workspace, params, sensors, create_runner(ALL_SENSORS), push_deadline)
    if any(decision.outcome == Outcome.BLOCKED for decision in decisions.values()):
        raise SensorsBlockedError([decisions[name] for name in names])
    return [decisions[name] for name in names]


def _iterate_when_ready(nights: list[SensorNight], deadline: float) -> Iterator[SensorNight]:
    """Of those whose database has answered, the quickest goes first, so that a slow one starves no other."""
    waiting = sorted(nights, key=lambda night: night.run.registry.state.night_seconds)
    while waiting:
        wait([night.run.intake.pull for night in waiting], deadline - time.monotonic(), FIRST_COMPLETED)
        yield waiting.pop(next((index for index, night in enumerate(waiting) if night.run.intake.pull.done()), 0))


@dataclass
class SensorNight:
    run: SensorRun
    runner: SensorRunner
    params: Params
    unapplied_edits: list[str]
    cycle: RetrainingCycle | None = None

    def run_steps(self) -> Decision:
        registry, start = self.run.registry, time.monotonic()
        try:
            decision = self._run_cycle()
        except Exception as error:  # Whatever happens to one sensor, the others get their turn.
            decision = Decision(outcome=Outcome.BLOCKED, reason=describe_error(error), version=registry.state.live)
            if self.cycle and self.cycle.rollback and self.cycle.rollback.outcome == Outcome.ROLLED_BACK:
                decision.reason += f" Before that, {self.cycle.rollback.version} was brought back."
            with suppress(OSError):
                registry.record_decision(decision)
        try:
            self._notify_webhook(decision, time.monotonic() - start)
            self.runner.run_step("commit", lambda: self._commit_work(decision))
            self._publish_decision(decision)
        except (LabnowError, OSError, httpx.HTTPError) as error:
            notify(registry.workspace, registry.sensor, Event.FAILED, _mark_not_stored(error, decision))
        return decision

    def _run_cycle(self) -> Decision:
        run, prepare = self.run, self.run.settings.prepare
        self.runner.run_step("take in new files", lambda: run.intake.archive_data(timeout=0))
        with ThreadPoolExecutor() as background:
            is_prepared = run.intake.record.is_prepared(run.sensor)
            background.submit(import_modules, NIGHT_IMPORTS + DRIFT_IMPORTS * (not is_prepared))
            self.cycle = cycle = run.prepare_cycle(is_night=True)
        now = math.inf if prepare.process_files.interval else get_current_time(prepare.timezone)
        stale = detect_stale_data(cycle.dataset, now, parse_duration(self.params.nightly.stale_after), prepare.timezone)
        cycle.warnings |= {f"stale: {key}": text for key, text in stale.items()}
        if self.unapplied_edits:
            cycle.warnings[f"unapplied: {self.unapplied_edits}"] = describe_unapplied_edits(self.unapplied_edits)
        if not (decision := cycle.run_steps()):
            newest = format_timestamp(cycle.dataset.rows.time[-1], prepare.timezone)
            reason = UNCHANGED if cycle.is_stale else f"No new data since {newest}."
            evidence, live = cycle.add_monitoring_figures(Evidence()), run.registry.state.live
            decision = Decision(outcome=Outcome.SKIPPED, reason=reason, version=live, evidence=evidence)
            run.registry.record_decision(decision)
        if decision is not cycle.rollback:
            decision.reason = " ".join([decision.reason, *(decision.evidence.warnings or [])])
        return decision

    def _notify_webhook(self, decision: Decision, duration: float) -> None:
        registry, warnings = self.run.registry, self.cycle.warnings if self.cycle else {}
        rollback = self.cycle and self.cycle.rollback
        decisions = [rollback, decision] if rollback and rollback is not decision else [decision]
        send_night_notifications(registry, warnings, decisions)
        # A blocked night may have ended before it could look for every condition.
        unchecked = registry.state.active_warnings if decision.outcome == Outcome.BLOCKED else []
        registry.state.active_warnings, registry.state.night_seconds = sorted({*warnings, *unchecked}), round(duration)
        registry.save_state()

    def _commit_work(self, decision: Decision) -> None:
        if decision.outcome == Outcome.BLOCKED:
            self.run.commit_blocked(decision)
        else:
            find_served = partial(
                find_served_versions, self.run.workspace, self.run.intake.record.name, self.run.sensor
            )
            prune_versions(self.run.registry, self.params.nightly.keep_versions, find_served)
            self.run.commit_work(add_trailers(describe_decision(decision), NIGHTLY_ACTOR))

    def _publish_decision(self, decision: Decision) -> None:
        units = self.run.settings.prepare.units
        self.runner.publish_artifact("decision", format_decision(decision, self.run.sensor, units))
        # A skipped night's plot would repeat the last one.
        if decision.outcome != Outcome.SKIPPED and self.cycle and (records := self.cycle.list_track_records()):
            from pipeline.report.nights import plot_track_records

            svg = plot_track_records(records, self.run.settings.prepare.timezone).svg
            self.runner.publish_artifact("plot", f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}")


def _push_stored(
    workspace: Workspace, params: Params, sensors: list[tuple[Registry, Decision]], runner: Runner, deadline: float
) -> None:
    stored = {
        registry: decision
        for registry, decision in sensors
        if decision.outcome != Outcome.BLOCKED and not decision.evidence.not_stored
    }
    try:
        if stored and list_backup_remotes(workspace):
            data_names = {registry: params.get_data_name(registry.sensor) for registry in stored}
            runner.run_step("push", lambda: push_sensors(workspace, data_names, deadline))
    except (LabnowError, OSError) as error:
        notify_failure(workspace, _mark_not_stored(error, *stored.values()))


def _mark_not_stored(error: Exception, *decisions: Decision) -> str:
    cause = to_service_error(error) if isinstance(error, httpx.HTTPError) else error
    failure = f"Storing the night's work failed: {describe_error(cause)}"
    for decision in decisions:
        decision.reason += f" {failure}"
        decision.evidence.not_stored = True
    return failure
