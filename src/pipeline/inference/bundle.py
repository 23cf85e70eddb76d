"""A saved version: a directory with a manifest, the model, and reference predictions that are checked on load."""

import hashlib
import io
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from pipeline.arrays import Array
from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.ensemble.model import Model
from pipeline.errors import DamagedVersionError, UnusableVersionError, require_known_format
from pipeline.inference.manifest import FORMAT, Manifest, Metrics, TrainingDetails
from pipeline.inference.predictor import StreamingPredictor
from pipeline.inference.upgrade import upgrade_model
from pipeline.serialization import Serializable, deserialize, serialize

REFERENCE_ROWS = 200
# As a share of the target's range: far above rounding between processors, far below any model's error.
REFERENCE_TOLERANCE = 1e-3


@dataclass
class Candidate:
    """The outcome of one training."""

    model: Model  # fitted on all results
    metrics: Metrics
    holdout: pd.DataFrame  # the predictions behind the metrics
    recent: pd.DataFrame  # those of the model that the gate scores, which lacks only the latest results
    details: TrainingDetails
    training_period: tuple[float, ...] = ()  # when the first and the last of the trusted results were sampled


@dataclass
class ReferencePredictions(Serializable):
    rows: ProcessRows
    predictions: Array


@dataclass
class Bundle:
    """A version in memory. `files` holds the content of each file that the manifest's checksums name."""

    model: Model
    manifest: Manifest
    files: dict[str, bytes]

    @cached_property
    def holdout(self) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.files["held-out.parquet"]))

    @cached_property
    def recent(self) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.files["recent.parquet"]))

    def list_contents(self) -> dict[str, bytes]:
        """The content of every file by name, in the order in which to write them: the manifest comes last."""
        return self.files | {"manifest.json": json.dumps(self.manifest.model_dump(mode="json"), indent=1).encode()}


def create_bundle(candidate: Candidate, dataset: Dataset, report: str = "", **provenance: Any) -> Bundle:
    """`provenance` holds the manifest's `settings`, `libraries` and `data`."""
    model = candidate.model
    rows = dataset.rows.slice_time(-np.inf, model.last_sampled)[-REFERENCE_ROWS:]
    rows = rows.select_tags(model.features.cleaner.tags_)
    files = {
        "model.npz": serialize(model, compressed=True),
        "reference.npz": serialize(ReferencePredictions(rows, _predict_reference(model, rows))),
        "held-out.parquet": candidate.holdout.to_parquet(index=False),
        "recent.parquet": candidate.recent.to_parquet(index=False),
        "report.html": report.encode(),
    }
    manifest = Manifest(
        tags=rows.tags,
        trained_until=model.trained_until,
        history=hash_known_results(dataset, model.trained_until),
        metrics=candidate.metrics,
        details=candidate.details,
        checksums={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        **provenance,
    )
    return Bundle(model, manifest, files)


def hash_known_results(dataset: Dataset, until: float) -> str:
    return hashlib.sha256(serialize(dataset.truncate_at(until).results)).hexdigest()[:16]


def read_manifest(directory: Path) -> Manifest:
    content = json.loads((directory / "manifest.json").read_bytes())
    require_known_format(directory, content["format"], FORMAT)
    return Manifest.model_validate(content)


def load_bundle(directory: Path) -> Bundle:
    """Load the version in `directory`, after checking its checksums and its reference predictions."""
    try:
        manifest = read_manifest(directory)
        files = {name: (directory / name).read_bytes() for name in manifest.checksums}
    except (FileNotFoundError, json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
        raise DamagedVersionError(f"The version in {directory} is incomplete ({error}).") from error
    for name, checksum in manifest.checksums.items():
        if hashlib.sha256(files[name]).hexdigest() != checksum:
            raise DamagedVersionError(f"{directory / name} has changed since it was saved.")
    model = deserialize(files["model.npz"], Model)
    bundle = Bundle(model, manifest, files)
    if model.calibration is None:
        upgrade_model(model, manifest, bundle.holdout)
    reference = deserialize(files["reference.npz"], ReferencePredictions)
    tolerance = REFERENCE_TOLERANCE * float(np.ptp(model.target_transformer.fitted_range))
    if not np.allclose(_predict_reference(model, reference.rows), reference.predictions, 0, tolerance, equal_nan=True):
        raise UnusableVersionError(
            f"The version in {directory} no longer gives its reference predictions. "
            "Install the library versions in its manifest.json, or train again and promote the new version."
        )
    return bundle


def _predict_reference(model: Model, rows: ProcessRows) -> Array:
    predictor = StreamingPredictor(model)
    predictor.add_history(rows[:-3])
    return predictor.predict_rows(rows[-3:]).values
