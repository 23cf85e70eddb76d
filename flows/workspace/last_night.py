"""How the latest night went as a whole. One that fails early makes no decision that would tell."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from flows.adapters.console import format_current_time
from flows.adapters.files import write_atomically
from flows.adapters.locks import has_shared_holders, hold_shared_lock
from flows.workspace.paths import Workspace
from pipeline.errors import describe_error


class NightRecord(BaseModel):
    started: str
    ended: str | None = None
    state: Literal["running", "finished", "failed", "interrupted"] = "running"
    error: str | None = None


class StoredNightRecord(NightRecord):
    format: Literal[1] = 1


@contextmanager
def record_night(workspace: Workspace) -> Iterator[None]:
    record = StoredNightRecord(started=format_current_time())
    with hold_shared_lock(_get_file(workspace).with_suffix(".lock")):
        _write_record(workspace, record)
        try:
            yield
            record.state = "finished"
        except Exception as error:
            record.state, record.error = "failed", describe_error(error)
            raise
        finally:
            record.ended = format_current_time()
            _write_record(workspace, record)


def read_last_night(workspace: Workspace) -> NightRecord | None:
    """None if no night has run on this machine."""
    is_running = has_shared_holders(_get_file(workspace).with_suffix(".lock"))
    with suppress(FileNotFoundError, ValueError):  # The next night writes it again.
        record = StoredNightRecord.model_validate_json(_get_file(workspace).read_bytes())
        record.state = "interrupted" if record.state == "running" and not is_running else record.state
        return record
    return None


def _write_record(workspace: Workspace, record: StoredNightRecord) -> None:
    with suppress(OSError):  # The night itself reports a full disk.
        write_atomically(_get_file(workspace), record.model_dump_json())


def _get_file(workspace: Workspace) -> Path:
    return workspace.local_directory / "last-night.json"
