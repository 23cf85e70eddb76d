import copy

import numpy as np
import pytest

from helpers import reverse_gains
from pipeline.inference.bundle import create_bundle
from pipeline.policy.cycle import RetrainingCycle
from pipeline.policy.replay import MemoryStore
from pipeline.policy.state import Outcome, PolicyState
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import read_dataset, replay_in_memory
from pipeline.report.nights import tabulate_replay
from pipeline.settings import Cutoffs, GateSettings
from pipeline.simulate.mixer import simulate_mixer


@pytest.mark.parametrize(
    ("gate", "promotion_count", "reason"),
    [
        ({}, 1, "It is better"),
        ({"approval": "manual"}, 0, "awaits approval"),
        ({"max_rmse": 0.01}, 0, "not accurate enough"),
    ],
)
def test_replay_scores_three_policies_and_follows_the_gate_settings(sensor_settings, gate, promotion_count, reason):
    settings = sensor_settings.model_copy(update={"gate": GateSettings(**gate)})
    simulation = simulate_mixer(250, change_at=130, flow_gain=0.0)
    dataset = read_dataset(simulation.process, simulation.lab, settings.prepare)
    replay = replay_in_memory(create_trainer(settings), dataset, 32 * 3600)
    never, always, labnow = tabulate_replay(replay, None).rows
    assert {len(record) for record in replay.records.values()} == {125}
    assert (never["promotions"], always["promotions"], labnow["promotions"]) == (0, 3, promotion_count)
    assert always["rmse"] < never["rmse"]
    assert (labnow["rmse"] == never["rmse"]) == (promotion_count == 0)
    assert any(reason in decision.reason for decision in replay.decisions.values())


@pytest.mark.parametrize(
    ("gate", "outcome", "live"), [({}, Outcome.ROLLED_BACK, "v1"), ({"approval": "manual"}, Outcome.KEPT, "v2")]
)
def test_a_cycle_rolls_back_and_moves_only_the_gate_cutoff(candidate, plant, sensor_settings, gate, outcome, live):
    dataset, bad = read_dataset(plant.process, plant.lab, sensor_settings.prepare), copy.deepcopy(candidate)
    reverse_gains(bad.model)
    good, bad = (create_bundle(each, dataset, settings=sensor_settings) for each in (candidate, bad))
    first = Cutoffs.create_uniform(dataset.results.time[208])
    store = MemoryStore(lambda *_: good, first, good, PolicyState(live="v2", previous="v1"))
    store.versions["v2"] = bad
    decision = RetrainingCycle(store, GateSettings(**gate), dataset, "new", lambda *_: None).run_steps()
    assert (decision.outcome, store.state.live, decision.needs_approval) == (outcome, live, bool(gate))
    assert (store.cutoffs.select, store.cutoffs.train) == (first.select, dataset.results.time[-61])


def test_shuffled_results_are_not_promoted_once_good_ones_follow(sensor_settings):
    simulation = simulate_mixer(400, seed=4)
    shuffled = np.random.default_rng(0).permutation(simulation.lab.loc[200:247, "quality"])
    simulation.lab.loc[200:247, "quality"] = shuffled
    dataset = read_dataset(simulation.process, simulation.lab, sensor_settings.prepare)
    decisions = list(replay_in_memory(create_trainer(sensor_settings), dataset, 2 * 86400).decisions.values())
    assert {decision.outcome for decision in decisions} == {Outcome.KEPT}
    assert "mend or exclude" in decisions[-1].reason
