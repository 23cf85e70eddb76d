"""The headline score is made under the conditions of use, and the verdict asks whether the tags help."""

import numpy as np
import pandas as pd
import pytest

from helpers import build_settings, train_on
from pipeline.recipes.in_memory import read_dataset
from pipeline.report.verdict import describe_verdict
from pipeline.simulate.mixer import draw_autoregressive_noise, simulate_mixer


def test_tags_that_help_get_an_interval_and_the_error_without_feedback(candidate, sensor_settings):
    metrics = candidate.metrics
    assert 0.7 < metrics.tag_benefit_low < metrics.tag_benefit < metrics.tag_benefit_high < 0.9
    assert metrics.rmse < metrics.rmse_without_feedback < metrics.rmse_lab_only < metrics.rmse_last_lab
    assert describe_verdict(metrics, sensor_settings.prepare)[0].startswith("The tags help")


def test_smoothing_the_lab_results_is_no_soft_sensor(plant, sensor_settings):
    rng = np.random.default_rng(0)
    lab = plant.lab.assign(quality=20 + draw_autoregressive_noise(rng, (500,), 100) + rng.normal(0, 0.5, 500))
    metrics = train_on(plant.process, lab, sensor_settings).metrics
    assert metrics.rmse < 0.9 * min(metrics.rmse_last_lab, metrics.rmse_average)
    assert metrics.weak
    assert describe_verdict(metrics, sensor_settings.prepare)[0].startswith("The tags add little or nothing")


def test_the_baseline_knows_the_grades_too(plant):
    grades = np.repeat(np.random.default_rng(0).choice(["A", "B"], 250), 12)
    lab = plant.lab.assign(quality=10 + 3.0 * (grades[::6] == "A") + np.random.default_rng(1).normal(0, 0.2, 500))
    settings = build_settings(plant.process, reported="reported", grade="grade")
    metrics = train_on(plant.process.assign(grade=grades), lab, settings).metrics
    assert metrics.rmse_lab_only < 0.25
    assert metrics.weak


@pytest.mark.parametrize("first_blank", [10, 215])
def test_results_without_a_reported_time_are_not_fed_back_in_the_score(sensor_settings, first_blank):
    simulation = simulate_mixer(300, seed=2, drift=2)
    lab = simulation.lab.assign(reported=simulation.lab["reported"].where(simulation.lab.index < first_blank))
    other = lab.assign(quality=lab["quality"] + 1.0 * (lab.index >= 215))
    first, second = (train_on(simulation.process, each, sensor_settings).holdout for each in (lab, other))
    assert first["prediction"].equals(second["prediction"])


def test_one_reported_date_far_in_the_future_does_not_move_the_end_of_training(plant, sensor_settings):
    lab = plant.lab.copy()
    lab.loc[480, "reported"] += pd.Timedelta("20D")
    results = read_dataset(plant.process, lab, sensor_settings.prepare).results
    assert results.reported.max() == plant.lab["reported"].max().timestamp()


def test_an_interpolated_tag_does_not_flatter_the_score(plant, sensor_settings):
    stored = plant.process["flow"].where(plant.process.index % 12 == 10)
    interpolated, held = (
        train_on(plant.process[:1800].assign(flow=flow), plant.lab[:298], sensor_settings)
        for flow in (stored.interpolate().bfill().round(3), stored.ffill().bfill())
    )
    assert interpolated.details.interpolated_tags == ["flow"]
    assert interpolated.metrics.rmse > 0.97 * held.metrics.rmse
    assert np.std(interpolated.recent["prediction"] - interpolated.recent["lab"]) < 0.95 * interpolated.metrics.rmse


def test_a_tag_that_is_a_lab_result_is_used_only_after_its_delay(plant, candidate):
    process = plant.process[:1800].assign(copy=plant.lab["quality"][:300].repeat(6).to_numpy())
    settings = build_settings(process, reported="reported", lab_tags={"copy": "2h"})
    assert train_on(process, plant.lab[:298], settings).metrics.rmse > 0.85 * candidate.metrics.rmse
