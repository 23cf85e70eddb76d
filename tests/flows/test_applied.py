"""Only settings that a person has applied reach the live sensor."""

import getpass
import subprocess
import sys

import pytest

import labnow
from flows.registry.trail import read_trail
from flows.workspace.applied import restore_unapplied_edits, set_aside_unapplied_edits
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from helpers import read_stored_dataset, replace_in_file, run_labnow_json, run_program, serve_webhook

EXPERIMENT = "sensors.quality.prepare.tags=[temperature]"
KILLED_NIGHT = """
import os, pathlib
from flows.workspace.applied import set_aside_unapplied_edits
from flows.workspace.paths import Workspace
with set_aside_unapplied_edits(Workspace(pathlib.Path.cwd())):
    os._exit(0)
"""


@pytest.mark.usefixtures("shared_prefect")
def test_a_night_after_an_experiment_trains_on_the_applied_settings(site, plant, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "scientist")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "scientist@plant.example")
    tags = labnow.load(site.root).settings.tags
    run_program(site.root, "dvc", "exp", "run", "--name", "trial", "-S", EXPERIMENT)
    assert "rmse_high" in run_program(site.root, "dvc", "exp", "show", "--csv").stdout
    assert labnow.load(site.root, version="candidate").settings.tags == ["temperature"]
    edited = (site.root / "params.yaml").read_bytes()
    site.deliver(plant, 200, 260)
    with serve_webhook() as (address, received):
        monkeypatch.setenv("LABNOW_WEBHOOK", address)
        (decision,) = run_labnow_json(site.root, "nightly")
    assert (decision["decision"], labnow.load(site.root).settings.tags) == ("promoted", tags)
    assert decision["evidence"]["results"] > 10
    assert ["prepare.tags" in each["reason"] for each in received if each["event"] == "unapplied"] == [True]
    assert (site.root / "params.yaml").read_bytes() == edited
    assert "other 2" in run_program(site.root, "git", "show", "HEAD:params.yaml").stdout

    # The experiment is from before v2 and its data, and applying it writes back all files of that time.
    run_program(site.root, "dvc", "exp", "apply", "trial")
    assert labnow.load(site.root).version == "v2"
    (site.root / "data/quality/process/later.csv").write_text(plant.process[1560:1566].to_csv(index=False))
    (decision,) = run_labnow_json(site.root, "train", "--reason", "Ticket 12")
    change = 'prepare.tags: removed "flow", "pressure", "other 1", "other 2"'
    assert (decision["user"], change in decision["changes"]) == (getpass.getuser(), True)
    assert change in decision["reason"] and "Ticket 12" in decision["reason"]
    entries = read_trail(Workspace(site.root), None, None, None)
    assert [(each.user, each.new) for each in entries if each.action == "promoted"][1:] == [
        ("labnow", "v2"),
        (getpass.getuser(), "v3"),
    ]
    assert [(each.old, each.new, each.reason) for each in entries if each.subject == "prepare.tags"] == [
        (tags, ["temperature"], "Ticket 12")
    ]
    assert [item["version"] for item in run_labnow_json(site.root, "history")] == ["v1", "v2", "v3"]
    assert len(read_stored_dataset(site.root).rows) == 1566
    sensor = labnow.load(site.root)
    assert (sensor.settings.tags, sensor.unapplied_edits) == (["temperature"], [])


@pytest.mark.usefixtures("shared_prefect")
def test_the_units_label_promotes_nothing_and_reaches_the_live_version(site):
    replace_in_file(site.root / "params.yaml", 'units: ""', "units: ppm")
    replace_in_file(site.root / "params.yaml", "high: null", "high: 23")
    assert run_labnow_json(site.root, "audit")[-1]["subject"] == "limits.high"
    assert run_labnow_json(site.root, "train", "--reason", "Ticket 12")[0]["version"] == "v1"
    assert [
        (each.user, each.action, each.subject, each.new, each.reason)
        for each in read_trail(Workspace(site.root), None, None, None)[2:]
    ] == [
        ("unknown", "setting changed", "limits.high", 23, ""),
        (getpass.getuser(), "setting changed", "prepare.units", "ppm", "Ticket 12"),
        (getpass.getuser(), "setting committed", "limits.high", 23, "Ticket 12"),
    ]
    assert labnow.load(site.root).settings.units == "ppm"


def test_edits_come_back_after_a_killed_night(site):
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    edited, workspace = (site.root / "params.yaml").read_bytes(), Workspace(site.root)
    subprocess.run([sys.executable, "-c", KILLED_NIGHT], cwd=site.root, check=True)
    assert load_params(workspace).sensors["quality"].train.folds is None
    restore_unapplied_edits(workspace)
    assert (site.root / "params.yaml").read_bytes() == edited


def test_an_edit_during_a_night_overwrites_no_earlier_one(site):
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    with set_aside_unapplied_edits(workspace := Workspace(site.root)):
        replace_in_file(site.root / "params.yaml", "window: null", "window: 30d")
    assert load_params(workspace).sensors["quality"].train.window == "30d"
    assert ["folds: 2" in file.read_text() for file in site.root.glob(".labnow/params-*.yaml")] == [True]
