import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone, is_regressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.validation import check_is_fitted

from pipeline.learners import linear, neighbors, networks, recurrent, small_network, trees
from pipeline.learners.base import Learner, Scaler
from pipeline.serialization import deserialize, serialize

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(600, 4)) @ RNG.normal(size=(4, 4))).astype(np.float32)
Y = X[:, 0] - 0.5 * X[:, 2] + 0.05 * RNG.normal(size=600)
TREES = [trees.RandomForest(n_estimators=20), trees.ExtraTrees(n_estimators=20), trees.LightGBM()]
LEARNERS = [
    linear.Ridge(),
    linear.PartialLeastSquares(n_components=4),
    neighbors.KNeighbors(n_neighbors=3),
    neighbors.GeneralRegression(std=0.03),
    small_network.SmallNetwork(max_steps=50),
    trees.GradientBoosting(n_estimators=50),
    trees.XGBoost(n_estimators=20),
    *TREES,
]
# Fitting these needs TensorFlow or PyTorch, so the recipes' tests do it.
DEEP_LEARNERS = [
    networks.KerasNetwork(depth=2),
    recurrent.BiGruAttention(epochs=3),
    recurrent.Concatenation(shallow_count=2, network=recurrent.BiGruAttention(), trees=trees.XGBoost(max_depth=2)),
]


def get_class_name(learner):
    return type(learner).__name__


@pytest.mark.parametrize("learner", LEARNERS, ids=get_class_name)
def test_a_learner_fits_and_predicts_the_same_after_serialization(learner):
    prediction = learner.fit(X[:500], Y[:500]).predict(X[500:])
    assert np.std(prediction - Y[500:]) < 0.3 * np.std(Y)
    assert np.array_equal(deserialize(serialize(learner), Learner).predict(X[500:]), prediction)


@pytest.mark.parametrize("learner", TREES, ids=get_class_name)
def test_stored_trees_agree_with_their_library(learner):
    assert np.allclose(learner.fit(X, Y).predict(X), learner.fit_native(X, Y).predict(X), atol=1e-5)


def test_pls_agrees_with_scikit_learn():
    scaled, centred = Scaler(X)(X), Y - Y.mean()
    path = linear.PartialLeastSquares().compute_path(scaled.T @ scaled / 600, scaled.T @ centred / 600)
    assert np.allclose(scaled @ path[:, 1] + Y.mean(), PLSRegression(2).fit(X, Y).predict(X), atol=1e-4)


@pytest.mark.parametrize("learner", LEARNERS + DEEP_LEARNERS, ids=get_class_name)
def test_an_unknown_parameter_is_an_error(learner):
    with pytest.raises(TypeError, match="nonsense"):
        type(learner)(**learner.get_params(deep=False), nonsense=1)
    with pytest.raises(ValueError, match="nonsense"):
        learner.set_params(nonsense=1)


@pytest.mark.parametrize("learner", LEARNERS + DEEP_LEARNERS, ids=get_class_name)
def test_a_clone_has_the_same_parameters_and_is_not_fitted(learner):
    cloned = clone(learner.fit(X, Y) if learner in LEARNERS else learner)
    assert is_regressor(cloned)
    assert repr(cloned.get_params()) == repr(learner.get_params())
    with pytest.raises(NotFittedError):
        check_is_fitted(cloned)


def test_a_nested_parameter_is_set_on_the_clone_alone():
    original = DEEP_LEARNERS[-1]
    cloned = clone(original).set_params(trees__max_depth=5)
    assert (cloned.trees.max_depth, original.get_params()["trees__max_depth"]) == (5, 2)


@pytest.mark.parametrize("learner", LEARNERS, ids=get_class_name)
def test_cross_val_score_gives_r2(learner):
    scores = cross_val_score(learner, X, Y, cv=2, error_score="raise")
    errors = clone(learner).fit(X[300:], Y[300:]).predict(X[:300]) - Y[:300]
    assert scores[0] == pytest.approx(1 - np.mean(errors**2) / np.var(Y[:300]))


@pytest.mark.parametrize(
    ("learner", "name", "worse", "better"),
    [
        (linear.PartialLeastSquares(), "n_components", 1, 4),
        (neighbors.KNeighbors(), "n_neighbors", 200, 3),
        (trees.LightGBM(), "num_iterations", 2, 40),
    ],
)
def test_grid_search_finds_the_better_parameter(learner, name, worse, better):
    search = GridSearchCV(learner, {name: [worse, better]}, cv=2, error_score="raise").fit(X, Y)
    assert search.best_params_ == {name: better}
    assert np.array_equal(search.predict(X), clone(learner).set_params(**{name: better}).fit(X, Y).predict(X))


def test_predicting_does_not_import_scikit_learn(tmp_path):
    for learner in LEARNERS:
        (tmp_path / f"{get_class_name(learner)}.npz").write_bytes(serialize(learner.fit(X, Y)))
    script = """
import pathlib, sys, numpy
from pipeline.learners.base import Learner
from pipeline.serialization import deserialize
files = pathlib.Path(sys.argv[1]).iterdir()
predictions = [deserialize(file, Learner).predict(numpy.zeros((1, 4), "float32")) for file in files]
print(len(predictions), "sklearn" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.split() == [str(len(LEARNERS)), "False"]
