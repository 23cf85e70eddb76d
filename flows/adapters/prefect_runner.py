"""Run a function as a Prefect flow, and each of its steps as a named task."""

import logging
import os
import textwrap
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

import httpx
from prefect import Flow, Task, get_client
from prefect.artifacts import create_image_artifact, create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.events.worker import EventsWorker
from prefect.flow_engine import run_flow
from prefect.futures import as_completed
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.states import Running
from prefect.task_runners import ThreadPoolTaskRunner

from flows.adapters.prefect_server import PrefectServer, to_service_error
from flows.adapters.sensor_runner import Artifact, SensorRunner
from flows.adapters.stage_host import PARENT_RUN_VARIABLE
from pipeline.errors import LabnowError
from pipeline.runner import Runner, limit_library_threads
from pipeline.threads import count_cores

if TYPE_CHECKING:
    from flows.adapters.dask_cluster import DaskCluster

PROGRESS_INTERVAL = 3  # seconds
logging.raiseExceptions = False  # Or Prefect prints each log that its server cannot store, over labnow's message.


@dataclass
class PrefectRunner(SensorRunner):
    cluster: DaskCluster | None = None

    def run_step[T](self, name: str, function: Callable[[], T]) -> T:
        self.log_progress(name)
        return _create_task(name, function)()

    def run_parallel[T](self, jobs: Mapping[str, Callable[[], T]]) -> dict[str, T]:
        if self.cluster:
            jobs = {name: partial(self.cluster.run_job, name, job) for name, job in jobs.items()}
        names, last_logged = {_create_task(name, job).submit(): name for name, job in jobs.items()}, time.monotonic()
        for count, future in enumerate(as_completed(list(names)), 1):
            if time.monotonic() - last_logged > PROGRESS_INTERVAL or count == len(jobs):
                self.log_progress(f"{count} of {len(jobs)} done ({names[future]})")
                last_logged = time.monotonic()
        return {name: future.result() for future, name in names.items()}

    def has_gpu(self) -> bool:
        return bool(self.cluster and self.cluster.has_gpu) or super().has_gpu()

    def run_near_gpu[T](self, name: str, function: Callable[[Runner, Path], T], scratch_directory: Path) -> T:
        if self.cluster and self.cluster.has_gpu:
            job = partial(self.cluster.run_on_gpu, name, function, self.log_progress)
            return self.run_step(f"{name} on a GPU worker", job)
        return super().run_near_gpu(name, function, scratch_directory)

    def store_artifact(self, artifact: Artifact) -> None:
        create_artifact = create_image_artifact if artifact.type == "image" else create_markdown_artifact
        create_artifact(artifact.data, artifact.key, artifact.description)


def format_code_block(text: str) -> str:
    """Users' text stays text in Markdown."""
    return textwrap.indent(text, "    ")


def _create_task(name: str, function: Callable[[], Any]) -> Any:
    """`function` is closed over, since Prefect would search large arguments for futures."""

    def call_function() -> Any:
        return function()

    def is_transient(_: Any, __: Any, state: Any) -> bool:
        return not isinstance(state.data, LabnowError)

    options: dict[str, Any] = {"cache_policy": NO_CACHE, "retries": 1, "retry_condition_fn": is_transient}
    return Task(call_function, name.split(",")[0], task_run_name=name, persist_result=False, **options)


def run_as_flow[T](
    server: PrefectServer,
    tag: str,
    name: str,
    sensor: str,
    body: Callable[[PrefectRunner], T],
    scheduler: str | None = None,
) -> T:
    """The caller has a connection to `server` open. With a Dask `scheduler`, parallel jobs run on its workers."""
    server.wait_until_ready()
    results = []  # kept from Prefect, which would search a return value for futures
    with _connect_cluster(scheduler) as cluster:

        def call_body() -> None:
            with limit_library_threads():
                results.append(body(PrefectRunner(sensor, cluster)))

        threads: Any = ThreadPoolTaskRunner(cluster.slot_count if cluster else count_cores())
        flow = Flow(call_body, name, flow_run_name=f"{name} {sensor}", task_runner=threads)
        try:
            run_flow(flow, _create_flow_run(flow, tag))
        except httpx.HTTPError as error:
            raise to_service_error(error) from error
        finally:
            # A server that stops before these have emptied leaves the process hanging.
            APILogWorker.drain_all(timeout=10)
            EventsWorker.drain_all(timeout=10)
            with suppress(OSError):
                (server.directory / "last-event").touch()
    return results[0]


def adopt_stage_runs() -> None:
    """Make the flows of the stages, which run in another process, subflows of the current flow run."""
    os.environ[PARENT_RUN_VARIABLE] = str(flow_run.id)


def _connect_cluster(scheduler: str | None) -> Any:
    if scheduler is None:
        return nullcontext()
    from flows.adapters.dask_cluster import DaskCluster

    return DaskCluster(scheduler)


def _create_flow_run(flow: Any, tag: str) -> Any:
    """A flow in another process is no subflow by itself; it becomes one through a task run in the parent."""
    with get_client(sync_client=True) as client:
        parent_task_id = None
        if parent := os.environ.get(PARENT_RUN_VARIABLE):
            task: Any = Task(flow.fn, flow.name)
            key = f"{flow.flow_run_name} {time.time_ns()}"
            parent_task_id = client.create_task_run(task, UUID(parent), key, state=Running()).id
        return client.create_flow_run(flow, tags=[tag], parent_task_run_id=parent_task_id)
