from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from helpers import build_settings
from pipeline.ensemble import fold_fitting
from pipeline.ensemble.fold_fitting import Fold, ResultCache, fit_folds
from pipeline.ensemble.member import Member
from pipeline.evaluation.candidate import train_candidate
from pipeline.online.lab_history import LabHistory
from pipeline.policy.cutoffs import find_selection_cutoff, update_cutoffs
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import CachedStages, read_dataset, select_spec_before
from pipeline.runner import Runner
from pipeline.serialization import serialize
from pipeline.settings import Cutoffs
from pipeline.simulate import granulator


class Nights:
    """Trains on ever more of the plant's results, with one cache."""

    def __init__(self, plant, reported):
        self.settings, self.cache = build_settings(plant.process, reported=reported), ResultCache()
        self.dataset = read_dataset(plant.process, plant.lab, self.settings.prepare)
        self.cutoffs = Cutoffs.create_uniform(self.dataset.results.time[280])
        self.spec = select_spec_before(create_trainer(self.settings), self.dataset, self.cutoffs.select)

    def train_on(self, result_count):
        """Return the sample count of each call that "dynamic linear" and "lightgbm" made, by member and method."""
        dataset = self.dataset.truncate_at(self.dataset.results.reported[result_count - 1])
        self.cutoffs = update_cutoffs(self.cutoffs, dataset)
        arguments = self.spec, dataset, self.cutoffs, self.settings.train, Runner()
        with ExitStack() as stack:
            spies = {
                name: stack.enter_context(
                    mock.patch.object(Member, name, autospec=True, side_effect=vars(Member)[name])
                )
                for name in ("tune_copy", "fit_copy", "extend_copy")
            }
            cached = train_candidate(*arguments, self.cache)
        uncached = train_candidate(*arguments)
        assert serialize(cached.model) == serialize(uncached.model)
        assert cached.holdout.equals(uncached.holdout)
        counts = {}
        for method, spy in spies.items():
            for member, samples, *_ in (call.args for call in spy.call_args_list):
                if member.name in ("dynamic linear", "lightgbm"):
                    counts.setdefault((member.name, method), []).append(len(samples))
        return counts


@pytest.fixture(autouse=True)
def use_short_blocks(monkeypatch):
    monkeypatch.setattr(fold_fitting, "BLOCK_LENGTH", 100)


@pytest.mark.parametrize("reported", ["reported", None])
def test_a_later_training_continues_fits_and_gives_the_same_model(plant, reported):
    nights = Nights(plant, reported)
    first = nights.train_on(410)
    assert len(first["lightgbm", "fit_copy"]) == 5
    assert first["dynamic linear", "tune_copy"] == [410]
    assert nights.train_on(430) == {("lightgbm", "fit_copy"): [430], ("dynamic linear", "extend_copy"): [30]}
    assert nights.train_on(430) == {}
    assert nights.train_on(495)["dynamic linear", "tune_copy"] == [495]


@pytest.mark.parametrize("late_index", [None, 105, 205])
def test_a_fit_in_blocks_equals_one_on_all_results(plant, late_index):
    nights = Nights(plant, "reported")
    spec, dataset = nights.spec, nights.dataset
    samples = spec.prepare_labels(spec.features.build_samples(dataset.rows, dataset.results))
    training, validation = samples[:260], samples[260:]
    if late_index:  # More results were reported in between than `history_length` keeps.
        training.time[late_index] = training.time[late_index - 85] + 1
    linear = spec.members[0]
    with_history = replace(linear, lab_history=LabHistory()).tune_copy(training, spec.features.views)
    spec = replace(spec, members=[linear, replace(with_history, name="with history")])
    fold = Fold("only", training, validation, np.ones(len(validation), bool), keep_members=True)
    for member, result in zip(spec.members, fit_folds(spec, [fold], 0, 20, Runner())["only"], strict=True):
        expected = member.fit_copy(training, 0, 20).kalman
        assert result.member.kalman.state_means == pytest.approx(expected.state_means, abs=1e-9)


def test_the_gates_holdout_model_is_the_last_final_fit_after_one_more_batch():
    table = granulator.simulate_granulator(7, seed=2).groupby("batch").nth(slice(None, None, 20))
    process, lab = table[["time", "batch", *granulator.TAGS]], table[["time", "batch", "moisture"]]
    blocks = {"train": {"without": ["dnn4", "dnn5", "dnn6", "forest", "lightgbm"]}}
    settings = build_settings(process, "granulation", blocks=blocks, target="moisture", batch="batch")
    dataset, stages = read_dataset(process, lab, settings.prepare), CachedStages(create_trainer(settings))
    earlier = dataset.truncate_at(dataset.results.time[dataset.results.batch == "B06"].max())
    cutoffs = update_cutoffs(Cutoffs.create_uniform(find_selection_cutoff(earlier.results)), earlier)
    cutoffs = update_cutoffs(cutoffs, dataset, stages.train_bundle(earlier, cutoffs).model)
    with mock.patch.object(Member, "fit_copy", autospec=True, side_effect=Member.fit_copy) as spy:
        assert set(stages.train_bundle(dataset, cutoffs).recent["batch"]) == {"B07"}
    assert [call.args[0].name for call in spy.call_args_list].count("knn") == stages.spec.fold_count
