"""Latency of one posted row under `labnow up`: python benchmarks/serving.py [auto|many|WORKSPACE SENSOR]

`auto` creates a workspace of 20 tags, and also measures after 100,000 rows and during a retraining.
`many` serves 50 copies of that sensor: each on a data directory of its own, and then all on one.
For a workspace, the last process rows are posted again with later times, so use a copy.
"""

import copy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from commands import LABNOW_COMMAND, run_labnow

from flows.adapters.prefect_server import find_free_port
from flows.adapters.processes import kill_process_tree
from flows.workspace.paths import Workspace
from flows.workspace.settings import dump_yaml, parse_yaml
from pipeline.simulate import mixer

SENSOR, SENSOR_COUNT, TRAINING_ROWS = "value", 50, 6000
POST_COUNT, IDLE_SECONDS = 300, 5


@dataclass
class Server:
    client: httpx.Client
    process: psutil.Process
    start_seconds: float

    def post_table(self, sensor: str | None, endpoint: str, table: pd.DataFrame) -> float:
        """Post to one sensor, or with None to all. Return the milliseconds until the answer."""
        body, start = table.to_json(orient="records", date_format="iso"), time.perf_counter()
        headers = {"Content-Type": "application/json"}
        path = f"/api/sensors/{sensor}/{endpoint}" if sensor else f"/api/{endpoint}"
        self.client.post(path, content=body, headers=headers).raise_for_status()
        return 1e3 * (time.perf_counter() - start)

    def measure_idle_load(self) -> float:
        """Return the share of one core that the background tasks take."""
        return self.process.cpu_percent(IDLE_SECONDS) / 100


@contextmanager
def serve_workspace(root: Path) -> Iterator[Server]:
    port, headers = find_free_port("127.0.0.1", 0), {"Authorization": f"Bearer {Workspace(root).password}"}
    start, command = time.perf_counter(), [*LABNOW_COMMAND, "up", "--port", str(port)]
    process = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as client:
            while not is_listening(client):
                assert process.poll() is None, f"`labnow up` has ended with status {process.returncode}."
                time.sleep(0.2)
            server = Server(client, psutil.Process(process.pid), time.perf_counter() - start)
            time.sleep(10)  # The Prefect server's startup would compete for the cores.
            yield server
    finally:
        process.terminate()
        process.wait()


def is_listening(client: httpx.Client) -> bool:
    with suppress(httpx.ConnectError):
        return bool(client.get("/health"))
    return False


def print_latencies(case: str, latencies: list[float]) -> None:
    median, percentile_99 = np.quantile(latencies, [0.5, 0.99])
    print(f"{case}: median {median:.1f} ms, 99th percentile {percentile_99:.1f} ms", flush=True)


def train_workspace(root: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the process rows and lab results, of which the first `TRAINING_ROWS` rows were trained on."""
    simulation = mixer.simulate_mixer(20_000, tags=20)
    rows, lab = simulation.process, simulation.lab.rename(columns={"quality": "value"})
    rows["time"], lab["time"], lab["reported"] = (
        times - pd.Timedelta(days=1000) for times in (rows["time"], lab["time"], lab["reported"])
    )
    rows[:TRAINING_ROWS].to_csv(root / "process.csv", index=False)
    lab[: TRAINING_ROWS // 6 - 2].to_csv(root / "lab.csv", index=False)
    flags = "--process process.csv --lab lab.csv --target value --reported reported"
    for arguments in (f"init . {flags}", "train"):
        run_labnow(root, arguments)
    return rows, lab


def measure_new_workspace(root: Path) -> None:
    rows, lab = train_workspace(root)
    with serve_workspace(root) as server:
        post_table = partial(server.post_table, SENSOR)

        def post_single_rows(first: int, count: int) -> list[float]:
            post_table("lab", lab[first // 6 - 2 : (first + count) // 6 - 2])
            return [post_table("readings", rows[index : index + 1]) for index in range(first, first + count)]

        print_latencies("auto, 20 tags", post_single_rows(TRAINING_ROWS, 600))
        post_table("lab", lab[1098 : 106_200 // 6 - 2])
        for first in range(6600, 106_200, 9960):
            post_table("readings", rows[first : first + 9960])
        print_latencies("after 100,000 rows", post_single_rows(106_200, 600))
        with subprocess.Popen([*LABNOW_COMMAND, "nightly"], cwd=root, stderr=subprocess.PIPE, text=True) as night:
            assert night.stderr
            next(line for line in night.stderr if "done (" in line)
            print_latencies("during a retraining", post_single_rows(106_800, 600))
            kill_process_tree(night.pid, psutil.Process(night.pid).create_time())


def copy_sensor(source: Path, root: Path, is_data_shared: bool) -> list[str]:
    """Copy the workspace `source` to `root` with `SENSOR_COUNT` copies of its sensor, and return their names."""
    workspace, names = Workspace(shutil.copytree(source, root)), [f"{SENSOR}{n}" for n in range(1, SENSOR_COUNT)]
    document = parse_yaml(workspace.params_file.read_bytes(), "params.yaml")
    directories = [workspace.get_models_directory, workspace.get_work_directory]
    for name in names:
        document["sensors"][name] = copy.deepcopy(document["sensors"][SENSOR])
        document["sensors"][name]["data"] = SENSOR if is_data_shared else name
        shutil.copy(workspace.get_suite_file(SENSOR), workspace.get_suite_file(name))
        for get_directory in directories if is_data_shared else [*directories, workspace.get_data_directory]:
            shutil.copytree(get_directory(SENSOR), get_directory(name))
    workspace.params_file.write_text(dump_yaml(document), "utf-8")
    return [SENSOR, *names]


def measure_many_sensors(directory: Path, source: Path, rows: pd.DataFrame, lab: pd.DataFrame) -> None:
    """Each sensor has learned from new results, so it computes `base_prediction` too."""
    first = TRAINING_ROWS + 60
    for case, is_data_shared in (("a data directory each", False), ("one data directory", True)):
        names = copy_sensor(source, root := directory / case, is_data_shared)
        with serve_workspace(root) as server:
            for name in names[:1] if is_data_shared else names:
                server.post_table(name, "readings", rows[TRAINING_ROWS:first])
            for name in names:
                server.post_table(name, "lab", lab[TRAINING_ROWS // 6 - 2 : first // 6 - 2])
            print(f"{SENSOR_COUNT} sensors, {case}")
            # On shared data, each post is a new row for all sensors. None stands for the endpoint of the whole plant.
            stride, second, third = 1 if is_data_shared else SENSOR_COUNT, first + POST_COUNT, first + 2 * POST_COUNT
            schedules: dict[str, list[tuple[str | None, int]]] = {
                "to each sensor in turn": [(names[n % SENSOR_COUNT], first + n // stride) for n in range(POST_COUNT)],
                "to one sensor": [(SENSOR, index) for index in range(second, third)],
                "to all at once": [(None, index) for index in range(third, third + 20)],
            }
            for label, posts in schedules.items():
                latencies = [server.post_table(name, "readings", rows[index : index + 1]) for name, index in posts]
                print_latencies(f"  {label}", latencies)
            load, megabytes = server.measure_idle_load(), server.process.memory_info().rss / 1e6
            print(
                f"  start {server.start_seconds:.1f} s, {megabytes:.0f} MB, {load:.0%} of a core while idle", flush=True
            )


def measure_existing_workspace(root: Path, sensor: str) -> None:
    rows = pd.read_csv(
        next(Workspace(root).get_data_directory(sensor).glob("process/*.csv")), parse_dates=["time"]
    ).tail(300)
    rows["time"] += rows["time"].iloc[-1] - rows["time"].iloc[0] + rows["time"].diff().median()
    rows[rows.select_dtypes("number").columns] *= 1.0001  # so that no bed solve is a cache hit
    with serve_workspace(root) as server:
        print_latencies(sensor, [server.post_table(sensor, "readings", rows[at : at + 1]) for at in range(len(rows))])


def main() -> None:
    if len(sys.argv) == 3:
        measure_existing_workspace(Path(sys.argv[1]).resolve(), sys.argv[2])
        return
    with tempfile.TemporaryDirectory() as directory:
        (root := Path(directory, "trained")).mkdir()
        if sys.argv[1:] == ["many"]:
            measure_many_sensors(Path(directory), root, *train_workspace(root))
        else:
            measure_new_workspace(root)


if __name__ == "__main__":
    main()
