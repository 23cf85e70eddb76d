import numpy as np
import pytest
import treelite

from pipeline.learners import trees
from pipeline.learners.flat_forest import FlatForest


@pytest.mark.parametrize(
    "learner", [trees.XGBoost(n_estimators=5), trees.LightGBM(), trees.RandomForest(n_estimators=3)]
)
def test_it_equals_treelite_also_on_thresholds_and_missing_values(learner):
    rng = np.random.default_rng(0)
    x = rng.integers(5, size=(200, 3)).astype(np.float32)
    model = learner.to_treelite(learner.fit_native(x, x[:, 0] * x[:, 1] + x[:, 2]))
    queries = rng.choice([*np.arange(0, 5, 0.5), np.nan], (300, 3)).astype(np.float32)
    expected = treelite.gtil.predict(model, queries).ravel()
    np.testing.assert_allclose(FlatForest(model).predict(queries), expected, atol=1e-4)
    with pytest.raises(ValueError, match="2 columns"):
        FlatForest(model).predict(queries[:, :2])


def test_float64_inputs_are_rounded_as_xgboost_rounds_them():
    x = np.arange(20).repeat(5)[:, None] / 10  # Half of these are below their float32 thresholds.
    learner = trees.XGBoost(n_estimators=5)
    model = learner.fit_native(x, x[:, 0])
    np.testing.assert_allclose(FlatForest(learner.to_treelite(model)).predict(x), model.predict(x), atol=1e-5)


def test_xgboost_is_summed_exactly_as_treelite_sums_it():
    x, learner = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32), trees.XGBoost(n_estimators=50)
    model = learner.to_treelite(learner.fit_native(x, 7 + x.sum(axis=1)))
    np.testing.assert_array_equal(FlatForest(model).predict(x), treelite.gtil.predict(model, x).ravel())
