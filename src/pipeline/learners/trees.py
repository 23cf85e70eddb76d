"""Tree ensembles. Each is fitted by its own library, stored by treelite, and run by `FlatForest`."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from pipeline.arrays import Array
from pipeline.learners.base import Learner
from pipeline.learners.flat_forest import FlatForest


class TreeEnsemble(Learner):
    """Parameters have the library's names and meanings; one that is None keeps the library's default."""

    def _get_native_params(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params().items() if value is not None}

    def fit_native(self, x: Array, y: Array) -> Any:
        """Return the library's own fitted model, and leave this learner unchanged."""
        raise NotImplementedError

    def to_treelite(self, native_model: Any) -> Any:
        import treelite

        return treelite.sklearn.import_model(native_model)

    def fit(self, x: Array, y: Array) -> Self:
        self.trees_ = np.frombuffer(self.to_treelite(self.fit_native(x, y)).serialize_bytes(), np.uint8)
        vars(self).pop("_forest", None)
        return self

    def predict(self, x: Array) -> Array:
        return self._forest.predict(x)

    @cached_property
    def _forest(self) -> FlatForest:
        import treelite

        return FlatForest(treelite.Model.deserialize_bytes(self.trees_.tobytes()))


class RandomForest(TreeEnsemble):
    """scikit-learn's random forest (Breiman, 2001).

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> RandomForest(n_estimators=5).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    n_estimators: int | None = None
    max_depth: int | None = None
    max_features: float | None = None
    max_samples: float | None = None
    min_samples_leaf: int | None = None
    min_samples_split: int | None = None
    monotonic_cst: list[int] | None = None
    sign_parameter = "monotonic_cst"

    def fit_native(self, x: Array, y: Array) -> Any:
        from sklearn.ensemble import RandomForestRegressor

        return RandomForestRegressor(**self._get_native_params()).fit(x, y)


class ExtraTrees(RandomForest):
    """scikit-learn's extremely randomised trees (Geurts, Ernst and Wehenkel, 2006).

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> ExtraTrees(n_estimators=5).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    def fit_native(self, x: Array, y: Array) -> Any:
        from sklearn.ensemble import ExtraTreesRegressor

        return ExtraTreesRegressor(**self._get_native_params()).fit(x, y)


class LightGBM(TreeEnsemble):
    """LightGBM's gradient boosting (Ke and others, 2017), in its deterministic mode.

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> LightGBM(min_data_in_leaf=2).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    num_iterations: int | None = None
    learning_rate: float | None = None
    num_leaves: int | None = None
    max_depth: int | None = None
    min_data_in_leaf: int | None = None
    feature_fraction: float | None = None
    max_bin: int | None = None
    extra_trees: bool | None = None
    monotone_constraints: list[int] | None = None
    sign_parameter = "monotone_constraints"

    def fit_native(self, x: Array, y: Array) -> Any:
        import lightgbm

        defaults = {"verbose": -1, "num_threads": 1, "deterministic": True, "force_col_wise": True}
        return lightgbm.train(defaults | self._get_native_params(), lightgbm.Dataset(x, y))

    def to_treelite(self, native_model: Any) -> Any:
        import treelite

        return treelite.frontend.from_lightgbm(native_model)


class GradientBoosting(TreeEnsemble):
    """scikit-learn's gradient boosting (Friedman, 2001).

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> GradientBoosting(n_estimators=50).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    n_estimators: int | None = None
    learning_rate: float | None = None
    max_depth: int | None = None

    def fit_native(self, x: Array, y: Array) -> Any:
        from sklearn.ensemble import GradientBoostingRegressor

        return GradientBoostingRegressor(**self._get_native_params()).fit(x, y)


class XGBoost(TreeEnsemble):
    """XGBoost's gradient boosting (Chen and Guestrin, 2016).

    Example:
        >>> x = np.linspace(0, 1, 101)[:, None]
        >>> XGBoost(n_estimators=20).fit(x, 2 * x[:, 0]).predict(np.array([[0.4]])).round(1)
        array([0.8])
    """

    n_estimators: int | None = None
    learning_rate: float | None = None
    max_depth: int | None = None
    min_child_weight: float | None = None
    subsample: float | None = None
    colsample_bytree: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None

    def fit_native(self, x: Array, y: Array) -> Any:
        import xgboost

        return xgboost.XGBRegressor(n_jobs=1, **self._get_native_params()).fit(x, y)

    def to_treelite(self, native_model: Any) -> Any:
        import treelite

        return treelite.frontend.from_xgboost(native_model.get_booster())
