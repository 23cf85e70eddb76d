"""With `train.window`, what a night reads does not grow with the plant's age."""

from dataclasses import replace

import numpy as np

from pipeline.data.dataset import Dataset, LabResults, ProcessRows
from pipeline.policy.cutoffs import MIN_TEST_RESULTS, update_cutoffs
from pipeline.policy.drift import detect_drift
from pipeline.recipes.in_memory import read_dataset
from pipeline.settings import Cutoffs

DAY = 86400.0


def create_hourly_dataset(day_count):
    time = 3600.0 * np.arange(24 * day_count)
    batch = np.full(len(time), "")
    rows = ProcessRows(time, np.ones((len(time), 1)), batch, ["flow"])
    return Dataset(rows, LabResults(time, time, time, batch), ["flow"], True, None)


def list_test_counts(window):
    """Return the results after the `select` date for each of 200 nights, and the number of distinct dates."""
    dataset, cutoffs, counts, dates = create_hourly_dataset(400), Cutoffs.create_uniform(140 * DAY), [], set()
    for day in range(200, 400):
        cutoffs = update_cutoffs(cutoffs, known := dataset.truncate_at(day * DAY), window=window)
        counts.append(np.sum(known.results.time > cutoffs.select))
        dates.add(cutoffs.select)
    return counts, len(dates)


def test_the_scored_period_stays_within_one_and_two_windows():
    counts, date_count = list_test_counts(40 * DAY)
    assert (min(counts), max(counts), date_count) == (40 * 24, 80 * 24, 6)
    assert min(list_test_counts(DAY)[0]) == MIN_TEST_RESULTS
    assert list_test_counts(0)[1] == 1


def test_the_history_is_the_window_but_at_least_a_year():
    rows = create_hourly_dataset(1000).rows
    starts = [rows.slice_history(900 * DAY, days * DAY).time[0] / DAY for days in (0, 30, 500)]
    assert starts == [0, 535, 400]
    assert len(rows.slice_history(-DAY, DAY)) == 0


def test_tags_are_compared_with_the_history_of_the_window(candidate, plant, sensor_settings):
    dataset = read_dataset(plant.process, plant.lab, sensor_settings.prepare)
    rows = dataset.rows
    rows.values[2400:, 2] += 40
    ancient = replace(rows[2400:], time=rows.time[2400:] - 1000 * DAY)
    dataset = replace(dataset, rows=ProcessRows.concatenate([ancient, rows]))
    assert detect_drift(candidate.model, dataset, window=30 * DAY).drifted_tags == ["pressure"]
    assert detect_drift(candidate.model, dataset).drifted_tags == []
