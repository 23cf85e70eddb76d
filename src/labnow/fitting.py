"""Train a sensor in memory, on the code of `init` and `train`, without Prefect, DVC or a workspace."""

import difflib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from flows.adapters.console import format_current_time
from flows.adapters.files import write_atomically
from flows.workspace.planning import SensorPlan, plan_sensor
from labnow.sensor import BaseSensor, SoftSensor, TableOrPath, list_sources
from pipeline.data.readers.export import Source
from pipeline.ensemble.spec import ModelSpec
from pipeline.errors import InputError, LabnowError
from pipeline.inference.bundle import Candidate, create_bundle
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.recipes import create_trainer, get_recipe
from pipeline.recipes.in_memory import select_spec_before, train_spec
from pipeline.report.identity import Identity, ModelState
from pipeline.runner import limit_library_threads
from pipeline.settings import FileLayout, PrepareSettings, SensorSettings

BLOCKS = ("encoder", "select", "train", "gate")  # whose keys are options too
SENSOR_KEYS = ("recipe", "preset", "seed", "limits")
DISCOVERED_KEYS = ("tags", "lab_in_process", "process_files", "lab_files")


class FittedSensor(BaseSensor):
    """A sensor that `labnow.fit` has trained. It exists only in memory until it is saved."""

    def __init__(
        self, plan: SensorPlan, sources: dict[str, list[Source]], spec: ModelSpec, candidate: Candidate
    ) -> None:
        bundle = create_bundle(candidate, plan.dataset, settings=plan.settings)
        super().__init__(plan.name, "unsaved", bundle, plan.settings.prepare, plan.settings.limits)
        self._plan, self._sources, self._spec, self._candidate = plan, sources, spec, candidate
        self._identity = Identity(ModelState.IN_MEMORY, created=format_current_time())

    def write_report(self, path: str | Path) -> Path:
        """Write the engineer's report, one HTML file."""
        from pipeline.report.page import render_report

        plan, spec, candidate = self._plan, self._spec, self._candidate
        charts = get_recipe(plan.settings.recipe).charts(plan.settings).plot_report(spec, plan.dataset, candidate)
        notes = plan.assembled.notes
        page = render_report(self.name, plan.settings, candidate, notes, spec.diagnostics, charts, self._identity)
        write_atomically(Path(path), page)
        return Path(path)

    def save(self, directory: str | Path) -> SoftSensor:
        """Add the sensor and its data to a workspace, and return its live version.

        The workspace's stages train it once more, so that its version can be rebuilt from its commit.
        """
        from flows.ingest.tracking import start_archive
        from flows.workspace.creation import create_sensors

        with tempfile.TemporaryDirectory() as scratch:
            files = {
                kind: [_to_file(each, Path(scratch, f"{kind}.parquet")) for each in sources]
                for kind, sources in self._sources.items()
            }
            create_sensors(Path(directory), [self._plan], files, start_archive)
        # In a process of its own, since it points Prefect's settings at the workspace.
        command = [
            sys.executable,
            "-P",
            "-m",
            "labnow",
            "-C",
            str(Path(directory).resolve()),
            "--sensor",
            self.name,
            "train",
        ]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
        try:
            return SoftSensor(directory, self.name)
        except InputError:
            cause = (process.stderr if process.returncode else process.stdout).rpartition(f"\n{self.name}: ")[2]
            raise LabnowError(f"The workspace {directory} was made, but no version is live: {cause.strip()}") from None


def fit_sensor(process: TableOrPath, lab: TableOrPath | None, target: str, options: dict[str, Any]) -> FittedSensor:
    sources = {"process": list_sources(process), "lab": list_sources(lab)}
    if not sources["process"] or (lab is not None and not sources["lab"]):
        raise InputError(f"`{'lab' if sources['process'] else 'process'}` has no rows.")
    # A later change to the caller's tables must not reach `save`.
    sources = {
        kind: [each.copy() if isinstance(each, pd.DataFrame) else each for each in items]
        for kind, items in sources.items()
    }
    name, ignore = options.pop("name", None), options.pop("ignore", ())
    stated, layout, blocks = _split_options(options)
    ignore = [ignore] if isinstance(ignore, str) else ignore
    plan = plan_sensor(name, sources["process"], sources["lab"], stated | {"target": target}, layout, blocks, ignore)
    trainer, cutoff = create_trainer(plan.settings), find_selection_cutoff(plan.dataset.results)
    with limit_library_threads():
        spec = select_spec_before(trainer, plan.dataset, cutoff)
        candidate = train_spec(trainer, spec, plan.dataset, cutoff)
    candidate.metrics.simulated = plan.settings.prepare.simulated
    return FittedSensor(plan, sources, spec, candidate)


def _split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the keys of `prepare`, those of the file layout, and the sensor's other blocks."""
    stated: dict[str, Any] = {}
    layout: dict[str, Any] = {}
    blocks: dict[str, Any] = {"recipe": "auto"}
    owners = {key: block for block in BLOCKS for key in _list_keys(SensorSettings.model_fields[block].annotation)}
    prepare_keys = [key for key in _list_keys(PrepareSettings) if key not in DISCOVERED_KEYS]
    for key, value in options.items():
        if key in SENSOR_KEYS:
            blocks[key] = value
        elif key in prepare_keys:
            stated[key] = value
        elif key in FileLayout.model_fields:
            layout[key] = value
        elif key in owners:
            blocks.setdefault(owners[key], {})[key] = value
        else:
            known = ["name", "ignore", *SENSOR_KEYS, *prepare_keys, *FileLayout.model_fields, *owners]
            advice = "".join(f" Did you mean `{match}`?" for match in difflib.get_close_matches(key, known, 1))
            raise InputError(f"`fit` has no option `{key}`.{advice}")
    return stated, layout, blocks


def _list_keys(block: Any) -> list[str]:
    return [field.alias or name for name, field in block.model_fields.items()]


def _to_file(source: Source, file: Path) -> Path:
    if isinstance(source, Path):
        return source
    from flows.ingest.sql import to_storable_table

    to_storable_table(source).rename(columns=str).to_parquet(file)
    return file
