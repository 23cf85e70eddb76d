"""A real Dask scheduler and two workers, each in a folder of its own."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, WorkerPlugin, get_task_stream

from flows.adapters import installation
from flows.adapters.dask_cluster import DaskCluster
from flows.adapters.processes import kill_process_tree
from helpers import build_bed_inputs, find_unused_port, replace_in_file, run_labnow_json, run_program, wait_until
from pipeline.errors import ServiceError
from pipeline.features.pretraining import pretrain_bed_encoder
from pipeline.learners.autoencoder import TrainingConfig
from pipeline.learners.networks import KerasNetwork
from pipeline.recipes.in_memory import read_dataset
from pipeline.simulate import examples, grate

pytestmark = pytest.mark.xdist_group("cluster")


@dataclass
class Dask:
    address: str
    client: Client


def death_in_the_first_fold(lost):
    """Dask decides which worker gets a fold, so whichever starts the first is killed. It notes the job in `lost`."""

    class Death(WorkerPlugin):  # local, so that it is sent whole: workers cannot import this module
        def transition(self, key, start, finish, **_):
            if finish == "executing" and "fold" in key:
                with suppress(FileExistsError):
                    lost.touch(exist_ok=False)
                    lost.write_text(key)
                    psutil.Process().kill()

    return Death()


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    port = find_unused_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as started:

        def start(*arguments):
            directory = tmp_path_factory.mktemp("dask")
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            own = os.environ | {"TMPDIR": directory, "XDG_CACHE_HOME": directory}
            process = started.enter_context(subprocess.Popen(command, cwd=directory, env=own))
            started.callback(kill_process_tree, process.pid, psutil.Process(process.pid).create_time())

        start("scheduler", "--port", str(port))
        start("worker", address, "--nthreads", "1", "--name", "gpu", "--resources", "GPU=1")
        start("worker", address, "--nthreads", "1", "--name", "plain")
        client = started.enter_context(Client(address, set_as_default=False, timeout=60))
        client.wait_for_workers(2, 60)
        yield Dask(address, client)


@pytest.mark.usefixtures("shared_prefect", "first_training")  # or two test processes compile the same code at once
def test_a_cluster_gives_the_local_model_even_if_a_worker_is_killed(dask, tmp_path):
    example, root = (
        examples.create_grate_example(grate.simulate_grate(100, seed=3, rows=16), "varied"),
        tmp_path / "local",
    )
    example.process.to_csv(tmp_path / "process.csv", index=False)
    example.lab.to_csv(tmp_path / "lab.csv", index=False)
    flags = "--process process.csv --lab lab.csv --target strength --reported reported --recipe pellets --preset quick"
    run_program(tmp_path, "labnow", "init", root, *flags.split())
    remote = shutil.copytree(root, tmp_path / "remote")
    replace_in_file(remote / "params.yaml", "cluster: null", f"cluster: {dask.address}")

    assert run_labnow_json(root, "train")[0]["decision"] == "promoted"
    assert len(pd.read_csv(root / "work/strength/encoder/loss.csv")) == 3
    assert "Attention along the grate" in (root / "reports/strength.html").read_text("utf-8")
    assert list((root / ".labnow/scratch/strength").glob("solved-*.npz"))
    example.process[-50:].to_csv(tmp_path / "now.csv", index=False)
    run_program(tmp_path, "labnow", "-C", root, "predict", "now.csv", "-o", "out.csv")
    out = pd.read_csv(tmp_path / "out.csv", parse_dates=["time", "for_time"])
    assert (out["for_time"] - out["time"] == pd.Timedelta("15min")).all()
    assert out["prediction"].between(500, 2500).all()

    workers = {facts["name"]: address for address, facts in dask.client.scheduler_info()["workers"].items()}
    dask.client.register_plugin(death_in_the_first_fold(lost := tmp_path / "lost job.txt"))
    with get_task_stream(dask.client) as stream:
        run_program(remote, "labnow", "train")
    assert lost.read_text() in {task["key"] for task in stream.data}
    model = "models/strength/v1/model.npz"
    assert (remote / model).read_bytes() == (root / model).read_bytes()
    done = {(task["key"].split(",")[0].split("-")[0], task["worker"]) for task in stream.data}
    assert {"bed solves", "eliminate", "Optuna", "xgboost", "bigru"} <= {kind for kind, _ in done}
    assert ("pretrain the autoencoder", workers["gpu"]) in done
    assert {worker for _, worker in done} >= set(workers.values())


def test_a_worker_trains_keras_networks_as_this_machine_does(dask):
    x = np.random.default_rng(0).normal(size=(300, 3))
    fit = partial(KerasNetwork(depth=4, epochs=2).fit, x, x[:, 0])
    with DaskCluster(dask.address) as cluster:
        assert np.array_equal(cluster.run_job("dnn4", fit).predict(x), fit().predict(x))


def test_pretraining_on_a_worker_ends_with_its_night_and_the_next_resumes_it(dask):
    example = examples.create_grate_example(grate.simulate_grate(20, seed=3, rows=16), "varied")
    settings = example.build_settings("quick")
    model, inputs = build_bed_inputs(
        read_dataset(example.process, example.lab, settings.prepare), settings.encoder.furnace
    )
    job = partial(pretrain_bed_encoder, model, inputs[:40], TrainingConfig("strided", 60))
    first, second = [], []
    with ThreadPoolExecutor() as night_run:
        with DaskCluster(dask.address) as cluster:
            night_run.submit(cluster.run_on_gpu, "pretrain", job, first.append)
            wait_until(lambda: first, interval=0.02)
        wait_until(lambda: not any(dask.client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))
    with DaskCluster(dask.address) as cluster:
        assert len(cluster.run_on_gpu("pretrain", job, second.append).losses) == 60
    assert second[0].startswith("resuming after epoch")


def test_a_worker_with_other_versions_is_refused(dask, monkeypatch):
    versions = installation.list_versions()
    monkeypatch.setattr(installation, "list_versions", lambda: versions | {"lightgbm": "1.0"})
    with (
        DaskCluster(dask.address) as cluster,
        pytest.raises(ServiceError, match=f"has lightgbm {versions['lightgbm']}"),
    ):
        cluster.run_job("nothing", int)


def test_a_scheduler_that_is_not_there_is_named():
    with pytest.raises(ServiceError, match=r"127\.0\.0\.1:\d+ cannot be reached"):
        DaskCluster(f"tcp://127.0.0.1:{find_unused_port()}", timeout=0.5)
