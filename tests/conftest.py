import os
import shutil
from contextlib import ExitStack
from unittest import mock

import pytest
from filelock import FileLock
from hypothesis import settings

from flows.adapters.prefect_server import URL_VARIABLE, PrefectServer
from helpers import TrainedWorkspace, build_settings, run_labnow_json, run_program, train_on
from pipeline.simulate import mixer

os.environ["OMP_NUM_THREADS"] = "1"  # The test processes share the cores.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def plant():
    return mixer.simulate_mixer(500)


@pytest.fixture(scope="session")
def sensor_settings(plant):
    return build_settings(plant.process, reported="reported")


@pytest.fixture(scope="session")
def candidate(plant, sensor_settings):
    """Trained on the first 300 of the plant's 500 results."""
    return train_on(plant.process[:1800], plant.lab[:298], sensor_settings)


@pytest.fixture(scope="session")
def first_training(plant, tmp_path_factory):
    """A workspace that has trained on the plant's first 200 results. All test processes share it."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if base.name.startswith("popen") else base) / "first"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            directory.mkdir()
            plant.process[:1200].to_csv(directory / "first.csv", index=False)
            plant.lab[:198].to_csv(directory / "first-lab.csv", index=False)
            files = "--process first.csv --lab first-lab.csv --target quality --reported reported --preset quick"
            run_program(directory, "labnow", "init", "plant", *files.split())
            (decision,) = run_labnow_json(directory / "plant", "train")
            assert (decision["decision"], decision["version"]) == ("promoted", "v1")
    return directory / "plant"


@pytest.fixture
def site(first_training, tmp_path):
    return TrainedWorkspace(shutil.copytree(first_training, tmp_path / "my plant"))


@pytest.fixture(scope="session")
def shared_prefect_variables(tmp_path_factory):
    server = PrefectServer(directory := tmp_path_factory.mktemp("prefect"))
    with ExitStack() as stack:
        with mock.patch.dict(os.environ):
            stack.enter_context(server.open_connection())
            url, credentials = os.environ["PREFECT_API_URL"], os.environ["PREFECT_API_AUTH_STRING"]
        server.wait_until_ready()
        yield {URL_VARIABLE: url, "PREFECT_API_AUTH_STRING": credentials, "PREFECT_HOME": str(directory / "client")}


@pytest.fixture
def shared_prefect(shared_prefect_variables, monkeypatch):
    """For a test that is not about the workspace's own Prefect server, which takes each command seconds to start."""
    for name, value in shared_prefect_variables.items():
        monkeypatch.setenv(name, value)
