"""One `auto` prediction against its learners' native calls, on the mixer: python benchmarks/one_prediction.py"""

from typing import Any

import numpy as np
from commands import INIT_ARGUMENTS, export_tables, measure_median_seconds, run_labnow
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

import labnow
from flows.ingest.prepared import load_prepared_dataset
from flows.workspace.paths import Workspace
from pipeline.ensemble.member import Member
from pipeline.features.inputs import LAB_VIEW
from pipeline.learners.trees import TreeEnsemble
from pipeline.simulate import mixer

RESULT_COUNT, SEED = 4000, 4003
DAY_ROWS, DAY_RESULTS = 144, 24


def fit_native_model(member: Member, x: np.ndarray, y: np.ndarray) -> Any:
    """Fit the learner of `member` in its own library, or else its closest equivalent in scikit-learn."""
    if isinstance(member.learner, TreeEnsemble):
        return member.learner.fit_native(x, y)
    if "kernel" in member.name or "window" in member.name:
        return GaussianProcessRegressor(Matern(nu=2.5), alpha=0.1, optimizer=None).fit(x, y)
    equivalents = {"network": MLPRegressor(hidden_layer_sizes=(32, 16), tol=1)}
    return equivalents.get(member.name, Ridge()).fit(x, y)


def main() -> None:
    simulation = mixer.simulate_mixer(RESULT_COUNT + DAY_RESULTS, SEED, tags=12)
    day, day_lab = simulation.process[-DAY_ROWS:], simulation.lab[-DAY_RESULTS:]
    with export_tables(simulation.process[: -DAY_ROWS - 6], simulation.lab[: -DAY_RESULTS - 3]) as directory:
        for arguments in (INIT_ARGUMENTS, "train"):
            run_labnow(directory, arguments)
        sensor, dataset = labnow.load(directory), load_prepared_dataset(Workspace(directory), "quality")
    samples = sensor.model.features.build_samples(dataset.rows, dataset.results)
    last_sample = samples[-1:]
    native_models = [
        (fit_native_model(member, samples.x[member.view], samples.value), member.view)
        for (member,) in sensor.model.members
        if member.view != LAB_VIEW
    ]
    native_ms = 1e3 * measure_median_seconds(
        lambda: [model.predict(last_sample.x[view]) for model, view in native_models]
    )
    for case, predict_row in (
        ("from features", lambda: sensor.model.predict(last_sample)),
        ("from a DataFrame", lambda: sensor.predict(simulation.process[-DAY_ROWS - 1 : -DAY_ROWS])),
        ("from a day with its lab results", lambda: sensor.predict(day, day_lab, last=1)),
    ):
        labnow_ms = 1e3 * measure_median_seconds(predict_row)
        print(f"one row {case}: {labnow_ms:.2f} ms against {native_ms:.2f} ms, a ratio of {labnow_ms / native_ms:.2f}")


if __name__ == "__main__":
    main()
