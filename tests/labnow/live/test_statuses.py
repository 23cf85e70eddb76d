"""Statuses through the API, the status file and the webhook."""

import numpy as np
import pandas as pd
import pytest

import labnow
from helpers import (
    archive_as_a_night_does,
    post_table,
    read_stored_dataset,
    replace_in_file,
    run_labnow_json,
    run_program,
    serve_webhook,
    wait_until,
)
from labnow.opcua.local_server import format_node_id
from opcua_helpers import (
    build_block,
    create_server,
    run_bridge,
    set_sensor_settings,
    wait_for_heartbeats,
    wait_for_outputs,
)

STATUS_KEYS = ["status", "status_code", "reason", "version", "in_training"]


@pytest.mark.parametrize(("status", "code", "result_count"), [("disagrees", 3, 240), ("unchecked", 2, 198)])
def test_a_lasting_lab_status_is_served_and_sent_once(serve_api, site, plant, status, code, result_count):
    lab = plant.lab[:result_count].copy()
    lab.loc[225:, "quality"] *= 1.8
    expected = labnow.load(site.root).predict(plant.process[:1450], lab)[1200:]
    with serve_webhook() as (address, received):
        replace_in_file(site.root / "params.yaml", "webhook: null", f"webhook: {address}")
        with serve_api() as client:
            post_table(client, "lab", lab[197:])
            actual = pd.DataFrame(post_table(client, "readings", plant.process[1200:1450]))
            wait_until(lambda: received)
            post_table(client, "readings", plant.process[1450:1451])
            assert pd.read_csv(site.root / "live/status.csv")["status_code"].tolist() == [code]
    assert actual[STATUS_KEYS].to_dict("list") == expected[STATUS_KEYS].to_dict("list")
    (message,) = received
    assert (message["event"], actual["status"].iloc[-1]) == (status, status)
    assert message["reason"].startswith(actual["reason"].iloc[-1])


def test_a_result_on_a_row_that_is_down_is_only_stored(serve_api, plant):
    rows = plant.process[1200:1320].copy()
    rows.loc[1260:, rows.columns[1:]] = np.nan
    with serve_api() as client:
        post_table(client, "readings", rows)
        states = [item["state"] for item in post_table(client, "lab", plant.lab.loc[[205, 215]])]
    assert states == ["accepted", "stored"]


@pytest.mark.usefixtures("shared_prefect")
def test_posted_grades_are_used_and_stored(serve_api, site, plant, tmp_path):
    grades = np.repeat(np.random.default_rng(0).choice(["A", "B"], 50), 60)
    grades[1260:] = "new"
    process = plant.process.assign(Product=grades)
    lab = plant.lab.assign(quality=plant.lab["quality"] + 3 * (grades[::6] == "B"))
    process[:1200].to_csv(tmp_path / "process.csv", index=False)
    lab[:198].to_csv(tmp_path / "lab.csv", index=False)
    files = "--process process.csv --lab lab.csv --target quality --reported reported --preset quick"
    run_program(tmp_path, "labnow", "init", "graded", *files.split())
    site.root = tmp_path / "graded"
    run_labnow_json(site.root, "train")

    sensor, responses = labnow.load(site.root), []
    for rows in (process[1200:1250], process[1250:1270]):  # The restart reads the first part from the journal.
        with serve_api() as client:
            responses += post_table(client, "readings", rows)
            without_grade = client.post("/api/sensors/quality/readings", json=[{"time": "2027-01-01T00:00", "flow": 1}])
    assert (without_grade.status_code, "'Product' must hold the grade" in without_grade.text) == (422, True)
    actual, expected = pd.DataFrame(responses), sensor.predict(process[:1270], lab[:198])[1200:]
    np.testing.assert_allclose(actual["prediction"], expected["prediction"])
    assert actual["status"][60:].tolist() == ["outside"] * 10

    archive_as_a_night_does(site.root)
    stored = read_stored_dataset(site.root)
    assert stored.rows.grade.tolist() == grades[:1270].tolist()

    with create_server() as server:
        block = build_block(server.url)
        block["read"]["Product"] = format_node_id("text")
        set_sensor_settings(site.root, opcua=block)
        with run_bridge(site.root) as service:
            wait_for_heartbeats(server)
            server.set_values({"text": ""})
            outputs = wait_for_outputs(server, lambda outputs: "'Product' has no valid value" in outputs["reason"][0])
    assert outputs["prediction"] == (None, "BadOutOfService")
    assert set(service.sensors["quality"].timeline.rows.grade[1270:]) == {"x"}
