"""Several views side by side."""

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.features.inputs import View


class JoinedViews(View):
    """Each of `views` labels its columns by tag, and then by kind."""

    def __init__(self, views: list[View]) -> None:
        self.views, self.names = views, [name for view in views for name in view.names]
        self.lookback, self.warmup = max(view.lookback for view in views), max(view.warmup for view in views)

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        return np.hstack([view.transform(clean, indices) for view in self.views])

    def get_column_groups(self) -> list[Array]:
        tags, kinds = zip(*(view.get_column_groups() for view in self.views), strict=True)
        offsets = np.cumsum([0, *(labels.max() + 1 for labels in kinds[:-1])])
        return [
            np.concatenate(tags),
            np.concatenate([each + offset for each, offset in zip(kinds, offsets, strict=True)]),
        ]

    def get_tag_indices(self) -> Array | None:
        indices = [each for view in self.views if (each := view.get_tag_indices()) is not None]
        return np.concatenate(indices) if len(indices) == len(self.views) else None
