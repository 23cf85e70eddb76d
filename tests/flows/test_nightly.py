"""Nights on real DVC and Prefect."""

import json
import socket
import subprocess
import sys

import pandas as pd
import psutil
import pytest

import labnow
from flows.adapters.processes import kill_process_tree
from flows.registry.notifications import send_night_notifications
from flows.registry.retention import prune_versions
from flows.registry.store import Registry
from flows.registry.versions import add_version
from flows.workspace.paths import Workspace
from helpers import (
    build_settings,
    commit_params,
    create_api_client,
    find_unused_port,
    replace_in_file,
    reverse_gains,
    run_labnow_json,
    run_program,
    serve_prefect,
    serve_webhook,
    wait_until,
)
from pipeline.inference.bundle import Candidate, create_bundle, load_bundle
from pipeline.policy.state import Decision, Outcome
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import read_dataset, replay_in_memory
from pipeline.simulate.mixer import simulate_mixer


def run_night(site, status=0):
    done = run_program(site.root, "labnow", "nightly", "--json", status=status)
    (decision,) = json.loads(done.stdout)
    return decision, done.stderr


def save_modified_version(site, plant, modify):
    """Save a copy of v1, changed by `modify`, as the gate would."""
    registry = Registry(Workspace(site.root), "quality")
    saved = load_bundle(registry.directory / "v1")
    modify(saved.model)
    candidate = Candidate(saved.model, saved.manifest.metrics, saved.holdout, saved.recent, saved.manifest.details)
    dataset = read_dataset(plant.process, plant.lab, saved.manifest.settings.prepare)
    bundle = create_bundle(candidate, dataset, settings=saved.manifest.settings, libraries=saved.manifest.libraries)
    add_version(registry, version := registry.get_next_version(), bundle, "")
    registry.save_state()
    return version


def test_quiet_ordinary_and_blocked_nights(site, plant, tmp_path):
    run_program(site.root, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    with serve_webhook() as (address, received), serve_prefect(site.root) as list_items:
        replace_in_file(site.root / "params.yaml", "webhook: null", f"webhook: {address}")
        decision, output = run_night(site)
        assert (decision["decision"], decision["version"]) == ("skipped", "v1")
        assert "quality: read" not in output
        assert "quality: clean" not in output
        assert [message["event"] for message in received] == ["stale"]

        site.deliver(plant, 200, 260)
        lab = site.root / "data/quality/lab/later.csv"
        content = lab.read_text()
        lab.write_text(content[:-30])
        decision, _ = run_night(site, status=1)
        assert (decision["decision"], decision["version"]) == ("blocked", "v1")
        assert "later.csv" in decision["reason"]
        assert received[-1]["event"] == "blocked"
        assert labnow.load(site.root).version == "v1"

        lab.write_text(content)
        decision, output = run_night(site)
        assert (decision["decision"], decision["version"]) == ("promoted", "v2")
        assert decision["evidence"]["results"] == 29  # One more was still in the lab.
        assert "quality: clean" in output
        assert "select tags" not in output
        assert run_program(site.root, "git", "status", "--porcelain").stdout == " M params.yaml\n"  # its webhook
        assert "in sync" in run_program(site.root, "dvc", "status", "--cloud").stdout
        assert {"quality-decision", "quality-plot"} <= {artifact["key"] for artifact in list_items("artifacts")}
        latest = max(
            (each for each in list_items("flow_runs") if each["name"] == "train quality"),
            key=lambda each: each["created"],
        )
        assert latest["parent_task_run_id"]
    assert "blocked (labnow): " in run_program(site.root, "labnow", "history").stdout
    logged = [made["decision"] for made in run_labnow_json(site.root, "history", "--decisions")]
    assert logged == ["promoted", "skipped", "blocked", decision["decision"]]


def test_a_bad_promotion_rolls_back_by_itself_even_after_a_killed_night(site, plant):
    assert (
        run_labnow_json(site.root, "promote", save_modified_version(site, plant, reverse_gains))[0]["version"] == "v2"
    )
    site.deliver(plant, 200, 260)
    command = [sys.executable, "-m", "labnow", "nightly"]
    with subprocess.Popen(command, cwd=site.root, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: "validate" in process.stderr.readline())
        kill_process_tree(process.pid, psutil.Process(process.pid).create_time())
    (site.root / "dvc.lock").write_text((site.root / "dvc.lock").read_text()[:333])
    assert labnow.load(site.root).version == "v2"

    decision, _ = run_night(site)
    assert (decision["decision"], decision["version"]) == ("rolled-back", "v1")
    entry = run_labnow_json(site.root, "audit")[-1]
    assert [entry[key] for key in ("user", "action", "old", "new")] == ["labnow", "rolled back", "v2", "v1"]
    night = create_api_client(site.root).get("/api/sensors/quality/versions").json()["last_night"]
    assert (night["state"], night["decision"]["decision"]) == ("finished", "rolled-back")
    assert run_labnow_json(site.root, "train")[0]["version"] == "v1"


@pytest.mark.usefixtures("shared_prefect")
def test_a_rollback_by_hand_holds_the_gate_and_signs_keep_versions_out(site, plant):
    run_labnow_json(site.root, "promote", save_modified_version(site, plant, lambda model: None))
    assert run_labnow_json(site.root, "rollback")[0]["version"] == "v1"
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    (decision,) = run_labnow_json(site.root, "train")
    assert (decision["decision"], decision["version"]) == ("kept", "v1")
    assert "`labnow promote v3`" in decision["reason"]

    replace_in_file(site.root / "params.yaml", "signs: {}", 'signs: {flow: "-"}')
    assert "the gain of 'flow' is +" in run_program(site.root, "labnow", "promote", "v3", status=1).stderr
    (decision,) = run_labnow_json(site.root, "train")
    assert (decision["version"], "v1 breaks a stated sign" in decision["reason"]) == ("v4", True)
    assert labnow.load(site.root).gains["gain"]["flow"] <= 0


@pytest.mark.usefixtures("shared_prefect")
def test_with_manual_approval_the_gate_only_advises(site):
    replace_in_file(site.root / "params.yaml", "approval: auto", "approval: manual")
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    output = run_program(site.root, "labnow", "train").stdout
    for text in ("kept; v1 is live", "awaits approval: `labnow promote v2`", "The tags help", "v2/report.html"):
        assert text in output.replace("\\", "/")
    first, second = run_labnow_json(site.root, "history")
    assert first["comparison"] is None
    assert second["comparison"] == pytest.approx(
        {"results": 59, "rmse": second["rmse"], "rmse_live": first["rmse"]}, rel=0.1
    )
    assert run_labnow_json(site.root, "promote")[0]["version"] == labnow.load(site.root).version == "v2"


@pytest.mark.usefixtures("shared_prefect")
def test_a_stage_that_dies_blocks_its_sensor_alone(site, plant, tmp_path):
    plant.process[:1200].to_csv(tmp_path / "process.csv", index=False)
    plant.lab[:198].to_csv(tmp_path / "lab.csv", index=False)
    flags = "--process process.csv --lab lab.csv --target quality --reported reported --preset quick --name second"
    run_program(tmp_path, "labnow", "init", site.root, *flags.split())
    site.deliver(plant, 200, 230)
    command = [sys.executable, "-m", "labnow", "train", "--json"]
    with subprocess.Popen(command, cwd=site.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: "quality: clean" in process.stderr.readline(), interval=0)
        next(
            each for each in psutil.Process(process.pid).children() if "flows.adapters.stage_host" in each.cmdline()
        ).kill()
        first, second = json.loads(process.communicate()[0])
    assert (first["decision"], first["version"], second["decision"]) == ("blocked", "v1", "promoted")
    assert "Was the memory full?" in first["reason"]


def test_retention_spares_raw_data_the_live_version_and_its_predecessor(site, plant):
    def cached():
        return {file for file in (site.root / ".dvc/cache/files").rglob("*") if file.is_file()}

    at_first = cached()
    for number in range(4):
        save_modified_version(site, plant, lambda model, number=number: setattr(model, "max_lab_delay", 1e6 + number))
    run_labnow_json(site.root, "promote", "v3")
    run_labnow_json(site.root, "train")
    before = cached()
    prune_versions(Registry(Workspace(site.root), "quality"), keep_count=1)
    assert [item["version"] for item in run_labnow_json(site.root, "history")] == ["v1", "v3", "v5"]
    assert sorted(directory.name for directory in site.root.glob("models/quality/v?")) == ["v1", "v3", "v5"]
    assert at_first < cached()
    assert len(before - cached()) == 2 * 3  # Each had its own model, manifest and listing.
    assert "up to date" in run_program(site.root, "dvc", "status").stdout


def test_a_night_has_a_time_limit(site, plant):
    site.deliver(plant, 200, 260)
    replace_in_file(site.root / "params.yaml", 'time_limit: "4h"', 'time_limit: "2s"')
    assert "time limit" in run_night(site, status=1)[0]["reason"]


@pytest.mark.usefixtures("shared_prefect")
def test_a_version_that_missed_its_commit_and_its_push_is_rebuilt_from_a_clone(site, plant, tmp_path):
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    site.deliver(plant, 200, 205)
    (site.root / ".git/index.lock").touch()
    assert run_labnow_json(site.root, "train", status=1)[-1]["version"] == "v2"
    (site.root / ".git/index.lock").unlink()

    site.deliver(plant, 205, 210, "latest")
    run_program(site.root, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    assert run_night(site)[0]["version"] == "v2"
    run_program(tmp_path, "git", "clone", "--branch", "quality-v2", site.root, clone := tmp_path / "clone")
    run_program(clone, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    run_program(clone, "dvc", "pull")
    run_program(clone, "dvc", "repro")
    assert sorted(file.stem for file in clone.glob("data/quality/lab/*")) == ["first-lab", "later"]
    rebuilt, saved = (clone / directory / "model.npz" for directory in ("work/quality/candidate", "models/quality/v2"))
    assert rebuilt.read_bytes() == saved.read_bytes()
    assert "on no git branch" in run_program(clone, "labnow", "nightly", status=1).stderr


def test_a_number_that_another_branch_has_tagged_is_not_used_again(site):
    workspace = Workspace(site.root)
    tags = ["quality-v1", "quality-v4", "quality-v2-v9", "other-v7"]
    assert Registry(workspace, "quality").get_next_version(tags) == "v5"


def test_a_silent_remote_is_named_and_blocks_no_sensor(site):
    replace_in_file(site.root / "params.yaml", 'time_limit: "4h"', 'time_limit: "3s"')
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run_program(
            site.root, "dvc", "remote", "add", "--local", "-d", "store", f"http://127.0.0.1:{silent.getsockname()[1]}"
        )
        decision, _ = run_night(site, status=1)
    assert decision["decision"] == "skipped"
    assert "Check that the remote answers" in decision["reason"]


@pytest.mark.usefixtures("shared_prefect")
def test_a_rollback_is_reported_though_the_training_after_it_fails(site, plant):
    run_labnow_json(site.root, "promote", save_modified_version(site, plant, reverse_gains))
    site.deliver(plant, 200, 260)
    replace_in_file(site.root / "params.yaml", "without: []", "without: [absent]")
    commit_params(site.root)
    with serve_webhook() as (address, received):
        replace_in_file(site.root / "params.yaml", "webhook: null", f"webhook: {address}")
        decision, _ = run_night(site, status=1)
    assert (decision["decision"], decision["version"]) == ("blocked", "v1")
    assert [message["event"] for message in received][-2:] == ["rolled-back", "blocked"]


def test_each_condition_is_reported_once_and_a_message_waits_for_the_webhook(site, monkeypatch):
    registry = Registry(Workspace(site.root), "quality")
    registry.state.active_warnings = ["drift: flow"]
    warnings = {"drift: flow": "flow", "drift: residuals": "residuals", "stale: lab": "lab"}
    monkeypatch.setenv("LABNOW_WEBHOOK", f"http://127.0.0.1:{find_unused_port()}")
    send_night_notifications(registry, warnings, [])
    promoted = Decision(outcome=Outcome.PROMOTED, reason="v2", version="v2")
    kept = Decision(outcome=Outcome.KEPT, reason="It names `labnow train`, and needs no approval.", version="v2")
    with serve_webhook() as (address, received):
        monkeypatch.setenv("LABNOW_WEBHOOK", address)
        for decisions in ([promoted], [kept]):
            send_night_notifications(registry, {}, decisions)
    notifications = [(message["event"], message["reason"]) for message in received]
    assert notifications == [("drift", "residuals"), ("stale", "lab"), ("promoted", "v2")]


@pytest.mark.usefixtures("shared_prefect")
def test_train_rolls_back_on_new_data_as_a_night_does(site, plant):
    run_labnow_json(site.root, "promote", save_modified_version(site, plant, reverse_gains))
    site.deliver(plant, 200, 260)
    (decision,) = run_labnow_json(site.root, "train")
    assert (decision["decision"], decision["version"]) == ("rolled-back", "v1")


@pytest.mark.usefixtures("shared_prefect")
def test_a_night_rolls_back_on_data_that_dvc_repro_has_taken_in(site, plant):
    run_labnow_json(site.root, "promote", save_modified_version(site, plant, reverse_gains))
    site.deliver(plant, 200, 260)
    run_program(site.root, "dvc", "repro")
    assert run_night(site)[0]["decision"] == "rolled-back"


@pytest.mark.usefixtures("shared_prefect")
def test_a_champion_that_does_not_load_is_not_replaced_without_approval(site):
    manifest = site.root / "models/quality/v1/manifest.json"
    replace_in_file(manifest, '"format": ', '"format": 9')
    (decision,) = run_labnow_json(site.root, "train", status=1)
    assert (decision["decision"], decision["version"]) == ("blocked", "v1")
    assert "Upgrade labnow" in decision["reason"]

    manifest.unlink()
    (site.root / "models/quality/v1.dvc").write_text("outs: []\n")
    (decision,) = run_labnow_json(site.root, "train")
    assert (decision["decision"], decision["version"]) == ("kept", "v1")
    assert "awaits approval: `labnow promote v2`" in decision["reason"]


def test_replay_decides_as_real_nights_do(tmp_path):
    simulation = simulate_mixer(200, seed=1, change_at=125, flow_gain=0.0)
    settings = build_settings(simulation.process, reported="reported")
    dataset = read_dataset(simulation.process, simulation.lab, settings.prepare)
    interval = 26 * 3600
    replayed = replay_in_memory(create_trainer(settings), dataset, interval).decisions
    assert {decision.outcome for decision in replayed.values()} == {Outcome.KEPT, Outcome.PROMOTED}

    def export_until(time, process_file, lab_file):
        end = pd.Timestamp(time, unit="s")
        simulation.process[simulation.process["time"] <= end].to_csv(process_file, index=False)
        simulation.lab[simulation.lab["reported"] <= end].to_csv(lab_file, index=False)

    export_until(min(replayed) - interval, tmp_path / "process.csv", tmp_path / "lab.csv")
    flags = "--process process.csv --lab lab.csv --target quality --reported reported --preset quick"
    run_program(tmp_path, "labnow", "init", root := tmp_path / "plant", *flags.split())
    with serve_prefect(root):
        run_labnow_json(root, "train")
        for time, expected in replayed.items():
            export_until(time, root / "data/quality/process/process.csv", root / "data/quality/lab/lab.csv")
            (actual,) = run_labnow_json(root, "nightly")
            assert (actual["decision"], actual["version"]) == (expected.outcome, expected.version)
            assert actual["reason"].startswith(expected.reason)
