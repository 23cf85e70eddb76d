import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import make_rows
from pipeline.data.cleaning import Cleaner
from pipeline.data.dataset import StopRule
from pipeline.simulate.mixer import draw_autoregressive_noise


@pytest.fixture
def tag_values():
    return 50 + draw_autoregressive_noise(np.random.default_rng(0), (600, 3), 20)


def fit_and_clean(training, later, stop_rule=None):
    return Cleaner(stop_rule).fit(make_rows(training)).transform(make_rows(later))


def test_good_readings_pass_unchanged(tag_values):
    clean = fit_and_clean(tag_values, tag_values)
    assert np.array_equal(clean.values, tag_values)
    assert not (clean.filled.any() or clean.outage.any())


def test_spike_is_replaced_by_the_previous_reading_even_if_training_had_spikes(tag_values):
    tag_values[100::50, 0] += 40
    clean = fit_and_clean(tag_values, tag_values)
    assert clean.values[150, 0] == tag_values[149, 0]
    assert np.flatnonzero(clean.filled[:, 0]).tolist() == list(range(100, 600, 50))


def test_lasting_shift_is_followed_from_its_third_row(tag_values):
    later = tag_values.copy()
    later[300:, 0] += 8
    clean = fit_and_clean(tag_values, later)
    assert np.array_equal(clean.values[302:, 0], later[302:, 0])
    assert (clean.values[300:302, 0] == later[299, 0]).all()


def test_gap_is_forward_filled_and_then_gets_the_median(tag_values):
    later = tag_values.copy()
    later[300:400, 1] = np.nan
    clean = fit_and_clean(tag_values, later)
    assert clean.values[305, 1] == tag_values[299, 1]
    assert clean.values[350, 1] == pytest.approx(np.median(tag_values[:, 1]), abs=0.1)
    assert clean.filled[300:400, 1].all()
    assert not clean.outage.any()


def test_frozen_tag_is_flagged(tag_values):
    later = tag_values.copy()
    later[300:400, 2] = later[300, 2]
    flagged = np.flatnonzero(fit_and_clean(tag_values, later).filled[:, 2])
    assert flagged.tolist() == list(range(321, 400))


def test_sparsely_logged_tag_is_not_flagged(tag_values):
    tag_values[np.arange(600) % 30 > 0, 0] = np.nan
    clean = fit_and_clean(tag_values, tag_values)
    assert not clean.filled.any()
    assert clean.values[59, 0] == tag_values[30, 0]


def test_stop_and_its_settling_time_are_down(tag_values):
    tag_values[200:220, 0] = 0
    down = fit_and_clean(tag_values, tag_values, StopRule("tag 0", 10, None, 300)).outage
    assert np.flatnonzero(down).tolist() == list(range(200, 225))


def test_rows_are_down_once_most_tags_exceed_the_hold_time(tag_values):
    later = tag_values.copy()
    later[300:, :2] = np.nan
    assert np.flatnonzero(fit_and_clean(tag_values, later).outage).tolist() == list(range(310, 600))


@given(st.integers(0, 1000), st.integers(1, 399))
def test_rows_depend_only_on_the_lookback_window(seed, cutoff):
    rng = np.random.default_rng(seed)
    tag_values = 50 + draw_autoregressive_noise(rng, (400, 2), 20)
    cleaner = Cleaner(None).fit(make_rows(tag_values))
    tag_values[rng.random(tag_values.shape) < 0.05] += 30
    tag_values[rng.random(tag_values.shape) < 0.2] = np.nan
    tag_values[100:180, 0] = 50
    rows = make_rows(tag_values)
    expected = cleaner.transform(rows).values
    assert np.array_equal(cleaner.transform(rows[:cutoff]).values, expected[:cutoff])
    recent = rows.slice_time(rows.time[cutoff] - cleaner.lookback, rows.time[cutoff])
    assert np.array_equal(cleaner.transform(recent).values[-1], expected[cutoff])


def test_leading_blanks_of_the_running_tag_take_no_later_value():
    rows = make_rows([np.nan, np.nan, 50, 50, 0])
    assert Cleaner(StopRule("tag 0", 10, None, 0)).find_stopped_rows(rows).tolist() == [False] * 4 + [True]
