"""The history that `up` shows."""

import asyncio
import itertools
import os
import shutil
import sqlite3
from contextlib import closing

import httpx
from starlette.responses import Response

from flows.adapters.prefect_app import QuickRetryMiddleware
from flows.workspace.paths import Workspace
from helpers import (
    create_prefect_reader,
    find_unused_port,
    open_browser_page,
    replace_in_file,
    run_in_background,
    run_labnow_json,
    serve_prefect,
    serve_webhook,
    wait_until,
)


def test_the_ui_shows_the_fan_out_and_the_schedule_to_those_with_the_password(site):
    replace_in_file(site.root / "params.yaml", '"0 2 * * *"', '"* * * * *"')
    port = find_unused_port()
    address, password = f"http://127.0.0.1:{port}", (site.root / ".labnow/password").read_text()
    assert os.name == "nt" or (site.root / ".labnow/password").stat().st_mode & 0o077 == 0
    with run_in_background(site.root, "up", "--port", find_unused_port(), "--prefect-port", port):
        wait_until(lambda: httpx.get(f"{address}/api/health").is_success)
        assert httpx.post(f"{address}/api/flow_runs/filter").status_code == 401
        foreign = httpx.get(f"{address}/api/health", headers={"Origin": "https://elsewhere.example"})
        assert "access-control-allow-origin" not in foreign.headers
        list_items = create_prefect_reader(site.root, port)
        runs = {flow_run["name"]: flow_run for flow_run in list_items("flow_runs")}
        assert {runs[f"{stage} quality"]["state_type"] for stage in ("prepare", "select", "train")} == {"COMPLETED"}
        tasks = list_items("task_runs")
        assert {task["state_type"] for task in tasks} == {"COMPLETED"}
        assert {"validate", "clean", "generate features", "evaluate", "report"} <= {task["name"] for task in tasks}
        folds = sorted((task["start_time"], task["end_time"]) for task in tasks if "fold" in task["name"])
        assert len(folds) >= 7
        assert any(second[0] < first[1] for first, second in itertools.pairwise(folds))
        assert {"quality-validation", "quality-scores"} <= {artifact["key"] for artifact in list_items("artifacts")}

        def scheduled():
            return [
                flow_run
                for flow_run in list_items("flow_runs")
                if flow_run["auto_scheduled"] and flow_run["state_type"] == "COMPLETED"
            ]

        night_run = wait_until(scheduled, 240)[0]
        with open_browser_page() as page:
            page.set_default_timeout(120_000)  # milliseconds; on a loaded machine the UI takes over 20 s a page
            page.goto(address)
            page.locator("input[type=password]").fill(f"labnow:{password}")
            page.keyboard.press("Enter")
            page.wait_for_url("**/dashboard*")
            page.goto(f"{address}/v2/runs/flow-run/{runs['train quality']['id']}?tab=Task+Runs")
            page.get_by_text("fit meta-learner and ranges").first.wait_for()

            page.goto(f"{address}/v2/runs/flow-run/{night_run['id']}?tab=Artifacts")
            page.get_by_text("quality-decision").first.wait_for()


def test_prefects_database_forgets_whole_nights_after_keep_days(site, plant):
    def counts():
        tables = ("flow_run", "flow_run_state", "task_run", "task_run_state", "artifact", "log", "events")
        return {table: database.execute(f"select count(*) from {table}").fetchone()[0] for table in tables}

    def age(table, column, days, which="true"):
        database.execute(f"update {table} set {column} = datetime({column}, '-{days} days') || '.000000' where {which}")

    site.deliver(plant, 200, 230)
    run_labnow_json(site.root, "nightly")
    with closing(
        sqlite3.connect(site.root / ".labnow/prefect/prefect.db", timeout=30, isolation_level=None)
    ) as database:
        assert min(counts().values()) > 0
        age("flow_run", "end_time", 59)
        age("flow_run", "end_time", 2, "name = 'nightly by hand' or parent_task_run_id is not null")
        age("events", "occurred", 8)
        with serve_prefect(site.root) as list_items:
            wait_until(lambda: counts()["flow_run"] == 3 and counts()["events"] < 10)
            assert {flow_run["name"] for flow_run in list_items("flow_runs")} == {
                "prepare quality",
                "select quality",
                "train quality",
            }
            kept = {flow_run["id"] for flow_run in list_items("flow_runs")}
            wait_until(
                lambda: (
                    {each["flow_run_id"] for kind in ("task_runs", "artifacts", "logs") for each in list_items(kind)}
                    <= kept
                )
            )


def test_an_existing_server_gets_the_runs_and_its_other_runs_are_left_alone(site, first_training, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    shutil.copy(first_training / "params.yaml", other)
    (site.root / ".labnow/server.log").unlink()
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    with serve_prefect(other) as list_items:
        address, password = os.environ["PREFECT_API_URL"], Workspace(other).password
        for key in [key for key in os.environ if key.startswith("PREFECT_")]:
            del os.environ[key]
        os.environ |= {"LABNOW_PREFECT_URL": address, "PREFECT_HOME": str(tmp_path / "home")}
        assert "PREFECT_API_AUTH_STRING" in run_labnow_json(site.root, "train", status=1)[0]["reason"]
        os.environ["PREFECT_API_AUTH_STRING"] = f"labnow:{password}"
        assert run_labnow_json(site.root, "train")[0]["version"] == "v2"
        (ours,) = list_items("flow_runs")
        assert (ours["name"], ours["state_type"]) == ("train quality", "COMPLETED")

        for name, tags in (("nightly", ours["tags"]), ("another's", [])):
            running = {"flow_id": ours["flow_id"], "name": name, "tags": tags, "state": {"type": "RUNNING"}}
            httpx.post(f"{address}/flow_runs/", json=running, auth=("labnow", password)).raise_for_status()
        with serve_webhook() as (hook, received):
            os.environ["LABNOW_WEBHOOK"] = hook
            with run_in_background(site.root, "up", "--port", find_unused_port()):
                (deployment,) = wait_until(lambda: list_items("deployments"))
        assert any("cut short" in message["reason"] for message in received)
        assert deployment["tags"] == ours["tags"]
        states = {flow_run["name"]: flow_run["state_type"] for flow_run in list_items("flow_runs")}
        assert (states["nightly"], states["another's"]) == ("CRASHED", "RUNNING")
    assert not (site.root / ".labnow/server.log").exists()


def test_only_a_lone_refusal_asks_for_a_quick_retry():
    async def advice(status):
        transport = httpx.ASGITransport(QuickRetryMiddleware(Response(status_code=status)))
        async with httpx.AsyncClient(transport=transport) as client:
            return [(await client.get("http://127.0.0.1/")).headers.get("retry-after") for _ in range(2)]

    assert asyncio.run(advice(503)) == ["0.2", None]
    assert asyncio.run(advice(200)) == [None, None]
