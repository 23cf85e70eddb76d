"""A year of nights, with a fault every few weeks: python benchmarks/year.py [--nights N] [--delivery-interval N]

The registry, git, DVC with a remote, Prefect, Great Expectations and the webhook are real. Only the clock is injected.
Process rows come in one file that is overwritten and through the API, and lab results from a database.
Each fault lasts one night, and only its cause is then removed.
"""

import argparse
import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from commands import INIT_ARGUMENTS, run_labnow

from flows.adapters.stage_host import StageHost
from flows.ingest.intake import copy_inbox_files
from flows.ingest.prepared import load_prepared_dataset
from flows.stages import run_in_flow
from flows.workspace.paths import Workspace
from flows.workspace.settings import create_stage_host, get_prefect_server
from flows.workspace.watchdog import SensorsBlockedError, supervise_night
from labnow.live.readings import post_readings
from labnow.live.service import SensorService
from pipeline.errors import LabnowError
from pipeline.simulate.mixer import simulate_mixer

ROWS_PER_DAY, RESULTS_PER_DAY, FIRST_DAYS, POSTED_ROWS = 144, 4, 20, 12
FAULT_EVENTS = {"blocked", "failed", "stale", "unapplied"}


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.is_up:
            self.server.received.append(body)
        self.send_response(204 if self.server.is_up else 503)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Plant:
    """A workspace with its data sources. Each `inject_` method is a fault, which lasts while its context is open."""

    def __init__(self, directory: Path, night_count: int, webhook: ThreadingHTTPServer) -> None:
        days = FIRST_DAYS + night_count
        simulation = simulate_mixer(days * RESULTS_PER_DAY, every=ROWS_PER_DAY // RESULTS_PER_DAY)
        shift = pd.Timedelta(days=days)  # into the past, so that no row is dated in the future
        self.process = simulation.process.assign(time=simulation.process["time"] - shift)
        self.lab = simulation.lab.assign(**{key: simulation.lab[key] - shift for key in ("time", "reported")})
        self.root, self.remote, self.database = directory / "plant", directory / "remote", directory / "lims.db"
        self.workspace, self.webhook, self.day = Workspace(self.root), webhook, FIRST_DAYS
        self.root.mkdir()
        self.process[: FIRST_DAYS * ROWS_PER_DAY].to_csv(self.root / "process.csv", index=False)
        self.lab[: FIRST_DAYS * RESULTS_PER_DAY].to_csv(self.root / "lab.csv", index=False)
        for arguments in (f"{INIT_ARGUMENTS} --preset quick", "train"):
            run_labnow(self.root, arguments)
        self.run_module("dvc", "remote", "add", "--local", "--default", "store", str(self.remote))
        with closing(sqlite3.connect(self.database)) as database:
            self.lab[: FIRST_DAYS * RESULTS_PER_DAY].to_sql("results", database, index=False)
        os.environ["LIMS_URL"] = f"sqlite:///{self.database}?timeout=4"
        os.environ["LABNOW_WEBHOOK"] = f"http://127.0.0.1:{webhook.server_port}"
        query = "sql: {lab: {url_from: LIMS_URL, table: results, time: time}}"
        self.workspace.params_file.write_text(self.workspace.params_file.read_text().replace("sql: {}", query))
        self.service = SensorService(self.workspace)

    def run_module(self, *arguments: str) -> str:
        return subprocess.check_output([sys.executable, "-m", *arguments], cwd=self.root, text=True)

    def deliver_days(self, count: int) -> None:
        self.day += count
        end, results = self.day * ROWS_PER_DAY, self.lab[: self.day * RESULTS_PER_DAY][-count * RESULTS_PER_DAY :]
        exported = self.process[end - count * ROWS_PER_DAY - 2 * POSTED_ROWS : end - POSTED_ROWS]
        exported.to_csv(self.inbox / "process.csv", index=False)
        with closing(sqlite3.connect(self.database)) as database:
            results.to_sql("results", database, index=False, if_exists="append")
        rows = self.process[end - POSTED_ROWS : end].astype({"time": str})
        if self.day % 30 < count:  # `up` otherwise sees only what is posted, which keeps this benchmark short.
            self.service.refresh_sensors()
        post_readings([self.service.sensors["quality"]], rows.to_dict("records"))

    @property
    def inbox(self) -> Path:
        return self.root / "data/quality/process"

    @contextmanager
    def edit_file(self, name: str, old: str, new: str) -> Iterator[None]:
        text = (file := self.root / name).read_text()
        assert old in text
        file.write_text(text.replace(old, new, 1))
        yield
        file.write_text(text)

    @contextmanager
    def inject_overlapping_file_in_another_unit(self) -> Iterator[None]:
        rows = self.process[: self.day * ROWS_PER_DAY][-200:]
        rows.assign(flow=1000 * rows["flow"]).to_csv(self.inbox / "extra.csv", index=False)
        yield
        (self.inbox / "extra.csv").unlink()

    @contextmanager
    def inject_reading_dated_tomorrow(self) -> Iterator[None]:
        tomorrow = pd.Timestamp.now().floor("s") + pd.Timedelta("1D")
        self.process[:1].assign(time=tomorrow).to_csv(self.inbox / "process.csv", mode="a", header=False, index=False)
        yield

    @contextmanager
    def inject_damaged_journal(self) -> Iterator[None]:
        """The next export repeats the posted rows that are lost."""
        self.service.sensors["quality"].store.journal.close()
        with self.workspace.get_journal_file("quality").open("r+b") as file:
            file.write(bytes(4096))
        yield
        self.service = SensorService(self.workspace)

    @contextmanager
    def inject_deleted_live_directory(self) -> Iterator[None]:
        shutil.rmtree(self.root / "live")
        self.service.refresh_sensors()
        yield

    def inject_unapplied_experiment(self) -> object:
        return self.edit_file("params.yaml", "        - flow\n", "")

    def inject_invalid_date_in_params(self) -> object:
        return self.edit_file("params.yaml", "periods: []", "periods: [[2026-02-30, 2026-03-01]]")

    def inject_night_past_its_time_limit(self) -> object:
        return self.edit_file("params.yaml", 'time_limit: "4h"', 'time_limit: "1s"')

    def inject_mistyped_expectation(self) -> object:
        item = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "flwo"}}
        return self.edit_file("expectations/quality.json", '"expectations": [', f'"expectations": [{json.dumps(item)},')

    def inject_damaged_registry(self) -> object:
        return self.edit_file("models/quality/registry.json", "{", "[")

    @contextmanager
    def inject_locked_database(self) -> Iterator[None]:
        with closing(sqlite3.connect(self.database)) as database:
            database.execute("BEGIN EXCLUSIVE")
            yield

    @contextmanager
    def inject_users_git_lock(self) -> Iterator[None]:
        (lock := self.root / ".git/index.lock").touch()
        yield
        lock.unlink()

    @contextmanager
    def inject_unreachable_remote(self) -> Iterator[None]:
        moved = self.remote.rename(self.remote.with_name("unmounted"))
        self.remote.touch()
        yield
        self.remote.unlink()
        moved.rename(self.remote)

    @contextmanager
    def inject_cut_file_while_the_webhook_is_down(self) -> Iterator[None]:
        content, self.webhook.is_up = (file := self.inbox / "process.csv").read_bytes(), False
        file.write_bytes(content[:-30])
        yield
        file.write_bytes(content)
        self.webhook.is_up = True


def measure_disk(plant: Plant) -> str:
    def get_megabytes(*patterns: str) -> str:
        files = {file for pattern in patterns for file in plant.root.glob(pattern) if file.is_file()}
        return f"{sum(file.stat().st_size for file in files) / 1e6:.1f}"

    parts = {
        "archive": "data/quality/archive/**",
        "DVC's cache": ".dvc/cache/**",
        "git": ".git/**",
        "models": "models/**",
    }
    parts |= {"work": "work/**", "live": "live/**", "Prefect": ".labnow/prefect/**", "all": "**"}
    return ", ".join(f"{name} {get_megabytes(pattern)}" for name, pattern in parts.items())


def run_night(workspace: Workspace, host: StageHost, now: float) -> str:
    """As `labnow nightly` does, but with the stage host of the earlier nights. Returns the outcome."""
    from flows import nightly

    copy_inbox_files(workspace)
    try:
        with mock.patch.object(nightly, "get_current_time", return_value=now), supervise_night(workspace):
            (decision,) = run_in_flow(workspace, "nightly", "year", lambda _: nightly.run_night(workspace, None, host))
    except LabnowError as error:
        return "blocked" if isinstance(error, SensorsBlockedError) else "failed"
    return "failed" if decision.evidence.not_stored else str(decision.outcome)


def run_year(plant: Plant, night_count: int, fault_interval: int, delivery_interval: int) -> bool:
    faults = itertools.cycle(name for name in vars(Plant) if name.startswith("inject_"))
    outcomes, injected, events = Counter[str](), {}, dict[int, list[str]]()
    with (server := get_prefect_server(plant.workspace)).open_connection(), create_stage_host(plant.workspace) as host:
        server.import_client()
        for night in range(1, night_count + 1):
            if night % delivery_interval == 0:
                plant.deliver_days(delivery_interval)
            fault = next(faults) if night % fault_interval == 0 and night < night_count - 1 else None
            injected |= {night: fault} if fault else {}
            now = plant.process["time"][plant.day * ROWS_PER_DAY - 1].timestamp() + 7200
            start = time.perf_counter()
            with getattr(plant, fault)() if fault else nullcontext():
                outcome = run_night(plant.workspace, host, now)
            outcomes[outcome] += 1
            assert fault or outcome not in ("blocked", "failed"), (
                f"Night {night} failed without a fault: {plant.webhook.received}"
            )
            new = [
                f"{each['event']}: {each['reason']}" for each in plant.webhook.received if each["event"] in FAULT_EVENTS
            ]
            plant.webhook.received.clear()
            events.setdefault(max(injected, default=0) if fault or night - 1 in injected else 0, []).extend(new)
            if night - 1 in injected:
                print(
                    f"night {night - 1}, {injected[night - 1][7:]}: {[text[:90] for text in events[night - 1]]}",
                    flush=True,
                )
            if night % (15 * delivery_interval) == 0 or night in (delivery_interval, night_count):
                print(f"night {night} took {time.perf_counter() - start:.1f} s; MB: {measure_disk(plant)}", flush=True)
    print(f"decisions: {dict(outcomes)}; fault events on other nights: {events.get(0, [])}")
    return not events.get(0) and all(len(events[night]) == 1 for night in injected)


def check_final_state(plant: Plant) -> None:
    dataset = load_prepared_dataset(plant.workspace, "quality")
    np.testing.assert_allclose(dataset.rows.values, plant.process[: plant.day * ROWS_PER_DAY].drop(columns="time"))
    np.testing.assert_allclose(dataset.results.value, plant.lab["quality"][: plant.day * RESULTS_PER_DAY])
    assert not subprocess.check_output(["git", "status", "--porcelain", "--untracked-files=no"], cwd=plant.root)
    assert json.loads(plant.run_module("dvc", "status", "--json")) == {}
    assert json.loads(plant.run_module("dvc", "status", "--cloud", "--json")) == {}
    print(f"All {len(dataset.rows):,} rows and {len(dataset.results):,} results are trained on, committed and pushed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--fault-interval", type=int, default=21, help="in nights, at least 2")
    parser.add_argument("--delivery-interval", type=int, default=1, help="in nights; it must divide the former")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as webhook:
        webhook.received, webhook.is_up = [], True
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        plant = Plant(Path(directory), options.nights, webhook)
        has_one_event_each = run_year(plant, options.nights, options.fault_interval, options.delivery_interval)
        check_final_state(plant)
    if not has_one_event_each:
        raise SystemExit("A fault raised no event or several, or an event had no fault.")


if __name__ == "__main__":
    main()
