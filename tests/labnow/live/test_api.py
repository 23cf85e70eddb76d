import sqlite3
import threading
from contextlib import closing, suppress

import httpx
import numpy as np
import pandas as pd
import pytest

import labnow
from flows.ingest.journal import open_journal
from flows.ingest.served import read_first_answers
from flows.workspace.paths import Workspace
from helpers import (
    archive_as_a_night_does,
    post_table,
    read_stored_dataset,
    replace_in_file,
    run_labnow_json,
    wait_until,
)
from labnow.live.service import SensorService

NUMBERS = ["prediction", "lower", "upper"]
LATEST = "/api/sensors/quality/prediction"


@pytest.fixture
def expected(first_training, plant):
    return labnow.load(first_training).predict(plant.process, plant.lab)


def test_rows_one_at_a_time_across_a_restart_equal_the_whole_file(serve_api, plant, expected):
    responses = []
    for part in (range(1200, 1270), range(1270, 1340)):
        with serve_api() as client:
            for row in part:
                post_table(client, "lab", plant.lab[plant.lab["reported"] == plant.process["time"][row]])
                responses += post_table(client, "readings", plant.process[row : row + 1])
            assert client.get(LATEST).json()["prediction"] == responses[-1]["prediction"]
    responses = pd.DataFrame(responses)
    assert np.allclose(responses[NUMBERS], expected[NUMBERS][1200:1340], rtol=0, atol=1e-6)
    assert responses["status"].tolist() == expected["status"][1200:1340].tolist()


def test_repeated_late_and_withdrawn_posts_end_as_if_all_had_come_right(serve_api, plant, expected, site):
    with serve_api() as client:
        post_table(client, "readings", plant.process[1200:1800].drop([1300, 1790]))
        wrong = plant.lab[295:296].assign(quality=lambda table: table["quality"] + 0.7)
        post_table(client, "lab", pd.concat([plant.lab[198:295], wrong]))
        post_table(client, "readings", plant.process.loc[[1790, 1300, 1500]])
        post_table(client, "lab", plant.lab[198:310])
        assert {item["state"] for item in post_table(client, "lab", plant.lab[198:290])} == {"accepted"}
        stray = {"time": str(plant.process["time"][1751]), "value": 40.0}
        assert client.post("/api/sensors/quality/lab", json=[stray]).json()[0]["state"] == "set aside"
        assert client.post("/api/sensors/quality/lab", json=[stray | {"value": None}]).json()[0]["state"] == "withdrawn"
        assert np.allclose(
            pd.DataFrame(post_table(client, "readings", plant.process[1800:1850]))[NUMBERS],
            expected[NUMBERS][1800:1850],
        )
        assert post_table(client, "readings", plant.process[50:51])[0]["prediction"] == pytest.approx(
            expected["prediction"][50]
        )

    for _ in range(2):
        archive_as_a_night_does(site.root)
    stored = read_stored_dataset(site.root)
    assert np.array_equal(stored.rows.values, plant.process[:1850].drop(columns="time"))
    assert stored.results.drop_superseded().value.tolist() == plant.lab["quality"][:310].tolist()


def test_a_kill_under_load_loses_no_acknowledged_row(serve_api, plant, site):
    acknowledged = []

    def send(client, first):
        with suppress(httpx.TransportError):
            for row in range(1200 + first, 3000, 3):
                post_table(client, "readings", plant.process[row : row + 1])
                acknowledged.append(plant.process["time"][row].timestamp())

    with serve_api() as client:
        senders = [threading.Thread(target=send, args=(client, first)) for first in range(3)]
        for sender in senders:
            sender.start()
        wait_until(lambda: len(acknowledged) > 100)
        client.process.kill()
        for sender in senders:
            sender.join()
    stored = read_stored_dataset(site.root)
    assert set(acknowledged) <= set(stored.rows.time)
    with open_journal(Workspace(site.root), "quality") as journal:
        assert set(acknowledged) <= set(read_first_answers(journal, 0)["time"])


def test_refusals(serve_api, plant, site):
    row, readings = {"time": "2026-01-09T08:00:00", "flow": 100}, "/api/sensors/quality/readings"
    with serve_api() as client:
        paths = [path.replace("{name}", "quality") for path in client.get("/openapi.json").json()["paths"]]
        for path in {*paths, "/api/panels/overview"} - {"/health"}:
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                assert httpx.get(client.base_url.join(path), headers=headers).status_code == 401
                assert httpx.post(client.base_url.join(path), headers=headers, json=[row]).status_code == 401
        assert client.post(readings, json=[row], headers={"Origin": "https://elsewhere.example"}).status_code == 403
        assert client.post(readings, content=b" " * 2**24).status_code == 413
        chunked = client.post(readings, content=iter([b" " * 2**20] * 9), headers={"Content-Type": "application/json"})
        assert chunked.status_code == 413
        assert client.post("/api/sensors/other/readings", json=[row]).status_code == 404
        for body, cause in [
            (row, "valid list"),
            ([row, {"flow": 1}], "Row 2: `time` is None"),
            ([row | {"flow": "high"}], "'flow' is 'high'"),
            ([row | {"flow": True}], "'flow' is True"),
            ([row | {"time": (pd.Timestamp.now() + pd.Timedelta("1D")).isoformat()}], "is in the future"),
            ([row | {"time": "2126-01-01"}], "cannot be right"),
            ([row | {"time": "2026-01-09T08:00:00+01:00"}], "has an offset"),
            ([{"time": row["time"], "flwo": 1}], "none of this sensor's tags"),
        ]:
            response = client.post(readings, json=body)
            assert (response.status_code, cause in response.json()["detail"]) == (422, True)
        wrong_unit = client.post("/api/sensors/quality/lab", json=[{"time": row["time"], "value": 2000}])
        assert "another unit" in wrong_unit.json()["detail"]
    with open_journal(Workspace(site.root), "quality") as journal:
        assert journal.read_deliveries() == []


@pytest.mark.usefixtures("shared_prefect")
def test_files_are_picked_up_a_new_version_drops_no_request_and_silence_shows(serve_api, plant, site, expected):
    with serve_api() as client:
        assert client.get(LATEST).json()["status"] == "down"
        site.deliver(plant, 200, 210)
        wait_until(lambda: client.get(LATEST).json()["prediction"] == pytest.approx(expected["prediction"][1259]))
        assert client.get(LATEST).json()["stale"]  # The test plant's clock is far behind.

        replace_in_file(site.root / "params.yaml", '        - "other 2"\n', "")
        versions, training = [], threading.Thread(target=run_labnow_json, args=(site.root, "train"))
        training.start()
        wait_until(
            lambda: (
                versions.append(post_table(client, "readings", plant.process[1260 + len(versions) :][:1])[0]["version"])
                or "v2" in versions
            ),
            240,
        )
        training.join()
        assert client.get("/api/sensors/quality/trend").json()["versions"][-1]["label"] == "v2"
        assert 'labnow_predictions_total{sensor="quality"' in client.get("/metrics").text

        replace_in_file(site.root / "params.yaml", "stopped_after: null", "stopped_after: 1s")
        response = wait_until(lambda: (latest := client.get(LATEST).json())["status"] == "down" and latest)
        assert response["prediction"] is None
        assert "Readings have stopped" in response["reason"]
        wait_until(lambda: pd.read_csv(site.root / "live/status.csv")["status"][0] == "down")


def test_a_database_is_polled(site, plant, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANT_DB", f"sqlite:///{tmp_path / 'plant.db'}")
    queries = ", ".join(
        f"{kind}: {{url_from: PLANT_DB, table: {kind}, time: time, every: 1ms}}" for kind in ("process", "lab")
    )
    replace_in_file(site.root / "params.yaml", "sql: {}", f"sql: {{{queries}}}")
    live = SensorService(Workspace(site.root))

    def poll_prediction():
        live.poll_databases()
        live.refresh_sensors()
        return live.sensors["quality"].get_latest()["prediction"]

    for end in (1230, 1300):
        with closing(sqlite3.connect(tmp_path / "plant.db")) as database:
            plant.process[:end].to_sql("process", database, index=False, if_exists="replace")
            plant.lab[: end // 6].to_sql("lab", database, index=False, if_exists="replace")
        wait_until(lambda end=end: poll_prediction() == pytest.approx(expected["prediction"][end - 1]))
