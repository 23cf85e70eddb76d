"""How often a model trained on shuffled lab results is promoted: python benchmarks/shuffled.py

Eight daily nights of the simulated mixer are replayed with the `quick` preset, with the first new results shuffled.
The seeds were not used in development.
"""

import numpy as np
from drift import SETTINGS

from pipeline.policy.state import Outcome
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import read_dataset, replay_in_memory
from pipeline.simulate import mixer

TRAINING_RESULTS, SEEDS, SHUFFLED_COUNTS = 200, range(6001, 6021), (0, 12, 24, 48)
QUICK_SETTINGS = SETTINGS.model_copy(update={"preset": "quick"})


def has_promotion(seed: int, shuffled_count: int) -> bool:
    simulation = mixer.simulate_mixer(2 * TRAINING_RESULTS, seed)
    lab, indices = simulation.lab, range(TRAINING_RESULTS, TRAINING_RESULTS + shuffled_count)
    lab.loc[indices, "quality"] = np.random.default_rng(seed).permutation([*lab["quality"][indices]])
    dataset = read_dataset(simulation.process, lab, QUICK_SETTINGS.prepare)
    replay = replay_in_memory(create_trainer(QUICK_SETTINGS), dataset, 86400, lambda message: None)
    return bool(replay.find_nights(Outcome.PROMOTED))


def main() -> None:
    for shuffled_count in SHUFFLED_COUNTS:
        promoted_count = sum(has_promotion(seed, shuffled_count) for seed in SEEDS)
        print(f"{shuffled_count} shuffled: {promoted_count} of {len(SEEDS)} plants had a promotion")


if __name__ == "__main__":
    main()
