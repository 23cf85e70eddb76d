"""The control value, the limit on the correction, frozen feedback and the shadow version."""

import csv
import itertools
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import labnow
from flows.registry.store import Registry
from flows.registry.versions import add_version
from flows.workspace.audit import read_entries
from flows.workspace.paths import Workspace
from flows.workspace.settings import dump_yaml, parse_yaml
from helpers import (
    archive_as_a_night_does,
    commit_params,
    create_api_client,
    post_table,
    read_stored_dataset,
    replace_in_file,
    train_on,
)
from pipeline.inference.bundle import create_bundle
from pipeline.inference.predictor import predict_all
from pipeline.recipes.in_memory import read_dataset

SENSOR = "/api/sensors/quality"
FIRST_ROW = 1200  # that the workspace does not have


class LivePlant:
    """A running service, and the test plant's next row."""

    def __init__(self, site, plant):
        self.site, self.workspace, self.plant, self.row = site, Workspace(site.root), plant, FIRST_ROW
        self.restart()

    @property
    def sensor(self):
        return self.client.service.sensors["quality"]

    @property
    def now(self):
        return self.plant.process["time"][self.row - 1]

    def restart(self):
        """Nothing is shut down, as after a kill."""
        self.client = create_api_client(self.site.root)

    def send(self, method, path, status=200, **body):
        response = self.client.request(method, f"{SENSOR}/{path}", json=None if method in ("GET", "DELETE") else body)
        assert response.status_code == status, response.text
        return response.json()

    def get_latest(self):
        self.client.service.refresh_sensors()
        return self.send("GET", "prediction")

    def post_rows(self, count=1):
        self.row += count
        return pd.DataFrame(post_table(self.client, "readings", self.plant.process[self.row - count : self.row]))

    def post_result(self, row, value, reported=None):
        """For the sample at the index `row`. Returns its state."""
        item = {"time": self.plant.process["time"][row], "value": value} | ({"reported": reported} if reported else {})
        return post_table(self.client, "lab", pd.DataFrame([item]))[0]["state"]

    def post_high_result(self, age=2, reported=None):
        return self.post_result(self.row - age, self.plant.truth[self.row - age] + 0.7, reported)

    def set_settings(self, **blocks):
        document = parse_yaml(self.workspace.params_file.read_bytes(), "params.yaml")
        document["sensors"]["quality"].update(blocks)
        self.workspace.params_file.write_text(dump_yaml(document), "utf-8")

    def switch_version(self):
        state = (registry := Registry(self.workspace, "quality")).state
        state.live = "v2" if state.live == "v1" else "v1"
        registry.save_state()


@pytest.fixture(scope="module")
def older_bundle(plant, sensor_settings):
    tables = plant.process[:480], plant.lab[:78]
    dataset = read_dataset(*tables, sensor_settings.prepare)
    return create_bundle(train_on(*tables, sensor_settings), dataset, settings=sensor_settings)


@pytest.fixture
def live(site, plant, older_bundle, monkeypatch):
    monkeypatch.setattr("labnow.live.sources.MIN_FILE_AGE", -1)
    add_version(registry := Registry(Workspace(site.root), "quality"), "v2", older_bundle, "")
    registry.save_state()
    live = LivePlant(site, plant)
    live.post_rows(12)
    return live


def get_offset(answer):
    return answer["control_value"] - answer["prediction"]


def test_no_event_steps_the_control_value_and_tags_move_it_at_once(live):
    """The ramp is so long that the control value must keep its distance from what the earlier results predict."""
    rng, sampled_rows, moves = np.random.default_rng(0), [], Counter()
    live.set_settings(control={"ramp_time": "100000d"})
    errors = itertools.cycle([0.6, -0.3])

    def add_result(delay=None, age=None):
        sampled_rows.append(live.row - (age or int(rng.integers(1, 6))))
        live.post_result(sampled_rows[-1], draw_value(), delay and live.now + pd.Timedelta(delay))

    def draw_value():
        return live.plant.truth[sampled_rows[-1]] + next(errors)

    events = {
        "result": add_result,
        "late result": lambda: live.post_high_result(9, live.now - pd.Timedelta("55min")),
        "result between rows": lambda: add_result("9min 59s"),
        "result at the next row": lambda: add_result("10min"),
        "result for the newest row": lambda: add_result(age=1),
        "correction": lambda: live.post_result(sampled_rows[-1], draw_value()),
        "correction between rows": lambda: live.post_result(
            sampled_rows[-1], draw_value(), live.now + pd.Timedelta("5min")
        ),
        "withdrawal": lambda: live.post_result(sampled_rows[-1], None),
        "version": live.switch_version,
        "version while off": lambda: (live.switch_version(), live.restart()),
        "restart": live.restart,
        "limit": lambda: live.set_settings(control={"ramp_time": "100000d", "max_correction": 0.01}),
        "no limit": lambda: live.set_settings(control={"ramp_time": "90000d"}),
        "freeze": lambda: (live.send("POST", "feedback/freeze"), add_result()),
        "unfreeze": lambda: live.send("POST", "feedback/unfreeze", use_results=True),
    }
    for name in [*events, *rng.permutation(list(events)).tolist()]:
        before = live.get_latest()
        events[name]()
        after = live.get_latest()
        assert after["control_value"] == pytest.approx(before["control_value"], abs=1e-9), name

        known = live.sensor.timeline.results
        known = known[(known.reported <= live.now.timestamp()) & (known.time < live.now.timestamp())]
        answer, timeline = live.post_rows().iloc[0], live.sensor.timeline
        last_index = len(timeline.rows) - 1
        expected = predict_all(timeline.model, timeline.rows, known, last_index, timeline.max_correction)[0].values
        tolerance = 1e-3 + 0.03 * abs(after["correction"])  # A step includes the correction's decay within its row.
        assert answer["control_value"] == pytest.approx(expected[0, 0] + get_offset(after), abs=tolerance), name
        assert answer["base_prediction"] + answer["correction"] == pytest.approx(answer["prediction"])
        moves[name] += abs(get_offset(answer) - get_offset(before))
        live.post_rows(int(rng.integers(1, 3)))
    # Otherwise there was no step to cancel.
    assert {name for name, move in moves.items() if move < 5e-3} <= {"restart", "freeze"}


def test_a_result_is_taken_in_evenly_over_six_rows_in_a_batch_as_row_by_row(live, plant, tmp_path):
    live.post_high_result(reported=live.now + pd.Timedelta("15min"))
    replica = LivePlant(type(live.site)(shutil.copytree(live.site.root, tmp_path / "replica")), plant)
    replica.row = live.row
    answers, single = live.post_rows(9), pd.concat([replica.post_rows() for _ in range(9)])
    offsets = get_offset(answers).to_numpy()
    assert offsets[1] < -0.02
    np.testing.assert_allclose(offsets, offsets[1] * np.array([0, 6, 5, 4, 3, 2, 1, 0, 0]) / 6, atol=1e-9)
    np.testing.assert_allclose(single["control_value"], answers["control_value"], atol=1e-6)
    without_lab = labnow.load(live.site.root).predict(plant.process[: live.row])
    np.testing.assert_allclose(answers["base_prediction"], without_lab["prediction"][-9:], atol=1e-6)


def test_the_correction_of_degraded_rows_ends_without_a_step(live, plant):
    live.set_settings(control={"ramp_time": "100000d"})
    live.get_latest()
    faulty = plant.process[live.row : live.row + 6].assign(flow=None)
    post_table(live.client, "readings", faulty)
    live.row += len(faulty)
    assert live.post_high_result() == "accepted"
    assert "mainly degraded predictions" in live.send("GET", "lab")["items"][0]["message"]
    answers = pd.DataFrame([live.get_latest(), *live.post_rows(3).to_dict("records")])
    assert answers["status"].iloc[[0, -1]].tolist() == ["degraded", "ok"]
    index = answers["status"].eq("ok").idxmax()
    change = answers[["prediction", "base_prediction", "correction", "control_value"]].diff().iloc[index]
    assert abs(change["correction"]) > 0.05
    low, high = sorted([0, change["base_prediction"]])
    assert low - 1e-6 <= change["control_value"] <= high + 1e-6
    assert not low - 0.01 <= change["prediction"] <= high + 0.01  # Otherwise there was no step to cancel.


def test_an_outage_has_no_value_and_uses_up_no_ramp(live):
    live.post_high_result()
    before = live.get_latest()
    live.sensor.set_outage("The server is lost.")
    down = live.get_latest()
    assert (down["status"], down["reason"], down["stale"]) == ("down", "The server is lost.", True)
    assert [down[key] for key in ("prediction", "base_prediction", "correction", "control_value")] == [None] * 4
    live.post_rows(12)
    live.sensor.set_outage(None)
    after = live.get_latest()
    change = after["control_value"] - before["control_value"] - (after["base_prediction"] - before["base_prediction"])
    assert change == pytest.approx(-get_offset(before) / 6)
    assert change > 0.003
    assert get_offset(live.post_rows(6)).iloc[-1] == 0

    live.post_high_result()
    live.row += 150  # over a day
    assert get_offset(live.post_rows()).iloc[0] == 0


def test_a_version_that_came_while_up_was_off_is_ramped_from_its_start(live, plant):
    earlier = live.get_latest()
    live.site.write_file("process/later.csv", plant.process[live.row : live.row + 30])
    live.switch_version()
    live.restart()
    latest, new = live.get_latest(), labnow.load(live.site.root)
    same_row = new.predict(plant.process[: live.row], plant.lab[:198])["prediction"].iloc[-1]
    step = same_row - earlier["prediction"]
    correction_change = latest["correction"] - same_row + new.predict(plant.process[: live.row])["prediction"].iloc[-1]
    assert abs(step) > 0.005
    assert get_offset(latest) == pytest.approx(-5 / 6 * step - correction_change, abs=1e-6)


def test_tags_are_followed_across_a_gap_in_which_the_training_period_ends(live, older_bundle, monkeypatch):
    model = replace(older_bundle.model, trained_until=live.now.timestamp() + 3600)
    monkeypatch.setattr("labnow.sensor.load_version", lambda *_: replace(older_bundle, model=model))
    live.set_settings(control={"ramp_time": "100000d"})
    live.switch_version()
    before = live.get_latest()
    live.row += 12
    after, timeline = live.post_rows().iloc[0], live.sensor.timeline
    of_tags = np.diff(predict_all(model.copy_without_drift(), timeline.rows, timeline.results[:0])[0].values[-2:, 0])
    assert abs(of_tags[0]) > 0.01
    assert after["control_value"] - before["control_value"] == pytest.approx(of_tags[0], abs=1e-4)


def test_a_change_of_the_zone_makes_no_step(live):
    live.post_high_result()
    before = live.get_latest()
    replace_in_file(live.workspace.params_file, "timezone: null", "timezone: America/New_York")
    commit_params(live.site.root)
    after = live.get_latest()
    assert (after["time"], after["control_value"]) == (
        f"{before['time']}-05:00",
        pytest.approx(before["control_value"]),
    )


def test_max_correction_binds_on_every_interface(live, plant):
    live.set_settings(control={"max_correction": 0.01})
    assert live.get_latest()["status"] == "ok"
    live.post_high_result()
    answer = live.post_rows().iloc[0]
    assert answer["correction"] == pytest.approx(0.01)
    assert (answer["status"], answer["correction_limited"]) == ("disagrees", True)
    assert "max_correction" in answer["reason"]

    times = plant.process["time"][live.row - 3], plant.process["time"][live.row - 2]
    lab = pd.DataFrame({"time": times[:1], "quality": plant.truth[live.row - 3] + 0.7, "reported": times[1:]})
    from_file = labnow.load(live.site.root).predict(plant.process[: live.row], lab, last=1).iloc[0]
    for key in ("prediction", "lower", "upper", "status"):
        assert from_file[key] == pytest.approx(answer[key])
    live.client.service.write_heartbeat()
    (written,) = csv.DictReader((live.site.root / "live/status.csv").read_text("utf-8").splitlines())
    logged = live.send("GET", "predictions")[-1]
    for key in ("base_prediction", "correction", "control_value"):
        assert float(written[key]) == logged[key] == answer[key]
    assert written["correction_limited"] == "1"


def test_frozen_results_reach_neither_feedback_nor_training(live, plant):
    live.post_high_result(3)
    count, before = len(read_stored_dataset(live.site.root).results), live.get_latest()
    live.send("POST", "feedback/freeze", reason="The titrator is being recalibrated.")
    assert live.post_high_result(2) == "frozen"
    live.restart()
    assert live.post_result(live.row - 3, 20.0) == "frozen"  # a correction of a result from before
    assert live.get_latest() | {"age_seconds": 0, "reason": ""} == before | {
        "age_seconds": 0,
        "reason": "",
        "feedback_frozen": True,
        "frozen_by": "password",
        "frozen_since": before["time"],
    }
    assert live.post_rows(24)["feedback_frozen"].all()
    live.site.write_file("lab/all.csv", plant.lab[:198])  # An export repeats the history.
    live.site.write_file("lab/new.csv", plant.lab[202:204])
    archive_as_a_night_does(live.site.root)
    frozen = live.get_latest()
    assert frozen["feedback_frozen"]

    assert live.send("POST", "feedback/unfreeze", dry_run=True)["frozen"]
    state = live.send("POST", "feedback/unfreeze")
    assert (state["frozen"], state["periods"][0]["reason"]) == (False, "The titrator is being recalibrated.")
    live.restart()
    assert live.get_latest()["prediction"] == pytest.approx(frozen["prediction"])
    archive_as_a_night_does(live.site.root)
    assert len(read_stored_dataset(live.site.root).results) == count
    assert live.post_high_result() == "accepted"
    assert len(read_stored_dataset(live.site.root).results) == count + 1
    flags = [item["feedback_frozen"] for item in live.send("GET", "predictions")]
    assert (flags[0], max(flags), flags[-1]) == (False, True, False)
    actions = [entry.action for entry in read_entries(live.workspace) if entry.action.startswith("feedback")]
    assert actions == ["feedback frozen", "feedback unfrozen"]


def test_a_forgotten_freeze_shows_in_the_status(live):
    live.send("POST", "feedback/freeze")
    answers = live.post_rows(200)
    assert set(answers["reason"][answers["status"] == "unchecked"]) == {
        "Lab feedback is frozen, so no result checks the value."
    }


def test_a_shadow_is_logged_compared_and_ends_with_its_promotion(live, plant):
    for version in ("v1", "v9"):
        live.send("PUT", "shadow", 422, version=version)
    assert live.send("PUT", "shadow", version="v2", dry_run=True)["version"] is None
    assert live.send("PUT", "shadow", version="v2")["comparison"] is None
    start, served = live.row, []
    for index in range(202, 205):
        served.append(live.post_rows(6))
        post_table(live.client, "lab", plant.lab[index : index + 1].assign(reported=live.now))
        if index == 203:
            live.restart()
            live.get_latest()
    served, state = pd.concat(served, ignore_index=True), live.send("GET", "shadow")
    assert set(served["version"]) == {"v1"}

    lab = plant.lab[202:205].assign(reported=plant.lab["time"] + pd.Timedelta("51min"))
    shadow = labnow.load(live.site.root, version="v2")
    expected = shadow.predict(plant.process[: live.row], pd.concat([plant.lab[:198], lab]))["prediction"][start:]
    logged = pd.DataFrame(live.send("GET", "shadow/predictions")).drop_duplicates("time")
    np.testing.assert_allclose(logged["prediction"], expected, atol=1e-6)
    for name, values in (("live", served["prediction"]), ("shadow", expected)):
        errors = values.to_numpy()[::6] - lab["quality"].to_numpy()
        assert state["comparison"][f"{name}_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-6)
    assert (state["comparison"]["row_count"], state["comparison"]["result_count"]) == (18, 3)

    assert live.get_latest()["shadow_prediction"] is not None
    live.post_rows(6)
    assert live.send("GET", "prediction")["shadow_prediction"] is None  # It has not been polled for six rows.
    shadow_prediction = live.get_latest()["shadow_prediction"]
    live.switch_version()
    promoted = live.get_latest()
    assert (promoted["shadow_version"], promoted["prediction"]) == (None, pytest.approx(shadow_prediction))


def test_a_shadow_that_cannot_be_loaded_does_not_stop_the_live_version(live):
    live.send("PUT", "shadow", version="v2")
    shutil.rmtree(live.site.root / "models/quality/v2")
    live.restart()
    assert live.get_latest()["prediction"] is not None
    assert "v2" in live.send("GET", "shadow")["problem"]
    assert live.send("DELETE", "shadow") == dict.fromkeys(live.send("GET", "shadow"))


def test_a_journal_of_format_2_and_an_archive_of_format_1_are_read(live):
    archive_as_a_night_does(live.site.root)
    for manifest in live.workspace.get_archive_directory("quality").glob("*.json"):
        replace_in_file(manifest, '"format":2', '"format":1')
    live.post_rows(2)
    expected = [item["prediction"] for item in live.send("GET", "predictions")]
    live.sensor.store.close()
    added_columns = ["base_prediction", "control_value", "feedback_frozen"]
    (file,) = live.workspace.get_served_directory("quality", "quality").iterdir()
    pd.read_parquet(file).drop(columns=added_columns).to_parquet(file)
    statements = [f"ALTER TABLE predictions DROP COLUMN {column}" for column in added_columns]
    statements += [f"DROP TABLE {table}" for table in ("control", "alerts", "shadow_predictions")]
    with closing(sqlite3.connect(live.workspace.get_journal_file("quality"))) as database:
        database.executescript(";".join([*statements, "PRAGMA user_version = 2"]))
    live.restart()
    logged = live.send("GET", "predictions")[: len(expected)]
    assert [item["prediction"] for item in logged] == expected
    assert {(item["control_value"], item["feedback_frozen"]) for item in logged} == {(None, False)}
    assert live.post_rows()["control_value"].notna().all()


def test_alerts_follow_from_the_present_state(live, monkeypatch):
    events = []
    monkeypatch.setattr("labnow.live.service.queue_notification", lambda *arguments: events.append(arguments[2]))
    live.set_settings(limits={"high": 5})
    raised = live.get_latest()
    assert (raised["alert"], raised["alert_acknowledged"]) == ("Risk of being over the limit of 5", False)
    assert live.send("POST", f"alerts/{raised['alert_id']}/acknowledge")["acknowledged_by"] == "password"
    live.send("POST", "alerts/99/acknowledge", 404)

    live.restart()
    live.sensor.set_outage("The server is lost.")
    assert live.get_latest()["alert"] == ""
    assert live.send("GET", "alerts")[0]["end_cause"] == "no prediction"
    live.sensor.set_outage(None)
    resumed = live.get_latest()
    assert (resumed["alert_id"], resumed["alert_acknowledged"], events) == (raised["alert_id"], True, ["alert"])

    live.set_settings(limits={"low": 50})
    live.restart()
    changed = live.send("GET", "prediction")
    assert (changed["alert"], changed["alert_acknowledged"]) == ("Risk of being under the limit of 50", False)
    live.set_settings(limits={})
    assert live.get_latest()["alert"] == ""
    assert [alert["end_cause"] for alert in live.send("GET", "alerts")] == ["limit changed"] * 2
    assert events == ["alert", "alert", "alert-cleared"]


def test_an_alert_ends_when_readings_stop_or_the_value_is_within_the_limits(live, plant):
    values = labnow.load(live.site.root).predict(plant.process[:1500])["prediction"][live.row :]
    high_row, limit = values[:100].idxmax(), values[:100].max() - 0.3
    live.set_settings(limits={"high": round(float(limit), 2)})
    live.get_latest()
    live.post_rows(high_row + 1 - live.row)
    assert live.get_latest()["alert"]
    live.sensor.clock.last_arrival -= 86400
    stopped = live.get_latest()
    assert (stopped["status"], stopped["alert"], stopped["alert_id"]) == ("down", "", None)
    live.sensor.clock.last_arrival += 86400
    assert live.get_latest()["alert"]
    live.post_rows(values.loc[high_row:].idxmin() + 1 - live.row)
    assert [alert["end_cause"] for alert in live.send("GET", "alerts")] == ["within the limits"]
