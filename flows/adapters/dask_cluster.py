"""Run jobs on a Dask cluster.

Their Prefect tasks stay in this process and wait. prefect-dask's task runner would have the workers report to the
Prefect server themselves, but that listens on this machine alone, and its password lets one run code here.
"""

import multiprocessing
import pickle
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Self

from distributed import KilledWorker, get_worker
from platformdirs import user_cache_path
from prefect_dask.client import PrefectDaskClient

from flows.adapters import installation
from pipeline.errors import InputError, ServiceError
from pipeline.runner import Runner, limit_library_threads_permanently

GPU = "GPU"  # as in `dask worker --resources GPU=1`
ADVICE = "Start it, or set `cluster: null` in params.yaml to work on this machine."


class DaskCluster:
    def __init__(self, address: str, timeout: float = 10) -> None:
        # A job carries its arrays, since the workers share no directory with the flow.
        warnings.filterwarnings("ignore", "Sending large graph")
        self.address, self.versions = address, installation.list_versions()
        try:
            self.client = PrefectDaskClient(address, set_as_default=False, timeout=timeout)
        except (OSError, TypeError) as error:
            raise ServiceError(f"The Dask scheduler at {address} cannot be reached ({error}). {ADVICE}") from error
        try:
            self.client.wait_for_workers(1, timeout)
        except TimeoutError as error:
            self.client.close()
            raise ServiceError(f"The Dask cluster at {address} has no worker. {ADVICE}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    @property
    def slot_count(self) -> int:
        """How many jobs to have under way: one for each thread, and for each worker one in transit."""
        return sum(threads + 1 for threads in self.client.nthreads().values())

    @cached_property
    def has_gpu(self) -> bool:
        """Asked once, since the grid is chosen by it before the job is placed by it."""
        return any(worker["resources"].get(GPU) for worker in self.client.scheduler_info(-1)["workers"].values())

    def run_job[T](self, name: str, job: Callable[[], T], **submit_options: Any) -> T:
        """Dask gives the jobs of a worker that dies to another."""
        key = f"{name}-{uuid.uuid4().hex}"
        try:
            return self.client.submit(
                _execute_job, pickle.dumps(job), self.versions, key=key, **submit_options
            ).result()
        except KilledWorker as error:
            raise ServiceError(f"Several Dask workers died on the job {name!r}. Give them more memory.") from error
        except (OSError, CancelledError) as error:
            raise ServiceError(f"The Dask cluster at {self.address} failed on {name!r} ({error}). {ADVICE}") from error

    def run_on_gpu[T](self, name: str, job: Callable[[Runner, Path], T], log_progress: Callable[[str], None]) -> T:
        topic = f"labnow-{uuid.uuid4().hex}"
        self.client.subscribe_topic(topic, lambda event: log_progress(event[1]))
        return self.run_job(name, partial(_run_with_worker_runner, job, topic), resources={GPU: 1})


def _execute_job(job: bytes, versions: dict[str, str]) -> Any:
    for name, version in _initialize_worker().items():
        # What follows a plus sign only names the build, such as one for CUDA.
        if versions.get(name, version).split("+")[0] != version.split("+")[0]:
            difference = "other labnow code" if name == "source" else f"{name} {version}"
            raise ServiceError(
                f"The Dask worker {get_worker().address} has {difference}, which differs from installed.txt. "
                "Install the same versions there, and restart it."
            )
    try:
        return pickle.loads(job)()
    except (InputError, ModuleNotFoundError) as error:
        raise ServiceError(f"On the Dask worker {get_worker().address}: {error}") from error


@cache
def _initialize_worker() -> dict[str, str]:
    limit_library_threads_permanently()
    # A daemon may have no children, lest they outlive it. Those that train networks end with their parent.
    multiprocessing.current_process().daemon = False
    return installation.list_versions()


def _run_with_worker_runner[T](job: Callable[[Runner, Path], T], topic: str) -> T:
    """Dask empties a worker's own directory when it restarts, and a checkpoint must outlast that."""
    return job(_WorkerRunner(topic), user_cache_path("labnow") / "checkpoints" / _initialize_worker()["source"])


class _WorkerRunner(Runner):
    def __init__(self, topic: str) -> None:
        self.topic, self.worker = topic, get_worker()
        self.key = self.worker.get_current_task()

    def log_progress(self, message: str) -> None:
        # Dask cannot stop a running job. One whose night has ended stops here, and so keeps its checkpoint.
        if self.worker.state.tasks[self.key].state == "cancelled":
            raise CancelledError
        self.worker.log_event(self.topic, message)
