import json

import pytest

from helpers import run_program
from labnow.cli import main
from labnow.commands import start


def test_the_auto_demo_trains_with_the_default_preset(tmp_path):
    assert "promoted; v1 is live" in run_program(tmp_path, "labnow", "demo", "auto").stdout
    manifest = json.loads((tmp_path / "labnow-demo/models/mixer/v1/manifest.json").read_text())
    assert manifest["settings"]["preset"] == "default"
    assert {"kernel", "brief kernel", "moving window"} <= set(manifest["details"]["weights"])
    assert manifest["metrics"]["rmse"] < 0.3 * manifest["metrics"]["rmse_last_lab"]


@pytest.mark.parametrize(("installed", "expected"), [(True, "granulation"), (False, "mixer")])
def test_the_default_demo_needs_no_missing_extra(tmp_path, monkeypatch, installed, expected):
    monkeypatch.setattr(start, "find_spec", lambda name: installed)
    monkeypatch.setattr(start, "run_train", lambda options: 0)
    assert main(["demo", "--dir", str(tmp_path)]) == 0
    assert (tmp_path / "data" / expected).is_dir()
