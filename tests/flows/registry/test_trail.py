"""The audit trail: settings, its copies, and its export."""

import csv
import datetime
import json
import shutil
import weakref

import pytest

from flows.workspace.audit import Actor, Change, read_entries, record_changes
from flows.workspace.commits import commit_files
from flows.workspace.paths import Workspace
from helpers import commit_params, create_api_client, replace_in_file, run_program
from labnow.cli import main


@pytest.fixture
def export_trail(site, capsys):
    def export(*options, root=site.root):
        assert main(["-C", str(root), "audit", "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return export


def select_fields(entries, fields):
    return [tuple(entry[field] for field in fields.split()) for entry in entries]


def log_change(site, **fields):
    with record_changes(Workspace(site.root), Actor("ana", "api"), [Change(action="lab entered", **fields)]):
        pass


def test_each_commit_and_its_reversal_are_listed_once(site, export_trail):
    count = len(export_trail())
    for old, new in (("seed: 0", "seed: 1"), ("seed: 1", "seed: 2")):
        replace_in_file(site.root / "params.yaml", old, new)
        commit_params(site.root)
    author = "engineer <engineer@plant.example>"
    assert select_fields(export_trail()[count:], "user subject old new reason") == [
        (author, "seed", 0, 1, "Edit the settings"),
        (author, "seed", 1, 2, "Edit the settings"),
    ]
    run_program(site.root, "git", "reset", "--hard", "HEAD~2")
    assert select_fields(export_trail()[count:], "old new") == [(0, 2), (2, 0)]


def test_up_logs_a_setting_of_operation_as_it_applies_and_hides_the_webhook(site):
    client = create_api_client(site.root)
    for old, new in (
        ("low: null", "low: 19"),
        ("low: 19", "low: null"),
        ("webhook: null", "webhook: http://127.0.0.1/s3cret"),
    ):
        replace_in_file(site.root / "params.yaml", old, new)
        client.service.refresh_sensors()
    entries = (response := client.get("/api/audit")).json()
    assert select_fields(entries[-3:-1], "subject old new") == [("limits.low", None, 19), ("limits.low", 19, None)]
    assert entries[-1]["subject"] == "webhook"
    assert "s3cret" not in response.text


def test_a_withdrawal_of_readings_names_its_user_and_reason(site, export_trail):
    query = {"start": "2026-01-09T07:00:00", "end": "2026-01-09T07:10:00", "tag": "flow", "reason": "Calibration"}
    create_api_client(site.root).delete("/api/sensors/quality/readings", params=query).raise_for_status()
    assert select_fields(export_trail()[-1:], "user action old reason") == [
        ("password", "readings withdrawn", {"rows": 2, "tags": ["flow"]}, "Calibration")
    ]


def test_the_trail_outlasts_the_loss_of_any_copy_and_reaches_a_clone(site, export_trail, tmp_path):
    log_change(site, new=1.5)
    commit_files(Workspace(site.root), [], "Store the log")
    expected = export_trail()
    assert expected[-1]["new"] == 1.5
    run_program(tmp_path, "git", "clone", site.root, "clone")
    shutil.rmtree(tmp_path / "clone/audit")
    in_clone = export_trail(root=tmp_path / "clone")
    assert in_clone == expected
    run_program(site.root, "git", "reset", "--hard", "HEAD~1")
    assert export_trail() == expected
    commit_files(Workspace(site.root), [], "Store the log again")
    shutil.rmtree(site.root / ".labnow")
    assert export_trail() == expected


def test_a_line_that_was_cut_short_is_reported_and_a_newer_format_refused(site, export_trail, capsys):
    log_change(site, new=1)
    file = max(site.root.glob(".labnow/audit/*.jsonl"))
    file.write_bytes(file.read_bytes() + b'{"action": "lab')
    log_change(site, new=2)
    assert select_fields(export_trail()[-3:], "action new") == [
        ("lab entered", 1),
        ("damaged", None),
        ("lab entered", 2),
    ]
    file.write_bytes(file.read_bytes() + b'{"format": 2}\n')
    assert main(["-C", str(site.root), "audit"]) == 1
    assert "Upgrade labnow" in capsys.readouterr().err


def test_the_export_covers_a_period_and_keeps_text_as_text(site, export_trail, tmp_path, capsys):
    log_change(site, subject="@SUM(A1)", old=-1.5, reason='=HYPERLINK("x"), größer\nnext line')
    day = datetime.date.fromisoformat((time := export_trail()[-1]["time"])[:10])
    assert main(["-C", str(site.root), "audit", "--start", time, "--end", str(day), "-o", str(tmp_path / "a.csv")]) == 0
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["subject"], row["old"], row["reason"]) == ("'@SUM(A1)", "-1.5", '\'=HYPERLINK("x"), größer\nnext line')
    assert export_trail("--start", str(day + datetime.timedelta(1))) == []
    assert main(["-C", str(site.root), "audit", "--end", "yesterday"]) == 1
    assert "write it as 2026-03-11" in capsys.readouterr().err


def test_an_outdated_reading_of_the_log_is_not_kept_in_memory(site):
    log_change(site, new=1)
    reference = weakref.ref(read_entries(Workspace(site.root))[-1])
    assert reference() is read_entries(Workspace(site.root))[-1]
    log_change(site, new=2)
    assert read_entries(Workspace(site.root))[-1].new == 2
    assert reference() is None
