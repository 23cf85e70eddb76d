import numpy as np
import pandas as pd
import pytest

from helpers import build_settings, train_on
from pipeline.features.transport_search import find_transport_delays
from pipeline.inference.predictor import predict_all
from pipeline.recipes.base import fit_cleaner
from pipeline.recipes.in_memory import read_dataset
from pipeline.simulate.mixer import draw_autoregressive_noise

ROW_COUNT = 6000


def simulate_pipeline(dead_rows, follows_flow, gain=1.0):
    """The quality is the feed's after `dead_rows` rows, or after the volume that the usual flow carries in them."""
    rng = np.random.default_rng(dead_rows)
    process = pd.DataFrame(50 + draw_autoregressive_noise(rng, (ROW_COUNT, 3), 10), columns=["feed", "heat", "other"])
    process["flow"] = 100 + 30 * np.sin(np.arange(ROW_COUNT) / 170)
    process.insert(0, "time", pd.date_range("2026-01-01", periods=ROW_COUNT, freq="1min"))
    volume = np.cumsum(process["flow"] / 100 if follows_flow else np.ones(ROW_COUNT))
    quality = gain * np.interp(volume - dead_rows, volume, process["feed"]) + 0.5 * process["heat"]
    lab = pd.DataFrame({"time": process["time"], "quality": quality + rng.normal(0, 0.2, ROW_COUNT)})[::20]
    return process, lab, build_settings(process, lab_delay="30min")


def find_delays(process, lab, settings):
    dataset = read_dataset(process, lab, settings.prepare)
    return find_transport_delays(dataset, fit_cleaner(dataset, dataset.input_tags), dataset.input_tags)


@pytest.mark.parametrize(("dead_rows", "flow_index"), [(90, None), (300, None), (40, 3), (150, 3)])
def test_the_tag_the_dead_time_and_its_flow_are_found(dead_rows, flow_index):
    (delay,) = find_delays(*simulate_pipeline(dead_rows, bool(flow_index)))
    assert (delay.tag_index, delay.flow_index) == (0, flow_index)
    assert delay.seconds == pytest.approx(60 * dead_rows, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_none_is_found_where_there_is_none(seed):
    assert find_delays(*simulate_pipeline(seed, False, gain=0)) == []


def test_a_sensor_uses_the_delay_and_needs_no_more_history_than_it_states():
    process, lab, settings = simulate_pipeline(150, True)
    candidate = train_on(process[:5000], lab[:245], settings)
    assert candidate.metrics.rmse < 0.4 * lab["quality"].std()
    model, dataset = candidate.model, read_dataset(process, lab, settings.prepare)
    recent = dataset.rows.slice_time(dataset.rows.time[-1] - model.features.lookback, np.inf)
    whole, short = (predict_all(model, rows, dataset.results[:0])[0].values[-1] for rows in (dataset.rows, recent))
    np.testing.assert_allclose(short, whole, rtol=1e-6)
