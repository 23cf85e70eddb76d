import numpy as np
import pytest

from pipeline.online import moving_window
from pipeline.online.lab_history import LabHistory
from pipeline.online.moving_window import MovingWindowProcess, tune_moving_window
from pipeline.serialization import deserialize, serialize


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    x, time = rng.normal(size=(260, 2)), np.cumsum(rng.exponential(60, 260))
    return x, np.sin(2 * x[:, 0]) + np.sin(time / 2000) + rng.normal(0, 0.1, 260), time


@pytest.fixture(scope="module")
def tuned(results):
    return tune_moving_window(*(each[:100] for each in results), np.arange(2))


def test_each_state_gives_the_textbook_posterior_mean(tuned, results):
    x, target, time = results
    process, known_counts = tuned.append_results(*results), np.array([[259, 230, 150], [250, 30, 1]])
    actual = process.predict(x[-3:], np.full(3, time[-1] + 90), 260 - known_counts)
    for (case, row), count in np.ndenumerate(known_counts):
        points = np.vstack([process.points[:count], tuned.scaler(x[-3:][row, tuned.input_columns])])
        lower = np.tril(tuned.kernel.compute_covariance(points, np.append(time[:count], time[-1] + 90)))
        covariance = lower + np.tril(lower, -1).T
        expected = covariance[-1, :-1] @ np.linalg.solve(covariance[:-1, :-1], target[:count])
        assert actual[case, row] == pytest.approx(expected, abs=1e-7)


def test_results_one_at_a_time_equal_a_batch_and_the_memory_is_bounded(tuned, results, monkeypatch):
    for name, value in {"WINDOW": 20, "MAX_AGE": 100, "BLOCK_LENGTH": 15}.items():
        monkeypatch.setattr(moving_window, name, value)
    x, target, time = results
    expected = tuned.append_results(*results).predict(x, time, np.minimum(np.arange(260, 0, -1) + 2, 260))
    process, actual = tuned, []
    for row in (slice(index, index + 1) for index in range(260)):
        if row.start == 130:
            process = deserialize(serialize(process), MovingWindowProcess)
        actual += process.predict(x[row], time[row], np.array([2])).tolist()
        process = process.append_results(x[row], target[row], time[row]).trim_history(3)
    np.testing.assert_allclose(actual, expected, atol=1e-8)
    assert len(process.numbers) < 75


def test_it_learns_a_region_that_training_never_saw(tuned, results):
    x, target, time = (each[:100] for each in results)
    new_x = np.array([[9.0, 0.0]])
    process = tuned.append_results(x, target, time).append_results(new_x.repeat(3, 0), np.full(3, 4.0), time[-3:] + 500)
    assert process.predict(new_x, time[-1:] + 600, np.array([0]))[0] == pytest.approx(4, abs=0.5)
    assert abs(process.predict(new_x, time[-1:] + 600, np.array([3]))[0]) < 2


def test_the_lab_history_holds_only_reported_results_and_skips_an_overtaken_one():
    history = LabHistory().append_results(np.array([1.0, 2, 9]), np.array([10.0, 30, 20]), np.array([15.0, 35, 50]))
    time = np.array([14.0, 15, 34, 35, 60])
    summaries = history.append_summaries(np.empty((5, 0)), history.count_pending(time))
    assert summaries[:, :2].tolist() == [[0, 0], [1, 0], [1, 0], [2, 1], [2, 1]]
