"""The four stages of dvc.yaml. DVC decides which of them run; Prefect runs them and keeps the history."""

import gc
import hashlib
import importlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import psutil
import pyarrow

from flows.adapters.files import open_atomically, write_atomically
from flows.adapters.installation import list_versions, matches_installation
from flows.adapters.locks import hold_lock
from flows.ingest import prepared
from flows.ingest.archive import Archive
from flows.ingest.parse_cache import ParseCache
from flows.ingest.reader import RecordContent, RecordReader
from flows.registry.reports import refresh_reports
from flows.registry.store import Registry
from flows.registry.versions import write_bundle
from flows.workspace.paths import Workspace, select_sensor
from flows.workspace.settings import get_prefect_server, load_cutoffs, load_params
from pipeline.data.assembly import prepare_for_training
from pipeline.data.clock import format_iso, to_times
from pipeline.data.dataset import Dataset
from pipeline.data.discovery import require_results
from pipeline.data.expectations import load_suite
from pipeline.data.memo import Memo
from pipeline.data.validation import SuiteValidator
from pipeline.ensemble.fold_fitting import ResultCache
from pipeline.ensemble.spec import ModelSpec
from pipeline.errors import InputError
from pipeline.evaluation.candidate import train_candidate
from pipeline.inference.bundle import Candidate, create_bundle
from pipeline.inference.manifest import Manifest
from pipeline.recipes import create_trainer, get_recipe
from pipeline.report.decision import format_list, format_scores
from pipeline.report.identity import get_model_id
from pipeline.runner import require_libraries
from pipeline.serialization import Serializable, deserialize, serialize_to_file
from pipeline.settings import SensorSettings

if TYPE_CHECKING:
    from flows.adapters.prefect_runner import PrefectRunner

MIN_SELECTION_RESULTS = 15  # a heuristic floor: enough for a few forward folds
METRICS_SUBJECT = "latest candidate, live or not"
COLLECTION_THRESHOLD = 1.2e9  # bytes of resident memory; the imports alone stay under it


def run_stage(root: Path, name: str, requested: str | None) -> None:
    params = load_params(workspace := Workspace(root))
    sensor = select_sensor(list(params.sensors), requested)
    if not matches_installation(workspace.installation_file):
        raise InputError("labnow or a library has changed since installed.txt was written. Run `labnow train`.")
    stages = Stages(workspace, sensor, params.sensors[sensor])
    with hold_lock(workspace.local_directory, "stage"):
        if name == "encoder" and not stages.recipe.trainer.uses_encoder:
            write_atomically(stages.directory / "encoder" / "unused.txt", "This recipe has no encoder.\n")
            return
        scheduler, body = None if name == "prepare" else params.cluster, getattr(stages, f"run_{name}")
        run_in_flow(
            workspace, name, sensor, body, scheduler, "great_expectations" if name == "prepare" else "sklearn.ensemble"
        )
    free_memory()


def run_in_flow[T](
    workspace: Workspace,
    name: str,
    sensor: str,
    body: Callable[[PrefectRunner], T],
    scheduler: str | None = None,
    preload: str = "pipeline",
) -> T:
    """Run `body` as the flow `name`. The module `preload` is imported while the Prefect server starts."""
    with (server := get_prefect_server(workspace)).open_connection():
        server.import_client()
        from flows.adapters.prefect_runner import run_as_flow

        importlib.import_module(preload)
        return run_as_flow(server, workspace.tag, name, sensor, body, scheduler)


@dataclass
class Stages:
    workspace: Workspace
    sensor: str
    settings: SensorSettings

    def __post_init__(self) -> None:
        self.directory, self.recipe = self.workspace.get_work_directory(self.sensor), get_recipe(self.settings.recipe)

    def run_prepare(self, runner: PrefectRunner) -> None:
        with self._open_memo() as memo:
            dataset, record = self._read_archive(runner, memo)
            cutoffs = load_cutoffs(self.workspace, self.sensor)
            slices = {f"for-{stage}": dataset.truncate_at(getattr(cutoffs, stage)) for stage in ("encoder", "select")}
            prepared.save_prepared_datasets(self.workspace, self.sensor, {"plant": dataset} | slices, memo)
        write_atomically(self.directory / "prepare" / "record.json", record.model_dump_json(indent=1))

    def run_encoder(self, runner: PrefectRunner) -> None:
        require_libraries(*self.recipe.libraries)
        dataset, scratch = self._load_dataset("for-encoder"), self.workspace.get_scratch_directory(self.sensor)
        encoder, losses = create_trainer(self.settings, runner).pretrain_encoder(dataset, scratch)
        _write_object(self.directory / "encoder" / "encoder.npz", encoder)
        write_atomically(self.directory / "encoder" / "loss.csv", pd.DataFrame(losses).to_csv(index=False))

    def run_select(self, runner: PrefectRunner) -> None:
        require_libraries(*self.recipe.libraries)
        dataset, encoder = self._load_dataset("for-select"), load_encoder(self.workspace, self.sensor)
        if (count := len(dataset.results)) < MIN_SELECTION_RESULTS:
            raise InputError(
                f"Only {count} lab results were reported by the `select` date in cutoffs.yaml, and "
                f"{MIN_SELECTION_RESULTS} are needed. Add more history, or check the lab delay."
            )
        with self.recipe.cache_features(encoder, self._open_cache, runner):
            spec = create_trainer(self.settings, runner).select_spec(dataset, encoder)
            _write_object(self.directory / "design.npz", spec)

    def run_train(self, runner: PrefectRunner) -> None:
        from pipeline.report.page import render_report

        workspace, sensor, settings = self.workspace, self.sensor, self.settings
        spec = deserialize(selection := (self.directory / "design.npz").read_bytes(), ModelSpec)
        dataset, record = self._load_dataset("plant"), prepared.read_prepare_record(workspace, sensor)
        with self.recipe.cache_features(spec, self._open_cache, runner), self._open_cache("fits", selection) as cache:
            cutoffs = load_cutoffs(workspace, sensor)
            candidate = train_candidate(spec, dataset, cutoffs, settings.train, runner, cache, settings.gate.signs)
        candidate.metrics.simulated = settings.prepare.simulated

        def write_report() -> str:
            charts = self.recipe.charts(settings).plot_report(spec, dataset, candidate)
            return render_report(sensor, settings, candidate, record.notes, spec.diagnostics, charts)

        page = runner.run_step("report", write_report)
        bundle = create_bundle(
            candidate, dataset, page, settings=settings, libraries=list_versions(), data=record.files
        )
        write_bundle(self.directory / "candidate", bundle)
        self._write_metrics(candidate, bundle.manifest)
        refresh_reports(Registry(workspace, sensor), settings.gate)
        runner.publish_artifact("scores", format_scores(bundle.manifest, sensor))

    def _write_metrics(self, candidate: Candidate, manifest: Manifest) -> None:
        """`dvc metrics` and `dvc exp` compare candidates. As stage outputs, these files cannot follow the gate."""
        from pipeline.report.figures import downsample_rows

        zone, metrics_file = self.settings.prepare.timezone, self.workspace.get_metrics_file(self.sensor)
        start, end = (format_iso(time, zone) for time in candidate.training_period)
        subject = {
            "subject": METRICS_SUBJECT,
            "model": get_model_id(manifest),
            "trained_from": start,
            "trained_to": end,
        }
        write_atomically(metrics_file, json.dumps(subject | candidate.metrics.model_dump(), indent=1) + "\n")
        points = downsample_rows(candidate.holdout)[["time", "lab", "prediction"]]
        points["time"] = to_times(points["time"].to_numpy(), zone)
        write_atomically(metrics_file.with_suffix(".csv"), points.to_csv(index=False, float_format="%.6g"))

    def _read_archive(self, runner: PrefectRunner, memo: Memo) -> tuple[Dataset, prepared.PrepareRecord]:
        params, settings = load_params(self.workspace), self.settings.prepare
        reader = RecordReader(params, self.sensor, settings, disk_cache=(parse_cache := self._create_parse_cache()))
        deliveries = Archive(self.workspace, reader.data_name).list_deliveries()
        suite = load_suite(self.workspace.get_suite_file(self.sensor), settings, memo)
        validator = SuiteValidator(suite, settings, memo)
        runner.run_step("read", lambda: bool(reader.parse_deliveries(deliveries)))
        parse_cache.remove_unused_files()
        free_memory()

        def validate_deliveries() -> None:
            contents[:] = [content := reader.read_deliveries(deliveries, validator.check_exports)]
            if faults := [*content.rejected.values()] or validator.check_history(content.assembled):
                runner.publish_artifact("validation", "# Validation failed\n\n" + format_list(faults))
                raise InputError(faults[0] + f" {len(faults) - 1:,} more deliveries fail too." * (len(faults) > 1))

        contents: list[RecordContent] = []  # kept from Prefect, which would search a return value for futures
        runner.run_step("validate", validate_deliveries)
        (content,) = contents
        require_results(dataset := prepare_for_training(content.assembled.dataset, settings), settings)
        summary = f"All {len(content.digests)} deliveries passed validation ({sum(validator.counts.values())} checks)."
        runner.publish_artifact("validation", f"# Validation passed\n\n{summary}")
        return dataset, prepared.PrepareRecord(
            sequence=deliveries[-1].sequence,
            files=content.digests,
            notes=[*content.assembled.notes, *validator.warnings, summary][-50:],
            warnings=content.warnings | {f"drift: {text}": text for text in validator.warnings},
        )

    def _create_parse_cache(self) -> ParseCache:
        """A lab file's parse also depends on the targets of the sensors that share its inbox."""
        sharing = load_params(self.workspace).select_sharing(self.sensor)
        settings = {name: each.prepare.model_dump_json() for name, each in sharing.items()}
        context = f"{self.workspace.installation_file.read_text()}{pyarrow.__version__}{settings}"
        return ParseCache(self.workspace.get_scratch_directory(self.sensor) / "parsed", context)

    @contextmanager
    def _open_memo(self) -> Iterator[Memo]:
        dependencies = f"{self.settings.prepare.model_dump_json()} {metadata.version('great-expectations')}"
        with self._open_cache("prepared", dependencies.encode()) as cache:
            yield (memo := Memo(json.loads(cache.entries["memo"].tobytes()) if cache.entries else {}))
            cache.entries = {"memo": np.frombuffer(json.dumps(memo.current).encode(), np.uint8)}

    @contextmanager
    def _open_cache(self, name: str, dependencies: bytes) -> Iterator[ResultCache]:
        """The file's name is a digest of the code and the `dependencies`, so that no other release's is ever read."""
        scratch = self.workspace.get_scratch_directory(self.sensor)
        digest = hashlib.sha256(self.workspace.installation_file.read_bytes() + dependencies).hexdigest()
        file = scratch / f"{name}-{digest[:16]}.npz"
        for outdated in set(scratch.glob(f"{name}-*.npz")) - {file}:
            outdated.unlink()
        cache = deserialize(file, ResultCache) if file.exists() else ResultCache()
        yield cache
        _write_object(file, cache)

    def _load_dataset(self, name: str) -> Dataset:
        return prepared.load_prepared_dataset(self.workspace, self.sensor, name)


def load_encoder(workspace: Workspace, sensor: str) -> Serializable | None:
    file = workspace.get_work_directory(sensor) / "encoder" / "encoder.npz"
    return deserialize(file, Serializable) if file.exists() else None


def free_memory() -> None:
    """Large tables linger in reference cycles and in Arrow's pool. A collection takes a while, so only if it pays."""
    if psutil.Process().memory_info().rss > COLLECTION_THRESHOLD:
        gc.collect()
        pyarrow.default_memory_pool().release_unused()


def _write_object(path: Path, instance: Serializable) -> None:
    with open_atomically(path) as file:
        serialize_to_file(file, instance)
