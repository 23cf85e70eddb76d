from dataclasses import replace

import numpy as np
import pytest

from helpers import build_settings, train_on
from pipeline.evaluation.explanations import find_leaking_tags
from pipeline.inference.predictor import predict_all
from pipeline.recipes.in_memory import read_dataset
from pipeline.report.verdict import describe_verdict
from pipeline.simulate import mixer


def test_the_headline_is_the_latest_30_percent_beside_the_baselines(candidate, plant):
    metrics = candidate.metrics
    assert metrics.results == 89
    held = plant.lab["quality"][:298].diff(2)[-89:]
    assert metrics.rmse_last_lab == pytest.approx(np.sqrt(np.mean(held**2)))
    assert metrics.rmse < 0.6 * metrics.rmse_pls


def test_nothing_about_the_held_out_results_reaches_the_holdout_model(plant):
    settings = build_settings(plant.process)
    process, lab = plant.process[:900], plant.lab[:150]
    other = lab.assign(quality=np.where(lab.index >= 105, lab["quality"][::-1] * 3, lab["quality"]))
    first, second = (train_on(process, each, settings).holdout for each in (lab, other))
    assert first["lab"].ne(second["lab"]).all()
    assert first[["prediction", "lower", "upper"]].equals(second[["prediction", "lower", "upper"]])


def test_shuffled_labels_give_a_weak_sensor_that_says_so_first(plant, sensor_settings):
    lab = plant.lab[:200].assign(quality=np.random.default_rng(0).permutation(plant.lab["quality"][:200]))
    candidate = train_on(plant.process[:1200], lab, sensor_settings)
    assert "no better" in describe_verdict(candidate.metrics, sensor_settings.prepare)[0]
    full_dataset = read_dataset(plant.process[:1200], lab, sensor_settings.prepare)
    assert predict_all(candidate.model, full_dataset.rows, full_dataset.results)[0].status[600] == "weak"


def test_with_an_unknown_delay_lab_values_are_no_input(plant):
    settings = build_settings(plant.process)
    model = train_on(plant.process[:900], plant.lab[:150], settings).model
    full_dataset = read_dataset(plant.process, plant.lab, settings.prepare)
    other = replace(full_dataset.results, value=full_dataset.results.value + 1)
    assert np.array_equal(
        *(predict_all(model, full_dataset.rows, each)[0].values for each in (full_dataset.results, other))
    )


def test_rows_of_a_stopped_plant_teach_nothing(plant):
    process, lab = plant.process[:1200].copy(), plant.lab[:200].copy()
    process.loc[300:419, "flow"], lab.loc[50:69, "quality"] = 0, 0
    settings = build_settings(process, reported="reported", running={"tag": "flow", "above": 20, "settle": "1h"})
    candidate = train_on(process, lab, settings)
    assert candidate.details.aligned == 179
    assert candidate.metrics.rmse < 0.6


def test_gains_are_found_in_the_tags_own_units(candidate):
    tags = candidate.details.tags
    assert list(tags)[:3] == list(mixer.GAINS)
    for tag, gain in mixer.GAINS.items():
        assert tags[tag].gain == pytest.approx(gain / 5, rel=0.3)
    assert not find_leaking_tags(tags)


def test_a_leaking_tag_is_named(plant):
    process = plant.process[:900].assign(copied=plant.lab["quality"][:150].repeat(6).to_numpy() * 2)
    assert find_leaking_tags(train_on(process, plant.lab[:150], build_settings(process)).details.tags) == ["copied"]


def test_predictions_stay_within_stated_bounds(plant):
    settings = build_settings(plant.process, blocks={"train": {"bounds": [19, 21]}})
    table = train_on(plant.process[:900], plant.lab[:150], settings).holdout
    assert (table["lower"].min(), table["upper"].max()) == (19, 21)


def test_dead_times_and_lags_are_found(candidate):
    tags = candidate.details.tags
    assert (tags["flow"].dead_time, tags["flow"].settling) == (600 * mixer.DEAD_ROWS,) * 2
    assert tags["pressure"].settling == 0
    assert 600 <= tags["temperature"].settling <= 1800
