import hashlib
import json

import numpy as np
import pytest

from flows.registry.versions import write_bundle
from helpers import run_program
from pipeline.errors import InputError
from pipeline.inference import bundle
from pipeline.inference.bundle import create_bundle
from pipeline.recipes.in_memory import read_dataset
from pipeline.serialization import Serializable, deserialize, serialize


@pytest.fixture
def saved(candidate, plant, sensor_settings, tmp_path):
    dataset = read_dataset(plant.process, plant.lab, sensor_settings.prepare)
    write_bundle(tmp_path, create_bundle(candidate, dataset, "report", settings=sensor_settings))
    return tmp_path


def rewrite(directory, **changes):
    (directory / "manifest.json").write_text(
        json.dumps(json.loads((directory / "manifest.json").read_text()) | changes)
    )


def test_loading_needs_no_training_library(saved):
    code = "import sys, pathlib, labnow.sensor, pipeline.inference.bundle as b;"
    code += "b.load_bundle(pathlib.Path()); print(*sys.modules)"
    imported = set(run_program(saved, "python", "-c", code).stdout.split())
    assert "treelite" in imported
    assert not imported & {"tensorflow", "torch", "prefect", "dvc", "great_expectations", "sklearn", "lightgbm"}


def test_a_changed_file_is_refused(saved):
    (saved / "model.npz").write_bytes((saved / "model.npz").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"model.npz has changed"):
        bundle.load_bundle(saved)


def test_other_predictions_than_the_reference_are_refused(saved):
    reference = deserialize((saved / "reference.npz").read_bytes(), bundle.ReferencePredictions)
    reference.predictions += 0.1
    (saved / "reference.npz").write_bytes(serialize(reference))
    checksums = json.loads((saved / "manifest.json").read_text())["checksums"]
    rewrite(saved, checksums=checksums | {"reference.npz": hashlib.sha256(serialize(reference)).hexdigest()})
    with pytest.raises(InputError, match="reference predictions"):
        bundle.load_bundle(saved)


def test_a_newer_format_is_refused(saved):
    rewrite(saved, format=bundle.FORMAT + 1)
    with pytest.raises(InputError, match="Upgrade labnow"):
        bundle.load_bundle(saved)


def test_a_file_cannot_name_foreign_code(tmp_path):
    outline = json.dumps({"part": "subprocess:Popen", "state": {"items": {}}}).encode()
    np.savez(tmp_path / "x.npz", outline=np.frombuffer(outline, np.uint8))
    with pytest.raises(InputError, match="does not store"):
        deserialize((tmp_path / "x.npz").read_bytes(), Serializable)
