"""After a run that was killed or ran out of disk, repair the workspace before the next one starts."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ruamel.yaml import YAMLError

from flows.adapters.console import log_progress
from flows.adapters.dvc import read_dvc_file, share_dvc_host
from flows.adapters.files import write_atomically
from flows.adapters.git import remove_own_locks, run_git
from flows.adapters.locks import hold_lock
from flows.adapters.processes import kill_process_tree, track_commands
from flows.workspace.paths import Workspace
from pipeline.errors import ServiceError

LEFTOVERS = (".dvc/tmp/rwlock",)
TEMPORARY_FILES = (".*.tmp", "work/**/.*.tmp", "models/**/.*.tmp", ".labnow/scratch/*/.*.tmp")


@contextmanager
def lock_workspace(workspace: Workspace, deadline: float = math.inf) -> Iterator[None]:
    """One run at a time. The marker of the last call to git or DVC is left behind only if that call did not succeed."""
    marker_file = workspace.local_directory / "last-call.json"
    with hold_lock(workspace.local_directory, "run", deadline):
        if marker_file.exists():
            with suppress(ValueError, TypeError):
                kill_process_tree(*json.loads(marker_file.read_bytes()))
            _repair_files(workspace.root)
            marker_file.unlink()
        remove_own_locks(workspace.root)
        with hold_lock(workspace.local_directory, "stage", deadline):
            pass  # One may have outlived a killed DVC.
        with track_commands(workspace.root, marker_file), share_dvc_host(workspace.root):
            yield


def _repair_files(root: Path) -> None:
    for file in [file for pattern in LEFTOVERS + TEMPORARY_FILES for file in root.glob(pattern)]:
        file.unlink(missing_ok=True)
    # DVC writes these in place.
    for file in (*root.glob("dvc.lock"), *root.glob("data/*.dvc"), *root.glob("models/*/*.dvc")):
        if not _is_complete(file):
            log_progress(f"Restoring {file.name}, which an interrupted run left unfinished.")
            try:
                write_atomically(file, run_git(root, "show", f"HEAD:./{file.relative_to(root).as_posix()}"))
            except ServiceError:
                file.unlink()


def _is_complete(file: Path) -> bool:
    try:
        content = read_dvc_file(file)
        records = content["stages"].values() if file.name == "dvc.lock" else [content]
        outputs = [output for record in records for output in record["outs"]]
        return file.read_bytes().endswith(b"\n") and all({"path", "md5"} <= set(output) for output in outputs)
    except YAMLError, KeyError, TypeError, AttributeError:
        return False
