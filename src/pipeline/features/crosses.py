"""Feature construction as in the granulation paper: cross the tags whose SHAP interaction is largest."""

from itertools import combinations

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.features.inputs import View
from pipeline.learners.trees import LightGBM

# The number of bins and the three crosses of a pair are the granulation paper's.
BINS = 5
POWERS = ((1, 1), (2, 1), (1, 2))
MAX_STEP_RATE = 0.05  # heuristic: a tag that changes in a smaller share of its rows is taken as a set point
Cross = tuple[int, int, int, int]  # two tags' indices among the inputs, and their powers


def compute_interactions(x: Array, y: Array, model: LightGBM, max_rows: int) -> tuple[Array, Array]:
    """Return SHAP interaction values (axes: row, tag, tag) for up to `max_rows` evenly spaced rows, and their indices.

    Source: Lundberg, Erion and Lee (2018), "Consistent individualized feature attribution for tree ensembles".
    """
    import shap

    indices = np.unique(np.linspace(0, len(x) - 1, max_rows).astype(int))
    return shap.TreeExplainer(model.fit_native(x, y)).shap_interaction_values(x[indices]), indices


def select_top_pairs(values: Array, count: int = 3) -> list[tuple[int, int]]:
    strength = np.abs(values).mean(axis=0)
    return sorted(combinations(range(len(strength)), 2), key=lambda pair: -strength[pair])[:count]


def list_crosses(pair: tuple[int, int]) -> list[Cross]:
    return [(*pair, *powers) for powers in POWERS]


def find_stepped_tags(values: Array) -> Array:
    """Return a mask of the columns that change in steps, like set points, and not continuously, like measurements."""
    readings = [column[np.isfinite(column)] for column in values.T]
    return np.array([len(np.unique(x)) <= BINS or np.mean(np.diff(x) != 0) < MAX_STEP_RATE for x in readings])


class Crosses(View):
    """The tags, then their crosses. In a cross, a continuous tag is replaced by its bin number, from 1 to 5.

    Parameters:
        tags: The columns of the cleaned rows.
        inputs: The tags to use.
        x: Their training values, whose range is divided into equal bins.
        is_stepped: A mask of the inputs that are not binned.
    """

    def __init__(self, tags: list[str], inputs: list[str], x: Array, is_stepped: Array, crosses: list[Cross]) -> None:
        self.columns = np.array([tags.index(tag) for tag in inputs])
        self.low, self.width = x.min(axis=0).astype(float), np.maximum(np.ptp(x, axis=0) / BINS, 1e-12).astype(float)
        self.is_stepped, self.crosses = is_stepped, np.array(crosses, int).reshape(-1, 4)
        factors = [tag if stepped else f"bin({tag})" for tag, stepped in zip(inputs, is_stepped, strict=True)]
        self.names = inputs + [f"{factors[a]}{'²' * (m - 1)} × {factors[b]}{'²' * (n - 1)}" for a, b, m, n in crosses]

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        return self.append_crosses(clean.values[np.ix_(indices, self.columns)].astype(np.float32))

    def append_crosses(self, x: Array) -> Array:
        factors = np.where(self.is_stepped, x, np.clip((x - self.low) // self.width, 0, BINS - 1) + 1)
        a, b, m, n = self.crosses.T
        return np.hstack([x, factors[:, a] ** m * factors[:, b] ** n]).astype(np.float32)
