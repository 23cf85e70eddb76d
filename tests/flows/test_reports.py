"""The files in reports/ and metrics/, and `GET .../report`, through a rejection, a promotion and a rollback."""

import json
import re
import shutil

import pytest

from flows.registry.manual import promote_version, roll_back_version, switch_version
from flows.registry.reports import refresh_reports, render_version_report
from flows.registry.store import Registry
from flows.registry.versions import add_version, load_version
from flows.workspace.audit import Actor
from flows.workspace.migration import migrate_workspace
from flows.workspace.paths import Workspace
from helpers import ROOT, create_api_client, replace_in_file, run_labnow_json, run_program
from pipeline.settings import GateSettings


def get_banner(page):
    (banner,) = re.findall(r'<header id="identity".*?</header>', page, re.DOTALL)
    return " ".join(re.sub(r"</?a\b.*?>", "", banner).replace("<", " <").split())


def read_banner(site, name="reports/quality.html"):
    return get_banner((site.root / name).read_text("utf-8"))


def test_a_first_training_names_its_version_period_and_date(first_training, plant):
    page = (first_training / "reports/quality.html").read_text("utf-8")
    created = Registry(Workspace(first_training), "quality").state.versions["v1"].created
    assert "Version v1: live" in get_banner(page)
    assert f"trained {created[:10]}" in get_banner(page)
    metrics = json.loads((first_training / "metrics/quality.json").read_text())
    assert f"model {metrics['model']}" in get_banner(page)
    assert metrics["trained_to"] == plant.lab["time"][197].isoformat()
    assert f"to {plant.lab['time'][197]:%Y-%m-%d %H:%M}.</span>" in page
    saved = get_banner((first_training / "models/quality/v1/report.html").read_text("utf-8"))
    assert ("Version v1" in saved, "live" in saved) == (True, False)


@pytest.mark.usefixtures("shared_prefect")
def test_a_rejected_candidate_is_not_shown_as_the_sensor(site):
    replace_in_file(site.root / "params.yaml", "folds: null", "folds: 2")
    replace_in_file(site.root / "params.yaml", "max_rmse: null", "max_rmse: 0.001")
    assert run_labnow_json(site.root, "train")[0]["decision"] == "kept"
    for text in ("Rejected candidate: not live", "not accurate enough", "The live version is v1."):
        assert text in read_banner(site)
    assert "Version v1: live" in read_banner(site, "reports/quality.live.html")
    metrics = json.loads((site.root / "metrics/quality.json").read_text())
    assert "candidate" in metrics["subject"]
    assert metrics["model"] in read_banner(site)
    assert metrics["model"] not in read_banner(site, "reports/quality.live.html")
    assert "up to date" in run_program(site.root, "dvc", "status", "train@quality").stdout


def test_reports_follow_a_promotion_and_a_rollback(site):
    registry, gate = Registry(Workspace(site.root), "quality"), GateSettings()
    other = load_version(registry, "v1")
    add_version(registry, "v2", other, "")
    registry.save_state()
    client = create_api_client(site.root)

    def get_served_banner(prefix=""):
        client.service.refresh_sensors()
        return get_banner(client.get(f"/api/sensors/quality{prefix}/report").text)

    assert "Version v2: not live" in get_served_banner("/versions/v2")
    switch_version(registry.workspace, "quality", actor := Actor("engineer", "command"), promote_version, gate, "v2")
    assert "Version v2: live" in read_banner(site, "reports/quality.live.html")
    assert "Version v2: live" in get_served_banner()
    assert "Version v1: not live" in get_served_banner("/versions/v1")
    switch_version(registry.workspace, "quality", actor, roll_back_version, gate, None)
    for banner in (read_banner(site), read_banner(site, "reports/quality.live.html"), get_served_banner()):
        assert "Version v1: live" in banner


def test_an_unjudged_candidate_a_replaced_one_and_a_missing_one(site):
    registry, gate = Registry(Workspace(site.root), "quality"), GateSettings()
    registry.state.live = None
    refresh_reports(registry, gate)
    assert "Version v1: not live" in read_banner(site)
    assert not (site.root / "reports/quality.live.html").exists()

    registry.state.live = "v1"
    replace_in_file(site.root / "work/quality/candidate/manifest.json", '"model.npz": "', '"model.npz": "0')
    refresh_reports(registry, gate)
    assert "The gate has not judged it" in read_banner(site)

    shutil.rmtree(site.root / "work")
    refresh_reports(registry, gate)
    assert "Version v1: live" in read_banner(site)


@pytest.mark.parametrize("name", ["auto-quick", "granulation", "pellets"])
def test_a_report_of_release_0_1_gets_a_banner_and_todays_verdict(name, tmp_path):
    workspace = Workspace(shutil.copytree(ROOT / "tests/formats/1" / name / "workspace", tmp_path / "plant"))
    (directory,) = (workspace.root / "models").iterdir()
    page = render_version_report(Registry(workspace, directory.name), "v1", "v1", GateSettings(max_rmse=1e-9))
    assert re.search(r"Version v1: live.*trained \d{4}-.* on lab results until \d{4}-", get_banner(page))
    assert page.count('id="verdict"') == page.count('id="verdict" class="box warn"') == 1


def test_migration_takes_the_report_out_of_the_stage(site):
    file = site.root / "dvc.yaml"
    expected = file.read_text()
    replace_in_file(
        file, "      metrics:", "        - reports/${key}.html: { cache: false, persist: true }\n      metrics:"
    )
    replace_in_file(file, ", title: Candidate", "")
    for _ in range(2):
        migrate_workspace(Workspace(site.root))
        assert file.read_text() == expected
