"""labnow leaves the user's other Prefect installation, Python files and new exports alone, and has no empty secret."""

import os
import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest

import labnow
from flows.workspace.paths import Workspace
from helpers import (
    create_prefect_reader,
    find_unused_port,
    hash_files,
    replace_in_file,
    run_in_background,
    run_labnow_json,
    run_program,
    wait_until,
)
from labnow.live.auth import AuthMiddleware


def test_up_ignores_the_files_of_its_directory_and_replaces_an_empty_password(site, plant, tmp_path):
    team_directory = tmp_path / "team"
    team_directory.mkdir()
    database = shutil.copy(site.root / ".labnow/prefect/prefect.db", team_directory / "team.db")
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("pragma journal_mode = delete")
    url = f"sqlite+aiosqlite:///{database}"
    (team_directory / "prefect.toml").write_text(f"[server.database]\nconnection_url = '{url}'\n")
    (team_directory / ".env").write_text(f"PREFECT_API_DATABASE_CONNECTION_URL={url}\nPREFECT_API_KEY=team-key\n")
    (team_directory / "pyproject.toml").write_text("[tool.prefect.server.api]\nbase_path = '/team'\n")
    for directory in (team_directory, site.root):
        for module in ("pipeline", "flows", "dvc", "random"):
            (directory / f"{module}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')\nraise SystemExit(3)")
    before = hash_files(team_directory)

    (site.root / ".labnow/password").write_text("\n")
    replace_in_file(site.root / "params.yaml", '"0 2 * * *"', '"* * * * *"')
    site.deliver(plant, 200, 230)
    port, prefect_port = find_unused_port(), find_unused_port()
    with run_in_background(team_directory, "-C", site.root, "up", "--port", port, "--prefect-port", prefect_port):
        for token in ("Bearer", "bearer"):
            response = wait_until(
                lambda token=token: [
                    httpx.get(f"http://127.0.0.1:{port}/api/sensors", headers={"Authorization": token})
                ]
            )[0]
            assert response.status_code == 401
        read_prefect = create_prefect_reader(site.root, prefect_port)

        def get_finished_nights():
            finished = ("COMPLETED", "FAILED", "CRASHED")
            return [
                flow_run
                for flow_run in read_prefect("flow_runs")
                if flow_run["auto_scheduled"] and flow_run["state_type"] in finished
            ]

        assert wait_until(get_finished_nights, 300)[0]["state_type"] == "COMPLETED"
        filter_url = f"http://127.0.0.1:{prefect_port}/api/flow_runs/filter"
        assert httpx.post(filter_url, auth=("labnow", "")).status_code == 401
    assert hash_files(team_directory) == before
    assert not (tmp_path / "imported").exists()
    assert run_labnow_json(site.root, "history", "--decisions")[1]["evidence"]["live_results"] > 20


@pytest.mark.parametrize("content", [b"", b" \r\n", b"\xef\xbb\xbf"])
def test_a_blank_password_file_is_replaced(tmp_path, content):
    workspace = Workspace(tmp_path)
    (workspace.local_directory / "password").write_bytes(content)
    assert len(workspace.password) == 32
    assert (workspace.local_directory / "password").read_text() == workspace.password
    assert os.name == "nt" or (workspace.local_directory / "password").stat().st_mode & 0o077 == 0


def test_an_unreadable_or_blank_password_is_refused(tmp_path):
    workspace = Workspace(tmp_path)
    (workspace.local_directory / "password").write_text("\r\n", "utf-16")
    with pytest.raises(labnow.InputError, match="one line of UTF-8 text"):
        _ = workspace.password
    with pytest.raises(ValueError, match="blank"):
        AuthMiddleware(None, " ", None)


def test_a_damaged_version_is_restored_alone(site, plant):
    site.deliver(plant, 200, 230)
    version = site.root / "models/quality/v1"
    before = hash_files(site.root / "data"), hash_files(version)
    (version / "model.npz").write_bytes(b"truncated")
    (version / "manifest.json").unlink()
    assert labnow.load(site.root).version == "v1"
    assert (hash_files(site.root / "data"), hash_files(version)) == before
    assert (site.root / ".labnow/damaged/quality/v1/model.npz").read_bytes() == b"truncated"


def test_the_advice_for_an_uncached_version_works_and_keeps_new_exports(site, plant, tmp_path):
    run_program(site.root, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    run_program(site.root, "dvc", "push")
    site.deliver(plant, 200, 230)
    before = hash_files(site.root / "data")
    (site.root / ".dvc/cache").rename(tmp_path / "cache")
    (site.root / "models/quality/v1/model.npz").write_bytes(b"truncated")
    with pytest.raises(labnow.InputError) as raised:
        labnow.load(site.root)
    run_program(site.root, *str(raised.value).split("`")[1].split())
    assert labnow.load(site.root).version == "v1"
    assert hash_files(site.root / "data") == before
