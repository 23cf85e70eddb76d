import pytest

from pipeline.simulate.granulator import GAB_C, GAB_K, compute_water_activity, simulate_granulator


@pytest.fixture(scope="module")
def simulated_rows():
    return simulate_granulator(20, seed=5)


def test_water_balances_and_the_outlet_is_not_supersaturated(simulated_rows):
    assert simulated_rows["water_balance"].abs().max() < 1e-12
    assert simulated_rows["outlet_humidity"].max() < 1.05


def test_batch_length_and_moisture_are_in_the_expected_ranges(simulated_rows):
    batches = simulated_rows.groupby("batch")
    assert 1600 < batches.size().median() < 2400
    assert simulated_rows["true_moisture"].mean() == pytest.approx(4.8, abs=0.4)
    assert simulated_rows["true_moisture"].std() == pytest.approx(1.3, abs=0.3)
    assert 2.1 < batches["true_moisture"].last().median() < 2.9
    assert simulated_rows["spike"].mean() == pytest.approx(0.01, abs=0.002)


def test_water_activity_inverts_the_gab_isotherm():
    load = 0.022 * GAB_C * GAB_K * 0.6 / ((1 - GAB_K * 0.6) * (1 - GAB_K * 0.6 + GAB_C * GAB_K * 0.6))
    assert compute_water_activity(load, 0.022) == pytest.approx(0.6)


def test_output_is_determined_by_the_seed():
    assert simulate_granulator(1, 3).equals(simulate_granulator(1, 3))
    assert not simulate_granulator(1, 3).equals(simulate_granulator(1, 4))
