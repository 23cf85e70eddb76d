"""What a plant's computer does to a running `up`."""

import shutil
import threading
import time

import numpy as np
import pandas as pd
import pytest

import labnow
from flows.workspace.notifications import deliver_notifications
from flows.workspace.paths import Workspace
from helpers import (
    archive_as_a_night_does,
    commit_params,
    create_api_client,
    post_table,
    read_stored_dataset,
    replace_in_file,
    serve_webhook,
    wait_until,
)
from labnow.live import tasks
from labnow.live.plant_clock import PlantClock

SENSOR = "/api/sensors/quality"


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setattr("labnow.live.sources.MIN_FILE_AGE", -1)
    return create_api_client(site.root)


@pytest.fixture
def start_threads(client):
    stop = threading.Event()
    yield lambda: client.service.start_threads(stop)
    stop.set()


@pytest.fixture
def utc_machine(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def get_latest(client):
    client.service.refresh_sensors()
    return client.get(f"{SENSOR}/prediction").json()


def apply_edit(site, old, new):
    replace_in_file(site.root / "params.yaml", old, new)
    commit_params(site.root)


def test_a_posted_correction_beats_the_file_also_after_a_night(client, site, plant):
    post_table(client, "readings", plant.process.loc[[1190], ["time"]].assign(flow=77.0))
    archive_as_a_night_does(site.root)
    assert read_stored_dataset(site.root).rows.select_tags(["flow"]).values[1190] == 77


def test_posted_rows_are_resampled_as_files_are(site, plant):
    apply_edit(site, "resample: null", "resample: 10min")
    rows = plant.process[1200:1204].assign(time=plant.process["time"][1199] + pd.to_timedelta([1, 9, 10, 11], "min"))
    client = create_api_client(site.root)
    times = [answer["time"] for index in rows.index for answer in post_table(client, "readings", rows.loc[[index]])]
    assert times == [time.isoformat() for time in plant.process["time"][[1200, 1200, 1200, 1201]]]
    for source in (read_stored_dataset(site.root), client.service.sensors["quality"].timeline):
        np.testing.assert_allclose(source.rows.values[1200:], rows.drop(columns="time")[2:])


def test_posted_times_follow_a_change_of_the_zone(client, site, plant):
    post_table(client, "readings", plant.process[1200:1212])
    post_table(client, "lab", plant.lab[198:200])
    previous = "null"
    for zone in ("Asia/Tokyo", "America/Lima", "null"):
        apply_edit(site, f"timezone: {previous}", f"timezone: {(previous := zone)}")
        assert get_latest(client)["time"][:19] == plant.process["time"][1211].isoformat()
        archive_as_a_night_does(site.root)
        dataset = read_stored_dataset(site.root)
        assert (set(np.diff(dataset.rows.time)), set(np.diff(dataset.results.time))) == ({600}, {3600})
        assert client.get(f"{SENSOR}/predictions").json()[-1]["time"][:19] == plant.process["time"][1211].isoformat()


def test_a_file_that_fails_validation_is_not_served(client, site, plant):
    site.write_file("process/good.csv", plant.process[1200:1230])
    site.write_file("process/bad.csv", plant.process[1230:1260].assign(flow=1e6))
    assert get_latest(client)["time"] == plant.process["time"][1229].isoformat()
    assert "data/quality/process/bad.csv fails validation" in client.get("/api/panels/quality/headline").text
    assert client.get("/health").json()["status"] == "degraded"
    site.write_file("process/bad.csv", plant.process[1230:1260])
    assert get_latest(client)["time"] == plant.process["time"][1259].isoformat()
    assert client.get("/health").json() == {"status": "ok"}


def test_one_tag_of_a_file_can_be_withdrawn(client, site, plant):
    start, end = (plant.process["time"][row].isoformat() for row in (100, 102))
    assert client.delete(f"{SENSOR}/readings", params={"start": start, "end": end, "tag": "flow"}).json() == {"rows": 3}
    rows = read_stored_dataset(site.root).rows
    assert np.argwhere(np.isnan(rows.values)).tolist() == [[row, rows.tags.index("flow")] for row in (100, 101, 102)]
    assert client.delete(f"{SENSOR}/readings", params={"start": "2001-01-01"}).status_code == 422


def test_a_result_without_a_row_near_it_is_only_stored(client, plant):
    post_table(client, "readings", pd.concat([plant.process[1200:1210], plant.process[1300:1330]]))
    assert [item["state"] for item in post_table(client, "lab", plant.lab.loc[[201, 210]])] == ["accepted", "stored"]


def test_a_value_that_a_lab_result_changes_is_logged_and_archived(client, site, plant):
    first = post_table(client, "readings", plant.process[1200:1230])[-1]
    post_table(client, "lab", plant.lab[198:202])
    second = get_latest(client)
    assert second["prediction"] != first["prediction"]
    logged = client.get(f"{SENSOR}/predictions", params={"start": first["time"]}).json()
    assert [item["prediction"] for item in logged] == [first["prediction"], second["prediction"]]

    archive_as_a_night_does(site.root)
    shutil.rmtree(site.root / "live")
    assert (
        create_api_client(site.root).get(f"{SENSOR}/predictions", params={"start": first["time"]}).json()[:2] == logged
    )


@pytest.mark.parametrize("displace", [shutil.rmtree, lambda path: path.rename(path.with_name("old"))])
def test_nothing_acknowledged_is_lost_with_the_live_directory(client, site, plant, displace):
    post_table(client, "readings", plant.process[1200:1203])
    displace(site.root / "live")
    post_table(client, "readings", plant.process[1203:1205])
    assert len(read_stored_dataset(site.root).rows) == 1205


def test_a_deleted_journal_is_reported_once_even_if_a_reload_finds_it_first(client, site, plant):
    post_table(client, "readings", plant.process[1200:1203])
    with serve_webhook() as (address, received):
        replace_in_file(site.root / "params.yaml", "webhook: null", f"webhook: {address}")
        replace_in_file(site.root / "params.yaml", "high: null", "high: 1000")
        shutil.rmtree(site.root / "live")
        client.service.refresh_sensors()
        assert get_latest(client)["time"] == plant.process["time"][1202].isoformat()
        deliver_notifications(Workspace(site.root))
    assert ["moved or deleted" in message["reason"] for message in received] == [True]


def test_a_moved_workspace_acknowledges_nothing_and_is_not_healthy(client, site, plant, start_threads):
    post_table(client, "readings", plant.process[1200:1203])
    moved = site.root.rename(site.root.with_name("moved"))
    start_threads()
    response = client.post(f"{SENSOR}/readings", json=[{"time": "2026-02-01T00:00", "flow": 100}])
    assert (response.status_code, "moved or deleted" in response.text) == (503, True)
    wait_until(lambda: client.get("/health").status_code == 503)
    assert not site.root.exists()
    assert len(read_stored_dataset(moved).rows) == 1203


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_journal_is_set_aside_and_reported(site, plant, offset):
    with (site.root / "live/quality.sqlite").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 4096)
    with serve_webhook() as (address, received):
        replace_in_file(site.root / "params.yaml", "webhook: null", f"webhook: {address}")
        post_table(create_api_client(site.root), "readings", plant.process[1200:1203])
        deliver_notifications(Workspace(site.root))
    (message,) = received
    assert (message["event"], "live/quality.sqlite is damaged" in message["reason"]) == ("failed", True)
    assert list(site.root.glob("live/quality.sqlite.damaged-*"))
    assert len(read_stored_dataset(site.root).rows) == 1203


def test_an_edit_changes_no_prediction_until_it_is_committed(client, site, plant):
    post_table(client, "lab", plant.lab[198:210])
    before = post_table(client, "readings", plant.process[1200:1280])[-1]["prediction"]
    replace_in_file(site.root / "params.yaml", "periods: []", 'periods: [["2026-01-09", "2026-01-12"]]')
    replace_in_file(site.root / "params.yaml", "high: null", "high: 1000")
    latest = get_latest(client)
    assert (latest["prediction"], "p_above" in latest) == (before, True)
    assert "not applied" in client.get("/api/panels/quality/headline").text
    assert labnow.load(site.root).settings.exclude.periods == []
    commit_params(site.root)
    assert get_latest(client)["prediction"] != before


def test_invalid_settings_stop_no_task_and_a_failing_task_stops_the_heartbeat(
    client, site, plant, start_threads, monkeypatch
):
    def read_heartbeat():
        return pd.read_csv(site.root / "live/status.csv")["heartbeat"][0]

    start_threads()
    replace_in_file(site.root / "params.yaml", "periods: []", "periods: [[2026-02-30, 2026-03-01]]")
    wait_until(lambda: client.get("/health").json() == {"status": "degraded", "problems": ["params.yaml"]})
    site.deliver(plant, 200, 205)
    wait_until(lambda: client.get(f"{SENSOR}/prediction").json()["time"] == plant.process["time"][1229].isoformat())

    monkeypatch.setattr(tasks, "FAILURE_DELAY", 0)
    with monkeypatch.context() as patch:
        patch.setattr("labnow.live.service.read_committed_sensors", lambda *_: 1 / 0)
        wait_until(lambda: client.get("/health").status_code == 503)
        time.sleep(1)
        stopped_at = read_heartbeat()
        time.sleep(2)
        assert read_heartbeat() == stopped_at
    wait_until(lambda: read_heartbeat() != stopped_at)


def test_reading_does_not_wait_for_a_backfill(client):
    with client.service.sensors["quality"].store.lock:  # as a long post holds it
        reader = threading.Thread(target=lambda: (client.service.write_heartbeat(), client.get("/metrics")))
        reader.start()
        reader.join(30)
        assert not reader.is_alive()


def test_a_removed_sensor_leaves_no_gauge(client, site):
    assert 'labnow_prediction{sensor="quality"}' in client.get("/metrics").text
    text = (site.root / "params.yaml").read_text()
    (site.root / "params.yaml").write_text(text[: text.index("\nsensors:")] + "\nsensors: {}\n")
    client.service.refresh_sensors()
    assert 'labnow_prediction{sensor="quality"}' not in client.get("/metrics").text


@pytest.mark.parametrize("hours", [-6, 0, 5.5])
def test_a_machine_in_utc_follows_the_plants_clock(utc_machine, client, plant, hours):
    now = pd.Timestamp.now().floor("s") + pd.Timedelta(hours=hours)
    post_table(
        client, "readings", plant.process[1200:1230].assign(time=pd.date_range(end=now, periods=30, freq="10min"))
    )
    assert not get_latest(client)["stale"]
    ahead = [{"time": (now + pd.Timedelta("8h")).isoformat(), "flow": 100}]
    assert client.post(f"{SENSOR}/readings", json=ahead).status_code == 422


def test_late_readings_do_not_move_the_inferred_clock(utc_machine):
    clock, now = PlantClock(None), time.time()
    for delay in (5, 1800, 3600, 7200):
        clock.record_arrival(now + 7200 - delay, now)
        assert clock.get_time() == pytest.approx(time.time() + 7200, abs=5)
