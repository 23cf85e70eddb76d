"""Keep each archived delivery as it was parsed, so that `prepare` parses only the new ones."""

import hashlib
import pickle
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from flows.adapters.files import open_atomically
from flows.ingest.deliveries import Delivery, Kind
from pipeline.data.blocks import BlockIndex, BlockWriter
from pipeline.data.readers.export import Export


class ParseCache:
    """One file for each delivery, named after a digest of all that its parse depends on.

    The files are pickles, which keep every dtype. They are private to this machine, and are never committed or pushed.
    The readings of process rows are in block files beside them, and are read only when they are needed.

    Parameters:
        context: Identifies the code and the settings. The machine's time zone is added, since it decodes zone names.
    """

    def __init__(self, directory: Path, context: str) -> None:
        self.directory, self.context = directory, (context, time.tzname, time.timezone, time.altzone)
        self._used_files: set[Path] = set()

    def get_file(self, parts: list[Delivery], key: object) -> Path | None:
        """None if a part's content is missing, which the parser reports."""
        with suppress(FileNotFoundError):
            contents = [(part.model_dump_json(), part.content.stat().st_size) for part in parts]
            file = self.directory / f"{hashlib.sha256(repr((self.context, key, contents)).encode()).hexdigest()}.pickle"
            self._used_files.add(file)
            return file
        return None

    def load_export(self, file: Path) -> Export | None:
        """None if `file` or one of its blocks is missing or damaged, for which `pickle` may raise any error."""
        with suppress(Exception), file.open("rb") as stream:
            export, blocks, signatures = pickle.load(stream)
            if blocks is None or blocks.list_signatures(self.directory) == signatures:
                return self._attach_blocks(export, blocks)
        return None

    def save_export(self, file: Path, export: Export, kind: Kind) -> Export:
        """Return `export` as `load_export` will."""
        blocks = None
        if kind == "process":
            blocks = BlockWriter(self.directory, open_atomically).write_matrix(export.matrix)
            columns = export.numbers.columns
            export = replace(export, numbers=pd.DataFrame(np.empty((0, len(columns))), columns=columns))
        with open_atomically(file) as stream:
            signatures = blocks and blocks.list_signatures(self.directory)
            pickle.dump((export, blocks, signatures), stream, pickle.HIGHEST_PROTOCOL)
        return self._attach_blocks(export, blocks)

    def remove_unused_files(self) -> None:
        for file in set(self.directory.glob("*")) - self._used_files:
            file.unlink()

    def _attach_blocks(self, export: Export, blocks: BlockIndex | None) -> Export:
        if blocks is None:
            return export
        self._used_files.update(self.directory / name for name in blocks.names)
        return replace(export, stored=blocks.open_matrix(self.directory))
