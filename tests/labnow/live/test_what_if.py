import pytest

from helpers import create_api_client, post_table
from pipeline.evaluation.what_if import describe_limit_crossing
from pipeline.settings import Limits

API = "/api/sensors/quality"


def test_what_if_needs_a_prediction_and_flags_old_readings_and_uncertain_gains(site, plant):
    client = create_api_client(site.root)
    refusal = client.post(f"{API}/what-if", json={"flow": 1})
    assert (refusal.status_code, "Readings have stopped" in refusal.text) == (409, True)
    assert {tag["value"] for tag in client.get(f"{API}/tags").json()} == {None}

    latest = post_table(client, "readings", plant.process[1200:1210])[-1]
    tags = client.get(f"{API}/tags").json()
    assert (tags[0]["tag"], tags[0]["value"]) == ("flow", pytest.approx(plant.process["flow"][1209]))
    assert sum(tag["influence"] for tag in tags) == pytest.approx(1)
    real, spurious = (client.post(f"{API}/what-if", json={tag: 1}).json() for tag in ("flow", tags[-1]["tag"]))
    assert real["now"] == pytest.approx(latest["prediction"], abs=1e-3)
    assert real["prediction"] - real["now"] == pytest.approx(0.3, rel=0.3)
    assert real["stale"] and "are old" in real["text"]
    assert (real["uncertain"], spurious["uncertain"]) == ([], [tags[-1]["tag"]])
    assert ["cannot be told from zero" in each["text"] for each in (real, spurious)] == [False, True]
    assert "leaves the training data for flow" in client.post(f"{API}/what-if", json={"flow": 40}).json()["text"]
    assert "does not use the tag 'speed'" in client.post(f"{API}/what-if", json={"speed": 1}).text


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (1, 2, ""),
        (1, -1, "That crosses the lower limit of 0."),
        (-1, 4, "That crosses the upper limit of 3."),
        (5, 4, "That is still beyond the upper limit of 3."),
        (4, 2, "That crosses the upper limit of 3, back into the specification."),
    ],
)
def test_a_limit_crossing_is_described(before, after, expected):
    assert describe_limit_crossing(before, after, Limits(low=0, high=3)) == expected


def test_the_pages_get_their_details_while_the_tags_are_lost(site, plant):
    client = create_api_client(site.root)
    assert post_table(client, "readings", plant.process[1200:1300][["time"]].assign(flow=None))[-1]["status"] == "down"
    assert client.get("/api/panels/quality/details").json()["contributions"] == []
    assert {tag["value"] for tag in client.get(f"{API}/tags").json()} == {None}
    assert "Most tags have no reading" in client.post(f"{API}/what-if", json={"flow": 1}).json()["detail"]
