from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from helpers import build_bed_inputs, make_rows
from pipeline.data.boxplot import interpolate_outliers
from pipeline.data.specimens import average_weakest_sixth, summarize_specimens
from pipeline.ensemble.folds import find_forward_cutoffs
from pipeline.errors import InputError
from pipeline.features.combinations import select_noncollinear_columns
from pipeline.features.inputs import FeaturePipeline
from pipeline.features.target import TargetTransformer
from pipeline.learners import autoencoder
from pipeline.learners.trees import XGBoost
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.recipes import create_trainer, get_recipe
from pipeline.recipes.base import fit_cleaner
from pipeline.recipes.in_memory import read_dataset
from pipeline.recipes.pellets.comparison import predict_forward_split
from pipeline.recipes.pellets.presets import PRESETS, XGBOOST_RANGES
from pipeline.settings.furnace import Reading
from pipeline.simulate import examples, grate


@pytest.fixture(scope="module")
def simulated_grate():
    return grate.simulate_grate(100, seed=3, rows=16)


@pytest.fixture(scope="module")
def grate_example(simulated_grate):
    return examples.create_grate_example(simulated_grate, "varied")


@pytest.fixture(scope="module")
def dataset(grate_example):
    return read_dataset(grate_example.process, grate_example.lab, grate_example.build_settings("quick").prepare)


@pytest.fixture(scope="module")
def bed(grate_example, dataset):
    settings = grate_example.build_settings("quick")
    settings.encoder.epochs = 24
    return create_trainer(settings).build_encoder(dataset)


def test_simulator_matches_the_papers_tag_count_and_strength_distribution(grate_example, simulated_grate):
    assert grate_example.process.shape[1] == 1 + 134
    assert np.mean(grate_example.lab["strength"] > 2000) == pytest.approx(0.84, abs=0.04)
    assert simulated_grate.compute_label_noise("varied") == pytest.approx(211, rel=0.08)
    assert simulated_grate.compute_label_noise("low-noise") == pytest.approx(69, rel=0.1)


@pytest.mark.parametrize("drift", ["ore", "fouling", "offset"])
def test_drift_changes_only_the_last_fifth(drift):
    steady, drifting = (grate.simulate_grate(20, drift=kind, rows=16) for kind in (None, drift))
    assert np.array_equal(steady.strengths[:15], drifting.strengths[:15])
    assert np.array_equal(steady.strengths[-1], drifting.strengths[-1]) == (drift == "offset")
    assert (steady.process.iloc[-1, 1:] - drifting.process.iloc[-1, 1:]).abs().max() > 1


def test_target_is_mean_of_weakest_sixth_aligned_15_minutes_earlier(grate_example, dataset):
    first_sample = grate_example.lab[:60]
    assert (
        dataset.results.value[0]
        == first_sample["strength"].nsmallest(10).mean()
        == average_weakest_sixth(first_sample["strength"])
    )
    assert dataset.results.time[0] == (first_sample["time"][0] - pd.Timedelta("15min")).timestamp()
    assert dataset.results.time[0] in dataset.rows.time
    assert summarize_specimens(dataset.specimens)["under 2000"].iloc[0] == (first_sample["strength"] < 2000).sum()
    assert dataset.label_noise == pytest.approx(211, rel=0.1)


def test_box_plot_cleaning_changes_only_training_rows():
    values = np.tile([1.0, 2, 3, 4], 10)
    values[[5, 30]] = 50
    assert interpolate_outliers(make_rows(values), until=20 * 60).values[[5, 30], 0].tolist() == [2, 50]


def test_collinearity_filter_keeps_the_tag_most_correlated_with_the_target():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    assert select_noncollinear_columns(np.column_stack([a + 0.3 * noise, b, a, np.ones(500)]), a + b).tolist() == [1, 2]


def test_calibration_recovers_constants_from_windbox_temperatures(dataset):
    model, inputs = build_bed_inputs(dataset, grate.describe_furnace())
    assert model.calibrate_constants(inputs).constants["pressure_share"] == pytest.approx(0.6, abs=0.04)
    assert model.constants["leak"] == pytest.approx(0.4, abs=0.03)


def test_wrong_furnace_unit_raises_an_error_that_names_the_input(dataset):
    model, inputs = build_bed_inputs(
        dataset, grate.describe_furnace().model_copy(update={"speed": Reading(tags=["grate speed"], unit="m/s")})
    )
    with pytest.raises(InputError, match="the furnace's speed comes to 2"):
        model.check_inputs(inputs)


@pytest.mark.parametrize("architecture", autoencoder.ARCHITECTURES)
def test_autoencoder_encodes_the_full_grid_to_16_by_64(architecture):
    import torch

    network, fields = autoencoder.build_autoencoder(architecture, 128), torch.zeros(1, 3, 128, 2048)
    with torch.no_grad():
        latent = network[0](fields)
        assert (autoencoder.to_sequence(latent).shape, network[1](latent).shape) == ((1, 16, 64), fields.shape)


def test_pretraining_resumes_after_interruption(tmp_path):
    fields = np.random.default_rng(0).normal(size=(40, 3, 16, 256)).astype(np.float16)
    config, messages = autoencoder.TrainingConfig("strided", 3), []

    def raise_interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        autoencoder.pretrain_autoencoder(fields, config, tmp_path, raise_interrupt)
    resumed, uninterrupted = (
        autoencoder.pretrain_autoencoder(fields, config, tmp_path, log)[1] for log in (messages.append, print)
    )
    assert messages[0] == "resuming after epoch 1"
    assert resumed == uninterrupted


def test_mixed_precision_losses_match_single_precision():
    import torch

    fields, losses = torch.randn(1, 3, 16, 256).expand(4, -1, -1, -1), []
    for mixed in (False, True):
        trainer = autoencoder.AutoencoderTrainer(autoencoder.TrainingConfig("strided", 1), 16, 20, "cpu")
        trainer.uses_mixed_precision = mixed
        losses.append([float(trainer.train_step(fields)) for _ in range(6)])
    assert losses[0] != losses[1]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)
    assert losses[1][-1] < losses[1][0]


def test_encoder_reconstructs_held_out_fields_and_detects_a_new_regime(grate_example, dataset, bed):
    trainer = create_trainer(grate_example.build_settings("quick"))
    assert max(bed.losses[-1][field] for field in ("temperature", "velocity", "oxygen")) < 0.1

    features = FeaturePipeline(fit_cleaner(dataset, dataset.input_tags), {"bed": bed})
    model = SimpleNamespace(features=features, trained_until=dataset.rows.time[-100])
    values = dataset.rows.values * np.where(np.array(dataset.rows.tags) == "grate speed", 1.5, 1)
    faster_dataset = replace(dataset, rows=replace(dataset.rows, values=values))
    assert trainer.compute_reconstruction_ratio(model, dataset) < 4
    assert trainer.compute_reconstruction_ratio(model, faster_dataset) > 4


@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_only_the_paper_preset_applies_reg_alpha_in_the_targets_units(grate_example, monkeypatch, preset):
    monkeypatch.setitem(PRESETS, preset, replace(PRESETS[preset], trial_count=1))
    pinned = {"n_estimators": 50, "learning_rate": 0.2, "max_depth": 3, "reg_alpha": 4.0, "reg_lambda": 3.0}
    for name, value in (pinned | {"subsample": 1.0, "colsample_bytree": 1.0}).items():
        monkeypatch.setitem(XGBOOST_RANGES, name, (value, value))
    x = np.random.default_rng(0).normal(size=(80, 1)).astype(np.float32)
    y = 1500 + 200 * np.sin(2 * x[:, 0].astype(float))
    transformer, trainer = TargetTransformer(y), create_trainer(grate_example.build_settings(preset))
    learner, note = trainer.search_xgboost(x, y, transformer, [(np.arange(60), np.arange(60, 80))])
    assert "reg_alpha 4, reg_lambda 3" in note
    predictions = transformer.inverse_transform(learner.fit(x, transformer(y)).predict(x))
    unit = 1 if preset == "paper" else y.std()
    expected = XGBoost(**pinned | {"reg_alpha": 4 * unit}).fit(x, y).predict(x)
    assert predictions == pytest.approx(expected, abs=0.2)


def test_forward_split_fits_the_meta_learner_on_forward_folds(grate_example, dataset, bed):
    trainer, cutoff = create_trainer(grate_example.build_settings("quick")), find_selection_cutoff(dataset.results)
    test, predictions = predict_forward_split(trainer, dataset, cutoff, bed, with_references=False)

    training_set = dataset.truncate_at(cutoff)
    spec = trainer.select_paper_spec(training_set, bed)
    training = spec.prepare_labels(spec.features.build_samples(dataset.rows, training_set.results))

    def build_design_matrix(end, samples):
        members = [member.fit_copy(training[training.reported <= end], 0, 1) for member in spec.members]
        return np.column_stack([*(member.predict_static(samples) for member in members), np.ones(len(samples))])

    ends = [*find_forward_cutoffs(training, spec.fold_count), cutoff]
    folds = {start: training[(training.time > start) & (training.reported <= end)] for start, end in pairwise(ends)}
    x = np.vstack([build_design_matrix(start, fold) for start, fold in folds.items()])
    coefficients = np.linalg.lstsq(x, np.concatenate([fold.value for fold in folds.values()]))[0]
    x_test = build_design_matrix(cutoff, test)
    for name, expected in {"bo-xgboost": x_test[:, 0], "stack": x_test @ coefficients}.items():
        assert predictions[name] == pytest.approx(spec.target_transformer.inverse_transform(expected), abs=0.01)


def test_comparison_has_the_papers_models_on_both_splits(grate_example, dataset):
    trainer, cutoff = create_trainer(grate_example.build_settings("quick")), find_selection_cutoff(dataset.results)
    tables = get_recipe("pellets").compare(trainer, dataset, cutoff, None)
    rows = pd.DataFrame(tables.list_records(trainer.settings.prepare))
    assert rows.groupby(["table", "split"])["model"].nunique().to_dict() == {
        (table, split): 6 for table in ("mean-strength", "models") for split in ("honest", "paper")
    }
    assert rows[["rmse", "mae", "mape", "r2", "hit_rate", "r2_ceiling"]].notna().all(axis=None)
