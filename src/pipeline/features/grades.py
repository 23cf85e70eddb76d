"""The product's grade as an input."""

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.data.dataset import Dataset
from pipeline.features.inputs import View


class GradeIndicators(View):
    """The columns of `view`, if there is one, and then an indicator for each of `grades`. A new grade has none set."""

    def __init__(self, view: View | None, grades: list[str]) -> None:
        self.view, self.grades = view, grades
        self.names = [*(view.names if view else []), *(f"grade {grade}" for grade in grades)]
        self.lookback, self.warmup = (view.lookback, view.warmup) if view else (0.0, 0.0)

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        grades = np.full(len(indices), "") if clean.grade is None else clean.grade[indices]
        indicators = grades[:, None] == np.array(self.grades, str)
        return np.hstack([self.view.transform(clean, indices), indicators]) if self.view else indicators

    def get_column_groups(self) -> list[Array]:
        groups = self.view.get_column_groups() if self.view else []
        return [np.append(labels, np.full(len(self.grades), labels.max() + 1)) for labels in groups]

    def get_tag_indices(self) -> Array | None:
        indices = self.view.get_tag_indices() if self.view else np.empty(0, int)
        return None if indices is None else np.append(indices, np.full(len(self.grades), -1))


def list_grades(dataset: Dataset) -> list[str]:
    """Return the grades of the rows that lab results describe."""
    if dataset.rows.grade is None:
        return []
    indices = np.searchsorted(dataset.rows.time, dataset.results.time, "right") - 1
    return sorted(set(dataset.rows.grade[indices[indices >= 0]].tolist()) - {""})


def append_grades(view: View, dataset: Dataset) -> View:
    return GradeIndicators(view, grades) if (grades := list_grades(dataset)) else view
