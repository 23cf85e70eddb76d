from dataclasses import replace

import pytest

import labnow
from helpers import commit_params, replace_in_file, run_labnow_json, serve_webhook


@pytest.mark.usefixtures("shared_prefect")
def test_another_unit_promotes_nothing_until_it_is_confirmed(site, plant):
    lab = plant.lab.copy()
    lab.loc[215:, "quality"] *= 1.8
    site.deliver(replace(plant, lab=lab), 200, 290)
    with serve_webhook() as (address, received):
        replace_in_file(site.root / "params.yaml", "webhook: null", f"webhook: {address}")
        (decision,) = run_labnow_json(site.root, "nightly")
    assert (decision["decision"], decision["version"]) == ("kept", "v1")
    assert "`confirmed`" in decision["reason"]
    assert [message["event"] for message in received].count("disagrees") == 1

    period = f'confirmed: [["{lab["time"][215]}", "{lab["time"][499]}"]]'
    replace_in_file(site.root / "params.yaml", "confirmed: []", period)
    commit_params(site.root)
    predictions = labnow.load(site.root).predict(plant.process[:1740], lab[:288])["prediction"]
    assert abs(predictions[-120:].mean() / (1.8 * plant.truth[1620:1740].mean()) - 1) < 0.05
