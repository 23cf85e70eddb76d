"""A workspace as release 0.1.0 left it: no archive, and the inboxes tracked by DVC."""

import json
import shutil

import pytest

from helpers import read_stored_dataset, replace_in_file, run_labnow_json, run_program


@pytest.mark.usefixtures("shared_prefect")
def test_the_first_run_migrates_it_and_keeps_the_order_of_its_files(site, plant):
    for name in ("data/quality/archive", "live"):
        shutil.rmtree(site.root / name)
    replace_in_file(site.root / "dvc.yaml", "${item.data}", "${key}")
    replace_in_file(site.root / "dvc.yaml", "        - sensors.${key}.gate.signs\n", "")
    replace_in_file(
        site.root / "dvc.yaml", "        - work/${key}/prepare/blocks: { cache: false, persist: true }\n", ""
    )
    shutil.rmtree(site.root / "work/quality/prepare/blocks")
    replace_in_file(site.root / "params.yaml", "    data: quality", "")
    replace_in_file(site.root / "params.yaml", "      signs: {}", "")
    site.write_file("process/z.csv", plant.process[1200:1210])
    site.write_file("process/y.csv", plant.process[1200:1210].assign(flow=90.0))
    files = dict.fromkeys(["process/first.csv", "process/y.csv", "process/z.csv", "lab/first-lab.csv"], "digest")
    (site.root / "work/quality/prepare/record.json").write_text(json.dumps({"files": files}))
    (site.root / "data/quality.dvc").unlink()
    run_program(site.root, "dvc", "add", "data/quality")
    run_program(
        site.root, "git", "-c", "user.name=labnow", "-c", "user.email=labnow@localhost", "commit", "-am", "0.1.0"
    )

    assert run_labnow_json(site.root, "train")[0]["version"] == "v1"
    assert read_stored_dataset(site.root).rows.values[1200:, 0].tolist() == plant.process["flow"][1200:1210].tolist()
    assert "path: quality/archive" in (site.root / "data/quality.dvc").read_text()
    assert all(text in (site.root / "dvc.lock").read_text() for text in ("gate.signs", "prepare/blocks"))
    assert run_program(site.root, "git", "status", "--porcelain").stdout == ""
