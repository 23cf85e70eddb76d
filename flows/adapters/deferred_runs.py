"""Flow runs that take less time than the Prefect server needs to start. It imports their records when it next runs."""

import datetime
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from flows.adapters.files import write_atomically
from flows.adapters.locks import hold_lock, is_locked
from flows.adapters.sensor_runner import Artifact, SensorRunner
from pipeline.errors import LabnowError, describe_error

LOCK_NAME = "deferred run"
MIN_DURATION = datetime.timedelta(milliseconds=1)


def _get_utc_time() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


class RunRecord(BaseModel):
    name: str
    start: datetime.datetime = Field(default_factory=_get_utc_time)
    # Prefect keeps one state per timestamp, so even a crashed run ends after its start.
    end: datetime.datetime = Field(default_factory=lambda fields: fields["start"] + MIN_DURATION)
    state: Literal["COMPLETED", "FAILED", "CRASHED"] = "CRASHED"
    message: str | None = "Its process ended before the run did."

    @contextmanager
    def record_outcome(self) -> Iterator[None]:
        try:
            yield
            self.state, self.message = "COMPLETED", None
        except Exception as error:
            self.state, self.message = "FAILED", describe_error(error)
            raise
        finally:
            self.end = max(_get_utc_time(), self.start + MIN_DURATION)


class FlowRunRecord(RunRecord):
    format: Literal[1] = 1
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    flow: str
    tag: str
    tasks: list[RunRecord] = []
    artifacts: list[Artifact] = []


@dataclass
class DeferredRunner(SensorRunner):
    record: FlowRunRecord

    def run_step[T](self, name: str, function: Callable[[], T]) -> T:
        """It retries once after an unexpected error, as a Prefect task does."""
        self.log_progress(name)
        self.record.tasks.append(task := RunRecord(name=name))
        with task.record_outcome():
            try:
                return function()
            except LabnowError:
                raise
            except Exception:
                return function()

    def store_artifact(self, artifact: Artifact) -> None:
        self.record.artifacts.append(artifact)


@contextmanager
def defer_flow_run(directory: Path, flow: str, name: str, tag: str) -> Iterator[FlowRunRecord]:
    """`directory` is the server's. A run that is killed leaves the record of a crashed one."""
    record = FlowRunRecord(flow=flow, name=name, tag=tag)

    def write_record() -> None:
        with suppress(OSError):  # The run itself reports a full disk.
            write_atomically(directory / "deferred-runs" / f"{record.id}.json", record.model_dump_json())

    with hold_lock(directory, LOCK_NAME):
        write_record()
        try:
            with record.record_outcome():
                yield record
        finally:
            write_record()


def list_record_files(directory: Path) -> list[Path]:
    """Empty while a deferred run is in progress, since its record is not final."""
    files = list((directory / "deferred-runs").glob("*.json"))
    return files if files and not is_locked(directory, LOCK_NAME) else []
