"""One sensor's part in a `train` or a night: the retraining cycle's `SensorStore`, on a workspace, DVC and git."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from flows.adapters.console import format_current_time, log_progress
from flows.adapters.dvc import is_stage_current, run_dvc
from flows.adapters.git import list_tags, run_git
from flows.adapters.stage_host import StageHost, parse_error
from flows.ingest.intake import Intake
from flows.ingest.prepared import hash_prepared_inputs, load_prepared_dataset, read_prepare_record
from flows.ingest.tracking import track_archive
from flows.registry.commits import commit_registry, commit_sensor, find_missing_tag
from flows.registry.reports import refresh_reports
from flows.registry.store import Registry
from flows.registry.versions import add_version, load_version, restore_missing_versions
from flows.workspace.applied import build_applied_text, list_changed_keys
from flows.workspace.settings import load_cutoffs, load_params, parse_params, save_cutoffs
from pipeline.data.dataset import Dataset
from pipeline.durations import parse_duration
from pipeline.errors import InputError, LabnowError, ServiceError
from pipeline.inference.bundle import Bundle, load_bundle, read_manifest
from pipeline.policy.cycle import RetrainingCycle
from pipeline.policy.decisions import Transition
from pipeline.policy.state import Decision, PolicyState
from pipeline.recipes import create_trainer, get_recipe
from pipeline.report.identity import stamp_saved_version
from pipeline.runner import Runner
from pipeline.settings import Cutoffs, SensorSettings

UNCHANGED = "Nothing has changed that gives another model."


def recover_versions(registry: Registry, settings: SensorSettings) -> None:
    """Restore missing versions, and commit one whose run ended before that, while DVC's record still names its data.

    It may be that of a `train`, and then applies the `settings` of params.yaml that it was trained with.
    """
    workspace, sensor = registry.workspace, registry.sensor
    restore_missing_versions(registry)
    refresh_reports(registry, settings.gate)
    if find_missing_tag(registry):
        trained_with = read_manifest(workspace.get_work_directory(sensor) / "candidate").settings
        text = build_applied_text(workspace, [] if list_changed_keys(trained_with, settings) else [sensor])
        if not list_changed_keys(trained_with, parse_params(text).sensors[sensor]):
            commit_sensor(registry, f"{sensor}: recovered\n\nAn earlier run ended before its commit.", text)


@dataclass
class SensorRun:
    registry: Registry
    settings: SensorSettings
    intake: Intake
    host: StageHost
    deadline: float | None = None
    runner: Runner = field(default_factory=Runner)

    def __post_init__(self) -> None:
        self.workspace, self.sensor = self.registry.workspace, self.registry.sensor

    @property
    def candidate_directory(self) -> Path:
        return self.workspace.get_work_directory(self.sensor) / "candidate"

    def prepare_cycle(self, is_night: bool) -> RetrainingCycle:
        """Run the `prepare` stage if any stage is out of date."""
        workspace, sensor = self.workspace, self.sensor
        self.get_cutoffs()  # DVC's own error for a damaged file may not name it.
        known_warnings, is_prepared = (
            read_prepare_record(workspace, sensor).warnings,
            self.intake.record.is_prepared(sensor),
        )
        if is_stale := not (is_prepared and is_stage_current(workspace.root, f"train@{sensor}")):
            self._reproduce_stage("prepare", *["--force"] * (not is_prepared))
        data = load_prepared_dataset(workspace, sensor), hash_prepared_inputs(workspace, sensor)
        compute_ratio = create_trainer(self.settings).compute_reconstruction_ratio
        cycle = RetrainingCycle(self, self.settings.gate, *data, compute_ratio, is_stale, is_night, self.runner)
        cycle.window = parse_duration(self.settings.train.window)
        warnings = read_prepare_record(workspace, sensor).warnings
        cycle.warnings |= {key: text for key, text in warnings.items() if key not in known_warnings}
        return cycle

    def commit_work(self, message: str) -> None:
        """This applies the settings that the run has used, and no edit that was made meanwhile."""
        is_unchanged = not self._list_later_edits()
        commit_sensor(self.registry, message, build_applied_text(self.workspace, [self.sensor] * is_unchanged))

    def commit_blocked(self, decision: Decision) -> None:
        """The archive is committed too, since posted rows have no other copy."""
        pointer_files = []
        with suppress(LabnowError):  # The fault may be DVC's own, and has been reported.
            pointer_files = track_archive(self.workspace, self.intake.record.name)
        commit_registry(self.registry, decision, *pointer_files)

    def get_state(self) -> PolicyState:
        return self.registry.state

    def get_cutoffs(self) -> Cutoffs:
        return load_cutoffs(self.workspace, self.sensor)

    def get_next_version(self) -> str:
        return self.registry.get_next_version(list_tags(self.workspace.root))

    def load_version(self, version: str) -> Bundle:
        return load_version(self.registry, version)

    def load_candidate(self) -> Bundle:
        return load_bundle(self.candidate_directory)

    def retrain_candidate(self, dataset: Dataset, cutoffs: Cutoffs) -> None:
        if cutoffs != self.get_cutoffs():
            save_cutoffs(self.workspace, self.sensor, cutoffs)
        if estimate := get_recipe(self.settings.recipe).advisor(self.settings).estimate_duration(dataset):
            log_progress(f"  {self.sensor}: {estimate}")
        self._reproduce_stage("train")
        if keys := self._list_later_edits():
            raise InputError(f"params.yaml was edited during the run ({', '.join(keys)}), so its model is not used.")

    def apply_transition(self, transition: Transition, candidate: Bundle | None) -> None:
        registry = self.registry
        if transition.new_version and candidate:
            head = run_git(self.workspace.root, "rev-parse", "HEAD").strip()
            version = transition.new_version
            add_version(registry, version, stamp_saved_version(candidate, version, format_current_time()), head)
        for name in PolicyState.model_fields:
            setattr(registry.state, name, getattr(transition.state, name))
        if transition.decision:
            registry.record_decision(transition.decision)
        registry.save_state()
        refresh_reports(registry, self.settings.gate)

    def _list_later_edits(self) -> list[str]:
        return list_changed_keys(self.settings, load_params(self.workspace).sensors.get(self.sensor, self.settings))

    def _reproduce_stage(self, stage: str, *options: str) -> None:
        stage_errors: list[LabnowError] = []

        def relay_line(line: str) -> None:
            stage_errors.extend(filter(None, [parse_error(line)]))
            if line.startswith(f"  {self.sensor}: "):
                log_progress(line)

        self.host.start_process()
        try:
            run_dvc(
                self.workspace.root,
                "repro",
                *options,
                f"{stage}@{self.sensor}",
                on_line=relay_line,
                deadline=self.deadline,
            )
        except LabnowError as error:
            self.host.stop_process()
            raise stage_errors[0] if stage_errors and isinstance(error, ServiceError) else error from None
