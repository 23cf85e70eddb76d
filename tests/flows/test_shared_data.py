"""Several analytes on one export."""

import numpy as np
import pandas as pd
import pytest

import labnow
from flows.ingest.deliveries import TIME
from helpers import (
    archive_as_a_night_does,
    create_api_client,
    read_stored_dataset,
    run_labnow_json,
    run_program,
    serve_prefect,
)
from labnow.opcua.local_server import format_node_id
from opcua_helpers import (
    TAGS,
    build_block,
    create_server,
    run_bridge,
    set_sensor_settings,
    wait_for_heartbeats,
    wait_for_outputs,
)


def test_analytes_share_one_copy_one_inbox_and_one_post(plant, tmp_path):
    lab = plant.lab.assign(ash=(50 - 2 * plant.lab["quality"]).round(3))
    plant.process[:600].to_csv(tmp_path / "process.csv", index=False)
    lab[:98].to_csv(tmp_path / "lab.csv", index=False)
    flags = "--lab lab.csv --target quality --target ash --reported reported --preset quick"
    run_program(tmp_path, "labnow", "init", root := tmp_path / "plant", "--process", "process.csv", *flags.split())
    assert [directory.name for directory in (root / "data").iterdir() if directory.is_dir()] == ["quality"]

    plant.process[600:720].to_csv(root / "data/quality/process/later.csv", index=False)
    for target, other in (("quality", "ash"), ("ash", "quality")):  # Each may also come in files of its own.
        lab[98:118].drop(columns=other).to_csv(root / f"data/quality/lab/{target}.csv", index=False)
    run_program(root, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    with serve_prefect(root):
        assert [each["decision"] for each in run_labnow_json(root, "nightly")] == ["promoted", "promoted"]
    assert "up to date" in run_program(root, "dvc", "status").stdout
    assert "in sync" in run_program(root, "dvc", "status", "--cloud").stdout

    client, items = create_api_client(root), plant.process[720:760].astype({"time": str}).to_dict("records")
    assert list(client.post("/api/readings", json=items[:20]).json()) == ["quality", "ash"]
    client.post("/api/sensors/quality/readings", json=items[20:])
    result = lab.loc[118].astype(str)
    client.post(
        "/api/sensors/ash/lab",
        json=[{"time": result["time"], "reported": result["reported"], "value": lab["ash"][118]}],
    )
    archive_as_a_night_does(root)
    assert len(pd.read_parquet(*root.glob("data/quality/archive/*/api-process.parquet"))) == 40
    for name, count in (("quality", 118), ("ash", 119)):
        expected = labnow.load(root, name).predict(plant.process[:760], lab[:count])["prediction"].iloc[-1]
        assert client.get(f"/api/sensors/{name}/prediction").json()["prediction"] == pytest.approx(expected)
        np.testing.assert_allclose(read_stored_dataset(root, name).results.value, lab[name][:count])
        assert len(client.get(f"/api/sensors/{name}/predictions", params={"start": items[0]["time"]}).json()) >= 40
    assert client.post("/api/readings", json=[{"time": items[0]["time"], "absent": 1}]).status_code == 422

    with create_server() as server:  # Each sensor names some of the tags, and both get one row with all of them.
        nodes = {tag: format_node_id(tag) for tag in TAGS}
        set_sensor_settings(root, opcua=build_block(server.url, read=dict(list(nodes.items())[:3])))
        block = build_block(
            server.url, read=dict(list(nodes.items())[2:]), write={"prediction": format_node_id("spare")}
        )
        set_sensor_settings(root, "ash", opcua=block)
        client.service.refresh_sensors()
        with run_bridge(root, client.service):
            wait_for_heartbeats(server)
            wait_for_outputs(server, lambda outputs: outputs["spare"][0])
    archive_as_a_night_does(root)
    stored = pd.read_parquet(*root.glob("data/quality/archive/*/opcua-process.parquet"))
    assert stored[TIME].is_unique
    assert (stored[TAGS] == 100).all(axis=None)


def test_a_later_analyte_joins_the_inbox_that_its_process_files_are_in(site, plant, tmp_path):
    plant.lab[:198].rename(columns={"quality": "ash"}).to_csv(tmp_path / "ash.csv", index=False)
    flags = "--process data/quality/process --target ash --reported reported"
    run_program(site.root, "labnow", "init", ".", *flags.split(), "--lab", tmp_path / "ash.csv")
    assert not (site.root / "data/ash").exists()
    assert [len(read_stored_dataset(site.root, name).results) for name in ("quality", "ash")] == [198, 198]
