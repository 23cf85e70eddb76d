"""A trained sensor, ready to predict from tables or files."""

import html
import os
from pathlib import Path
from typing import Any

import pandas as pd

from flows.registry.store import Registry
from flows.registry.versions import load_version
from flows.workspace.applied import list_changed_keys, read_committed_sensors
from flows.workspace.paths import open_workspace, select_sensor
from flows.workspace.settings import load_params
from pipeline.data.assembly import assemble_dataset, read_files
from pipeline.data.clock import to_times
from pipeline.data.readers.export import Source, list_files
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.inference.bundle import Bundle, load_bundle
from pipeline.inference.columns import build_columns
from pipeline.inference.predictor import predict_all
from pipeline.report.verdict import describe_verdict
from pipeline.settings import Limits, Params, PrepareSettings

type TableOrPath = pd.DataFrame | str | Path
CANDIDATE = "candidate"
# Once applied, these hold for every version. What the model means is fixed with the version.
FILE_SETTINGS = ("aliases", "exclude", "confirmed", "process_files", "lab_files", "timezone", "sampling_hour", "units")
# Programs may read the columns by position, so new ones go to the end.
COLUMN_ORDER = [
    "time",
    "prediction",
    "lower",
    "upper",
    "status",
    "for_time",
    "p_below",
    "p_above",
    "status_code",
    "reason",
    "version",
    "in_training",
]


class BaseSensor:
    """A trained model with the settings by which it reads its input."""

    max_correction: float | None = None

    def __init__(self, name: str, version: str, bundle: Bundle, settings: PrepareSettings, limits: Limits) -> None:
        self.name, self.version, self.settings, self.limits = name, version, settings, limits
        self.model, self.manifest, self._bundle = bundle.model, bundle.manifest, bundle

    @property
    def metrics(self) -> dict[str, Any]:
        """The scores on lab results that the scored model was not fitted on, as in metrics/SENSOR.json."""
        return self.manifest.metrics.model_dump()

    @property
    def holdout(self) -> pd.DataFrame:
        """The predictions behind `metrics`: `time`, `lab`, `prediction`, `lower`, `upper`, and the baselines'."""
        table = self._bundle.holdout
        return table.assign(time=to_times(table["time"].to_numpy(), self.manifest.settings.prepare.timezone))

    @property
    def gains(self) -> pd.DataFrame:
        """By tag, in order of `importance`: the `gain` in plant units, its 90% interval, and times in seconds."""
        tags = self.manifest.details.tags
        return pd.DataFrame([vars(each) for each in tags.values()], pd.Index(list(tags), name="tag"), dtype=float)

    def __repr__(self) -> str:
        return "\n".join([f"{self.name} {self.version}", *self._describe_verdict()])

    def _repr_html_(self) -> str:
        heading = f"<p><b>{html.escape(self.name)}</b> {self.version}</p>"
        return heading + "".join(f"<p>{html.escape(line)}</p>" for line in self._describe_verdict())

    def _describe_verdict(self) -> list[str]:
        return describe_verdict(self.manifest.metrics, self.settings, self.limits, self.manifest.settings.gate.max_rmse)

    def predict(self, process: TableOrPath, lab: TableOrPath | None = None, *, last: int | None = None) -> pd.DataFrame:
        """One row for each process time, in time order: `time`, `prediction`, `lower`, `upper`, `status` and `reason`.

        With `last`, only that many of the newest rows are predicted, and the others serve as their history.
        `attrs["set_aside"]` lists the times of lab results that were not believed, and `attrs["notes"]` says what
        reading the input dropped or blanked.
        """
        if last is not None and last < 1:
            raise InputError(f"`last` is {last}, and must be at least 1.")
        settings, zone = self.settings, self.settings.timezone
        files = read_files(list_sources(process), list_sources(lab) if settings.feedback else [], settings)
        if files[1]:  # The lab's own file then takes the place of the historian's copy.
            settings = settings.model_copy(update={"lab_in_process": False})
        assembled = assemble_dataset(*files, settings, self.manifest.tags)
        rows, results = assembled.dataset.rows, assembled.dataset.results
        start = max(len(rows) - last, 0) if last else 0
        predictions, rejected = predict_all(self.model, rows, results, start, self.max_correction)
        columns = build_columns(self.model, predictions, self.limits) | {
            "time": to_times(predictions.time, zone),
            "version": self.version,
        }
        if settings.ahead:
            columns["for_time"] = to_times(predictions.time + parse_duration(settings.ahead), zone)
        table = pd.DataFrame({name: columns[name] for name in COLUMN_ORDER if name in columns}, copy=False)
        table.attrs = {
            "set_aside": list(map(str, to_times(rejected, zone))) if rejected else [],
            "notes": assembled.notes,
        }
        return table


class SoftSensor(BaseSensor):
    """A sensor of a workspace, as `labnow.load` returns it.

    Parameters:
        workspace: The workspace's directory.
        sensor: The sensor's name, needed only where the workspace has several.
        version: Such as `v3`, or `candidate` for the last output of the `train` stage; by default the live one.
        params: The workspace's settings, if they have been read already.
    """

    def __init__(
        self, workspace: str | Path, sensor: str | None = None, version: str | None = None, params: Params | None = None
    ) -> None:
        opened = open_workspace(workspace)
        sensors = (params or load_params(opened)).sensors
        edited = sensors[name := select_sensor(list(sensors), sensor)]
        if version == CANDIDATE:
            if not (directory := opened.get_work_directory(name) / CANDIDATE).exists():
                raise InputError(f"The sensor {name} has no candidate. Run `dvc repro` or `labnow train`.")
            applied = (bundle := load_bundle(directory)).manifest.settings
            self.unapplied_edits = []
        else:
            version = (registry := Registry(opened, name)).resolve_version(version or None)
            bundle = load_version(registry, version)
            applied = read_committed_sensors(opened).get(name, bundle.manifest.settings)
            self.unapplied_edits = list_changed_keys(applied, edited)
        self.max_correction = edited.control.max_correction
        current = {key: getattr(applied.prepare, key) for key in FILE_SETTINGS}
        super().__init__(
            name, version, bundle, bundle.manifest.settings.prepare.model_copy(update=current), edited.limits
        )


def list_sources(given: TableOrPath | None) -> list[Source]:
    if isinstance(given, str | os.PathLike):
        return list(list_files([Path(given)]))
    return [] if given is None or given.empty else [given]
