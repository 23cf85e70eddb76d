"""DVC's commands in one process, with cached YAML."""

import shutil
import sys
import time

import psutil
import pytest
from ruamel.yaml import YAML, YAMLError

from flows.adapters.dvc import is_stage_current, run_dvc, share_dvc_host
from flows.adapters.dvc_yaml import LOCK_HEADER, parse_document
from helpers import replace_in_file, run_program, wait_until
from pipeline.errors import ServiceError, TimeLimitError

PIPELINE = """
stages:
  copy:
    foreach: ${sensors}
    do:
      cmd: git hash-object params.yaml > ${key}.txt
      params: ["sensors.${key}"]
      outs: ["${key}.txt"]
  fail:
    cmd: git no-such-command
  sleep:
    cmd: '"PYTHON" sleep.py'
"""
PARAMS = """
sensors:
  first: {rate: 1e-3, tags: [no, "on", "Δp: 1", "a\\nb"], signs: {}, limit: null}
  second: {rate: 2, note: LONG_TEXT}
"""
SLEEP_SCRIPT = "import os, pathlib, time; pathlib.Path('pid').write_text(str(os.getpid())); time.sleep(600)"


@pytest.fixture
def repository(tmp_path):
    (root := tmp_path / "hosted").mkdir()
    run_program(root, "git", "init", "--quiet")
    (root / ".dvc").mkdir()
    (root / ".dvc/config").write_text("[core]\n    analytics = false\n    check_update = false\n")
    (root / "dvc.yaml").write_text(PIPELINE.replace("PYTHON", sys.executable), "utf-8")
    (root / "params.yaml").write_text(PARAMS.replace("LONG_TEXT", "word " * 40 + "end"), "utf-8")
    (root / "sleep.py").write_text(SLEEP_SCRIPT)
    return root


def test_one_process_sees_edits_and_writes_the_lock_file_that_dvc_writes(repository, tmp_path):
    plain = shutil.copytree(repository, tmp_path / "plain")
    with share_dvc_host(repository) as host:
        process = host.start_process()
        for old, new in (("rate: 2", "rate: 3"), ("limit: null", "limit: 5.0")):
            for root in (repository, plain):
                replace_in_file(root / "params.yaml", old, new)
            assert not is_stage_current(repository, "copy@first")
            run_dvc(repository, "repro", "copy")
            run_program(plain, "dvc", "repro", "copy")
            assert (repository / "dvc.lock").read_bytes() == (plain / "dvc.lock").read_bytes()
            assert is_stage_current(repository, "copy@first")
        assert host.process is process
    assert process.returncode == 0


def test_a_failure_or_a_timeout_ends_the_stage_and_spares_the_next_command(repository):
    with share_dvc_host(repository) as host:
        with pytest.raises(ServiceError, match="no-such-command"):
            run_dvc(repository, "repro", "fail")
        assert host.process is None

        def raise_timeout(line):
            if line.startswith(">"):
                wait_until(lambda: (repository / "pid").exists() and (repository / "pid").read_text())
                raise TimeLimitError("interrupted")

        with pytest.raises(TimeLimitError, match="interrupted"):
            run_dvc(repository, "repro", "sleep", on_line=raise_timeout)
        pid = int((repository / "pid").read_text())
        wait_until(lambda: not any(each.pid == pid and each.status() != "zombie" for each in psutil.process_iter()))
        with pytest.raises(TimeLimitError, match="time limit was reached"):
            run_dvc(repository, "status", deadline=time.monotonic())


@pytest.mark.parametrize(
    "stages",
    [
        "  a:\n    cmd: x\n  b:\n    cmd: y\n",
        "  a:\n    params: &id001 [1]\n  b:\n    params: *id001\n",
        "  a:\n    cmd: x\ndatasets:\n  name: z\n",
        "",
    ],
)
def test_a_lock_file_parses_as_it_does_whole(stages):
    assert parse_document(LOCK_HEADER + stages) == YAML(typ="safe").load(LOCK_HEADER + stages)


@pytest.mark.parametrize("stages", ["  a:\n    cmd: x\n  a:\n    cmd: y\n", "  a:\n    cmd: x\n  b"])
def test_a_damaged_lock_file_raises_an_error(stages):
    with pytest.raises(YAMLError):
        parse_document(LOCK_HEADER + stages)
