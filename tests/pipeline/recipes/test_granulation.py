from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from helpers import build_settings, make_rows, run_keras, run_labnow_json, run_program
from pipeline.data.cleaning import Cleaner
from pipeline.ensemble.folds import assign_batch_folds, to_splits
from pipeline.ensemble.search import predict_folds
from pipeline.errors import InputError
from pipeline.evaluation.monitoring import fit_monitored_models
from pipeline.evaluation.scores import predict_holdout
from pipeline.features.crosses import Crosses, select_top_pairs
from pipeline.features.history import BatchHistory
from pipeline.learners.base import Learner
from pipeline.learners.dense import apply_layers
from pipeline.learners.networks import KerasNetwork
from pipeline.online.ewma_fences import EwmaFences
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.recipes import create_trainer, get_recipe
from pipeline.recipes.base import build_features, fit_cleaner
from pipeline.recipes.granulation.presets import PRESETS
from pipeline.recipes.in_memory import read_dataset, select_spec_before
from pipeline.runner import run_in_subprocess
from pipeline.simulate import examples, granulator


def test_ewma_fences_remove_spikes_and_keep_valid_labels():
    example = examples.create_granulation_example(7)
    dataset = read_dataset(example.process, example.lab, example.build_settings("quick").prepare)
    _, samples = build_features(dataset, fit_cleaner(dataset, dataset.input_tags), dataset.input_tags)
    is_inlier = EwmaFences().find_inliers(samples)
    is_spike = granulator.simulate_granulator(seed=7)["spike"]
    assert is_inlier[is_spike].mean() <= 0.1
    assert is_inlier[~is_spike].mean() > 0.98


def test_synthetic_interaction_ranks_first_and_its_cross_is_selected():
    rng = np.random.default_rng(0)
    process = pd.DataFrame(rng.uniform(1, 3, (2400, 5)), columns=["a", "b", "c {x}", "d", "e"])
    process["d"] = rng.integers(-2, 3, 2400)
    process = process.assign(time=pd.date_range("2026-01-01", periods=2400, freq="s"), batch=np.arange(2400) // 300)
    quality = 3 * process["b"] * process["d"] + 2 * process["a"] + 0.1 * rng.normal(size=2400)
    settings = build_settings(process, "granulation", batch="batch")
    spec = create_trainer(settings).select_paper_spec(
        read_dataset(process, process[["time"]].assign(quality=quality), settings.prepare)
    )
    assert select_top_pairs(spec.diagnostics["interactions"])[0] == (1, 3)
    assert "bin(b) × d" in spec.features.views["knn"].names  # Tree rmse can learn it without the cross.
    assert [member.view for member in spec.members[3:]] == ["tags"] * 3


def test_crosses_use_five_bins_of_continuous_tags():
    x = np.array([[0, 2], [3.9, 2], [4.1, 3], [10, 3]], np.float32)
    view = Crosses(["t", "r"], ["t", "r"], x, np.array([False, True]), [(0, 1, 1, 1), (0, 1, 2, 1), (0, 1, 1, 2)])
    assert view.append_crosses(x)[:, 2:].tolist() == [[2, 2, 4], [4, 8, 8], [9, 27, 27], [15, 75, 45]]


def test_running_sums_reset_per_batch_and_integrate_over_gaps():
    rows = make_rows(np.tile([2.0, 5.0, 1.0], (400, 1)), batch=["a"] * 200 + ["b"] * 200)
    rows.time[300:] += 6000
    view = BatchHistory(rows.tags, ["tag 0"], [("tag 0", "tag 1", "tag 2")], [], 60, 20_000)
    table = pd.DataFrame(
        view.transform(Cleaner(None).fit(rows).transform(rows), np.array([10, 210, 300])), columns=view.names
    )
    assert table["sum of tag 0"].tolist() == [1200, 1200, 24_000]
    assert table["sum of tag 0 × (tag 1 − tag 2)"].tolist() == [4800, 4800, 96_000]


def test_role_with_unknown_tag_is_rejected():
    example = examples.create_granulation_example()
    example.blocks["select"]["roles"]["airflow"] = "air"
    settings = example.build_settings("quick")
    dataset = read_dataset(example.process, example.lab, settings.prepare)
    with pytest.raises(InputError, match="'air' is given, but it is none of the tags"):
        get_recipe("granulation").advisor(settings).check_dataset(dataset)


def test_exported_networks_match_keras_and_are_deterministic():
    x = np.random.default_rng(0).random((700, 6))
    y = np.sin(3 * x[:, 0]) * x[:, 1]
    layers, keras_predictions = run_in_subprocess("tensorflow", run_keras, x, y)
    assert np.abs(apply_layers(layers, x) - keras_predictions).max() < 1e-4
    first, second = (KerasNetwork(depth=4, epochs=25, n_iter_no_change=10).fit(x, y).predict(x) for _ in range(2))
    assert np.array_equal(first, second)
    assert np.std(first - y) < 0.4 * np.std(y)


def test_paper_preset_with_a_lab_delay_averages_batch_folds_and_sees_no_future(monkeypatch):
    monkeypatch.setitem(PRESETS, "paper", replace(PRESETS["quick"], fold_count=PRESETS["paper"].fold_count))
    table = granulator.simulate_granulator(8, seed=2).groupby("batch").nth(slice(None, None, 20))
    process, lab = table[["time", "batch", *granulator.TAGS]], table[["time", "batch", "moisture"]]
    blocks = {"train": {"without": ["dnn4", "dnn5", "dnn6"]}}
    settings = build_settings(
        process, "granulation", "paper", blocks, target="moisture", batch="batch", lab_delay="5min"
    )
    trainer, dataset = create_trainer(settings), read_dataset(process, lab, settings.prepare)
    cutoff = find_selection_cutoff(dataset.results)
    spec = select_spec_before(trainer, dataset, cutoff)

    def fit_holdout_model(results):
        arguments = replace(dataset, results=results), {"holdout": cutoff}, settings.train, trainer.runner
        return fit_monitored_models(spec, *arguments)[0]

    model, period = fit_holdout_model(dataset.results)
    holdout = predict_holdout(model, period)
    training, test = period.training, period.later[period.later.time > cutoff]
    assert training.reported.max() <= cutoff
    out_of_fold, averages = np.empty((len(training), 3)), np.zeros((len(test), 3))
    for train, held_out in to_splits(assign_batch_folds(training, 5)):
        for column, member in enumerate(spec.members[:3]):
            fitted = member.fit_copy(training[train], 0, 1)
            out_of_fold[held_out, column] = fitted.predict_static(training[held_out])
            averages[:, column] += fitted.predict_static(test) / 5
    expected = spec.target_transformer.inverse_transform(Ridge().fit(out_of_fold, training.value).predict(averages))
    assert holdout["prediction"].to_numpy() == pytest.approx(np.maximum(expected, 0))

    # Results that are reported after `now` change no earlier row, and later only the range.
    now = holdout["time"].median()
    changed_values = dataset.results.value + 3 * (dataset.results.reported > now)
    changed = predict_holdout(*fit_holdout_model(replace(dataset.results, value=changed_values)))
    columns, is_earlier = ["prediction", "lower", "upper"], holdout["time"] <= now
    assert changed.loc[is_earlier, columns].equals(holdout.loc[is_earlier, columns])
    assert changed["prediction"].to_numpy() == pytest.approx(holdout["prediction"].to_numpy())
    assert changed["upper"].iloc[-1] > holdout["upper"].iloc[-1]


def test_repeated_splits_are_fitted_once():
    fitted_sizes = []

    class MeanRegressor(Learner):
        def fit(self, x, y):
            fitted_sizes.append(len(y))
            self.mean_ = y.mean()
            return self

        def predict(self, x):
            return np.full(len(x), self.mean_)

    splits = to_splits(np.array([0, 1, 1])) + to_splits(np.array([1, 0, 0]))
    predictions = predict_folds(MeanRegressor(), np.zeros((3, 1)), np.array([1.0, 2, 4]), splits)
    assert [fold.tolist() for fold in predictions] == [[3], [1, 1], [1, 1], [3]]
    assert fitted_sizes == [2, 1]


@pytest.mark.usefixtures("shared_prefect")
def test_demo_promotes_v1_and_compare_scores_both_splits(tmp_path):
    stdout = run_program(tmp_path, "labnow", "demo").stdout
    assert "promoted; v1 is live" in stdout
    assert "simulated error" in stdout
    rows = pd.DataFrame(run_labnow_json(tmp_path / "labnow-demo", "compare"))
    assert rows[["rmse", "mae", "mape", "r2", "adjusted_r2"]].notna().all(axis=None)
    assert rows.groupby(["table", "split"]).size().tolist() == [33, 33, 16, 16, 14, 14]
    rmse = rows[rows["table"] == "models"].set_index(["split", "model"])["rmse"]
    assert rmse["paper", "stack"] < 0.5 * rmse["honest", "stack"]
    assert rmse["honest", "labnow"] < 0.7 * rmse["honest", "stack"]
