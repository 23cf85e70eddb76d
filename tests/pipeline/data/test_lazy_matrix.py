"""A lazy matrix, in memory or in block files, behaves as the array that it stands for."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from flows.adapters.files import open_atomically
from pipeline.data import blocks, dataset
from pipeline.data.dataset import Dataset, LabResults, LazyRows, ProcessRows
from pipeline.data.lazy_matrix import LazyMatrix
from pipeline.errors import InputError
from pipeline.recipes.base import fit_cleaner
from pipeline.serialization import serialize


def store_values(directory, values):
    return blocks.BlockWriter(directory, open_atomically).write_matrix(LazyMatrix.from_array(values))


@pytest.mark.parametrize("seed", range(20))
def test_selections_of_an_overlay_equal_those_of_an_array(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 7)
    rng = np.random.default_rng(seed)
    expected, later = rng.normal(size=(50, 4)), np.where(rng.random((20, 2)) < 0.3, np.nan, rng.normal(size=(20, 2)))
    rows, columns = np.sort(rng.choice(50, 20, replace=False)), np.array([3, 1])
    tiles = store_values(tmp_path, expected).open_matrix(tmp_path).tiles
    matrix = LazyMatrix((50, 4), tiles + LazyMatrix.from_array(later).move_tiles(rows, columns, is_overlay=True))
    expected[np.ix_(rows, columns)] = np.where(np.isnan(later), expected[np.ix_(rows, columns)], later)
    selections = [slice(3, -2), slice(None, None, 2), "mask", "indices"]
    for index in rng.permutation(len(selections)):
        selection = selections[index]
        if selection == "mask":
            selection = rng.random(len(expected)) < 0.8
        elif selection == "indices":
            selection = rng.integers(-len(expected), len(expected), 40)
        order = rng.permutation(4).tolist()
        matrix, expected = matrix[selection].select_columns(order), expected[selection][:, order]
        np.testing.assert_array_equal(np.asarray(matrix), expected)
    assert np.asarray(matrix[5:5]).shape == (0, 4)


def test_a_truncated_block_is_named(tmp_path):
    index = store_values(tmp_path, np.ones((10, 2)))
    (tmp_path / index.names[0]).write_bytes(bytes(100))
    with pytest.raises(InputError, match=f"{index.names[0]} is truncated"):
        np.asarray(index.open_matrix(tmp_path))


def test_a_cleaner_is_fitted_on_stored_rows_as_in_memory_with_a_fraction_of_their_size(tmp_path, monkeypatch):
    values, time = np.random.default_rng(0).normal(100, 5, (20_000, 100)), 60.0 * np.arange(20_000)
    values[5000:7000], values[9000:9100, 3] = 0, np.nan
    tags, sampled = [f"tag {index}" for index in range(100)], time[7000::200]
    results = LabResults(sampled, sampled, sampled, np.full(len(sampled), ""))
    loaded = Dataset(ProcessRows(time, values, np.full(len(time), ""), tags), results, tags, True, None)
    loaded.computed_tags = {"ratio": "`tag 1` / `tag 3`"}
    rows = LazyRows(time, store_values(tmp_path, values).open_matrix(tmp_path), loaded.rows.batch, tags)
    monkeypatch.setattr(dataset, "CHUNK_ROWS", len(time))
    expected = fit_cleaner(loaded, tags)  # first, so that compiling the kernels is not traced
    monkeypatch.setattr(dataset, "CHUNK_ROWS", 250)
    tracemalloc.start()
    try:
        cleaner = fit_cleaner(replace(loaded, rows=rows), tags)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < values.nbytes / 2
    assert serialize(cleaner) == serialize(expected)
    assert serialize(rows) == serialize(loaded.rows)
