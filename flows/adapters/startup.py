"""How a process that imports large libraries starts: quickly, without telemetry, and with a safe import path."""

import atexit
import gc
import importlib

NO_TELEMETRY = {"DO_NOT_TRACK": "1", "DVC_NO_ANALYTICS": "1", "GX_ANALYTICS_ENABLED": "false"}
# Without it, `python -m` and `python -c` import from the current directory, where a user may keep a pipeline.py.
SAFE_PATH = {"PYTHONSAFEPATH": "1"}


def import_modules(names: tuple[str, ...]) -> None:
    for name in names:
        importlib.import_module(name)


def configure_gc() -> None:
    """Imports make millions of objects that live to the end; searching them for cycles costs a second a process."""
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
