"""The base class of all learners, and feature scaling."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from pipeline.arrays import Array
from pipeline.serialization import Serializable


@dataclass_transform(kw_only_default=True, eq_default=False)
class _Parameterized:
    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)


class Learner(_Parameterized, Serializable):
    """A regressor with scikit-learn's estimator contract, which predicts without importing scikit-learn.

    A subclass declares its parameters as annotated fields, so an unknown one is a `TypeError`. `fit` may use any
    library and one thread, and stores arrays in attributes that end in an underscore.

    Parameters:
        random_state: The seed of every random choice in `fit`.

    Example:
        >>> from pipeline.learners.linear import PartialLeastSquares
        >>> PartialLeastSquares().set_params(n_components=3).get_params()
        {'random_state': 0, 'signs': None, 'n_components': 3}
    """

    random_state: int = 0
    sign_parameter: ClassVar[str | None] = None  # the parameter that takes 1, -1 or 0 for each column, if any

    @property
    def can_constrain(self) -> bool:
        return self.sign_parameter is not None

    def constrain_copy(self, signs: Array) -> Self:
        """Return a copy whose predictions never fall with a column whose sign is 1, nor rise with one of -1."""
        if self.sign_parameter is None:
            raise TypeError(f"{type(self).__name__} takes no sign constraints.")
        return replace(self, **{self.sign_parameter: signs.tolist()})

    def fit(self, x: Array, y: Array) -> Self:
        raise NotImplementedError

    def predict(self, x: Array) -> Array:
        raise NotImplementedError

    def score(self, x: Array, y: Array) -> float:
        """Return R², which is what scikit-learn's model selection maximises by default."""
        from sklearn.metrics import r2_score

        return float(r2_score(y, self.predict(x)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With `deep`, those of a nested learner are included as `owner__name`."""
        parameters = {field.name: getattr(self, field.name) for field in fields(self)}
        for owner, value in list(parameters.items()):
            if deep and isinstance(value, Learner):
                parameters |= {f"{owner}__{name}": nested for name, nested in value.get_params().items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        if unknown := sorted(parameters.keys() - self.get_params()):
            raise ValueError(f"{type(self).__name__} has no parameter {unknown}; it has {list(self.get_params())}.")
        for path in sorted(parameters):  # A nested learner is replaced before its own parameters are set.
            *owners, name = path.split("__")
            setattr(reduce(getattr, owners, self), name, parameters[path])
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())


class Scaler(Serializable):
    """Scales columns to zero mean and unit variance or, with `min_max`, from 0 to 1 as in the granulation paper."""

    def __init__(self, x: Array, min_max: bool = False) -> None:
        x = x.astype(float)
        self.shift = x.min(axis=0) if min_max else x.mean(axis=0)
        spread = np.ptp(x, axis=0) if min_max else x.std(axis=0)
        # A column that is constant in training is scaled to zero, since nothing is known about its effect.
        self.factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6 * np.abs(self.shift) + 1e-30)

    def __call__(self, x: Array) -> Array:
        return (x - self.shift) * self.factor
