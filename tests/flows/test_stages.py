"""Real DVC and real Prefect, in a user's workspace."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import labnow
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from helpers import ROOT, replace_in_file, run_labnow_json, run_program


def ran(output):
    return re.findall(r"Running stage '(\w+)@", output)


def test_a_second_run_does_nothing(site):
    assert ran(run_program(site.root, "dvc", "repro").stdout) == []
    (site.root / ".labnow/server.log").unlink()
    assert run_labnow_json(site.root, "train")[0]["decision"] == "skipped"
    assert not (site.root / ".labnow/server.log").exists()
    assert run_program(site.root, "git", "status", "--porcelain").stdout == ""
    assert "quality-v1" in run_program(site.root, "git", "log", "--decorate", "-1").stdout
    (item,) = run_labnow_json(site.root, "history")
    assert (item["sensor"], item["version"], item["current"]) == ("quality", "v1", True)
    assert item["rmse"] == json.loads((site.root / "metrics/quality.json").read_text())["rmse"]


@pytest.mark.usefixtures("shared_prefect")
def test_a_training_parameter_reruns_train_alone(site):
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    assert ran(run_program(site.root, "dvc", "repro").stdout) == ["train"]
    assert "rmse" in run_program(site.root, "dvc", "metrics", "diff").stdout
    assert "select@quality" in run_program(site.root, "dvc", "dag", "--mermaid").stdout
    run_program(site.root, "dvc", "plots", "show")
    assert (site.root / "dvc_plots/index.html").exists()
    assert run_labnow_json(site.root, "train")[0]["version"] == "v2"
    assert labnow.load(site.root, version="v1").manifest.settings.train.folds is None


@pytest.mark.usefixtures("shared_prefect")
def test_a_clone_predicts_the_same_and_rebuilds_the_same_version(site, plant, tmp_path):
    run_program(site.root, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    run_program(site.root, "dvc", "push")
    run_program(tmp_path, "git", "clone", "--branch", "quality-v1", site.root, "clone")
    clone = tmp_path / "clone"
    run_program(clone, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    run_program(clone, "dvc", "pull")
    ours, theirs = (labnow.load(root).predict(plant.process, plant.lab) for root in (site.root, clone))
    assert ours.equals(theirs)

    shutil.rmtree(clone / "work")
    run_program(clone, "dvc", "repro", "--force", "--no-run-cache")
    assert (clone / "work/quality/candidate/model.npz").read_bytes() == (
        clone / "models/quality/v1/model.npz"
    ).read_bytes()
    assert (clone / "metrics/quality.json").read_text() == (site.root / "metrics/quality.json").read_text()


def test_the_command_and_python_predict_alike(first_training, plant, tmp_path):
    plant.process.to_csv(tmp_path / "all.csv", index=False)
    plant.lab.to_csv(tmp_path / "lab.csv", index=False)
    run_program(tmp_path, "labnow", "-C", first_training, "predict", "all.csv", "--lab", "lab.csv", "-o", "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", parse_dates=["time"])
    assert " ".join(written) == "time prediction lower upper status status_code reason version in_training"
    assert written["time"].equals(plant.process["time"])
    direct = labnow.load(first_training).predict(plant.process.set_index("time"), plant.lab)
    assert np.allclose(direct["prediction"], written["prediction"])
    newest = labnow.load(first_training).predict(plant.process, plant.lab, last=2)
    pd.testing.assert_frame_equal(newest, direct[-2:].reset_index(drop=True))
    assert np.std(written["prediction"][1200:] - plant.truth[1200:]) < 0.5
    refusal = run_program(tmp_path, "labnow", "-C", first_training, "predict", "all.csv", "-o", "all.csv", status=1)
    assert "one of the input files" in refusal.stderr


def test_the_checkout_is_a_workspace():
    stages = run_program(ROOT, "dvc", "dag", "--mermaid").stdout
    for sensor in load_params(Workspace(ROOT)).sensors:
        assert f"simulate@{sensor}" in stages
        assert f"train@{sensor}" in stages
