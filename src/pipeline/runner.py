"""How the steps of a stage are run. The flows substitute a runner that makes each step a Prefect task."""

import gc
import importlib.util
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from pipeline.errors import InputError
from pipeline.threads import count_cores

EXTRAS = {"tensorflow": "granulation", "shap": "granulation", "torch": "pellets", "optuna": "pellets"}
WORKER_VARIABLES = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
_EXECUTOR_LOCK = threading.Lock()
_EXECUTORS: dict[str, Any] = {}  # by library; at most one
_PERMANENT_CONTEXTS = ExitStack()


class Runner:
    """Runs steps in this process, and independent jobs on all cores."""

    def run_step[T](self, name: str, function: Callable[[], T]) -> T:
        return function()

    def run_parallel[T](self, jobs: Mapping[str, Callable[[], T]]) -> dict[str, T]:
        """Run `jobs` by name. They may be sent to another machine, so they must be picklable and pure."""
        with limit_library_threads(), ThreadPoolExecutor(count_cores()) as pool:
            return dict(zip(jobs, pool.map(lambda job: job(), jobs.values()), strict=True))

    def has_gpu(self) -> bool:
        import torch

        return bool(torch.cuda.is_available())

    def run_near_gpu[T](self, name: str, function: Callable[[Runner, Path], T], scratch_directory: Path) -> T:
        """Call `function` on the machine with the GPU, with a runner and a scratch directory of that machine."""
        return function(self, scratch_directory)

    def log_progress(self, message: str) -> None:
        """Show `message` to the user who is waiting."""


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Keep BLAS and OpenMP to one thread, since parallel jobs already share the cores."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)

    interval, show_warning = sys.getswitchinterval(), warnings.showwarning

    def show_unless_raced(message: Any, *location: Any) -> None:
        # scikit-learn empties the warning filters around each tree, then warns if another thread finds them empty.
        if "sklearn.utils.parallel.delayed" not in str(message):
            show_warning(message, *location)

    # Jobs alternate short array calls with Python; at the default interval each call waits 5 ms for the GIL.
    sys.setswitchinterval(1e-4)
    try:
        with threadpool_limits(1), warnings.catch_warnings():  # which also restores the filters
            warnings.showwarning = show_unless_raced  # type: ignore[assignment]
            yield
    finally:
        sys.setswitchinterval(interval)


def limit_library_threads_permanently() -> None:
    _PERMANENT_CONTEXTS.enter_context(limit_library_threads())


def require_libraries(*libraries: str) -> None:
    for library in libraries:
        if importlib.util.find_spec(library) is None:
            extra = EXTRAS[library]
            raise InputError(
                f"This needs {library}. Install labnow again with its `{extra}` extra: pip install '.[{extra}]' "
                f"in its directory, or the same with its wheel in place of the dot."
            )


def run_in_subprocess[T](library: str, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a process that loads `library` alone: TensorFlow and a CUDA torch can crash together."""
    from loky import BrokenProcessPool, ProcessPoolExecutor

    require_libraries(library)
    with _EXECUTOR_LOCK:  # loky's own reusable executor is one for each thread, and each would import `library` again.
        if library not in _EXECUTORS:
            while _EXECUTORS:
                _EXECUTORS.popitem()[1].shutdown()
            _EXECUTORS[library] = ProcessPoolExecutor(
                count_cores(), initializer=_initialize_worker, env=WORKER_VARIABLES
            )
        executor = _EXECUTORS[library]
        try:
            future = executor.submit(function, *arguments)
        except BrokenProcessPool:  # One of its processes has died since the last call.
            del _EXECUTORS[library]
            future = None
    return future.result() if future else run_in_subprocess(library, function, *arguments)


def _initialize_worker() -> None:
    import psutil

    def exit_with_parent(parent: psutil.Process) -> None:
        parent.wait()
        os._exit(1)

    gc.set_threshold(100_000)  # Importing the library creates millions of long-lived objects.
    limit_library_threads_permanently()
    threading.Thread(target=exit_with_parent, args=[psutil.Process(os.getppid())], daemon=True).start()
