"""What tests share."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import pytest

from flows.adapters.processes import build_environment
from flows.ingest.intake import Intake
from flows.ingest.record import read_current_dataset
from flows.workspace.paths import Workspace
from flows.workspace.settings import get_prefect_server, load_params
from pipeline.data.dataset import ProcessRows
from pipeline.features.bed import BedModel
from pipeline.features.inputs import FeaturePipeline
from pipeline.recipes import create_trainer
from pipeline.recipes.base import fit_cleaner
from pipeline.recipes.in_memory import read_dataset, train_in_memory
from pipeline.settings import PrepareSettings, SensorSettings

ROOT = Path(__file__).parents[1]


@dataclass
class TrainedWorkspace:
    root: Path

    def write_file(self, path, table, mode="w"):
        """Write, overwrite or with mode "a" append to a file in an inbox."""
        time.sleep(0.01)  # File times have a resolution of some milliseconds.
        table.to_csv(self.root / "data/quality" / path, index=False, mode=mode, header=mode == "w")

    def deliver(self, plant, start, end, name="later"):
        """Drop the rows of results `start` to `end` into the inboxes."""
        plant.process[6 * start : 6 * end].to_csv(self.root / f"data/quality/process/{name}.csv", index=False)
        plant.lab[start - 2 : end - 2].to_csv(self.root / f"data/quality/lab/{name}.csv", index=False)


def build_settings(process, recipe="auto", preset="quick", blocks=None, **prepare):
    tags = [column for column in process if column not in ("time", "batch")]
    prepare = PrepareSettings(**{"target": "quality", "tags": tags} | prepare)
    return SensorSettings.with_defaults({"recipe": recipe, "preset": preset, "prepare": prepare} | (blocks or {}))


def train_on(process, lab, settings):
    return train_in_memory(create_trainer(settings), read_dataset(process, lab, settings.prepare))


def reverse_gains(model):
    """Spoil an `auto` model, beyond what lab feedback can mend."""
    for (member,) in model.members:
        if member.kalman:
            member.kalman.basis.scaler.factor *= -1
            member.kalman.covariance *= 0


def build_bed_inputs(plant, furnace):
    cleaner = fit_cleaner(plant, plant.input_tags)
    model = BedModel(furnace, cleaner.tags_, 16)
    result = FeaturePipeline(cleaner, {"x": model.inputs}).build_inputs(plant.rows, np.arange(len(plant.rows)))
    return model, result.x["x"].astype(float)


def make_rows(values, step=60.0, batch=None):
    values = np.array(values, float).reshape(len(values), -1)
    batch = np.zeros(len(values), "U1") if batch is None else np.array(batch)
    return ProcessRows(step * np.arange(len(values)), values, batch, [f"tag {at}" for at in range(values.shape[1])])


def run_program(directory, *command, status=0):
    program = shutil.which(str(command[0]), path=build_environment()["PATH"])
    process = subprocess.run(
        [program, *map(str, command[1:])], cwd=directory, env=build_environment(), capture_output=True, text=True
    )
    assert process.returncode == status, process.stdout + process.stderr
    assert "Traceback" not in process.stderr
    return process


def run_labnow_json(directory, *arguments, status=0):
    return json.loads(run_program(directory, "labnow", *arguments, "--json", status=status).stdout)


def replace_in_file(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), "utf-8")


def commit_params(root):
    identity = "-c", "user.name=engineer", "-c", "user.email=engineer@plant.example"
    run_program(root, "git", *identity, "commit", "--message", "Edit the settings", "params.yaml")


def hash_files(directory):
    files = (file for file in directory.rglob("*") if file.is_file())
    return {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def find_unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, timeout=90, interval=0.2):
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
        except httpx.TransportError:
            pass
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(interval)


@contextmanager
def run_in_background(directory, *arguments):
    process = subprocess.Popen([sys.executable, "-P", "-m", "labnow", *map(str, arguments)], cwd=directory)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def open_browser_page():
    from playwright.sync_api import sync_playwright

    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser.new_page(viewport={"width": 1400, "height": 900})
        browser.close()


def run_keras(x, y):
    """For a worker process, which cannot import a test module."""
    from pipeline.learners.keras_training import export_layers, train_network

    model = train_network(x, y, random_state=0, depth=4, epochs=5)
    return export_layers(model), model(x.astype(np.float32)).numpy()[:, 0]


@contextmanager
def serve_webhook():
    """A webhook's far end: its address, and the list of what it has heard."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}/hook", received
        web.shutdown()


def create_prefect_reader(root, port):
    def list_items(kind):
        credentials = ("labnow", Workspace(root).password)
        return httpx.post(f"http://127.0.0.1:{port}/api/{kind}/filter", auth=credentials, timeout=30).json()

    return list_items


@contextmanager
def serve_prefect(root):
    """One server for several commands, which saves each its start."""
    with mock.patch.dict(os.environ), (server := get_prefect_server(Workspace(root))).open_connection():
        server.wait_until_ready()
        yield create_prefect_reader(root, (root / ".labnow/server.port").read_text())


def read_stored_dataset(root, sensor="quality"):
    return read_current_dataset(workspace := Workspace(root), load_params(workspace), sensor)


def archive_as_a_night_does(root, sensor="quality"):
    Intake(workspace := Workspace(root), load_params(workspace), sensor).archive_data()


def create_api_client(root):
    """The API in this process. No thread polls, so a test calls `client.service.refresh_sensors`."""
    from fastapi.testclient import TestClient

    from labnow.live.api import create_app
    from labnow.live.service import SensorService

    service = SensorService(Workspace(root))
    client = TestClient(create_app(service, "password"), headers={"Authorization": "Bearer password"})
    client.service = service
    return client


def post_table(client, kind, table):
    """Process rows or lab results of the test plant."""
    table = table.rename(columns={"quality": "value"})
    items = json.loads(table.to_json(orient="records", date_format="iso"))
    response = client.post(f"/api/sensors/quality/{kind}", json=items)
    assert response.status_code == 200, response.text
    return response.json()
