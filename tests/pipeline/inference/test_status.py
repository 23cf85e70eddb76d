"""What goes wrong in plants: each fault leaves the prediction right, or ends `ok`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from helpers import build_settings, train_on
from pipeline.data.assembly import assemble_dataset, read_files
from pipeline.inference.columns import build_columns
from pipeline.inference.predictor import StreamingPredictor, find_unseen_results, predict_all
from pipeline.settings import Limits, PrepareSettings
from pipeline.simulate.mixer import GAINS, simulate_mixer

TRAINED_ROWS, FAULT_ROW, FAULT_RESULT = 2400, 2700, 450
AFTER_SIX_RESULTS = FAULT_ROW + 12 + 6 * 6


@dataclass
class Scenario:
    process: pd.DataFrame
    lab: pd.DataFrame
    truth: np.ndarray

    def set_tags(self, start, stop=None, **tags):
        process = self.process.copy()
        process.iloc[start:stop] = self.process.assign(**tags).iloc[start:stop]
        return replace(self, process=process)

    def edit_results(self, change, start=FAULT_RESULT, stop=None):
        lab = self.lab.copy()
        lab.loc[lab.index[start:stop], "quality"] = change(lab["quality"][start:stop].to_numpy())
        return replace(self, lab=lab.dropna(subset="quality"))

    def shift_quality(self, shift):
        shift = np.broadcast_to(shift, len(self.truth))
        return Scenario(
            self.process, self.lab.assign(quality=self.lab["quality"] + shift[self.lab.index * 6]), self.truth + shift
        )


@dataclass
class Sensor:
    candidate: object
    settings: PrepareSettings

    def read(self, scenario, **changes):
        settings = self.settings.model_copy(update=changes)
        return assemble_dataset(*read_files([scenario.process], [scenario.lab], settings), settings).dataset

    def predict(self, scenario, limits=None, **changes):
        model, dataset = self.candidate.model, self.read(scenario, **changes)
        predictions = predict_all(model, dataset.rows, dataset.results)[0]
        table = pd.DataFrame(build_columns(model, predictions, limits or Limits()), scenario.process.index)
        error = (table["prediction"] - scenario.truth[table.index]).abs()
        misleads = (table["status"] == "ok") & (error > 4 * self.candidate.metrics.rmse)
        return table.assign(error=error, ok=table["status"] == "ok", misleads=misleads)


def train_sensor(scenario, **prepare):
    settings = build_settings(scenario.process.drop(columns="grade", errors="ignore"), reported="reported", **prepare)
    process = scenario.process[:TRAINED_ROWS]
    lab = scenario.lab[
        ~(scenario.lab["reported"] > process["time"].iloc[-1]) & (scenario.lab["time"] <= process["time"].iloc[-1])
    ]
    return Sensor(train_on(process, lab, settings), settings.prepare)


@pytest.fixture(scope="module")
def healthy():
    simulation = simulate_mixer(620, seed=11, drift=0.05)
    backup = simulation.process["pressure"] + np.random.default_rng(0).normal(0, 0.2, len(simulation.process))
    return Scenario(simulation.process.assign(backup=backup), simulation.lab, simulation.truth)


@pytest.fixture(scope="module")
def sensor(healthy):
    return train_sensor(healthy)


@pytest.fixture(scope="module")
def expected(sensor, healthy):
    return sensor.predict(healthy)


def test_a_healthy_plant_is_ok_without_a_reason_and_training_rows_are_marked(expected):
    assert expected["ok"][TRAINED_ROWS:].mean() > 0.97
    assert ((expected["reason"] == "") == expected["ok"]).all()
    assert ((expected["status_code"] == 0) == expected["ok"]).all()
    assert expected["in_training"][: TRAINED_ROWS - 24].all()
    assert not expected["in_training"][TRAINED_ROWS:].any()


@pytest.mark.parametrize("factor", [0, 1 / 1.8, 1.8, 3.6])
def test_another_unit_or_zeros_move_no_prediction_and_never_return_by_themselves(sensor, healthy, factor):
    actual = sensor.predict(healthy.edit_results(lambda values: factor * values))
    silent = sensor.predict(healthy.edit_results(lambda values: values * np.nan))
    np.testing.assert_allclose(actual["prediction"], silent["prediction"], atol=1e-9)
    assert not actual["ok"][AFTER_SIX_RESULTS:].any()
    assert actual["status"].iloc[-1] == "disagrees"
    assert "`confirmed`" in actual["reason"].iloc[-1]


def test_a_jump_is_followed_once_a_person_confirms_it(sensor, healthy):
    stepped = healthy.shift_quality(14.0 * (np.arange(len(healthy.truth)) >= FAULT_ROW))
    assert sensor.predict(stepped)["error"][-200:].mean() > 10
    start = healthy.process["time"][FAULT_ROW]
    confirmed = sensor.predict(stepped, confirmed=[(str(start), str(start + pd.Timedelta("2D")))])
    assert confirmed["error"][-200:].mean() < 0.15 * 14
    assert confirmed["misleads"][AFTER_SIX_RESULTS:].mean() < 0.02


def test_a_real_step_is_followed_and_ok_returns(sensor, healthy):
    actual = sensor.predict(healthy.shift_quality(2.5 * (np.arange(len(healthy.truth)) >= FAULT_ROW)))
    assert "disagrees" in set(actual["status"][FAULT_ROW:AFTER_SIX_RESULTS])
    assert actual["ok"][FAULT_ROW + 200 :].mean() > 0.9
    assert actual["misleads"][AFTER_SIX_RESULTS:].mean() < 0.02


@pytest.mark.parametrize("fault", ["mixed-up samples", "swapped tags"])
def test_a_fault_that_only_the_lab_sees_ends_ok(sensor, healthy, fault):
    tags = healthy.process
    scenarios = {
        "mixed-up samples": healthy.edit_results(np.random.default_rng(0).permutation),
        "swapped tags": healthy.set_tags(FAULT_ROW, flow=tags["temperature"], temperature=tags["flow"]),
    }
    actual = sensor.predict(scenarios[fault])[AFTER_SIX_RESULTS:]
    assert (actual["status"] == "disagrees").mean() > 0.7
    assert actual["misleads"].mean() < 0.02


def test_a_silent_lab_is_unchecked_but_a_usual_weekend_is_not(sensor, healthy):
    statuses = sensor.predict(healthy.edit_results(lambda values: values * np.nan))["status"]
    assert "unchecked" not in set(statuses[: FAULT_ROW + 6 * 24])
    assert (statuses[FAULT_ROW + 6 * 33 :] == "unchecked").mean() > 0.95

    weekdays = replace(healthy, lab=healthy.lab[healthy.lab["time"].dt.day_of_week < 5])
    assert "unchecked" not in set(train_sensor(weekdays).predict(weekdays)["status"])


@pytest.mark.parametrize(("tag", "status"), [("temperature", "degraded"), ("other 1", "ok")])
@pytest.mark.parametrize("fault", ["has no reading", "is frozen"])
def test_a_lost_or_flickering_tag_degrades_only_if_it_matters(sensor, healthy, tag, status, fault):
    flicker = healthy.process[tag][FAULT_ROW] + 0.001 * np.random.default_rng(0).integers(0, 2, len(healthy.truth))
    actual = sensor.predict(healthy.set_tags(FAULT_ROW, **{tag: flicker if fault == "is frozen" else np.nan}))
    actual = actual[FAULT_ROW + 24 :]
    assert (actual["status"] == status).mean() > 0.95
    assert actual["reason"].mode()[0] == (f"The tag '{tag}' {fault}." if status == "degraded" else "")


def test_two_readings_that_contradict_each_other_are_outside(sensor, healthy):
    mirrored = 200 - healthy.process["pressure"]
    row = FAULT_ROW + int((mirrored[FAULT_ROW:] - 100).abs().between(7, 9).to_numpy().argmax())
    actual = sensor.predict(healthy.set_tags(row, row + 1, pressure=mirrored)).loc[row]
    assert actual["status"] == "outside"
    assert "contradicts" in actual["reason"]


@pytest.mark.parametrize("offset", [np.nan, 45])
def test_results_during_a_tag_fault_leave_no_trace_after_the_repair(sensor, healthy, offset):
    repair = FAULT_ROW + 300
    broken = healthy.set_tags(FAULT_ROW, repair, flow=healthy.process["flow"] + offset)
    actual = sensor.predict(broken)
    unchecked = sensor.predict(broken.edit_results(lambda values: values * np.nan, stop=repair // 6))
    settled = slice(repair + 70, None)
    np.testing.assert_allclose(actual["prediction"][settled], unchecked["prediction"][settled], atol=1e-6)
    assert actual["misleads"][FAULT_ROW:].mean() < 0.02
    assert actual["ok"][repair : repair + 100].mean() > 0.8


def test_a_new_operating_point_is_outside_until_the_lab_confirms_it(sensor, healthy):
    rise = np.clip((np.arange(len(healthy.truth)) - FAULT_ROW) * 5, 0, 30)
    moved = healthy.set_tags(0, temperature=healthy.process["temperature"] + rise)
    actual = sensor.predict(moved.shift_quality(GAINS["temperature"] * rise / 5))
    assert not actual["ok"][FAULT_ROW + 6 : FAULT_ROW + 24].any()
    assert actual["ok"][FAULT_ROW + 300 :].mean() > 0.4
    assert actual["misleads"][FAULT_ROW + 6 :].mean() < 0.03


def test_a_stop_is_down_without_a_setting_and_blank_rows_at_once(sensor, healthy):
    tags = healthy.process.columns[1:]
    stopped = healthy.set_tags(FAULT_ROW, FAULT_ROW + 100, **dict.fromkeys(tags, 0.4))
    actual = sensor.predict(stopped.set_tags(3300, 3301, **dict.fromkeys(tags, np.nan)))
    assert np.flatnonzero(actual["status"] == "down").tolist() == [*range(FAULT_ROW, FAULT_ROW + 100), 3300]
    assert actual["status"][FAULT_ROW + 100] == "warming"
    assert actual["ok"][FAULT_ROW + 120 :].mean() > 0.95


def test_a_target_that_turns_negative_is_followed(healthy):
    positive = healthy.shift_quality(0.2 - healthy.lab["quality"].min())
    sensor = train_sensor(positive)
    assert sensor.predict(positive)["lower"].min() >= 0
    actual = sensor.predict(positive.shift_quality(-np.clip((np.arange(len(healthy.truth)) - FAULT_ROW) * 0.03, 0, 9)))
    assert actual["prediction"][-300:].mean() < -1
    assert actual["error"][-300:].mean() < 0.15 * 9
    assert actual["misleads"][FAULT_ROW:].mean() < 0.02


def test_one_mistyped_result_counts_less_than_two_that_agree():
    simulation = simulate_mixer(620, seed=2, drift=4)
    scenario = Scenario(simulation.process, simulation.lab, simulation.truth)
    sensor, row = train_sensor(scenario), FAULT_ROW + 12
    before = sensor.predict(scenario)["prediction"]

    def compute_move(error, count):
        mistyped = scenario.edit_results(lambda values: values + error, stop=FAULT_RESULT + count)
        return (sensor.predict(mistyped)["prediction"] - before)[row + 6 * (count - 1)] / error

    assert compute_move(5.5, 1) < 0.4 * compute_move(0.3, 1)
    assert compute_move(5.5, 2) > 0.6


def test_grades_are_learned_and_a_new_one_is_outside_until_it_is_confirmed(sensor, healthy):
    grades = np.repeat(np.random.default_rng(0).choice(["A", "B", "C"], 62), 60)
    grades[3000:] = "D"
    graded = replace(healthy, process=healthy.process.assign(grade=grades))
    graded = graded.shift_quality(pd.Series(grades).map({"A": 0, "B": 3, "C": -2, "D": 1.5}).to_numpy())
    actual = train_sensor(graded, grade="grade").predict(graded)
    assert actual["error"][TRAINED_ROWS:3000].mean() < sensor.candidate.metrics.rmse
    assert set(actual["status"][3000:3024]) == {"outside"}
    assert actual["ok"][3200:].mean() > 0.8


def test_probabilities_follow_heavy_tails_and_claim_no_more_than_the_results_support(healthy):
    rng, count = np.random.default_rng(3), len(healthy.truth)
    spiky = healthy.shift_quality((rng.random(count) < 0.08) * rng.exponential(2.0, count))
    sensor, limit = train_sensor(spiky), float(np.quantile(spiky.truth, 0.8))
    table = sensor.predict(spiky, Limits(high=limit))[TRAINED_ROWS:]
    assert 0.999 < table["p_above"].min() * (sensor.candidate.metrics.results + 1) < 2
    unlikely = table[table["p_above"] < 0.06]
    assert (spiky.truth[unlikely.index] > limit).mean() == pytest.approx(unlikely["p_above"].mean(), rel=0.6)


def test_statuses_are_the_same_row_by_row(sensor, healthy):
    broken = healthy.set_tags(2450, 2520, flow=healthy.process["flow"] + 45).set_tags(2560, 2580, temperature=np.nan)
    dataset, model = sensor.read(broken.edit_results(lambda values: 2 * values, start=432)), sensor.candidate.model
    rows = dataset.rows[:2660]
    expected = predict_all(model, rows, dataset.results, TRAINED_ROWS)[0]
    predictor = StreamingPredictor(model)
    predictor.add_history(rows[:TRAINED_ROWS])
    predictor.add_results(dataset.results[find_unseen_results(model, dataset.results)])
    actual = type(expected).concatenate(
        [predictor.predict_rows(rows[row : row + 1]) for row in range(TRAINED_ROWS, 2660)]
    )
    assert {"ok", "outside", "degraded", "disagrees"} <= set(expected.status)
    np.testing.assert_array_equal(actual.condition, expected.condition)
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-5)


@pytest.fixture(scope="module")
def batches():
    """A reactor's batches of 30 rows, each with one result at its end."""
    simulation, (batch, age) = simulate_mixer(620, seed=5), np.divmod(np.arange(3720), 30)
    feed = simulation.process["flow"] / 100
    volume = feed.groupby(batch).cumsum() + np.random.default_rng(0).normal(10, 0.5, 124)[batch]
    final = volume.groupby(batch).transform("last").to_numpy()
    process = simulation.process[["time"]].assign(batch=[f"B{number}" for number in batch], feed=feed, volume=volume)
    ends = process[age == 29]
    lab = ends[["time"]].assign(
        quality=final[ends.index] + 0.02 * np.sin(ends.index), reported=ends["time"] + pd.Timedelta("1h")
    )
    scenario = Scenario(process, lab, final)
    return scenario, train_sensor(scenario, batch="batch")


def test_early_rows_of_a_batch_forecast_its_final_value_with_a_range_for_that_stage(batches):
    scenario, sensor = batches
    table = sensor.predict(scenario)[TRAINED_ROWS:]
    early, late, last = (table[age::30] for age in (3, 24, 29))
    assert set(early["status"]) == set(late["status"]) == {"warming"}
    assert last["ok"].mean() > 0.8
    assert late["error"].mean() < 0.3 * scenario.truth.std() < early["error"].mean()
    assert (late["upper"] - late["lower"]).mean() < 0.5 * (early["upper"] - early["lower"]).mean()
    assert (
        table["lower"].le(scenario.truth[TRAINED_ROWS:]).mean()
        > 0.85
        < table["upper"].ge(scenario.truth[TRAINED_ROWS:]).mean()
    )


@pytest.mark.parametrize(("skipped_rows", "status"), [(0, "ok"), (12, "warming")])
def test_a_batch_whose_start_was_not_seen_is_warming(batches, skipped_rows, status):
    scenario, sensor = batches
    table = sensor.predict(replace(scenario, process=scenario.process[TRAINED_ROWS + skipped_rows :]))
    assert table["status"][TRAINED_ROWS + 29] == status
    assert ("start of this batch" in table["reason"].iloc[0]) == (status == "warming")


def test_a_plant_that_ramps_far_beyond_its_range_is_followed(sensor, healthy):
    """No unit's factor gives three different ratios in a row."""
    ramp = np.clip((np.arange(len(healthy.truth)) - FAULT_ROW + 6) * 2.0, 0, 36)
    actual = sensor.predict(healthy.shift_quality(ramp))
    assert actual["error"][FAULT_ROW + 60 :].mean() < 0.1 * 36
    assert actual["misleads"][AFTER_SIX_RESULTS:].mean() < 0.02


def test_lost_tags_are_answered_from_the_lab_until_that_is_silent_too(sensor, healthy):
    wave = 4 * np.sin(np.maximum(np.arange(len(healthy.truth)) - FAULT_ROW, 0) / 100)
    lost = healthy.shift_quality(wave).set_tags(
        FAULT_ROW, flow=np.nan, temperature=np.nan, pressure=np.nan, backup=np.nan
    )
    actual = sensor.predict(lost)[FAULT_ROW + 12 :]
    assert set(actual["reason"]) == {"Most tags have no reading, so the value rests on lab results alone."}
    assert set(actual["status"]) == {"degraded"}
    truth = lost.truth[actual.index]
    assert actual["error"].mean() < 0.75 * np.abs(truth - healthy.truth.mean()).mean()
    assert ((actual["lower"] <= truth) & (truth <= actual["upper"])).mean() > 0.8

    silent = sensor.predict(lost.edit_results(lambda values: values * np.nan))[FAULT_ROW + 6 * 33 :]
    assert set(silent["status"]) == {"down"}
    assert silent["prediction"].isna().all()


def test_losing_most_tags_keeps_the_value_if_they_hardly_matter():
    simulation = simulate_mixer(500, seed=3, tags=8)
    scenario = Scenario(simulation.process, simulation.lab, simulation.truth)
    sensor = train_sensor(scenario)
    lost = scenario.set_tags(FAULT_ROW, **{f"other {number}": np.nan for number in range(1, 6)})
    actual = sensor.predict(lost)[FAULT_ROW + 12 :]
    assert set(actual["status"]) == {"degraded"}
    assert actual["error"].mean() < 1.5 * sensor.candidate.metrics.rmse


def test_a_degraded_value_follows_the_lab(sensor, healthy):
    stepped = healthy.shift_quality(3.0 * (np.arange(len(healthy.truth)) >= FAULT_ROW))
    actual = sensor.predict(stepped.set_tags(FAULT_ROW, temperature=np.nan))[AFTER_SIX_RESULTS:]
    assert abs((actual["prediction"] - stepped.truth[actual.index]).mean()) < 0.5


def test_a_move_that_the_lab_saw_during_a_tag_fault_is_not_forgotten_at_the_repair(sensor, healthy):
    repair = FAULT_ROW + 120
    moved = healthy.shift_quality(np.clip((np.arange(len(healthy.truth)) - FAULT_ROW) * 0.15, 0, 12))
    actual = sensor.predict(moved.set_tags(FAULT_ROW, repair, temperature=np.nan))[repair : repair + 60]
    assert actual["error"].mean() < 0.35 * 12
    assert not actual["misleads"].any()
