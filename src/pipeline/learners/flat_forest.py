"""Prediction from the trees of a treelite model, without the branches that make its own interpreter slow."""

from typing import Any

import numpy as np
from numba import njit

from pipeline.arrays import Array

LESS_THAN = 2  # treelite's code for that comparison; the only other one in use is "at most"
TILE_ROWS = 64  # that pass through a tree together, so that the processor overlaps their steps
NODE_FIELDS = ("cleft", "cright", "split_index", "threshold", "cmp", "default_left", "leaf_value")


class FlatForest:
    """The nodes of all trees of a regression `model`, which has numerical splits, in one table."""

    def __init__(self, model: Any) -> None:
        header = model.get_header_accessor()
        trees = [model.get_tree_accessor(index) for index in range(model.num_tree)]
        columns = [[tree.get_field(name) for tree in trees] for name in NODE_FIELDS]
        left, right, features, thresholds, comparisons, is_nan_left, leaves = map(np.concatenate, columns)
        sizes = np.array(list(map(len, columns[0])))
        roots, is_leaf = np.cumsum(sizes) - sizes, left < 0
        children = np.column_stack([left, right]) + roots.repeat(sizes)[:, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]  # A row stays at its leaf while others descend.
        self.is_single_precision, thresholds = thresholds.dtype == np.float32, thresholds.astype(float)
        self.feature_count, self.base_score = model.num_feature, float(header.get_field("base_scores")[0])
        self.nodes = (
            roots.astype(np.uint32),
            children.astype(np.uint32).ravel(),
            np.where(is_leaf, 0, features).astype(np.uint32),
            np.where(comparisons == LESS_THAN, np.nextafter(thresholds, -np.inf), thresholds),
            is_nan_left == 0,
            leaves.astype(float) / (len(trees) if header.get_field("average_tree_output")[0] else 1),
        )

    def predict(self, x: Array) -> Array:
        if x.shape[1] != self.feature_count:
            raise ValueError(f"`x` has {x.shape[1]} columns, but the trees were fitted on {self.feature_count}.")
        # XGBoost's thresholds are training values in float32, so `x` must be rounded likewise.
        x = np.ascontiguousarray(x, np.float32 if self.is_single_precision else None)
        sums = np.zeros(len(x), np.float32 if self.is_single_precision else float)  # It also sums in float32.
        _add_leaves(sums, x, *self.nodes)
        return (sums.astype(float) + self.base_score).astype(sums.dtype).astype(float)


@njit(cache=True, nogil=True)
def _add_leaves(
    sums: Array,
    x: Array,
    roots: Array,
    children: Array,
    features: Array,
    thresholds: Array,
    is_nan_right: Array,
    leaves: Array,
) -> None:
    nodes = np.empty(TILE_ROWS, np.uint32)
    for start in range(0, len(x), TILE_ROWS):
        tile = x[start : start + TILE_ROWS]
        for root in roots:
            for row in range(len(tile)):
                nodes[row] = root
            has_moved = True
            while has_moved:
                has_moved = False
                for row in range(len(tile)):
                    node = nodes[row]
                    value = tile[row, features[node]]
                    is_right = is_nan_right[node] if np.isnan(value) else value > thresholds[node]
                    nodes[row] = child = children[np.uint32(2 * node + is_right)]
                    has_moved |= child != node
            for row in range(len(tile)):
                sums[start + row] += leaves[nodes[row]]
