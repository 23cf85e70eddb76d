"""`init`, `train`, `predict` and `up` as a uid without a name, a shell or a writable home; `up` under `nice`."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from helpers import ROOT, find_unused_port, wait_until

UID = 54321
pytestmark = pytest.mark.skipif(
    not (shutil.which("setpriv") and os.getuid() == 0), reason="needs root and setpriv to become another uid"
)


@pytest.fixture
def directory():
    """pytest's own directories are closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, UID, UID)
        yield Path(name)


def build_options(directory, home):
    """Nothing else of the environment is passed on."""
    variables = {"PATH": os.defpath, "SHELL": "/usr/sbin/nologin", "TMPDIR": str(directory)}
    return {"cwd": directory, "env": variables | ({"HOME": str(home)} if home else {}), "text": True}


def create_installation(directory):
    """A read-only environment with this one's packages, since this one's interpreter may be linked through /root."""
    subprocess.run([Path(sys.executable).resolve(), "-m", "venv", "--without-pip", directory], check=True)
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "labnow.pth").write_text("\n".join(map(str, [ROOT, ROOT / "src", sysconfig.get_path("purelib")])))
    (script := directory / "bin/labnow").write_text(
        f"#!{directory}/bin/python\nfrom labnow.cli import main\nexit(main())\n"
    )
    script.chmod(0o755)


def build_command(*arguments):
    account = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    return [*account, "venv/bin/python", "-m", "labnow", *map(str, arguments)]


def create_home(home):
    """It is read-only, and its git settings break a plain `git commit`."""
    (home / "hooks").mkdir(parents=True)
    (home / "ignore").write_text("*.json\ndata/\n")
    (home / "hooks/pre-commit").write_text("#!/bin/sh\nsleep 600\n")
    (home / "hooks/pre-commit").chmod(0o755)
    settings = f"[core]\nexcludesFile = {home}/ignore\nhooksPath = {home}/hooks\n[commit]\ngpgsign = true\n"
    (home / ".gitconfig").write_text(settings)
    return home


def choose_host():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return "127.0.0.1", "127.0.0.1"
    return "::1", "[::1]"


def test_a_service_account_trains_predicts_and_serves(directory, plant):
    def run_labnow(arguments, home):
        command, options = build_command(*arguments.split()), build_options(directory, home)
        process = subprocess.run(command, capture_output=True, timeout=500, check=False, **options)
        assert process.returncode == 0, process.stderr
        return process.stdout

    create_installation(directory / "venv")
    if subprocess.call([*build_command()[:-2], "-c", "import labnow, pydantic"], **build_options(directory, None)):
        pytest.skip("other users cannot read this installation")
    plant.process[:600].to_csv(directory / "process.csv", index=False)
    plant.lab[:98].to_csv(directory / "lab.csv", index=False)
    home = create_home(directory / "home")
    (unreadable_home := directory / "closed").mkdir(0o700)
    flags = "--process process.csv --lab lab.csv --target quality --reported reported --preset quick"
    run_labnow(f"init plant {flags}", home)
    assert "promoted; v1 is live" in run_labnow("-C plant train", home)
    assert "Nothing has changed" in run_labnow("-C plant train", unreadable_home)
    assert "Wrote 600 rows" in run_labnow("-C plant predict process.csv -o out.csv", None)
    git = ["git", "--git-dir", directory / "plant/.git", "ls-tree", "-r", "--name-only", "quality-v1"]
    assert {"data/quality.dvc", "models/quality/registry.json"} <= set(subprocess.check_output(git, text=True).split())

    (host, url_host), port = choose_host(), find_unused_port()
    command = build_command("-C", "plant", "up", "--host", host, "--port", port, "--prefect-port", find_unused_port())
    with subprocess.Popen(
        ["nice", "-n", "12", *command], stdout=subprocess.PIPE, **build_options(directory, None)
    ) as up:
        try:
            url = f"http://{url_host}:{port}"
            assert url in up.stdout.readline()
            headers = {"Authorization": f"Bearer {(directory / 'plant/.labnow/password').read_text()}"}
            response = wait_until(lambda: [httpx.get(f"{url}/api/sensors", headers=headers, trust_env=False)])[0]
            assert (response.status_code, "quality" in response.text) == (200, True)
            wait_until((directory / "plant/.labnow/schedule.deployed").exists, 300)
            (schedule,) = [each for each in psutil.Process(up.pid).children() if "flows.schedule" in each.cmdline()]
            assert schedule.nice() == min(psutil.Process(up.pid).nice() + 10, 19)
        finally:
            up.terminate()
    assert up.returncode == 0
