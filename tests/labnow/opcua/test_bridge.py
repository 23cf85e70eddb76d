"""The client of `up` against a real server on loopback."""

import datetime
import math
import os
import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from asyncua import ua

import labnow
from flows.ingest.archive import Archive
from flows.workspace.paths import Workspace
from helpers import archive_as_a_night_does, read_stored_dataset, wait_until
from labnow.live.readings import post_readings
from labnow.live.service import SensorService
from labnow.opcua.certificates import format_fingerprint, load_identity, read_certificate
from labnow.opcua.local_server import format_node_id
from opcua_helpers import (
    FIRST_ROW,
    TAGS,
    TcpProxy,
    build_block,
    create_server,
    read_outputs,
    run_bridge,
    set_sensor_settings,
    wait_for_heartbeats,
    wait_for_outputs,
    wait_for_problem,
)
from pipeline.data.clock import format_iso, get_current_time

BAD, UNCERTAIN = ua.StatusCode(ua.StatusCodes.BadSensorFailure), ua.StatusCode(ua.StatusCodes.Uncertain)


def play_row(server, service, row, **replaced):
    """Have the server's `clock` node advance to this row, and return the outputs once they are from it."""
    count, row_time = read_outputs(server)["heartbeat"][0], row["time"].tz_localize("UTC").to_pydatetime()
    server.set_values({tag: float(row[tag]) for tag in TAGS} | {"time": row_time} | replaced)
    wait_until(lambda: service.sensors["quality"].timeline.newest == row_time.timestamp(), interval=0.02)
    return wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0] > count)


def use_plant_clock(site, url, **settings):
    """The test plant's rows are ten minutes apart, and long past."""
    block = build_block(url, clock=format_node_id("time"), **settings)
    set_sensor_settings(site.root, opcua=block, stopped_after="9999d")


def test_values_flow_both_ways_and_equal_predict(site, plant, server):
    use_plant_clock(site, server.url, max_age="1min")
    process, old_time = plant.process[: FIRST_ROW + 8].copy(), datetime.datetime.now(datetime.UTC) - pd.Timedelta("1h")
    faults = {
        FIRST_ROW + 3: ua.DataValue(ua.Variant.double(100.0), BAD),
        FIRST_ROW + 4: ua.DataValue(ua.Variant.double(100.0), UNCERTAIN),
        FIRST_ROW + 5: ua.DataValue(ua.Variant.double(100.0), SourceTimestamp=old_time),
    }
    with run_bridge(site.root) as service:
        wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0])  # for the last row of the training
        outputs = []
        for index in range(FIRST_ROW, len(process)):
            replaced = {"flow": faults[index]} if index in faults else {}
            outputs.append(play_row(server, service, process.iloc[index], **replaced))
            if index == FIRST_ROW + 5:
                wait_for_problem(service, "'flow' has a source time that is over 1min old", "opcua tags")
    process.loc[list(faults), "flow"] = np.nan
    expected = labnow.load(site.root).predict(process, plant.lab[:198])[FIRST_ROW:]
    assert [each["prediction"][0] for each in outputs] == pytest.approx(expected["prediction"].tolist(), abs=1e-9)
    assert [each["lower"][0] for each in outputs] == pytest.approx(expected["lower"].tolist(), abs=1e-5)
    for field in ("status", "status_code", "reason"):
        assert [each[field] for each in outputs] == [(value, "Good") for value in expected[field]]
    states = [(each["status"][0], each["prediction"][1]) for each in outputs]
    assert states[:6] == [("ok", "Good")] * 3 + [("degraded", "UncertainSubNormal")] * 3

    final = read_outputs(server)
    assert final["prediction"] == final["control_value"] == (None, "BadOutOfService")
    assert (final["status"], final["stale"], final["spare"]) == (("down", "Good"), (True, "Good"), (0, "Good"))

    archive_as_a_night_does(site.root)
    assert Archive(Workspace(site.root), "quality").list_deliveries()[-1].source == "opcua"
    np.testing.assert_array_equal(read_stored_dataset(site.root).rows.values, process[TAGS])


def test_a_bad_tag_is_degraded_at_once_with_a_short_interval(site, plant, server):
    """The rows are one second apart, so the cleaner still holds each missing reading."""
    use_plant_clock(site, server.url)
    row, bad = plant.process.iloc[FIRST_ROW].copy(), ua.DataValue(ua.Variant.double(100.0), BAD)
    with run_bridge(site.root) as service:
        wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0])
        outputs = []
        for replaced in ({}, {"other 1": bad}, {"flow": bad}, {}):
            outputs.append(play_row(server, service, row, **replaced))
            row["time"] += pd.Timedelta("1s")
    assert [each["status"][0] for each in outputs] == ["ok", "ok", "degraded", "ok"]
    assert (outputs[2]["reason"][0], outputs[2]["prediction"][1]) == (
        "The tag 'flow' has no reading.",
        "UncertainSubNormal",
    )
    rows = service.sensors["quality"].timeline.rows
    stored = pd.DataFrame(rows.values, columns=rows.tags).assign(time=pd.to_datetime(rows.time, unit="s"))
    expected = labnow.load(site.root).predict(stored, plant.lab[:198])["prediction"][-4:]
    assert [each["prediction"][0] for each in outputs] == pytest.approx(expected.tolist(), abs=1e-9)


def test_encryption_needs_the_pinned_certificate(site, plant, tmp_path):
    identity, other = load_identity(tmp_path, "server"), load_identity(tmp_path, "other")
    with create_server(identity) as server:
        use_plant_clock(site, server.url, security="sign-and-encrypt")
        with run_bridge(site.root) as service:
            sensor = service.sensors["quality"]
            wait_until(lambda: "is not pinned" in sensor.get_latest()["reason"])
            for pin, expected in ((other, "differs from `server_certificate`"), (identity, None)):
                assert read_outputs(server)["status"][0] == ""
                fingerprint = format_fingerprint(read_certificate(pin.certificate_file))
                use_plant_clock(site, server.url, security="sign-and-encrypt", server_certificate=fingerprint)
                service.refresh_sensors()
                if expected:
                    wait_for_problem(service, expected)
                    assert sensor.get_latest()["status"] == "down"
            wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0])
            outputs = play_row(server, service, plant.process.iloc[FIRST_ROW])
    expected = labnow.load(site.root).predict(plant.process[: FIRST_ROW + 1], plant.lab[:198])
    assert outputs["prediction"] == (pytest.approx(expected["prediction"].iloc[-1], abs=1e-9), "Good")


def test_rows_are_on_the_plants_clock(site, server):
    """The version was trained without a zone, so rows get this machine's local time."""
    set_sensor_settings(site.root, opcua=build_block(server.url, interval=None))
    try:
        with mock.patch.dict(os.environ, TZ="Asia/Kathmandu"):
            time.tzset()
            with run_bridge(site.root) as service:
                wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0])
    finally:
        time.tzset()
    assert service.sensors["quality"].timeline.newest - time.time() == pytest.approx(5.75 * 3600, abs=120)


def test_a_lost_link_is_down_and_comes_back(site, server):
    proxy = TcpProxy(server)
    set_sensor_settings(site.root, opcua=build_block(proxy.url, timeout="2s"))
    with run_bridge(site.root) as service:
        sensor = service.sensors["quality"]
        wait_for_heartbeats(server)
        assert abs(sensor.timeline.newest - get_current_time(None)) < 60

        proxy.is_cut = True
        answer = wait_until(lambda: "did not respond" in (answer := sensor.get_latest())["reason"] and answer)
        assert (answer["status"], answer["prediction"], answer["control_value"]) == ("down", None, None)
        proxy.is_cut = False
        assert wait_for_heartbeats(server)["prediction"][0] is not None

        server.run_coroutine(server.server.stop())
        wait_until(lambda: sensor.get_latest()["status"] == "down")
        server.set_values({"prediction": -1.0, "flow": 101.0})  # as from a server that restores its last values
        server.run_coroutine(server.server.start())
        assert wait_for_heartbeats(server)["prediction"][0] > 0
        assert sensor.timeline.rows.values[-1, 0] == 101
        wait_until(lambda: not service.list_problems())
    server.run_coroutine(proxy.close())


def test_the_heartbeat_stops_without_predictions(site, server):
    set_sensor_settings(site.root, opcua=build_block(server.url))
    server.set_values(dict.fromkeys(TAGS, ua.DataValue(ua.Variant.double(100.0), BAD)))
    with run_bridge(site.root) as service:
        timeline = service.sensors["quality"].timeline
        wait_until(lambda: len(timeline.rows) >= FIRST_ROW + 3)
        outputs = wait_for_outputs(server, lambda outputs: "Most tags" in outputs["reason"][0])
        assert (outputs["heartbeat"][0], outputs["prediction"]) == (0, (None, "BadOutOfService"))
        server.set_values(dict.fromkeys(TAGS, 100.0))
        assert wait_for_heartbeats(server)["prediction"][1].startswith("Uncertain")


def test_history_fills_a_gap_without_the_future(site, plant, server):
    """Each tick has a value from just before it, and one from just after it. The server logged nothing at the sixth."""
    ticks = (time.time() - 60) // 600 * 600 - 600 * np.arange(8)[::-1]
    offset, service = time.localtime().tm_gmtoff, SensorService(Workspace(site.root))
    sensor, values = service.sensors["quality"], plant.process[TAGS][FIRST_ROW : FIRST_ROW + 8].to_numpy(copy=True)
    post_readings([sensor], [{"time": format_iso(ticks[0] + offset, None)} | dict.fromkeys(TAGS, 100.0)])

    async def add_history():
        storage = server.server.iserver.history_manager.storage
        for column, tag in enumerate(TAGS[:-1]):
            node = server.server.get_node(ua.NodeId.from_string(format_node_id(tag)))
            await node.set_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.HistoryRead)
            await storage.new_historized_node(node.nodeid, None)
            for row in (1, 2, 3, 6, 7):
                for delay, value in ((-1, values[row, column]), (1, 999.0)):
                    source_time = datetime.datetime.fromtimestamp(ticks[row] + delay, datetime.UTC)
                    status = BAD if (row, tag) == (2, "flow") else ua.StatusCode()
                    await storage.save_node_value(
                        node.nodeid, ua.DataValue(ua.Variant.double(float(value)), status, source_time)
                    )

    server.run_coroutine(add_history())
    set_sensor_settings(site.root, opcua=build_block(server.url, interval=None, max_age="5min"))
    service.refresh_sensors()
    with run_bridge(site.root, service):
        wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0])
    rows = sensor.timeline.rows.slice_time(ticks[1] + offset, ticks[-1] + offset)
    assert (rows.time - offset).tolist() == ticks[[1, 2, 3, 4, 6, 7]].tolist()
    values[2, 0] = values[4] = values[:, -1] = np.nan  # bad; too old; without history
    np.testing.assert_array_equal(rows.values, values[[1, 2, 3, 4, 6, 7]])


def test_a_change_of_settings_applies_at_once(site, server):
    with run_bridge(site.root) as service:
        snapshot = service.sensors["quality"].snapshot

        def apply_block(block):
            set_sensor_settings(site.root, opcua=block)
            service.refresh_sensors()

        apply_block(build_block(server.url))
        wait_for_heartbeats(server)
        apply_block(build_block(server.url, write={"prediction": format_node_id("spare")}))
        outputs = wait_for_outputs(server, lambda outputs: outputs["spare"][0])
        assert outputs["prediction"] == (None, "BadOutOfService")

        for write, expected in [
            ({"predictoin": format_node_id("spare")}, "Did you mean `prediction`?"),
            ({"prediction": format_node_id("text")}, "is not writable"),
            ({"prediction": format_node_id("absent")}, "BadNodeIdUnknown"),
            ({"prediction": "nsu=urn:labnow:plant;s=spare", "upper": format_node_id("spare")}, "also named"),
        ]:
            apply_block(build_block(server.url, write=write))
            wait_for_problem(service, expected)
            wait_for_outputs(server, lambda outputs: outputs["spare"][1] == "BadOutOfService")

        apply_block(None)
        wait_until(lambda: not service.list_problems() and not service.sensors["quality"].outage)
        assert service.sensors["quality"].snapshot is snapshot


@pytest.mark.parametrize("has_status_node", [True, False])
def test_a_server_that_takes_only_values(site, plant, server, monkeypatch, has_status_node):
    address_space = server.server.iserver.aspace
    write_value = address_space.write_attribute_value

    async def refuse_quality(node_id, attribute, value):
        if node_id.Identifier in server.outputs and (value.SourceTimestamp or not value.StatusCode.is_good()):
            return ua.StatusCode(ua.StatusCodes.BadWriteNotSupported)
        return await write_value(node_id, attribute, value)

    monkeypatch.setattr(address_space, "write_attribute_value", refuse_quality)
    fields = ["prediction", "heartbeat", *["status"] * has_status_node]
    use_plant_clock(site, server.url, write={field: format_node_id(field) for field in fields})
    with run_bridge(site.root) as service:
        wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0])
        assert play_row(server, service, plant.process.iloc[FIRST_ROW])["prediction"][0] > 0
        bad = ua.DataValue(ua.Variant.double(100.0), BAD)
        degraded = play_row(server, service, plant.process.iloc[FIRST_ROW + 1], flow=bad)
        assert math.isnan(degraded["prediction"][0]) != has_status_node
    assert math.isnan(read_outputs(server)["prediction"][0])


def test_rows_do_not_overwrite_a_record_that_is_ahead(site, server):
    service = SensorService(Workspace(site.root))
    sensor, future = service.sensors["quality"], format_iso(round(get_current_time(None)) + 600, None)
    post_readings([sensor], [{"time": future, "flow": 100.0}])
    set_sensor_settings(site.root, opcua=build_block(server.url))
    service.refresh_sensors()
    with run_bridge(site.root, service):
        wait_for_problem(service, "set the plant's `timezone`")
        assert (sensor.get_latest()["status"], len(sensor.timeline.rows)) == ("down", FIRST_ROW + 1)
