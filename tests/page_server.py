"""A served workspace for the browser tests. It runs in this process, so that a restart takes about a second."""

import threading

import httpx
import pandas as pd
import uvicorn
from ruamel.yaml import YAML

from flows.workspace.paths import Workspace
from helpers import find_unused_port, post_table, wait_until
from labnow.live.api import create_app
from labnow.live.service import SensorService


class PageServer:
    def __init__(self, root):
        self.workspace, self.port = Workspace(root), find_unused_port()
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {self.workspace.password}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=60)

    def start(self):
        self.service, self._stop = SensorService(self.workspace), threading.Event()
        app = create_app(self.service, self.workspace.password)
        self._server = uvicorn.Server(uvicorn.Config(app, port=self.port, log_config=None))
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()
        self.service.start_threads(self._stop)
        wait_until(lambda: self._server.started, interval=0.02)

    def stop(self):
        self._stop.set()
        self._server.should_exit = True
        self._thread.join()

    def get_latest(self):
        return self.client.get("/api/sensors/quality/prediction").json()

    def change_settings(self, low=None, high=None, stopped_after=None):
        """Return once the live sensor has them."""
        yaml = YAML(typ="safe")
        params = yaml.load(self.workspace.params_file)
        params["sensors"]["quality"] |= {"limits": {"low": low, "high": high}, "stopped_after": stopped_after}
        yaml.dump(params, draft := self.workspace.root.parent / "params.yaml")
        draft.replace(self.workspace.params_file)

        def has_settings():
            settings = self.service.sensors["quality"].snapshot.settings
            return (settings.limits.low, settings.limits.high, settings.stopped_after) == (low, high, stopped_after)

        wait_until(has_settings, interval=0.05)

    def post_recent_data(self, plant):
        """Post two days of the test plant that end ten minutes ago, with the lab results that are reported by then."""
        rows, results = plant.process[1200:1489].copy(), plant.lab[200:246].copy()
        shift = pd.Timestamp.now().floor("min") - pd.Timedelta("10min") - rows["time"].iloc[-1]
        rows["time"] += shift
        results[["time", "reported"]] += shift
        post_table(self.client, "readings", rows[:1])
        post_table(self.client, "lab", results)
        self.predictions = post_table(self.client, "readings", rows[1:])
        self.rows, self.results = rows, results

    def post_next_row(self, **tags):
        """Post a row one second after the newest one, with its readings but for `tags`."""
        row = self.rows[-1:].assign(time=pd.Timestamp(self.get_latest()["time"]) + pd.Timedelta("1s"), **tags)
        return post_table(self.client, "readings", row)[0]
