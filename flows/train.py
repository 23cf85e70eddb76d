"""`train`: for each sensor, take in data, run the retraining cycle, and commit."""

from contextlib import suppress

from flows.adapters.dvc import share_dvc_host
from flows.adapters.installation import record_installation
from flows.adapters.stage_host import StageHost
from flows.ingest.intake import start_intakes
from flows.registry.commits import describe_decision
from flows.registry.store import Registry
from flows.sensor_run import UNCHANGED, SensorRun, recover_versions
from flows.workspace.applied import apply_committed_settings, restore_unapplied_edits
from flows.workspace.audit import Actor
from flows.workspace.migration import migrate_workspace
from flows.workspace.paths import Workspace, select_sensors
from flows.workspace.recovery import lock_workspace
from flows.workspace.settings import load_params
from flows.workspace.settings_audit import add_trailers, record_applied_settings
from pipeline.errors import LabnowError
from pipeline.policy.state import Decision, Outcome


def train_sensors(workspace: Workspace, requested: str | None, actor: Actor, host: StageHost) -> list[Decision]:
    decisions = []
    with lock_workspace(workspace), share_dvc_host(workspace.root) as dvc, host:
        dvc.start_process()
        restore_unapplied_edits(workspace)
        params = load_params(workspace)  # only now, since a night may have set the edits aside
        record_applied_settings(workspace, apply_committed_settings(workspace, params), actor)
        migrate_workspace(workspace)
        record_installation(workspace.installation_file)
        for name, intake in start_intakes(workspace, params, select_sensors(list(params.sensors), requested)).items():
            run = SensorRun(registry := Registry(workspace, name, actor), params.sensors[name], intake, host)
            try:
                recover_versions(registry, run.settings)
                intake.archive_data()
                skipped = Decision(sensor=name, outcome=Outcome.SKIPPED, reason=UNCHANGED, version=registry.state.live)
                skipped.user = actor.user
                decisions.append(run.prepare_cycle(is_night=False).run_steps() or skipped)
                run.commit_work(add_trailers(describe_decision(decisions[-1]), actor))
            except LabnowError as error:
                blocked = Decision(sensor=name, outcome=Outcome.BLOCKED, reason=str(error), version=registry.state.live)
                decisions.append(blocked.model_copy(update={"user": actor.user}))
                with suppress(LabnowError, OSError):
                    run.commit_blocked(decisions[-1])
    return decisions
