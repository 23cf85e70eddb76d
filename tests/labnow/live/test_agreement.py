"""Whatever arrives, in whatever way and order, training, `predict` and the API agree and lose nothing."""

import itertools
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import labnow
from flows.ingest.reader import RecordReader
from flows.ingest.record import Record
from flows.ingest.sql import TablePull
from flows.workspace.paths import Workspace
from helpers import (
    TrainedWorkspace,
    archive_as_a_night_does,
    create_api_client,
    post_table,
    read_stored_dataset,
    replace_in_file,
)

COLUMNS = {"process": "flow", "lab": "quality"}  # in which deliveries differ
FIRST_ROWS = {"process": 1200, "lab": 198}  # that the workspace does not have yet
KINDS, NAMES = st.sampled_from(list(COLUMNS)), st.sampled_from(["export_9.csv", "export_10.csv"])
SPANS = st.tuples(st.integers(0, 5), st.integers(1, 4))  # a start and a length, in lab intervals


@dataclass
class Claim:
    """What one delivery says about one row. A value of None withdraws it."""

    kind: str
    row: int
    value: float | None
    origin: object


class DeliveryMachine(RuleBasedStateMachine):
    """The model is a list of claims in order of arrival, of which the last for each row holds."""

    def __init__(self, plant, root):
        super().__init__()
        self.tables, self.site = {"process": plant.process, "lab": plant.lab}, TrainedWorkspace(root)
        self.claims, self.offsets, self.files, self.removed = [], itertools.count(1), {}, set()
        self.record, self.sensor = Record(Workspace(root), "quality"), labnow.load(root)
        self.database = root.parent / "plant.db"
        with closing(sqlite3.connect(self.database)) as database:
            for kind, table in self.tables.items():
                table[FIRST_ROWS[kind] - 1 :][:1].to_sql(kind, database, index=False, if_exists="replace")
        queries = ", ".join(f"{kind}: {{url_from: PLANT_DB, table: {kind}, time: time}}" for kind in COLUMNS)
        replace_in_file(root / "params.yaml", "sql: {}", f"sql: {{{queries}}}")
        self.restart_service()

    def build_table(self, kind, span, origin):
        scale = 6 if kind == "process" else 1
        table = self.tables[kind][FIRST_ROWS[kind] + scale * span[0] :][: scale * span[1]].copy()
        table[COLUMNS[kind]] = (table[COLUMNS[kind]] + next(self.offsets) / 100).round(4)
        self.claims += [Claim(kind, row, value, origin) for row, value in table[COLUMNS[kind]].items()]
        time.sleep(0.01)
        return table

    def drop_claims(self, origin, rows):
        self.claims = [claim for claim in self.claims if not (claim.origin == origin and claim.row in rows)]

    @rule(kind=KINDS, name=NAMES, span=SPANS)
    def write_file(self, kind, name, span):
        table = self.build_table(kind, span, version := object())
        self.site.write_file(path := f"{kind}/{name}", table)
        if path in self.files:  # The rows that it repeats are replaced, and an edit deletes those after them.
            old_version, old_rows = self.files[path]
            is_edit = old_rows[0] == table.index[0]
            self.drop_claims(old_version, old_rows if is_edit else table.index)
        self.files[path] = version, list(table.index)
        self.removed.discard(path)

    @rule(kind=KINDS, name=NAMES)
    def append_to_file(self, kind, name):
        if (path := f"{kind}/{name}") in self.files and path not in self.removed:
            version, rows = self.files[path]
            start = (rows[-1] + 1 - FIRST_ROWS[kind]) // (6 if kind == "process" else 1)
            self.site.write_file(path, table := self.build_table(kind, (start, 1), version), "a")
            rows += list(table.index)

    @rule(kind=KINDS, name=NAMES)
    def remove_file(self, kind, name):
        if (path := f"{kind}/{name}") in self.files and path not in self.removed:
            (self.site.root / "data/quality" / path).unlink()
            self.removed.add(path)

    @rule(kind=KINDS, span=SPANS)
    def post_rows(self, kind, span):
        post_table(self.client, "readings" if kind == "process" else "lab", self.build_table(kind, span, "api"))

    @rule(kind=KINDS, index=st.integers(0, 20))
    def withdraw_row(self, kind, index):
        if rows := [row for row in self.get_expected(kind).index if row >= FIRST_ROWS[kind]]:
            row = self.tables[kind].loc[[rows[index % len(rows)]]]
            if kind == "lab":
                post_table(self.client, "lab", row.assign(quality=None))
            else:
                url, start = "/api/sensors/quality/readings", row["time"].iloc[0].isoformat()
                assert self.client.delete(url, params={"start": start}).json() == {"rows": 1}
            self.claims.append(Claim(kind, row.index[0], None, "api"))

    @rule(kind=KINDS, span=SPANS, deletes=st.booleans())
    def change_database(self, kind, span, deletes):
        table = self.build_table(kind, span, "new")
        self.drop_claims(f"sql {kind}", table.index)
        self.drop_claims("new", table.index if deletes else [])
        for claim in self.claims:
            claim.origin = f"sql {kind}" if claim.origin == "new" else claim.origin
        with closing(sqlite3.connect(self.database)) as database, database:
            database.executemany(f"DELETE FROM {kind} WHERE time = ?", [[str(each)] for each in table["time"]])
            table[: 0 if deletes else None].to_sql(kind, database, index=False, if_exists="append")
        since = self.tables[kind]["time"][FIRST_ROWS[kind]].timestamp()
        TablePull(self.record.workspace, self.client.service.params, "quality", kind, since).run()

    @rule()
    def run_intake(self):
        archive_as_a_night_does(self.site.root)
        while self.removed:
            self.drop_claims(*self.files.pop(self.removed.pop()))
        content = RecordReader(self.client.service.params, "quality", self.sensor.settings).read_deliveries(
            self.record.archive.list_deliveries()
        )
        self.assert_as_expected(content.assembled.dataset.rows, content.assembled.dataset.results)

    @rule()
    def restart_service(self):
        self.client = create_api_client(self.site.root)

    @rule()
    def delete_live_directory(self):
        shutil.rmtree(self.site.root / "live")

    def get_expected(self, kind):
        absent = [self.files[path][0] for path in self.removed]
        values = {claim.row: claim.value for claim in self.claims if claim.kind == kind and claim.origin not in absent}
        values = pd.Series(values, dtype=float).dropna().sort_index()
        later = self.tables[kind].loc[values.index].assign(**{COLUMNS[kind]: values})
        return pd.concat([self.tables[kind][: FIRST_ROWS[kind]], later])

    def assert_as_expected(self, rows, results):
        np.testing.assert_allclose(rows.values, self.get_expected("process").drop(columns="time"), atol=1e-9)
        results = results.drop_superseded()
        np.testing.assert_allclose(results.value[np.argsort(results.time)], self.get_expected("lab")["quality"])

    @invariant()
    def check_agreement(self):
        self.client.service.refresh_sensors()
        assert self.client.get("/health").json() == {"status": "ok"}, self.client.service.list_problems()
        timeline, dataset = (
            self.client.service.sensors["quality"].timeline,
            read_stored_dataset(self.site.root),
        )
        for source in (timeline, dataset):
            self.assert_as_expected(source.rows, source.results)
        expected = self.sensor.predict(self.get_expected("process"), self.get_expected("lab"))[1200:]
        served = timeline.get_predictions(np.arange(1200, len(timeline.rows)))
        np.testing.assert_allclose(served.values, expected[["prediction", "lower", "upper"]], atol=1e-6)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_any_order_of_deliveries_withdrawals_and_restarts(first_training, plant, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANT_DB", f"sqlite:///{tmp_path / 'plant.db'}")
    monkeypatch.setattr("labnow.live.sources.MIN_FILE_AGE", -1)
    roots = (shutil.copytree(first_training, tmp_path / str(number)) for number in itertools.count())
    limits = settings(
        max_examples=3, stateful_step_count=30, suppress_health_check=list(HealthCheck), phases=["generate"]
    )
    run_state_machine_as_test(lambda: DeliveryMachine(plant, next(roots)), settings=limits)
