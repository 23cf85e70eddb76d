"""Fit each member on each fold, as jobs that take arrays and return bytes. No stored result is computed again."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np

from pipeline.arrays import Array
from pipeline.ensemble.member import MIN_RETUNING_GROWTH, Member
from pipeline.ensemble.spec import ModelSpec
from pipeline.features.inputs import LAB_VIEW, Samples, View
from pipeline.online.feedback_log import FeedbackLog
from pipeline.online.lab_history import LabHistory
from pipeline.runner import Runner
from pipeline.serialization import Serializable, deserialize, serialize

# Validation repeats each prediction without this many of the latest results. Heuristic: about geometric, then all.
WITHHELD_COUNTS = np.array([0, 1, 3, 10, 40, 10**9])
# A Kalman regressor always learns in blocks of this many results, so that a fit which continues from an earlier one's
# last whole block gives the same bytes. Heuristic: longer blocks repeat more work, and shorter ones make more calls.
BLOCK_LENGTH = 500


@dataclass
class Fold:
    name: str
    training: Samples
    validation: Samples  # to predict and, with feedback, to learn from as they are reported
    scored: Array  # a mask of the validation samples that count towards the errors
    keep_members: bool  # whether the fitted members are needed afterwards
    tuning_cutoff: float = -np.inf  # see `Cutoffs.tune`

    @cached_property
    def tuning_samples(self) -> Samples:
        """The samples on which to tune a member again: those of `tuning_cutoff`, unless many have followed."""
        samples = self.training[self.training.reported <= self.tuning_cutoff]
        return samples if MIN_RETUNING_GROWTH * len(samples) >= len(self.training) else self.training

    @cached_property
    def tuning_digest(self) -> str:
        return _hash_blocks(self.tuning_samples)[-1]

    @cached_property
    def training_digests(self) -> list[str]:
        return _hash_blocks(self.training)

    @cached_property
    def validation_digest(self) -> str:
        return _hash_blocks(self.validation)[-1] + hashlib.sha256(self.scored).hexdigest()

    def build_lab_age_cases(self, feedback: bool) -> tuple[Array, Array]:
        """Return how many of the latest results a prediction must not use, and the age of the newest that it may.

        Both have a row for each of `WITHHELD_COUNTS`, or one without `feedback`, and a column for each sample.
        """
        time = self.validation.time
        if not feedback:
            return np.zeros((1, len(time)), int), np.full((1, len(time)), np.inf)
        feedback_log = FeedbackLog.create_empty().append_results(self.training).append_results(self.validation)
        pending_counts = np.minimum(feedback_log.count_pending(time) + WITHHELD_COUNTS[:, None], len(time))
        return pending_counts, feedback_log.compute_age(time, pending_counts)


@dataclass
class FoldResult(Serializable):
    member: Member | None
    predictions: Array  # axes: lab age case, scored sample


@dataclass
class ResultCache(Serializable):
    """Expensive intermediate results of the last run. Using them changes no output."""

    entries: dict[str, Array] = field(default_factory=dict)


@dataclass
class MemberFitter:
    """Fits and validates one member. Each result has a key that is a digest of all that it depends on.

    Parameters:
        key: A digest of the other parameters, with which each of its results' keys starts.
        stored: Serialized results by key, to which it adds.
        used_keys: Of the results that it has read or added, which are worth storing for the next run.
    """

    key: str
    member: Member
    views: dict[str, View]
    feedback: bool
    seed: int
    history_length: int
    stored: dict[str, bytes] = field(default_factory=dict)
    used_keys: set[str] = field(default_factory=set)
    last_checkpoint: dict[str, Member] = field(default_factory=dict)  # from which the next fold may continue

    def is_stored(self, fold: Fold) -> bool:
        fit_key = self._list_fit_keys(fold)[-1]
        return f"{fit_key} {fold.validation_digest}" in self.stored and (
            fit_key in self.stored or not fold.keep_members
        )

    def compute_entries(self, folds: list[Fold]) -> dict[str, bytes]:
        """Return what `stored` needs for `is_stored` to hold of `folds`, and the checkpoints."""
        fitter = replace(self, stored=dict(self.stored), used_keys=set())
        for fold in folds:
            fitter.get_result(fold)
        return {key: fitter.stored[key] for key in fitter.used_keys}

    def get_result(self, fold: Fold) -> FoldResult:
        fit_key, fit_member = self._list_fit_keys(fold)[-1], partial(self._fit_member, fold)
        get_member = (
            cache(partial(self._load_or_compute, fit_key, Member, fit_member)) if fold.keep_members else fit_member
        )
        result = self._load_or_compute(
            f"{fit_key} {fold.validation_digest}", FoldResult, lambda: self._validate_member(get_member(), fold)
        )
        return replace(result, member=get_member()) if fold.keep_members else result

    def _list_fit_keys(self, fold: Fold) -> list[str]:
        """Of the member before any result, after each whole block of them, and after all."""
        tuning = fold.tuning_digest if self.member.needs_tuning(len(fold.training)) else ""
        return [f"{self.key} {tuning} {digest}" for digest in fold.training_digests]

    def _load_or_compute[T: Serializable](self, key: str, result_type: type[T], compute: Callable[[], T]) -> T:
        self.used_keys.add(key)
        if key not in self.stored:
            self.stored[key] = serialize(result := compute())
            return result
        return deserialize(self.stored[key], result_type)

    def _fit_member(self, fold: Fold) -> Member:
        member, samples, keys = self.member, fold.training, self._list_fit_keys(fold)[:-1]
        if member.needs_tuning(len(samples)):
            self._load_or_compute(keys[0], Member, partial(member.tune_copy, fold.tuning_samples, self.views))
            member = deserialize(self.stored[keys[0]], Member)  # The layout of its arrays affects the rounding.
        if member.learner or not member.kalman or not BLOCK_LENGTH < len(samples) <= member.max_rows:
            return member.fit_copy(samples, self.seed, self.history_length)
        checkpoint = self._fit_blocks(member, samples, keys)
        self.last_checkpoint = {keys[-1]: checkpoint}
        if fold.keep_members:
            self._load_or_compute(keys[-1], Member, lambda: checkpoint)
        return self._extend_fit(checkpoint, samples, (len(keys) - 1) * BLOCK_LENGTH)

    def _fit_blocks(self, member: Member, samples: Samples, keys: list[str]) -> Member:
        """Return `member` as of the last of `keys`, continued from the latest that is known."""
        known = self.stored.keys() | self.last_checkpoint.keys()
        if count := max((index for index, key in enumerate(keys) if key in known), default=0):
            member = self.last_checkpoint.get(keys[count]) or deserialize(self.stored[keys[count]], Member)
        else:
            member, count = member.fit_copy(samples[:BLOCK_LENGTH], self.seed, self.history_length), 1
        for start in range(count * BLOCK_LENGTH, (len(keys) - 1) * BLOCK_LENGTH, BLOCK_LENGTH):
            member = self._extend_fit(member, samples, start)
        return member

    def _extend_fit(self, member: Member, samples: Samples, start: int) -> Member:
        """Continue the fit of `member` on `samples[:start]` with the next block."""
        earlier, block = samples[:start], samples[start : start + BLOCK_LENGTH]
        # For an earlier time, the trimmed `lab_history` would give results that were not yet reported.
        if member.lab_history and block.time.min() < member.lab_history.reported[0]:
            lab_history = LabHistory().append_results(earlier.value, earlier.time, earlier.reported)
            member = replace(member, lab_history=lab_history)
        return member.extend_copy(block, self.history_length)

    def _validate_member(self, member: Member, fold: Fold) -> FoldResult:
        static_predictions, member = member.predict_static(fold.validation), member.copy()
        pending_counts = fold.build_lab_age_cases(self.feedback)[0]
        if self.feedback:
            member.partial_fit(fold.validation, static_predictions, pending_counts[0])
        else:
            member.forget_drift()
        return FoldResult(None, member.predict(fold.validation, static_predictions, pending_counts)[:, fold.scored])


def fit_folds(
    spec: ModelSpec, folds: list[Fold], seed: int, history_length: int, runner: Runner, cache: ResultCache | None = None
) -> dict[str, list[FoldResult]]:
    """Fit and validate every member on every fold, and return the members' results by fold name.

    A learner on tags has a job for each fold. Any other member has one for all, since each fit continues the last.

    Parameters:
        cache: Saves the early folds, which are the same every night, and each fit or part of one that the last run
            made on the same samples. Its entries are replaced by this run's.
    """
    fitters, entries = [], cache.entries if cache else {}
    jobs: dict[str, tuple[MemberFitter, list[Fold]]] = {}
    for member in spec.members:
        views = {} if member.learner else spec.features.views  # only to tune again
        member_bytes, settings = serialize(member), (spec.feedback, seed, history_length)
        key = f"{hashlib.sha256(member_bytes).hexdigest()} {settings}"
        stored = {name: entry.tobytes() for name, entry in entries.items() if name.startswith(key)}
        fitters.append(fitter := MemberFitter(key, deserialize(member_bytes, Member), views, *settings, stored))
        missing = sorted((fold for fold in folds if not fitter.is_stored(fold)), key=lambda fold: len(fold.training))
        if member.learner and member.view != LAB_VIEW:  # Largest first, to balance the load.
            jobs |= {f"{member.name}, {fold.name}": (fitter, [fold]) for fold in reversed(missing)}
        elif missing:
            jobs[f"{member.name}, {len(missing)} of {len(folds)} folds"] = fitter, missing
    outputs = runner.run_parallel(
        {name: partial(fitter.compute_entries, part) for name, (fitter, part) in jobs.items()}
    )
    for name, (fitter, _) in jobs.items():
        fitter.stored |= outputs[name]
        fitter.used_keys |= outputs[name].keys()
    results = {fold.name: [fitter.get_result(fold) for fitter in fitters] for fold in folds}
    if cache:
        cache.entries = {key: np.frombuffer(each.stored[key], np.uint8) for each in fitters for key in each.used_keys}
    return results


def _hash_blocks(samples: Samples) -> list[str]:
    """Return a digest of no sample, then of the samples up to the end of each block. The last block may be short."""
    checksum = hashlib.sha256()
    digests = [checksum.hexdigest()]
    for start in range(0, len(samples), BLOCK_LENGTH):
        block = samples[start : start + BLOCK_LENGTH]
        for column in (block.time, block.reported, block.value, block.batch, *block.x.values()):
            checksum.update(np.ascontiguousarray(column).data)
        digests.append(checksum.hexdigest())
    return digests
