"""A saved version that predicts the live data beside the live one. Nothing that it does changes a served value."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from flows.adapters.console import format_current_time, log_progress
from flows.ingest.journal import open_journal
from flows.ingest.served import ServedValue
from flows.ingest.shadow import ShadowComparison, add_shadow_values, compare_shadow
from flows.registry.live_shadow import ShadowChoice, read_shadow, write_shadow
from flows.registry.store import Registry
from flows.workspace.audit import Actor, Change, record_changes
from labnow.live.responses import to_served_values
from labnow.live.store import LiveStore
from pipeline.data.dataset import align_results
from pipeline.errors import InputError, describe_error
from pipeline.settings import Params

RETRY_DELAY = 30  # seconds after a failure; loading is slow, and its failure rarely passes by itself


class ShadowRun:
    """One version on a store of its own, since its tags and settings may differ from the live version's."""

    def __init__(self, live: LiveStore, version: str) -> None:
        self.version, self.params = version, live.snapshot.watcher.reader.params
        self.store = LiveStore(live.workspace, live.name, live.record.name)
        self.latest: ServedValue | None = None
        self._start = live.snapshot.timeline.newest  # That row is not logged, since later lab results may have come.
        try:
            self.store.load_version(self.params, self.log_new_rows, version)
        except BaseException:
            self.store.close()
            raise

    def log_new_rows(self) -> None:
        """The caller holds the store's lock."""
        timeline = self.store.snapshot.timeline
        first = np.searchsorted(timeline.rows.time, self.latest.time, "right") if self.latest else len(timeline.rows)
        indices = np.arange(min(first, len(timeline.rows) - 1), len(timeline.rows))
        values = to_served_values(timeline.get_predictions(indices), self.version)
        if self.latest and values != [self.latest] and values[-1].time > self._start:
            with self.store.journal.transaction():
                add_shadow_values(self.store.journal, values)
        self.latest = values[-1]


class ShadowRunner:
    """Keeps a `ShadowRun` in step with the stored choice. It reads the posts from the journal, off their hot path."""

    def __init__(self, live: LiveStore) -> None:
        self._live, self._lock, self._retry_time = live, threading.RLock(), 0.0
        self.choice: ShadowChoice | None = None
        self.run: ShadowRun | None = None
        self.problem: str | None = None

    def select_version(self, version: str | None, actor: Actor, dry_run: bool = False) -> None:
        """Start `version` in place of the present one, or with None stop that."""
        live = self._live
        with self._lock:
            name = Registry(live.workspace, live.name).resolve_version(version) if version else None
            if name == live.snapshot.saved.version:
                raise InputError(f"{name} is the live version. Choose another to run in shadow.")
            previous = self.choice.version if self.choice else None
            if dry_run or (name == previous and not self.problem):
                return
            run = ShadowRun(live, name) if name else None
            choice = ShadowChoice(version=name, since=format_current_time(), user=actor.user) if name else None
            change = Change(
                action="shadow started" if name else "shadow stopped", sensor=live.name, old=previous, new=name
            )
            with record_changes(live.workspace, actor, [change]):
                write_shadow(live.workspace, live.name, choice)
            self.choice, self.problem = choice, None
            self._replace_run(run)

    def poll_record(self) -> None:
        """A version that has become live is no shadow any more."""
        live = self._live
        if time.monotonic() < self._retry_time or not self._lock.acquire(blocking=False):
            return
        try:
            with self._contain_failure():
                self.choice = choice = read_shadow(live.workspace, live.name)
                if choice and choice.version == live.snapshot.saved.version:
                    self.select_version(None, Actor("labnow", "api", f"{choice.version} has become the live version."))
                elif not choice:
                    self._replace_run(None)
                elif self.run and (self.run.version, self.run.params) == (choice.version, _get_params(live)):
                    self.run.store.poll_record(self.run.log_new_rows)
                else:
                    self._replace_run(ShadowRun(live, choice.version))
                self.problem = None
            self.read_posts()
        finally:
            self._lock.release()

    def read_posts(self) -> None:
        """Predict the rows that have been posted. Call it before a lab result is stored, which they must not use."""
        if run := self.run:
            with run.store.lock, self._contain_failure():
                if run is self.run:
                    run.store.read_posts()
                    run.log_new_rows()
                    if run.store.snapshot.freeze_changes != (changes := self._live.snapshot.freeze_changes):
                        run.store.set_freeze_changes(changes)

    def compare_versions(self) -> ShadowComparison | None:
        """Against the lab results, without those that both versions have set aside."""
        live, choice, run = self._live, self.choice, self.run
        if not choice:
            return None
        self.read_posts()
        with live.lock:
            timeline = live.snapshot.timeline
            results = timeline.results.drop_superseded()
            indices = align_results(timeline.rows, results, timeline.model.features.cleaner.max_gap_ / 2)
            row_times, values = timeline.rows.time[indices[indices >= 0]], results.value[indices >= 0]
            rejected = timeline.rejected & (run.store.snapshot.timeline.rejected if run else timeline.rejected)
        is_used = ~np.isin(row_times, list(rejected))
        with open_journal(live.workspace, live.name) as journal:
            return compare_shadow(journal, choice.version, row_times[is_used], values[is_used])

    def _replace_run(self, run: ShadowRun | None) -> None:
        previous, self.run, self._retry_time = self.run, run, 0.0
        if previous:
            with previous.store.lock:
                previous.store.close()

    @contextmanager
    def _contain_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (problem := f"The shadow version does not run. {describe_error(error)}") != self.problem:
                log_progress(f"{self._live.name}: {problem}")
            self._replace_run(None)
            self.problem, self._retry_time = problem, time.monotonic() + RETRY_DELAY


def _get_params(live: LiveStore) -> Params:
    return live.snapshot.watcher.reader.params
