"""A damaged file gives an `InputError` that names it."""

import json
import subprocess
import sys

import pytest
from pydantic import Field, create_model

from flows.registry.store import Registry
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_cutoffs, load_params, save_cutoffs, translate_errors
from pipeline.errors import InputError
from pipeline.settings import Cutoffs

VALID = b"format: 1\nsensors: {}\n"
DAMAGED = [b"", b"[]", b"null", b"{}", b"3", b"{", b"\xff\xfe\xfd", b"\0" * 9]
LOAD_PARAMS = """
import sys
from pathlib import Path
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
load_params(Workspace(Path.cwd()))
assert "prefect" not in sys.modules
"""


def load_schedule(directory, cron):
    (directory / "params.yaml").write_bytes(VALID + f"nightly: {{schedule: {json.dumps(cron)}}}".encode())
    return load_params(Workspace(directory)).nightly.schedule


@pytest.mark.parametrize(
    "content", [*DAMAGED, VALID + b"cluster: 2026-02-30", VALID + b"cluster: !!int x"], ids=range(10)
)
def test_damaged_params_are_named(tmp_path, content):
    (tmp_path / "params.yaml").write_bytes(content)
    with pytest.raises(InputError, match=r"^params\.yaml"):
        load_params(Workspace(tmp_path))


def test_a_newer_format_asks_for_an_upgrade_and_not_for_its_keys(tmp_path):
    (tmp_path / "params.yaml").write_text("format: 2\nnew_key: 1\n")
    with pytest.raises(InputError, match=r"params\.yaml has format 2, newer than 1\. Upgrade labnow"):
        load_params(Workspace(tmp_path))


@pytest.mark.parametrize("line", [b"webhook: htps://host/s3cret", b'webhook: "https://host/s3cret'])
def test_an_error_does_not_show_the_webhook(tmp_path, line):
    (tmp_path / "params.yaml").write_bytes(VALID + line)
    with pytest.raises(InputError) as raised:
        load_params(Workspace(tmp_path))
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("content", [*DAMAGED, b"cutoffs: []", b"cutoffs: {a: {train: 2026-02-30}}"], ids=range(10))
def test_damaged_cutoffs_are_named(tmp_path, content):
    (workspace := Workspace(tmp_path)).cutoffs_file.write_bytes(content)
    with pytest.raises(InputError, match=r"^cutoffs\.yaml"):
        load_cutoffs(workspace, "a")
    with pytest.raises(InputError, match=r"^cutoffs\.yaml"):
        save_cutoffs(workspace, "a", Cutoffs.create_uniform(0))


@pytest.mark.parametrize(
    "content",
    [
        *DAMAGED,
        b'{"format": "x"}',
        b'{"format": null}',
        b'{"format": 1, "live": "v1"}',
        b'{"format": 1, "versions": 1}',
    ],
    ids=range(12),
)
def test_a_damaged_registry_is_named(tmp_path, content):
    (directory := Workspace(tmp_path).get_models_directory("a")).mkdir(parents=True)
    (directory / "registry.json").write_bytes(content)
    with pytest.raises(InputError, match=r"registry\.json is damaged"):
        Registry(Workspace(tmp_path), "a")


@pytest.mark.parametrize("cron", ["0 2 * * *", "*/5 1-3 * * mon-fri", "0 2 L * *", "0 2 * * 1#2", "@daily"])
def test_prefect_accepts_the_schedules_that_labnow_does(tmp_path, cron):
    from prefect.schedules import Cron

    assert Cron(load_schedule(tmp_path, cron)).cron == cron


@pytest.mark.parametrize("cron", ["0 30 2 * * *", "0 0 2 * * *", "0 2 30 2 *", "R 2 * * *", "0 2 LW * *", "0 2", ""])
def test_a_schedule_that_prefect_would_reject_or_misread_is_refused(tmp_path, cron):
    with pytest.raises(InputError, match=r"params\.yaml, line 3: .*no cron schedule"):
        load_schedule(tmp_path, cron)


def test_checking_a_schedule_does_not_import_prefect(tmp_path):
    load_schedule(tmp_path, "0 2 * * *")
    subprocess.run([sys.executable, "-c", LOAD_PARAMS], cwd=tmp_path, check=True)


@pytest.mark.parametrize("key", ["password_from", "url_from"])
def test_a_secret_pasted_instead_of_a_variable_name_is_not_quoted(key):
    model = create_model("Block", **{key: (str, Field(pattern=r"^\w+$"))})
    with pytest.raises(InputError, match=key) as raised:
        translate_errors(lambda: model(**{key: "s3cret!"}))
    assert "s3cret" not in str(raised.value)
