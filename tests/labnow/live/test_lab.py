"""Lab entry through the API: conflicts, history, undo and the audit log."""

import threading
from types import SimpleNamespace

import pytest

from flows.registry.trail import read_trail
from flows.workspace import audit
from flows.workspace.audit import Actor
from flows.workspace.paths import Workspace
from flows.workspace.users import Role, add_user
from helpers import archive_as_a_night_does, create_api_client, post_table, read_stored_dataset
from labnow.live.player import play_example
from pipeline.errors import ServiceError

LAB = "/api/sensors/quality/lab"
TIME = "2026-01-09T09:00:00"  # the 202nd result's, after the training period


@pytest.fixture
def client(site, plant):
    post_table(client := create_api_client(site.root), "readings", plant.process[1200:1220])
    token = add_user(Workspace(site.root), "ana", Role.OPERATOR, Actor("root", "command"))
    client.headers["Authorization"] = f"Bearer {token}"
    return client


@pytest.fixture
def value(plant):
    return float(plant.lab["quality"][201])


def post_result(client, value, time=TIME, status=200, **fields):
    response = client.post(LAB, params=fields.pop("params", {}), json=[{"time": time, "value": value, **fields}])
    assert response.status_code == status, response.text
    return response.json()[0] if status == 200 else response.json()


def list_lab_entries(site):
    entries = read_trail(Workspace(site.root), None, None, "quality")
    return [entry for entry in entries if entry.action.startswith("lab ")]


def test_each_change_is_logged_once_with_its_user_and_both_values(client, site, value):
    assert post_result(client, value)["state"] == "accepted"
    assert post_result(client, value)["change"] == "unchanged"
    assert post_result(client, 21.5, reason="Typing error")["previous"] == value
    assert post_result(client, None)["state"] == "withdrawn"
    assert [
        (each.user, each.action, each.subject, each.old, each.new, each.reason) for each in list_lab_entries(site)
    ] == [
        ("ana", "lab entered", TIME, None, value, ""),
        ("ana", "lab corrected", TIME, value, 21.5, "Typing error"),
        ("ana", "lab withdrawn", TIME, 21.5, None, ""),
    ]


def test_a_guarded_post_replaces_nothing_and_stores_none_of_its_items(client, site, plant):
    items = [{"time": TIME, "value": 21.0}, {"time": "2026-01-09T05:00:00", "value": 20.0}]
    response = client.post(LAB, params={"replace": False}, json=items)
    assert response.status_code == 409
    assert response.json()["conflicts"] == [{"time": "2026-01-09T05:00:00", "value": plant.lab["quality"][197]}]
    assert post_result(client, 21.0, params={"dry_run": True})["state"] == "not saved"
    assert (list_lab_entries(site), len(read_stored_dataset(site.root).results)) == ([], 198)
    assert post_result(client, 21.0, params={"replace": False})["change"] == "entered"
    assert post_result(client, 21.0, params={"replace": False})["change"] == "unchanged"


def test_undo_restores_the_value_and_the_prediction_once(client, value):
    def get_prediction():
        return client.get("/api/sensors/quality/prediction").json()["prediction"]

    before, entered = get_prediction(), post_result(client, value)
    with_result, corrected = get_prediction(), post_result(client, value + 0.2)
    assert len({before, with_result, get_prediction()}) == 3
    assert client.post(f"{LAB}/undo", json=[{"id": entered["undo_id"]}]).status_code == 409
    assert client.post(f"{LAB}/undo", json=[{"id": corrected["undo_id"]}]).json()[0]["previous"] == value + 0.2
    assert get_prediction() == pytest.approx(with_result)
    assert client.post(f"{LAB}/undo", json=[{"id": corrected["undo_id"]}]).status_code == 409
    assert client.post(f"{LAB}/undo", json=[{"id": "other"}]).status_code == 422
    other = post_result(client, 21.0, "2026-01-09T08:00:00")
    assert client.post(f"{LAB}/undo", json=[{"id": other["undo_id"]}]).json()[0]["state"] == "withdrawn"
    assert get_prediction() == pytest.approx(with_result)


def test_the_list_has_every_source_and_keeps_its_history_after_a_night(client, site, plant):
    post_result(client, 20.123, old_time := "2026-01-02T00:00:00", reason="Wrong flask")
    post_result(client, 20.456, old_time)
    page = client.get(LAB, params={"offset": 1, "limit": 2}).json()
    assert (page["total"], [item["time"][-8:] for item in page["items"]]) == (198, ["04:00:00", "03:00:00"])
    (item,) = client.get(LAB, params={"search": "FLASK"}).json()["items"]
    history = [(each["action"], each["value"], each["user"]) for each in item["history"]]
    assert history == [
        ("delivered", plant.lab["quality"][24], None),
        ("corrected", 20.123, "ana"),
        ("corrected", 20.456, "ana"),
    ]
    for query in (
        {"search": "20,456 ana"},
        {"search": "2026-01-02 00:00:00 ana"},
        {"start": old_time, "end": old_time},
    ):
        assert client.get(LAB, params=query).json() == {"total": 1, "items": [item]}
    assert client.get(LAB, params={"search": "nothing", "offset": 10**30}).json() == {"total": 0, "items": []}
    archive_as_a_night_does(site.root)
    assert create_api_client(site.root).get(LAB, params={"search": "flask"}).json()["items"] == [item]
    assert 20.456 in read_stored_dataset(site.root).results.drop_superseded().value


def test_the_answer_says_when_a_result_has_no_effect(client):
    cases = {
        "2025-01-09T09:00:00": (21.0, "stored", "no readings for that time"),
        "2026-01-02T00:30:00": (21.0, "stored", "too late to correct"),
        "2026-02-09T09:00:00": (21.0, "waiting", "after the newest reading"),
        TIME: (40.0, "set aside", "far from the prediction"),
    }
    for time, (value, state, phrase) in cases.items():
        response = post_result(client, value, time)
        assert (response["state"], phrase in response["message"]) == (state, True), response
    assert "none can be withdrawn" in post_result(client, None, "2026-01-09T09:01:00", status=422)["detail"]


def test_no_result_is_stored_without_its_entry(client, site, monkeypatch):
    def fail_to_sync(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(audit.os, "fsync", fail_to_sync)
        post_result(client, 21.0, status=503)
    assert (list_lab_entries(site), len(read_stored_dataset(site.root).results)) == ([], 198)


def test_an_entry_whose_result_was_not_stored_says_so(client, site, monkeypatch):
    def fail_to_store(*_):
        raise ServiceError("The journal failed.")

    monkeypatch.setattr(client.service.sensors["quality"].store, "store_post", fail_to_store)
    post_result(client, 21.0, status=503)
    assert [entry.error for entry in list_lab_entries(site)] == ["The journal failed."]
    assert client.get(LAB, params={"search": "ana"}).json()["total"] == 0


def test_a_result_of_a_frozen_period_is_listed_guarded_and_can_be_withdrawn(client, site, value):
    client.post("/api/sensors/quality/feedback/freeze", json={"reason": "Calibration"}).raise_for_status()
    assert post_result(client, value)["state"] == "frozen"
    assert post_result(client, 20.0, status=409, params={"replace": False})["conflicts"][0]["value"] == value
    assert client.get(LAB).json()["items"][0]["state"] == "frozen"
    assert post_result(client, None)["state"] == "withdrawn"
    assert [entry.action for entry in list_lab_entries(site)] == ["lab entered", "lab withdrawn"]


def test_the_results_that_the_demo_plays_are_logged(client, site, plant, monkeypatch):
    monkeypatch.setattr("labnow.live.player.TICK_SECONDS", 0)
    example = SimpleNamespace(
        name="quality", process=plant.process[:1226], lab=plant.lab, prepare={"target": "quality"}
    )
    play_example(client.service, example, threading.Event())
    assert [(entry.user, entry.action) for entry in list_lab_entries(site)] == [("labnow", "lab entered")]
