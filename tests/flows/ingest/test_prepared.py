"""The `prepare` stage on a plant whose readings stay on disk."""

import shutil
from unittest import mock

import pytest

from flows.ingest.prepared import load_prepared_dataset
from flows.ingest.record import Record
from flows.stages import Stages
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from helpers import read_stored_dataset
from pipeline.data import blocks, dataset, expectations, validation
from pipeline.errors import InputError
from pipeline.runner import Runner
from pipeline.serialization import serialize

BLOCK_ROWS = 100


class SilentRunner(Runner):
    def publish_artifact(self, key, content):
        pass


@pytest.fixture
def workspace(site, monkeypatch):
    monkeypatch.setattr(dataset, "MAX_LOADED_CELLS", 0)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", BLOCK_ROWS)
    monkeypatch.setattr(validation, "CHUNK_ROWS", BLOCK_ROWS)
    shutil.rmtree((workspace := Workspace(site.root)).get_scratch_directory("quality"))
    return workspace


def run_prepare(workspace):
    """Return the content of each output."""
    Record(workspace, "quality").archive_pending()
    (stages := Stages(workspace, "quality", load_params(workspace).sensors["quality"])).run_prepare(SilentRunner())
    return {path.name: path.read_bytes() for path in (stages.directory / "prepare").rglob("*.*")}


def test_outputs_are_the_same_with_warm_damaged_and_no_caches(site, workspace, plant):
    first = run_prepare(workspace)
    site.write_file("process/later.csv", plant.process[1190:1350].assign(flow=lambda rows: rows["flow"] + 1))
    run_prepare(workspace)
    site.write_file("process/later.csv", plant.process[1350:1400], "a")
    warm = run_prepare(workspace)
    assert warm["for-select.npz"] == first["for-select.npz"]
    assert warm["plant.npz"] != first["plant.npz"]
    stored = load_prepared_dataset(workspace, "quality")
    assert isinstance(stored.rows, dataset.LazyRows)
    assert serialize(stored) == serialize(read_stored_dataset(site.root))

    missing, altered, *_ = site.root.glob("work/quality/prepare/blocks/*")
    missing.unlink()
    altered.write_bytes(bytes(altered.stat().st_size))
    next(workspace.get_scratch_directory("quality").glob("parsed/*.f8")).unlink()
    assert run_prepare(workspace) == warm

    for directory in (workspace.get_scratch_directory("quality"), site.root / "work"):
        shutil.rmtree(directory)
    assert run_prepare(workspace) == warm


def test_only_new_rows_are_read_and_validated(site, workspace, plant):
    run_prepare(workspace)
    site.write_file("process/later.csv", plant.process[1200:1260])
    iterate_columns = blocks.BlockFile.iterate_columns
    with (
        mock.patch.object(blocks.BlockFile, "iterate_columns", autospec=True, side_effect=iterate_columns) as read,
        mock.patch.object(expectations, "_find_failures", wraps=expectations._find_failures) as validate,
    ):
        run_prepare(workspace)
    assert {call.args[0].row_count for call in read.call_args_list} == {60}
    assert [len(call.args[1]) for call in validate.call_args_list] == [60]


def test_a_tag_that_loses_over_half_of_its_readings_fails_with_warm_caches(site, workspace, plant):
    run_prepare(workspace)
    site.write_file("process/later.csv", plant.process[1200:2400].assign(flow=None))
    run_prepare(workspace)
    site.write_file("process/last.csv", plant.process[2400:2402].assign(flow=None))
    with pytest.raises(InputError, match="'flow' has no reading in 50% of the rows"):
        run_prepare(workspace)
