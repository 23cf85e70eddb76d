from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pipeline.data.dataset import StopRule
from pipeline.policy import cutoffs
from pipeline.policy.comparison import compare_errors
from pipeline.policy.drift import DriftReport, detect_drift
from pipeline.policy.drift_tests import detect_residual_change, find_dead_tags, find_drifted_tags
from pipeline.policy.gate import GateInput, decide_promotion, find_shadow_win
from pipeline.policy.staleness import detect_stale_data
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import CachedStages, read_dataset
from pipeline.settings import Cutoffs
from pipeline.simulate import mixer


def residuals(seed, count, slow=0.7):
    rng = np.random.default_rng(seed)
    return slow * mixer.draw_autoregressive_noise(rng, (count,), 40) + np.sqrt(1 - slow**2) * rng.normal(size=count)


@pytest.mark.parametrize("slow", [0, 0.7, 0.95])
def test_steady_residuals_rarely_raise_an_alarm(slow):
    series = [residuals(seed, 800, slow) for seed in range(25)]
    alarms = [
        detect_residual_change(each[:300], each[300:end]) is not None for each in series for end in range(324, 800, 24)
    ]
    assert np.mean(alarms) < 0.01


@pytest.mark.parametrize("slow", [0, 0.7, 0.95])
def test_a_shift_of_two_standard_deviations_is_caught_within_ten_results(slow):
    delays = []
    for seed in range(21):
        series = residuals(seed, 400, slow) + 2 * (np.arange(400) >= 360)
        delays.append(
            next((n for n in range(1, 20) if detect_residual_change(series[:300], series[300 : 360 + n])), 99)
        )
    assert np.median(delays) <= 10


def test_one_wild_residual_is_no_drift():
    series = residuals(0, 340)
    series[-3] += 50
    assert detect_residual_change(series[:300], series[300:]) is None


def test_feedback_does_not_hide_a_shift_and_drifting_tags_are_named(candidate, sensor_settings):
    shifted = mixer.simulate_mixer(500, change_at=480, shift=2.0)
    plant = read_dataset(shifted.process, shifted.lab, sensor_settings.prepare)
    assert detect_drift(candidate.model, plant.truncate_at(plant.results.time[478])).list_findings() == {}
    found = detect_drift(candidate.model, plant)
    assert found.changed_at == pytest.approx(plant.results.time[480], abs=3 * 3600)
    assert abs((found.record["prediction"] - found.record["lab"])[-10:].mean()) < 0.5

    rows = replace(plant.rows, values=plant.rows.values + np.outer(np.arange(3000) > 2700, [0, 0, 0, 20, 0]))
    assert find_drifted_tags(candidate.model.features.cleaner, rows, candidate.model.trained_until) == ["other 1"]


def test_the_paired_test_allows_for_errors_that_persist():
    rng = np.random.default_rng(0)
    wins = [compare_errors(*mixer.draw_autoregressive_noise(rng, (60, 2), 10).T).p_better < 0.025 for _ in range(300)]
    assert np.mean(wins) < 0.1


def table(error, lab=None, count=60):
    rng = np.random.default_rng(1)
    truth = rng.normal(size=count)
    prediction = truth + error * rng.normal(size=count)
    return pd.DataFrame(
        {
            "time": np.arange(count),
            "lab": truth if lab is None else lab(truth),
            "accepted": True,
            "prediction": prediction,
            "without_feedback": prediction,
        }
    )


@pytest.mark.parametrize(
    ("challenger", "facts", "promoted"),
    [
        (0.2, {}, True),
        (0.299, {}, False),
        (0.299, {"drifted": True}, True),
        (0.299, {"result_count": 200}, True),
        (0.301, {"result_count": 200}, True),
        (0.303, {"result_count": 200}, False),
        (0.31, {"changed": True}, True),
        (0.6, {"changed": True, "drifted": True}, False),
    ],
)
def test_the_gate(challenger, facts, promoted):
    case = GateInput(
        "v1", table(0.3), table(0.3), table(challenger), table(challenger), **{"result_count": 1000} | facts
    )
    assert decide_promotion(case).promote == promoted


def test_on_shuffled_results_nothing_is_promoted_or_rolled_back():
    following = table(0.3, np.random.default_rng(2).permutation)
    given_up = following.assign(prediction=0.1 * following["prediction"])
    assert compare_errors(*(np.asarray(each["prediction"] - each["lab"]) for each in (given_up, following))).better
    assert not decide_promotion(GateInput("v1", following, table(0.3), given_up, given_up, 100, True, True)).promote
    assert not find_shadow_win(following, given_up)
    assert find_shadow_win(table(0.9), table(0.3))


def test_after_a_change_of_gain_a_better_version_is_ready_within_30_results(candidate, sensor_settings):
    changed = mixer.simulate_mixer(500, change_at=400, flow_gain=0.0)
    plant = read_dataset(changed.process, changed.lab, sensor_settings.prepare)
    known = plant.truncate_at(plant.results.reported[429])
    watched = detect_drift(candidate.model, known)
    moved = cutoffs.update_cutoffs(Cutoffs.create_uniform(plant.results.time[208]), known, candidate.model, watched)
    assert moved.select > plant.results.time[400]
    challenger = CachedStages(create_trainer(sensor_settings)).train_bundle(known, moved)
    ruling = decide_promotion(
        GateInput("v1", watched.record, candidate.holdout, challenger.recent, challenger.holdout, 430, drifted=True)
    )
    assert ruling.promote
    assert ruling.comparison.challenger < ruling.comparison.champion


def test_a_shorter_history_is_chosen_only_where_it_validates_better(candidate, sensor_settings):
    for gain, shorter in ((mixer.GAINS["flow"], False), (-1.0, True)):
        simulated = mixer.simulate_mixer(500, change_at=330, flow_gain=gain, drift=0)
        plant = read_dataset(simulated.process, simulated.lab, sensor_settings.prepare)
        assert np.isfinite(cutoffs.find_training_start(candidate.model, plant, plant.rows.time[-1])) == shorter


def test_a_quick_labs_shift_is_found_though_it_began_hundreds_of_results_ago():
    steady = residuals(3, 1000 + 2 * 1440)
    assert detect_residual_change(steady[:1000], steady[1000:], block_size=60) is None
    shifted = steady + 2 * (np.arange(len(steady)) >= len(steady) - 900)
    change = detect_residual_change(shifted[:1000], shifted[1000:], block_size=60)
    assert change.result_count == pytest.approx(900, abs=60)
    assert change.size == pytest.approx(2, abs=0.5)


def test_only_a_strained_encoder_has_its_date_moved(candidate, plant, sensor_settings):
    whole = read_dataset(plant.process, plant.lab, sensor_settings.prepare)
    first = Cutoffs.create_uniform(whole.results.time[208])
    calm, strained = (
        cutoffs.update_cutoffs(first, whole, candidate.model, detect_drift(candidate.model, whole, s)) for s in (3, 5)
    )
    assert (calm.encoder, calm.select) == (first.encoder, first.select)
    assert strained.encoder == strained.select > candidate.model.trained_until


def test_an_encoder_that_stays_strained_is_not_pretrained_every_night(candidate, plant, sensor_settings):
    whole = read_dataset(plant.process, plant.lab, sensor_settings.prepare)
    dates, seen = Cutoffs.create_uniform(whole.results.time[208]), set()
    for night in whole.results.reported[320::5]:
        dates = cutoffs.update_cutoffs(
            dates, whole.truncate_at(night), candidate.model, DriftReport(pd.DataFrame(), reconstruction_ratio=5)
        )
        seen.add(dates.encoder)
    assert len(seen) == 4  # in 36 nights


def test_a_shift_is_found_though_more_results_came_at_once_than_a_window_holds():
    series = residuals(1, 450, 0) + 4 * (np.arange(450) >= 310)
    assert detect_residual_change(series[:300], series[300:]) is None
    assert detect_residual_change(series[:300], series[300:], untested_count=150).result_count == pytest.approx(
        140, abs=3
    )


@pytest.mark.parametrize("reading", [np.nan, 101.0])
def test_a_tag_that_is_empty_or_frozen_for_a_day_is_named(candidate, plant, sensor_settings, reading):
    rows, model = read_dataset(plant.process, plant.lab, sensor_settings.prepare).rows, candidate.model
    for count, dead in ((30, []), (150, ["pressure"])):
        values = rows.values.copy()
        values[-count:, 2] = reading
        assert find_dead_tags(model.features.cleaner, replace(rows, values=values), model.trained_until) == dead


def test_a_row_dated_in_the_future_hides_no_silence(plant, sensor_settings):
    whole = read_dataset(plant.process, plant.lab, sensor_settings.prepare)
    end, day = whole.rows.time[-1], 86400
    assert detect_stale_data(whole, end + day / 2, day, None) == {}
    whole.rows.time = np.append(whole.rows.time[:-1], end + 3000 * day)
    assert set(detect_stale_data(whole, end + 2 * day, day, None)) == {"future", "process"}


def test_results_from_a_stopped_plant_move_no_date(candidate, plant, sensor_settings):
    standing = plant.process.assign(flow=plant.process["flow"].where(plant.process.index < 2040, 0))
    whole = replace(read_dataset(standing, plant.lab, sensor_settings.prepare), stop_rule=StopRule("flow", 10, None, 0))
    first = replace(Cutoffs.create_uniform(whole.results.time[208]), tune=whole.results.reported[299])
    assert cutoffs.update_cutoffs(first, whole, candidate.model) == replace(first, train=whole.results.time[319])


def test_a_mistyped_reported_year_does_not_put_the_training_in_the_future(plant, sensor_settings):
    lab = plant.lab.copy()
    lab.loc[240, "reported"] += pd.DateOffset(years=1)
    typed, clean = (read_dataset(plant.process, each, sensor_settings.prepare).results for each in (lab, plant.lab))
    assert np.array_equal(typed.reported, clean.reported)
    assert np.array_equal(typed.value, clean.value)
