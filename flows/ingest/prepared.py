"""What the `prepare` stage last read and left."""

import hashlib
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from flows.adapters.files import open_atomically
from flows.workspace.paths import Workspace
from pipeline.data.blocks import BlockWriter, StoredDataset
from pipeline.data.dataset import Dataset, LazyRows, ProcessRows, should_load_lazily
from pipeline.data.memo import Memo
from pipeline.serialization import deserialize, serialize_to_file


class PrepareRecord(BaseModel):
    sequence: int = 0  # of the archive's last delivery
    files: dict[str, str] = {}  # the digest of each delivery that was used
    notes: list[str] = []
    warnings: dict[str, str] = {}  # by "event: condition"


def read_prepare_record(workspace: Workspace, sensor: str) -> PrepareRecord:
    file = workspace.get_work_directory(sensor) / "prepare" / "record.json"
    return PrepareRecord.model_validate_json(file.read_bytes() if file.exists() else "{}")


def hash_prepared_inputs(workspace: Workspace, sensor: str) -> str:
    return hashlib.sha256(str(read_prepare_record(workspace, sensor).files).encode()).hexdigest()[:16]


def load_prepared_dataset(workspace: Workspace, sensor: str, name: str = "plant") -> Dataset:
    """The dataset as `prepare` left it, or one of its slices. The readings of a large one stay on disk."""
    directory = workspace.get_work_directory(sensor) / "prepare"
    stored = deserialize(directory / f"{name}.npz", StoredDataset)
    rows, matrix = stored.dataset.rows, stored.blocks.open_matrix(directory / "blocks")
    if not should_load_lazily(matrix):
        return replace(stored.dataset, rows=replace(rows, values=np.ascontiguousarray(matrix)))
    return replace(stored.dataset, rows=LazyRows(rows.time, matrix, rows.batch, rows.tags, rows.grade))


def save_prepared_datasets(workspace: Workspace, sensor: str, datasets: dict[str, Dataset], memo: Memo) -> None:
    """Write each of `datasets` under its name. They share their blocks, and all other blocks are deleted."""
    directory = workspace.get_work_directory(sensor) / "prepare"
    writer, used_names = BlockWriter(directory / "blocks", open_atomically, memo), set()
    for name, dataset in datasets.items():
        rows, blocks = dataset.rows, writer.write_matrix(dataset.rows.matrix)
        empty_rows = ProcessRows(rows.time, np.empty((len(rows), 0)), rows.batch, rows.tags, rows.grade)
        with open_atomically(directory / f"{name}.npz") as file:
            serialize_to_file(file, StoredDataset(replace(dataset, rows=empty_rows), blocks))
        used_names.update(blocks.names)
    for path in list(writer.directory.iterdir()):
        if path.name not in used_names:
            path.unlink()
