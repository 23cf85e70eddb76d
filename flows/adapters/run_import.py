"""Import the records of deferred flow runs into Prefect's database. This runs in the server's process."""

import asyncio
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import prefect.server.models
from prefect.server.database import provide_database_interface
from prefect.server.schemas import core, states
from sqlalchemy.exc import OperationalError
from starlette.types import ASGIApp, Receive, Scope, Send

from flows.adapters.deferred_runs import FlowRunRecord, RunRecord, list_record_files

models: Any = prefect.server.models  # mypy cannot follow the decorator that injects their database.


class RunImportMiddleware:
    """Imports before each request, so that no client reads a history that lacks a finished run."""

    def __init__(self, app: ASGIApp, directory: Path) -> None:
        self.app, self.directory, self.lock = app, directory, asyncio.Lock()
        self.failed_files: set[Path] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            async with self.lock:
                await self._import_files()
        await self.app(scope, receive, send)

    async def _import_files(self) -> None:
        records = {}
        for file in set(list_record_files(self.directory)) - self.failed_files:
            try:
                records[file] = FlowRunRecord.model_validate_json(file.read_bytes())
            except (OSError, ValueError) as error:
                self._skip_file(file, error)
        for file in sorted(records, key=lambda file: records[file].start):  # The last artifact of a key is its latest.
            try:
                await _import_record(records[file])
                file.unlink()
            except OperationalError:
                return  # The database is busy, and the next request tries again.
            except Exception as error:  # One record must not fail every request.
                self._skip_file(file, error)

    def _skip_file(self, file: Path, error: Exception) -> None:
        # Prefect's logging configuration silences other loggers, and standard error is the server's log.
        print(f"{file} is not imported until the server's next start: {error!r}", file=sys.stderr, flush=True)
        self.failed_files.add(file)


async def _import_record(record: FlowRunRecord) -> None:
    """One transaction, which a second call for the same record skips."""
    # SQLite waits for the write lock only at the start of a transaction, and not once that has read.
    async with provide_database_interface().session_context(begin_transaction=True, with_for_update=True) as session:
        if await models.flow_runs.read_flow_run(session, record.id):
            return
        flow = await models.flows.create_flow(session, core.Flow(name=record.flow))
        flow_run = core.FlowRun(id=record.id, flow_id=flow.id, name=record.name, tags=[record.tag])
        await models.flow_runs.create_flow_run(session, flow_run)
        for state in _iterate_states(record):
            await models.flow_runs.set_flow_run_state(session, record.id, state, force=True)
        for index, task in enumerate(record.tasks):
            task_run = core.TaskRun(flow_run_id=record.id, name=task.name, task_key=task.name, dynamic_key=str(index))
            task_id = (await models.task_runs.create_task_run(session, task_run)).id
            for state in _iterate_states(task):
                await models.task_runs.set_task_run_state(session, task_id, state, force=True)
        for artifact in record.artifacts:
            await models.artifacts.create_artifact(session, core.Artifact(flow_run_id=record.id, **asdict(artifact)))


def _iterate_states(record: RunRecord) -> Iterator[Any]:
    yield states.Running(timestamp=record.start)
    yield states.State(type=states.StateType(record.state), timestamp=record.end, message=record.message)
