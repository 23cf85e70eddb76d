"""The trend's endpoint."""

import io

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from flows.ingest.served import ServedValue, add_served_values, archive_served_values
from helpers import commit_params, create_api_client, post_table, replace_in_file
from labnow.live.trend.decimation import select_extremes

TREND = "/api/sensors/quality/trend"
START, MONTH_ROWS = pd.Timestamp("2025-06-01"), 30 * 1440


@given(st.lists(st.floats(-1e9, 1e9) | st.just(np.nan), max_size=60), st.integers(1, 20))
def test_decimation_keeps_the_extremes_and_ends_of_each_bucket(values, bucket_seconds):
    series = pd.Series(values, dtype=float)
    kept = series[select_extremes(np.arange(len(series), dtype=float), [series.to_numpy()], bucket_seconds)]
    complete, reduced = (each.groupby(each.index // bucket_seconds) for each in (series, kept))
    assert reduced.agg(["min", "max"]).equals(complete.agg(["min", "max"]))
    assert reduced.nth([0, -1]).equals(complete.nth([0, -1]))
    assert (reduced.size() <= 4).all()


def log_values(sensor, rows, version, changes):
    """Log a value of 20 for each of the minutes `rows` after `START`, but for `changes` by minute."""
    values = [(row, *changes.get(row, (20.0, "ok"))) for row in rows]
    with sensor.store.journal.transaction():
        add_served_values(
            sensor.store.journal,
            [
                ServedValue(START.timestamp() + 60 * row, version, value, value - 1, value + 1, status)
                for row, value, status in values
            ],
        )


def test_a_long_period_keeps_peaks_statuses_versions_and_gaps(site):
    client = create_api_client(site.root)
    sensor, period = client.service.sensors["quality"], {"start": "2025-06-01", "end": "2025-07-01", "width": 300}
    log_values(sensor, range(20_001), "v1", {777: (31.0, "ok"), 5003: (20.0, "degraded")})
    archive_served_values(sensor.store.journal, sensor.store.workspace.get_served_directory("quality", "quality"))
    with sensor.store.journal.transaction() as database:  # as when they have expired
        database.execute("DELETE FROM predictions WHERE rowid < 10000")
    log_values(sensor, range(20_001, 30_000), "v2", {25_001: (9.0, "ok")})
    assert max(client.get(TREND, params=period).json()["points"]["prediction"]) == 31
    log_values(sensor, range(35_000, MONTH_ROWS), "v2", {40_007: (35.0, "ok")})

    trend = client.get(TREND, params=period).json()
    points = pd.DataFrame(trend["points"], dtype=float)
    minutes = (points["time"] - START.timestamp()) / 60
    assert len(points) < 4 * 300
    peaks = points["prediction"].set_axis(minutes).dropna()
    assert peaks[peaks != 20].to_dict() == {777: 31, 25_001: 9, 40_007: 35}
    assert minutes[points["prediction"].isna()].between(30_000, 30_010).tolist() == [True]
    assert [each["label"] for each in trend["statuses"]] == ["ok", "degraded", "ok", "ok"]
    versions = [(each["label"], (each["start"] - START.timestamp()) / 60) for each in trend["versions"]]
    assert versions == [("v1", 0), ("v2", 20_001), ("v2", 35_000)]

    hour = client.get(TREND, params={"end": "2025-06-01T13:00", "period": "1h"}).json()["points"]
    assert hour["prediction"] == [20] * 57 + [31] + [20] * 3
    table = pd.read_csv(io.StringIO(client.get(f"{TREND}.csv", params=period).text))
    assert (len(table), table["time"].is_unique) == (MONTH_ROWS - 5000, True)
    assert table.loc[777, ["time", "prediction", "status", "version"]].tolist() == [
        "2025-06-01 12:57:00",
        31,
        "ok",
        "v1",
    ]


def test_rows_that_were_never_served_are_marked_and_bad_periods_refused(site, plant):
    client = create_api_client(site.root)
    served = post_table(client, "readings", plant.process[1200:1230])
    trend = client.get(TREND).json()
    assert [each["label"] for each in trend["versions"]] == ["in training", "not served", "v1"]
    assert trend["points"]["prediction"][-30:] == [row["prediction"] for row in served]
    assert trend["results"]["value"][-1] == plant.lab["quality"][197]
    assert client.get(TREND, params={"start": "2001-01-01", "end": "2001-01-02"}).json()["points"]["time"] == []
    assert client.get(f"{TREND}.csv", params={"period": "1h", "end": "2001-01-02"}).text.count("\n") == 1
    for query, expected in (
        ({"period": "soon"}, "is no duration"),
        ({"period": "9999999w"}, "50 years"),
        ({"period": "1h", "start": "2026-01-01"}, "not both"),
        ({"start": "2026-01-02", "end": "2026-01-01"}, "before its end"),
    ):
        response = client.get(TREND, params=query)
        assert (response.status_code, expected in response.text) == (422, True)


def test_the_trend_follows_a_new_time_zone(site):
    client, period = create_api_client(site.root), {"start": "2025-06-01", "end": "2025-07-01"}
    log_values(client.service.sensors["quality"], [600], "v1", {})
    assert client.get(TREND, params=period).json()["points"]["time"] == [START.timestamp() + 36_000]
    replace_in_file(site.root / "params.yaml", "timezone: null", "timezone: Europe/Berlin")
    commit_params(site.root)
    client.service.refresh_sensors()
    trend = client.get(TREND, params=period).json()
    assert (trend["timezone"], trend["points"]["time"]) == ("Europe/Berlin", [START.timestamp() + 36_000 - 7200])
    assert "\n2025-06-01 10:00:00+02:00,20.0," in client.get(f"{TREND}.csv", params=period).text


def test_a_batch_sensor_opens_on_its_current_batch(site):
    client = create_api_client(site.root)
    snapshot = client.service.sensors["quality"].snapshot
    snapshot.saved.settings = snapshot.saved.settings.model_copy(update={"batch": "batch"})
    snapshot.timeline.rows.batch[:] = np.repeat(["A", "=", "C"], [800, 250, 150])
    times = snapshot.timeline.rows.time
    assert client.get(TREND).json()["batches"] == [{"start": times[1050], "end": times[-1], "label": "C"}]
    assert [each["label"] for each in client.get(TREND, params={"period": "3d"}).json()["batches"]] == ["A", "=", "C"]
    table = pd.read_csv(io.StringIO(client.get(f"{TREND}.csv", params={"period": "2d"}).text))
    assert table["batch"].dropna().unique().tolist() == ["'=", "C"]
