"""`promote` and `rollback` beside a run, through the API, and when their commit fails."""

import getpass
import json
import subprocess
import sys

import pytest

from flows.adapters import git
from flows.registry.store import Registry
from flows.registry.trail import read_trail
from flows.registry.versions import add_version, load_version
from flows.workspace.audit import Actor
from flows.workspace.paths import Workspace
from flows.workspace.recovery import lock_workspace
from flows.workspace.users import Role, add_user
from flows.workspace.watchdog import supervise_night
from helpers import create_api_client, replace_in_file, run_program, serve_webhook, wait_until
from labnow.cli import main
from pipeline.policy.state import Decision, Outcome

SENSOR = "/api/sensors/quality"


def promote_copy(registry):
    """As the gate does."""
    add_version(registry, version := registry.get_next_version(), load_version(registry, "v1"), "")
    registry.state.live, registry.state.previous = version, registry.state.live
    return registry.record_decision(Decision(outcome=Outcome.PROMOTED, reason="Better.", version=version))


@pytest.fixture
def workspace(site):
    """With v2 live."""
    promote_copy(Registry(workspace := Workspace(site.root), "quality"))
    return workspace


@pytest.mark.parametrize("has_saved_since", [False, True])
def test_a_rollback_applies_at_once_and_outlasts_the_runs_promotion(workspace, has_saved_since):
    with lock_workspace(workspace):
        registry = Registry(workspace, "quality")
        assert main(["-C", str(workspace.root), "rollback"]) == 0
        assert Registry(workspace, "quality").state.live == "v1"
        if has_saved_since:
            registry.save_state()
        decision = promote_copy(registry)
    assert (decision.outcome, decision.version, decision.needs_approval) == (Outcome.KEPT, "v1", True)
    assert "`labnow promote v3`" in decision.reason
    state = Registry(workspace, "quality").state
    assert (state.live, state.previous, list(state.versions)) == ("v1", None, ["v1", "v2", "v3"])
    assert [each.outcome for each in state.decisions] == ["promoted", "promoted", "rolled-back", "kept"]


@pytest.mark.usefixtures("shared_prefect")
def test_a_rollback_during_a_real_night_stands(site, workspace, plant):
    site.deliver(plant, 200, 260)
    command = [sys.executable, "-m", "labnow", "nightly", "--json"]
    with subprocess.Popen(command, cwd=site.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as night:
        wait_until(lambda: "quality: clean" in night.stderr.readline(), interval=0)
        assert main(["-C", str(site.root), "rollback"]) == 0
        assert night.poll() is None
        (decision,) = json.loads(night.communicate()[0])
    assert (decision["decision"], decision["version"]) == ("kept", "v1")
    assert "`labnow promote v3`" in decision["reason"]
    assert run_program(site.root, "git", "status", "--porcelain").stdout == ""


@pytest.mark.parametrize("command", [["rollback"], ["promote", "v1"]])
def test_a_switch_whose_commit_fails_succeeds_and_reports_that(workspace, monkeypatch, capsys, command):
    monkeypatch.setattr(git, "INDEX_LOCK_TIMEOUT", 0)
    (workspace.root / ".git/index.lock").touch()
    with serve_webhook() as (address, received):
        monkeypatch.setenv("LABNOW_WEBHOOK", address)
        assert main(["-C", str(workspace.root), *command]) == 0
    assert "The switch to v1 stands, and the next run commits it" in capsys.readouterr().out
    assert [message["event"] for message in received][1:] == ["failed"]
    assert Registry(workspace, "quality").state.live == "v1"


def test_a_switch_through_the_api_needs_a_reason_and_is_attributed_during_a_night(workspace):
    token = add_user(workspace, "eva", Role.ENGINEER, Actor("root", "command"))
    (client := create_api_client(workspace.root)).headers["Authorization"] = f"Bearer {token}"
    assert client.post(f"{SENSOR}/rollback", json={"reason": " "}).status_code == 422
    assert "v1 would be live" in client.post(f"{SENSOR}/rollback", json={"reason": "Test", "dry_run": True}).text
    assert [client.get(f"{SENSOR}/versions").json()[key] for key in ("live", "last_night")] == ["v2", None]
    with supervise_night(workspace):
        decision = client.post(f"{SENSOR}/rollback", json={"version": "v1", "reason": "It lags"}).json()
        assert client.get(f"{SENSOR}/versions").json()["last_night"]["state"] == "running"
    assert (decision["user"], decision["version"]) == ("eva", "v1")
    assert client.post(f"{SENSOR}/rollback", json={"version": "v1", "reason": "Again"}).json()["decision"] == "kept"
    client.service.refresh_sensors()
    assert client.get(f"{SENSOR}/prediction").json()["version"] == "v1"
    assert client.post(f"{SENSOR}/promote", json={"version": "v2", "reason": "Checked"}).json()["version"] == "v2"
    assert "Checked" in run_program(workspace.root, "git", "show", "HEAD:models/quality/registry.json").stdout
    page = client.get(f"{SENSOR}/decisions", params={"limit": 2}).json()
    assert (page["total"], [item["decision"] for item in page["items"]]) == (4, ["promoted", "rolled-back"])
    rollback, promotion = read_trail(workspace, None, None, None)[-2:]
    assert (rollback.action, rollback.user, rollback.old, rollback.new) == ("rolled back", "eva", "v2", "v1")
    assert "It lags" in rollback.reason and (promotion.old, promotion.new) == ("v1", "v2")


def test_a_night_that_fails_before_any_decision_is_shown(workspace):
    with pytest.raises(OSError), supervise_night(workspace):
        raise OSError(28, "No space left on device")
    night = create_api_client(workspace.root).get(f"{SENSOR}/versions").json()["last_night"]
    assert (night["state"], night["error"], night["decision"]) == ("failed", "No space left on device.", None)


def test_a_registry_of_format_1_keeps_its_pending_approval(site, capsys):
    registry = Registry(workspace := Workspace(site.root), "quality")
    add_version(registry, "v2", load_version(registry, "v1"), "")
    reason = "It is better than v1. Saved as v2, awaits approval: `labnow promote v2`."
    registry.record_decision(Decision(outcome=Outcome.KEPT, reason=reason, version="v1"))
    content = json.loads(registry.file.read_bytes()) | {"format": 1}
    for decision in content["decisions"]:
        del decision["user"], decision["source"]
    registry.file.write_text(json.dumps(content))
    client = create_api_client(site.root)
    (pending,) = client.get(f"{SENSOR}/versions").json()["pending"]
    assert (pending["action"], pending["version"]) == ("promote", "v2")
    assert main(["-C", str(site.root), "promote", "--reason", "Approved"]) == 0
    state = Registry(workspace, "quality").state
    assert (state.live, [each.user for each in state.decisions]) == ("v2", [None, None, getpass.getuser()])
    assert json.loads(registry.file.read_bytes())["format"] == 2
    assert client.get(f"{SENSOR}/versions").json()["pending"] == []
    assert main(["-C", str(site.root), "promote"]) == 1
    assert "No version of quality awaits approval" in capsys.readouterr().err


def test_max_rmse_stops_a_promotion_and_is_noted_in_a_rollback(workspace, capsys):
    replace_in_file(workspace.params_file, "max_rmse: null", "max_rmse: 0.0001")
    assert main(["-C", str(workspace.root), "promote", "v1"]) == 1
    assert "is above `max_rmse`" in capsys.readouterr().err
    assert Registry(workspace, "quality").state.live == "v2"
    assert main(["-C", str(workspace.root), "rollback"]) == 0
    assert "is above `max_rmse`" in capsys.readouterr().out
