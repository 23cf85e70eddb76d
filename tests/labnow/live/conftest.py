import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from flows.workspace.paths import Workspace
from helpers import find_unused_port, wait_until

# The API as `up` serves it, without Prefect beside it.
SERVE = """
import sys, threading, uvicorn
from pathlib import Path
from flows.workspace.paths import Workspace
from labnow.live.api import create_app
from labnow.live.service import SensorService
site = SensorService(Workspace(Path.cwd()))
site.start_threads(threading.Event())
uvicorn.run(create_app(site, site.workspace.password), port=int(sys.argv[1]), log_level="warning")
"""


@pytest.fixture
def serve_api(site):
    @contextmanager
    def start(port=None):
        """Ends with a kill, so nothing may depend on a clean shutdown."""
        port, headers = port or find_unused_port(), {"Authorization": f"Bearer {Workspace(site.root).password}"}
        with subprocess.Popen([sys.executable, "-c", SERVE, str(port)], cwd=site.root) as process:
            try:
                with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as client:
                    wait_until(lambda: client.get("/health").is_success)
                    client.process = process
                    yield client
            finally:
                process.kill()

    return start
