"""Time to open a year of one-minute predictions in Chromium, under `labnow up`: python benchmarks/trend.py

The year is synthetic, and written into the served log directly. It is measured twice: while it is all in the journal,
and after it has been archived in daily files, as by a year of nights.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from commands import INIT_ARGUMENTS, LABNOW_COMMAND, SEED, export_tables, run_labnow
from playwright.sync_api import Page, sync_playwright

from flows.adapters.prefect_server import find_free_port
from flows.ingest.journal import open_journal
from flows.ingest.served import ServedValue, add_served_values, archive_served_values
from flows.workspace.paths import Workspace
from pipeline.simulate import mixer

SENSOR, DAY_ROWS, DAY_COUNT, PEAK_COUNT, REPEAT_COUNT = "quality", 1440, 365, 24, 7
# Resolves with the page's clock once the year has been drawn, and the frame after it has begun.
WAIT_FOR_YEAR = """async () => {
    const nextFrame = () => new Promise(requestAnimationFrame);
    while (document.querySelector('[data-period="365d"]')?.ariaPressed !== "true") await nextFrame();
    await nextFrame();
    await nextFrame();
    return performance.now();
}"""
CLICK_YEAR = "() => (document.querySelector('[data-period=\"365d\"]').click(), performance.now())"


def simulate_year(end: float) -> tuple[list[ServedValue], set[float]]:
    """Return a year of served values that ends before `end`, and the peaks in it, each one minute long."""
    rng, count = np.random.default_rng(SEED), DAY_ROWS * DAY_COUNT - 1
    values = 20 + mixer.draw_autoregressive_noise(rng, (count,), 600)
    peak_indices = (np.arange(PEAK_COUNT) * count // PEAK_COUNT) + rng.integers(5000, 15_000, PEAK_COUNT)
    values[peak_indices] = 20 + rng.uniform(7, 10, PEAK_COUNT) * (-1) ** np.arange(PEAK_COUNT)
    statuses = np.where(mixer.draw_autoregressive_noise(rng, (count,), 2000) > 2.5, "degraded", "ok").tolist()
    rows = [
        ServedValue(
            end - 60 * (count - index),
            f"v{1 + index // 50_000}",
            value,
            value - 1,
            value + 1,
            status,
            value - 0.1,
            value,
        )
        for index, (value, status) in enumerate(zip(values.tolist(), statuses, strict=True))
    ]
    return rows, set(values[peak_indices].tolist())


def write_log(workspace: Workspace, rows: list[ServedValue], is_archived: bool) -> None:
    with open_journal(workspace, SENSOR) as journal:
        with journal.transaction() as database:
            database.execute("DELETE FROM predictions")
        for first in range(0, len(rows), DAY_ROWS):
            with journal.transaction():
                add_served_values(journal, rows[first : first + DAY_ROWS])
            if is_archived:
                archive_served_values(journal, workspace.get_served_directory(SENSOR, SENSOR))


@contextmanager
def run_server(root: Path) -> Iterator[str]:
    """Yield its address, as soon as it answers."""
    port = find_free_port("127.0.0.1", 0)
    with subprocess.Popen([*LABNOW_COMMAND, "up", "--port", str(port)], cwd=root, stdout=subprocess.DEVNULL) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=9), timeout=120) as client:
                client.get(f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def measure_year(page: Page, url: str, password: str, peaks: set[float]) -> None:
    def load_page() -> float:
        page.goto(f"{url}/sensors/{SENSOR}?period=365d", wait_until="commit")
        return page.evaluate(WAIT_FOR_YEAR)

    def click_year() -> float:
        page.get_by_role("button", name="Shift").click()
        page.wait_for_url("**period=8h", wait_until="commit")
        start = page.evaluate(CLICK_YEAR)
        return page.evaluate(WAIT_FOR_YEAR) - start

    page.goto(url)
    page.get_by_label("Password or token").fill(password)
    page.keyboard.press("Enter")
    page.locator(".card").wait_for()
    with page.expect_response("**/trend?period=365d*", timeout=120_000) as response:
        print(f"  first page load, while `up` starts: {load_page():.0f} ms")
    predictions = response.value.json()["points"]["prediction"]
    print(f"  {len(peaks.intersection(predictions))} of {len(peaks)} peaks are among its {len(predictions):,} points")
    time.sleep(20)  # The Prefect server's startup would compete for the cores.
    for name, measure in (("click on Year", click_year), ("page load", load_page)):
        durations = [measure() for _ in range(REPEAT_COUNT)]
        print(f"  {name}: median {np.median(durations):.0f} ms, at most {max(durations):.0f} ms", flush=True)
    if directory := os.environ.get("LABNOW_SCREENSHOTS"):
        page.screenshot(path=Path(directory, "year.png"))


def main() -> None:
    simulation = mixer.simulate_mixer(384, SEED)
    process, lab, origin = simulation.process, simulation.lab, simulation.process["time"].iloc[0]
    for table, column in ((process, "time"), (lab, "time"), (lab, "reported")):
        table[column] = origin + (table[column] - origin) / 10  # a row each minute
    rows, peaks = simulate_year(pd.Timestamp(process["time"].iloc[-1]).timestamp())
    with export_tables(process, lab) as root, sync_playwright() as playwright:
        for arguments in (f"{INIT_ARGUMENTS} --preset quick", "train"):
            run_labnow(root, arguments)
        workspace = Workspace(root)
        browser = playwright.chromium.launch(
            executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")), args=["--disable-gpu"]
        )
        for is_archived in (False, True):
            print("In the archive:" if is_archived else "In the journal:", flush=True)
            write_log(workspace, rows, is_archived)
            with run_server(root) as url, browser.new_page(viewport={"width": 1920, "height": 1080}) as page:
                measure_year(page, url, workspace.password, peaks)


if __name__ == "__main__":
    main()
