"""`labnow up` against an OPC UA server on loopback, with one row a second and encryption.

python benchmarks/opcua.py restarts [--count 20]     the server is replaced by a new one, again and again
python benchmarks/opcua.py load [--seconds 600]      200 tags and 10 sensors, each of which reads them all

With --dir the trained workspace is kept, and a later run starts from a copy of it.
"""

import argparse
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from asyncua import ua
from commands import LABNOW_COMMAND, run_labnow

import labnow
from flows.adapters.prefect_server import LOOPBACK, find_free_port
from flows.ingest.record import read_current_dataset
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from labnow.opcua.certificates import load_identity
from labnow.opcua.demo import set_opcua_block
from labnow.opcua.local_server import LocalServer, format_node_id
from pipeline.data.clock import to_seconds, to_times
from pipeline.simulate import mixer

TRAINING_RESULTS, ROWS_PER_RESULT, LIVE_RESULTS = 300, 6, 700
OUTPUTS = {"prediction": 0.0, "control_value": 0.0, "status": "", "time": "", "heartbeat": ua.Variant.int32(0)}


class Plant:
    """A simulated plant whose tags are a known function of the second, so that each stored row can be verified."""

    def __init__(self, root: Path, tag_count: int, sensor_count: int, is_encrypted: bool) -> None:
        self.root, self.simulation = root, mixer.simulate_mixer(TRAINING_RESULTS + LIVE_RESULTS, tags=tag_count)
        self.tags, self.sensors = list(self.simulation.process)[1:], [f"quality{n}" for n in range(sensor_count)]
        self.values = self.simulation.process[self.tags].to_numpy()[TRAINING_RESULTS * ROWS_PER_RESULT :]
        self.identity = load_identity(root.parent, "server") if is_encrypted else None
        self.port, self.bad_tags = find_free_port(LOOPBACK, 0), list[str]()

    def train_sensors(self, root: Path, preset: str) -> None:
        process = self.simulation.process[: TRAINING_RESULTS * ROWS_PER_RESULT].copy()
        process["time"] = pd.date_range(end=pd.Timestamp.now("UTC").floor("s"), periods=len(process), freq="s")
        lab, rng = pd.DataFrame({"time": process["time"][::ROWS_PER_RESULT]}), np.random.default_rng(0)
        for sensor in self.sensors:
            lab[sensor] = self.simulation.lab["quality"][: len(lab)].to_numpy() + 0.1 * rng.standard_normal(len(lab))
        root.mkdir(parents=True)
        process.to_csv(root / "process.csv", index=False)
        lab[:-2].to_csv(root / "lab.csv", index=False)
        flags = f"--process process.csv --lab lab.csv --lab-delay 12s --timezone UTC --preset {preset}"
        run_labnow(root, f"init . {flags} --target {' --target '.join(self.sensors)}")
        run_labnow(root, "train")

    def get_row(self, second: int) -> np.ndarray:
        return self.values[second % len(self.values)]

    @contextmanager
    def run_server(self) -> Iterator[LocalServer]:
        """The tags take each second's values half a second before it."""
        outputs = {f"{sensor}.{field}": value for sensor in self.sensors for field, value in OUTPUTS.items()}
        bad_value = ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadWaitingForInitialData))
        server, stop = LocalServer(self.port, dict.fromkeys(self.tags, 0.0), outputs, self.identity), threading.Event()

        def update_tags() -> None:
            values = dict(zip(self.tags, self.get_row(round(time.time() + 0.1)).tolist(), strict=True))
            server.set_values(values | dict.fromkeys(self.bad_tags, bad_value))

        def repeat_updates() -> None:
            while not stop.wait(1 - (time.time() - 0.5) % 1):
                update_tags()

        with server:
            update_tags()
            (thread := threading.Thread(target=repeat_updates)).start()
            try:
                yield server
            finally:
                stop.set()
                thread.join()

    @contextmanager
    def run_up(self) -> Iterator[tuple[httpx.Client, psutil.Process]]:
        security = (
            {"server_certificate": str(self.identity.certificate_file)} if self.identity else {"security": "none"}
        )
        for sensor in self.sensors:
            read = {tag: format_node_id(tag) for tag in self.tags}
            write = {field: format_node_id(f"{sensor}.{field}") for field in OUTPUTS}
            block = {"url": f"opc.tcp://{LOOPBACK}:{self.port}", "read": read, "write": write} | security
            set_opcua_block(Workspace(self.root), sensor, block)
        port, headers = find_free_port(LOOPBACK, 0), {"Authorization": f"Bearer {Workspace(self.root).password}"}
        command = [*LABNOW_COMMAND, "up", "--port", str(port)]
        with subprocess.Popen(command, cwd=self.root, stdout=subprocess.DEVNULL) as process:
            try:
                transport, url = httpx.HTTPTransport(retries=11), f"http://{LOOPBACK}:{port}/api/sensors"
                with httpx.Client(base_url=url, headers=headers, timeout=120, transport=transport) as client:
                    wait_until(Workspace(self.root).deployed_marker.exists)  # Prefect's start competes for the cores.
                    yield client, psutil.Process(process.pid)
            finally:
                process.terminate()

    def verify_record(self, served: pd.DataFrame, sensor: str) -> None:
        """Compare the stored rows with the plant's values, and what was served with `predict`."""
        workspace = Workspace(self.root)
        rows = read_current_dataset(workspace, load_params(workspace), sensor).rows
        live = rows.slice_time(served["second"].min(), served["second"].max())
        expected = np.array([self.get_row(int(second)) for second in live.time])
        wrong_count = ((live.values != expected) & np.isfinite(live.values)).any(axis=1).sum()
        print(f"stored rows with another value than the plant had in that second: {wrong_count} of {len(live)}")
        process = pd.DataFrame(rows.values, columns=rows.tags).assign(time=to_times(rows.time, "UTC"))
        predicted = labnow.load(self.root, sensor).predict(process, self.root / "lab.csv").set_index(rows.time)
        differences = served["prediction"].to_numpy() - predicted.loc[served["second"], "prediction"].to_numpy()
        print(f"largest difference from `predict`, over {len(served)} served values: {np.abs(differences).max():.2g}")


def wait_until(condition: Callable[[], object], timeout: float = 600) -> float:
    """Return the seconds that it took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > timeout:
            raise TimeoutError(f"{condition} stayed false for {timeout} s")
        time.sleep(0.02)
    return time.monotonic() - start


def list_served(client: httpx.Client, sensor: str, start: int, end: int) -> pd.DataFrame:
    """The first value that was served for each second from `start` to `end`."""
    period = dict(zip(("start", "end"), map(pd.Timestamp.isoformat, to_times([start, end], "UTC")), strict=True))
    served = pd.DataFrame(client.get(f"/{sensor}/predictions", params=period).raise_for_status().json())
    served["second"], served_at = (
        to_seconds(pd.to_datetime(served[key], format="ISO8601")) for key in ("time", "served_at")
    )
    served["delay"] = served_at - served["second"]
    return served.dropna(subset="prediction").sort_values("delay").drop_duplicates("second")


def measure_restarts(plant: Plant, count: int) -> None:
    (sensor,), rng, first_second = plant.sensors, np.random.default_rng(0), int(time.time())
    down_delays, recovery_delays, stale_values, stale_answers = [], [], [], []
    with plant.run_up() as (client, _):

        def has_status(*statuses: str) -> bool:
            return client.get(f"/{sensor}/prediction").json()["status"] in statuses

        def has_heartbeat(server: LocalServer, started: float) -> bool:
            """Also notes each value that is not Bad, though it is from before this server started."""
            values = {name.partition(".")[2]: value for name, value in server.get_values().items()}
            answer = client.get(f"/{sensor}/prediction").json()
            if values["prediction"].to_python() and pd.Timestamp(values["time"].to_python()).timestamp() < started:
                stale_values.append(values)
            if answer["status"] != "down" and pd.Timestamp(answer["time"]).timestamp() < started:
                stale_answers.append(answer)
            return bool(values["heartbeat"].to_python())

        stopped = time.time()
        for index in range(count + 1):
            with plant.run_server() as server:
                recovery_delays.append(wait_until(partial(has_heartbeat, server, stopped)))
                if index in (0, count):
                    wait_until(partial(has_status, "ok"))
                if index == count:
                    plant.bad_tags.append("flow")
                    print(f"a bad tag gave `degraded` after {wait_until(partial(has_status, 'degraded')):.1f} s")
                time.sleep(rng.uniform(1, 3))
            stopped = time.time()
            down_delays.append(wait_until(partial(has_status, "down")))
            time.sleep(rng.uniform(0, 2))
        served = list_served(client, sensor, first_second, int(time.time()))
    for name, delays in (("`down` after the stop", down_delays), ("heartbeat after the start", recovery_delays[1:])):
        print(f"{count} restarts, {name}: median {np.median(delays):.2f} s, longest {max(delays):.2f} s")
    print(f"values from before a restart that looked current: {len(stale_values)} nodes, {len(stale_answers)} answers")
    plant.verify_record(served, sensor)


def measure_load(plant: Plant, seconds: int) -> None:
    with plant.run_server() as server, plant.run_up() as (client, process):

        def read_heartbeats() -> np.ndarray:
            values = server.get_values()
            return np.array([values[f"{sensor}.heartbeat"].to_python() for sensor in plant.sensors])

        wait_until(lambda: read_heartbeats().min() >= 3)
        time.sleep(1 - (time.time() + 0.05) % 1)
        start, heartbeats, cpu_time = round(time.time()), read_heartbeats(), sum(process.cpu_times()[:2])
        time.sleep(seconds)
        heartbeats, cpu_time = read_heartbeats() - heartbeats, sum(process.cpu_times()[:2]) - cpu_time
        time.sleep(2)
        tables = [list_served(client, sensor, start, start + seconds - 1) for sensor in plant.sensors]
        memory = process.memory_info().rss / 2**20
    served = pd.concat(tables)
    print(
        f"{len(plant.tags)} tags, {len(tables)} sensors, {seconds} s: {seconds * len(tables) - len(served)} missed rows"
    )
    print(f"heartbeats counted: {heartbeats.min()} to {heartbeats.max()}")
    print(f"statuses: {served['status'].value_counts().to_dict()}")
    median, longest = 1e3 * served.groupby("second")["delay"].max().quantile([0.5, 1])
    print(f"from a row's time to its last sensor's prediction: median {median:.0f} ms, longest {longest:.0f} ms")
    print(f"`up` took {cpu_time / seconds:.0%} of one core, and {memory:.0f} MB")
    plant.verify_record(tables[-1], plant.sensors[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("restarts", "load"))
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--no-encryption", action="store_true")
    parser.add_argument("--dir", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = (200, 10) if options.case == "load" else (5, 1)
        plant = Plant(Path(scratch, "plant"), *sizes, is_encrypted=not options.no_encryption)
        if not (trained := options.dir or Path(scratch, "trained")).exists():
            plant.train_sensors(trained, options.preset)
        shutil.copytree(trained, plant.root)
        if options.case == "load":
            measure_load(plant, options.seconds)
        else:
            measure_restarts(plant, options.count)


if __name__ == "__main__":
    main()
