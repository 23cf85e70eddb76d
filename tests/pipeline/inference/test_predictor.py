"""No prediction sees the future, and streaming and whole-file prediction give the same numbers."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.data.dataset import LabResults
from pipeline.evaluation.scores import compute_rmse
from pipeline.inference.predictor import StreamingPredictor, find_unseen_results, predict_all
from pipeline.recipes.in_memory import read_dataset

LATER = slice(1900, None)  # rows after the training, which ends at row 1800


@pytest.fixture(scope="module", name="dataset")
def load_dataset(plant, sensor_settings):
    return read_dataset(plant.process, plant.lab, sensor_settings.prepare)


@pytest.fixture(scope="module", name="predictions")
def predict_dataset(candidate, dataset):
    return predict_all(candidate.model, dataset.rows, dataset.results)[0]


def replace_values(results, index, values):
    changed = results.value.copy()
    changed[index] = values
    return replace(results, value=changed)


def assert_changes_only_after(time, changed, expected):
    """Predictions, ranges and statuses are identical up to `time`, and some prediction after it differs."""
    is_earlier = expected.time <= time
    # Vectorised sums round differently when the number of later results changes.
    np.testing.assert_allclose(changed.values[is_earlier], expected.values[is_earlier], rtol=1e-13)
    np.testing.assert_array_equal(changed.status[is_earlier], expected.status[is_earlier])
    assert np.nanmax(np.abs(changed.values - expected.values)[~is_earlier, 0]) > 1e-3


def test_predictions_beat_the_last_lab_value(predictions, plant, dataset):
    latest = np.searchsorted(dataset.results.reported, dataset.rows.time[LATER], "right") - 1
    last_value_rmse = compute_rmse(dataset.results.value[latest] - plant.truth[LATER])
    rmse = compute_rmse(predictions.values[LATER, 0] - plant.truth[LATER])
    assert rmse < 0.25 * last_value_rmse
    assert rmse < 0.25 * np.std(plant.truth)


def test_ranges_cover_about_90_percent_of_later_results(predictions, dataset):
    _, lower, upper = predictions.values[1800::6].T
    assert 0.84 < np.mean((lower <= dataset.results.value[300:]) & (dataset.results.value[300:] <= upper)) < 0.96


@pytest.mark.parametrize("cutoff_index", [5, 700, 1795, 1801, 1813, 2500])
def test_truncating_the_input_changes_no_earlier_output(candidate, dataset, predictions, cutoff_index):
    truncated = dataset.truncate_at(dataset.rows.time[cutoff_index])
    actual = predict_all(candidate.model, truncated.rows, truncated.results)[0]
    assert np.allclose(actual.values, predictions.values[: cutoff_index + 1], rtol=0, atol=1e-9)
    assert actual.status.tolist() == predictions.status[: cutoff_index + 1].tolist()


@pytest.mark.parametrize("cutoff_index", [1800, 1811, 1812, 2500])
@pytest.mark.parametrize("change", [0.5, 50.0, np.nan], ids=["shifted", "implausible", "withdrawn"])
def test_results_reported_later_change_no_earlier_output(candidate, dataset, predictions, cutoff_index, change):
    assert candidate.model.feedback
    time = dataset.rows.time[cutoff_index]
    is_later = dataset.results.reported > time
    assert (dataset.results.time[is_later] <= time).any()  # These are in the lab at the cut-off.
    results = replace_values(dataset.results, is_later, dataset.results.value[is_later] + change)
    assert_changes_only_after(time, predict_all(candidate.model, dataset.rows, results)[0], predictions)


@pytest.mark.parametrize("cutoff_index", [1800, 1811, 1812, 2500])
@pytest.mark.parametrize("change", [3.0, 500.0], ids=["shifted", "implausible"])
def test_later_rows_change_no_earlier_output(candidate, dataset, predictions, cutoff_index, change):
    values = dataset.rows.values.copy()
    values[cutoff_index + 1 :, 0] += change
    changed = predict_all(candidate.model, replace(dataset.rows, values=values), dataset.results)[0]
    assert_changes_only_after(dataset.rows.time[cutoff_index], changed, predictions)


@pytest.mark.parametrize("index", [100, 400], ids=["during training", "after training"])
def test_a_row_never_uses_its_own_result_with_zero_lab_delay(candidate, dataset, index):
    results = replace(dataset.results, reported=dataset.results.time)
    expected = predict_all(candidate.model, dataset.rows, results)[0]
    changed = predict_all(candidate.model, dataset.rows, replace_values(results, index, results.value[index] + 0.5))[0]
    assert_changes_only_after(results.time[index], changed, expected)
    next_row = np.searchsorted(dataset.rows.time, results.time[index], "right")
    assert changed.values[next_row, 0] > expected.values[next_row, 0]


def test_a_result_counts_from_its_reported_time(candidate, dataset, predictions):
    results = replace_values(dataset.results, 400, dataset.results.value[400] + 0.5)
    difference = predict_all(candidate.model, dataset.rows, results)[0].values[:, 0] != predictions.values[:, 0]
    assert dataset.rows.time[np.argmax(difference)] == dataset.results.reported[400]


def test_row_by_row_equals_the_whole_file(candidate, dataset, predictions):
    predictor = StreamingPredictor(candidate.model)
    results = dataset.results[find_unseen_results(candidate.model, dataset.results)]
    predictor.add_history(dataset.rows[:1800])
    for row in range(1800, 2000):
        time = dataset.rows.time[row]
        predictor.add_results(results[(results.reported <= time) & (results.reported > time - 600)])
        assert np.allclose(
            predictor.predict_rows(dataset.rows[row : row + 1]).values, predictions.values[row], rtol=0, atol=1e-6
        )


@pytest.mark.parametrize("start", [1, 900, 1800, 2415, 2999])
def test_rows_before_start_serve_as_history(candidate, dataset, start):
    corrupted = replace_values(dataset.results, [400, 450], dataset.results.value[[400, 450]] + [0.6, 9])
    results = LabResults.concatenate(
        [corrupted, replace(dataset.results[400:401], reported=corrupted.reported[400:401] + 7000)]
    )
    expected, actual = (predict_all(candidate.model, dataset.rows, results, index)[0] for index in (0, start))
    assert np.allclose(actual.values, expected.values[start:], rtol=0, atol=1e-6)
    assert actual.status.tolist() == expected.status[start:].tolist()


def test_the_score_comes_from_the_same_numbers_as_predict(candidate, dataset, predictions):
    samples = candidate.model.features.build_samples(dataset.rows, dataset.results[298:])
    assert np.allclose(candidate.model.copy_with_feedback(samples)[0].predict(samples)[2:], predictions.values[1800::6])


def test_an_outlier_is_rejected(candidate, dataset, predictions):
    results = replace_values(dataset.results, 400, 2 * dataset.results.value[400])
    actual, rejected = predict_all(candidate.model, dataset.rows, results)
    assert rejected == [dataset.results.time[400]]
    assert np.abs(actual.values - predictions.values)[:, 0].max() < 0.2


def test_results_in_another_unit_are_all_rejected(candidate, dataset, plant):
    results = replace_values(dataset.results, slice(400, None), 100 * dataset.results.value[400:])
    changed, rejected = predict_all(candidate.model, dataset.rows, results)
    assert rejected == results.time[400:][results.reported[400:] <= dataset.rows.time[-1]].tolist()
    assert compute_rmse(changed.values[LATER, 0] - plant.truth[LATER]) < 0.7


@pytest.mark.parametrize("step", [2.0, 4.0, -5.0])
def test_a_real_step_is_followed_within_a_few_results(candidate, dataset, predictions, step):
    results = replace_values(dataset.results, slice(400, None), dataset.results.value[400:] + step)
    difference = predict_all(candidate.model, dataset.rows, results)[0].values[:, 0] - predictions.values[:, 0]
    fifth_reported = np.searchsorted(dataset.rows.time, results.reported[404])
    assert difference[fifth_reported] / step > 0.7
    assert abs(difference[-300:].mean() - step) < 0.15


@pytest.mark.parametrize("withdrawn", [False, True])
def test_a_correction_leaves_no_trace_of_the_first_value(candidate, dataset, withdrawn):
    correct = dataset.results
    original = replace_values(correct, 400, correct.value[400] + 0.6)
    correction = replace(correct[400:401], reported=correct.reported[400:401] + 7000)
    if withdrawn:
        correct, correction = correct[np.arange(500) != 400], replace(correction, value=np.array([np.nan]))
    actual, expected = (
        predict_all(candidate.model, dataset.rows, results)[0]
        for results in (LabResults.concatenate([original, correction]), correct)
    )
    differs = dataset.rows.time[np.abs(actual.values - expected.values).max(axis=1) > 1e-9]
    assert differs.min() == original.reported[400]
    assert differs.max() < correction.reported[0]


def test_without_new_results_ranges_widen_and_errors_stay_small(candidate, dataset, plant):
    values = predict_all(candidate.model, dataset.rows, dataset.results[:298])[0].values
    width = values[:, 2] - values[:, 1]
    assert width[-200:].mean() > 1.1 * width[1800]
    assert compute_rmse(values[LATER, 0] - plant.truth[LATER]) < 0.35 * np.std(plant.truth)


def test_each_condition_gives_its_status(candidate, dataset):
    rows = replace(dataset.rows, values=dataset.rows.values.copy())
    rows.values[2000, 0] = np.nan
    rows.values[2100:2120, 1] += 30
    rows.values[2200:2230] = np.nan
    predictions = predict_all(candidate.model, rows, dataset.results)[0]
    assert predictions.status[[0, 1000, 2000, 2110, 2225]].tolist() == ["warming", "ok", "degraded", "outside", "down"]
    assert np.array_equal(np.isnan(predictions.values[:, 0]), predictions.status == "down")
