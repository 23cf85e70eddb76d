"""A post to one sensor is answered before the other sensors on its data have predicted it."""

import copy
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import labnow
from flows.workspace.settings import dump_yaml, parse_yaml
from helpers import create_api_client, post_table
from labnow.live.sensor import QUEUE_LOCK_TIMEOUT


@pytest.fixture
def client(site):
    """Serves `quality`, and a copy of it named `ash` on the same data."""
    document = parse_yaml((file := site.root / "params.yaml").read_bytes(), "params.yaml")
    document["sensors"]["ash"] = copy.deepcopy(document["sensors"]["quality"])
    file.write_text(dump_yaml(document), "utf-8")
    for name in ("models", "work"):
        shutil.copytree(site.root / name / "quality", site.root / name / "ash")
    return create_api_client(site.root)


def post_single_rows(client, plant, start, end):
    for index in range(start, end):
        post_table(client, "readings", plant.process[index : index + 1])


def list_served(client, plant, name):
    answer = client.get(f"/api/sensors/{name}/predictions", params={"start": plant.process["time"][1200].isoformat()})
    return [item["prediction"] for item in answer.json()]


def test_the_other_sensor_catches_up_before_it_is_read(client, plant, site):
    post_single_rows(client, plant, 1200, 1210)
    assert len(client.service.sensors["ash"].timeline.rows) == 1200
    expected = labnow.load(site.root, "ash").predict(plant.process[:1211], plant.lab[:198])["prediction"][1200:]
    np.testing.assert_allclose(list_served(client, plant, "ash"), expected[:-1], atol=1e-6)
    post_single_rows(client, plant, 1210, 1211)
    latest = {item["sensor"]: item["prediction"] for item in client.get("/api/sensors").json()}
    assert latest == pytest.approx(dict.fromkeys(["quality", "ash"], expected.iloc[-1]))
    assert 'labnow_predictions_total{sensor="ash"' in client.get("/metrics").text


def test_a_late_row_and_a_withdrawal_follow_the_queued_rows(client, plant):
    post_single_rows(client, plant, 1200, 1205)
    post_table(client, "readings", plant.process[1203:1204].assign(flow=101.5))
    post_single_rows(client, plant, 1205, 1210)
    client.delete("/api/sensors/quality/readings", params={"start": plant.process["time"][1207].isoformat()})
    client.service.refresh_sensors()
    client.service.write_heartbeat()
    own, other = (client.service.sensors[name].timeline.rows for name in ("quality", "ash"))
    assert len(own) == len(other) == own.count_equal_rows(other) == 1209
    assert other.values[1203, 0] == 101.5


def test_queued_rows_are_logged_once_if_the_version_is_loaded_again(client, plant):
    post_single_rows(client, plant, 1200, 1205)
    client.service.sensors["ash"].load_version(client.service.params)
    assert list_served(client, plant, "ash") == pytest.approx(list_served(client, plant, "quality"))


def test_the_heartbeat_waits_once_for_all_locked_sensors(client, plant):
    post_single_rows(client, plant, 1200, 1201)
    service, ash = client.service, client.service.sensors["ash"]
    service.sensors = {f"ash {number}": ash for number in range(10)}
    with ash.store.lock, ThreadPoolExecutor() as executor:
        start = time.monotonic()
        executor.submit(service.write_heartbeat).result()
        assert time.monotonic() - start < 5 * QUEUE_LOCK_TIMEOUT
    service.write_heartbeat()
    assert len(ash.timeline.rows) == 1201
