import json

import pandas as pd
import pytest

from flows.ingest.served_versions import find_served_versions
from flows.registry.live_shadow import ShadowChoice, write_shadow
from flows.workspace.paths import Workspace
from helpers import archive_as_a_night_does, create_api_client, post_table, replace_in_file
from labnow.cli import main


def test_a_prediction_is_traced_to_the_inputs_of_its_time_whatever_came_later(site, plant, capsys, tmp_path):
    client, row = create_api_client(site.root), plant.process[1219:1220]
    post_table(client, "lab", plant.lab[198:201])
    first = post_table(client, "readings", plant.process[1200:1220])[-1]
    post_table(client, "lab", plant.lab[200:201].assign(quality=lambda table: table["quality"] + 0.2))
    replace_in_file(site.root / "params.yaml", "high: null", "high: 30")
    client.service.refresh_sensors()
    tag = row.columns[1]
    last = post_table(client, "readings", row.assign(**{tag: row[tag] + 1}))[0]
    site.deliver(plant, 200, 210)
    assert find_served_versions(Workspace(site.root), "quality", "quality") == {"v1"}
    archive_as_a_night_does(site.root)
    write_shadow(Workspace(site.root), "quality", ShadowChoice(version="v2", since="", user="eva"))
    assert find_served_versions(Workspace(site.root), "quality", "quality") == {"v1", "v2"}

    assert main(["-C", str(site.root), "trace", first["time"], "--json", "-o", str(tmp_path / "out")]) == 0
    traces = json.loads(capsys.readouterr().out)
    assert all(trace["reproduced"] and trace["version"] == "v1" for trace in traces)
    assert len({trace["prediction"] for trace in traces}) == 3
    assert [traces[0]["recomputed"], traces[-1]["recomputed"]] == pytest.approx(
        [first["prediction"], last["prediction"]]
    )
    assert [traces[index]["readings"][tag] - row[tag].item() for index in (0, -1)] == pytest.approx([0, 1])
    assert [traces[index]["settings"]["limits"]["high"] for index in (0, -1)] == [None, 30]
    assert pd.read_csv(tmp_path / "out/1/lab.csv")["value"].iloc[-1] == plant.lab["quality"][200]
    assert pd.read_csv(tmp_path / "out/1/process.csv")[tag].iloc[-1] == row[tag].item()

    for time, message in {
        "2026-01-09T11:11": "nearest is for 2026-01-09 11:10",
        "noon": "write it as",
        "": "write it",
    }.items():
        assert main(["-C", str(site.root), "trace", time]) == 1
        assert message in capsys.readouterr().err
