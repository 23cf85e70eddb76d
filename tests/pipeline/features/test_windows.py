import numpy as np

from helpers import make_rows
from pipeline.data.cleaning import Cleaner
from pipeline.features.windows import WindowMeans


def compute_means(rows, windows):
    view = WindowMeans(rows.tags, [("tag 0", window) for window in windows], 60)
    return view.transform(Cleaner(None).fit(rows).transform(rows), np.arange(len(rows)))


def test_windows_are_means_over_past_time():
    assert compute_means(make_rows(np.arange(100)), [(0, 60), (120, 180), (0, 240)])[50].tolist() == [50, 48, 48.5]


def test_a_jittery_clock_gives_the_same_windows():
    rows, jittery = make_rows(np.arange(100)), make_rows(np.arange(100))
    jittery.time = jittery.time + np.random.default_rng(0).uniform(-10, 10, 100)
    assert np.array_equal(compute_means(rows, [(60, 300)]), compute_means(jittery, [(60, 300)]))


def test_history_stops_at_a_new_batch_and_at_a_gap():
    rows = make_rows(np.arange(300), batch=["a"] * 100 + ["b"] * 200)
    rows.time[200:] += 86400
    assert compute_means(rows, [(0, 600), (300, 360)])[[101, 201]].tolist() == [[100.5, 100], [200.5, 200]]
