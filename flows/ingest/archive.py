"""The deliveries that a run has taken in. Files are only ever added, so DVC may read them at any time.

`000007/export.csv` is the seventh delivery, and `000007.json` the manifest of those that were archived with it.
"""

import hashlib
import io
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML

from flows.adapters.console import log_progress
from flows.adapters.dvc import get_cache_directory, get_cache_file
from flows.adapters.files import open_atomically, write_atomically
from flows.adapters.git_objects import read_committed_file
from flows.ingest.deliveries import Delivery, Kind, iterate_blocks
from flows.workspace.paths import Workspace
from pipeline.errors import InputError, require_known_format

FORMAT = 2  # adds values of `Delivery.source` and `Delivery.action` to format 1, which is read as it is


class SqlWatermark(BaseModel):
    """A table's `columns` have been pulled from its first row up to `newest`, in microseconds since 1970."""

    table: str
    columns: list[str]
    newest: int


class ArchiveManifest(BaseModel):
    format: int
    journal_ids: tuple[int, int] = (0, 0)  # of the first and the last journal entry that it holds
    watermarks: dict[Kind, SqlWatermark] = {}
    deliveries: list[Delivery]


class Archive:
    def __init__(self, workspace: Workspace, data_name: str) -> None:
        self.root, self.directory = workspace.root, workspace.get_archive_directory(data_name)
        self.pointer_file = workspace.get_data_pointer_file(data_name)

    def restore_files(self) -> None:
        """Restore committed files from DVC's cache. `dvc exp apply` deletes those that came after its experiment."""
        pointer = self.pointer_file
        outputs = (YAML(typ="safe").load(read_committed_file(self.root, pointer)) or {}).get("outs", [{}])
        if not outputs[0].get("path", "").endswith("/archive"):
            return
        if sum(len(files) for *_, files in self.directory.walk()) >= outputs[0].get("nfiles", 0):
            return
        try:
            cache = get_cache_directory(self.root)
            for entry in json.loads(get_cache_file(cache, outputs[0]["md5"]).read_bytes()):
                if not (file := self.directory / entry["relpath"]).exists():
                    write_blocks(file, iterate_blocks(get_cache_file(cache, entry["md5"])))
        except FileNotFoundError:
            name = f"data/{pointer.stem}"
            raise InputError(
                f"Part of {name}/archive is missing. In a clone, `dvc pull {name}.dvc` fetches it."
            ) from None
        log_progress(f"Restored the missing files of data/{pointer.stem}/archive from DVC's cache.")

    def list_manifest_files(self) -> list[Path]:
        return sorted(self.directory.glob("[0-9]*.json"), key=lambda file: int(file.stem))

    def list_manifests(self) -> list[ArchiveManifest]:
        return [_read_manifest(file, file.stat().st_mtime_ns) for file in self.list_manifest_files()]

    def list_deliveries(self) -> list[Delivery]:
        return [delivery for manifest in self.list_manifests() for delivery in manifest.deliveries]

    def get_last_sequence(self) -> int:
        return max((int(file.stem) for file in self.list_manifest_files()), default=0)

    def get_watermarks(self) -> dict[Kind, SqlWatermark]:
        return {kind: mark for manifest in self.list_manifests() for kind, mark in manifest.watermarks.items()}

    def add_manifest(self, manifest: ArchiveManifest) -> None:
        """Number and store the deliveries. They count once the manifest is written, so a repeat is harmless."""
        numbered = []
        for sequence, pending in enumerate(manifest.deliveries, self.get_last_sequence() + 1):
            numbered.append(delivery := pending.model_copy(update={"sequence": sequence}))
            if isinstance(delivery.content, Path):
                write_blocks(_get_content_file(self.directory, delivery), iterate_blocks(delivery.content))
            elif delivery.content is not None:
                delivery.content.to_parquet(buffer := io.BytesIO(), index=False, compression="zstd")
                delivery.digest = hashlib.sha256(buffer.getbuffer()).hexdigest()
                write_blocks(_get_content_file(self.directory, delivery), [buffer.getvalue()])
        text = manifest.model_copy(update={"deliveries": numbered}).model_dump_json(exclude_defaults=True)
        write_atomically(self.directory / f"{numbered[-1].sequence:06}.json", text + "\n")


def write_blocks(file: Path, blocks: Iterable[bytes]) -> None:
    with open_atomically(file) as stream:
        stream.writelines(blocks)


def _get_content_file(directory: Path, delivery: Delivery) -> Path:
    name = PurePosixPath(delivery.name).name or f"{delivery.source}-{delivery.kind}.parquet"
    return directory / f"{delivery.sequence:06}" / name


@lru_cache(2**14)
def _read_manifest(file: Path, modified: int) -> ArchiveManifest:
    try:
        manifest = ArchiveManifest.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{file} is damaged, or from a newer labnow. Delete a damaged one, and it is restored."
        ) from error
    require_known_format(file, manifest.format, FORMAT)
    for delivery in manifest.deliveries:
        if delivery.action in ("add", "append"):
            delivery.content = _get_content_file(file.parent, delivery)
    return manifest
