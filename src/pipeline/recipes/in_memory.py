"""Train in memory, without a workspace: the stages' own functions, one after the other."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pipeline.data.assembly import assemble_dataset, prepare_for_training, read_files
from pipeline.data.dataset import Dataset
from pipeline.data.readers.export import Source
from pipeline.durations import parse_duration
from pipeline.ensemble.fold_fitting import ResultCache
from pipeline.ensemble.spec import ModelSpec
from pipeline.evaluation.candidate import train_candidate
from pipeline.inference.bundle import Bundle, Candidate, create_bundle
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.policy.replay import ReplayResult, replay_nights
from pipeline.recipes.base import Trainer
from pipeline.serialization import Serializable
from pipeline.settings import Cutoffs, PrepareSettings


def read_dataset(process: Source, lab: Source, settings: PrepareSettings) -> Dataset:
    return prepare_for_training(assemble_dataset(*read_files([process], [lab], settings), settings).dataset, settings)


def select_spec_before(trainer: Trainer, dataset: Dataset, cutoff: float = np.inf) -> ModelSpec:
    """The `encoder` and `select` stages."""
    early = dataset.truncate_at(cutoff)
    return trainer.select_spec(early, trainer.build_encoder(early))


def train_in_memory(trainer: Trainer, dataset: Dataset) -> Candidate:
    """A first training."""
    cutoff = find_selection_cutoff(dataset.results)
    return train_spec(trainer, select_spec_before(trainer, dataset, cutoff), dataset, cutoff)


def train_spec(trainer: Trainer, spec: ModelSpec, dataset: Dataset, cutoff: float) -> Candidate:
    """The `train` stage of a first training."""
    settings, cutoffs = trainer.settings, Cutoffs.create_uniform(cutoff)
    return train_candidate(spec, dataset, cutoffs, settings.train, trainer.runner, signs=settings.gate.signs)


@dataclass
class CachedStages:
    """Runs a costly stage only when its cut-off has moved, as DVC would."""

    trainer: Trainer
    cutoffs: Cutoffs | None = None
    encoder: Serializable | None = None
    spec: ModelSpec | None = None
    cache: ResultCache = field(default_factory=ResultCache)

    def train_bundle(self, dataset: Dataset, cutoffs: Cutoffs) -> Bundle:
        trainer, previous, self.cutoffs = self.trainer, self.cutoffs, cutoffs
        if not previous or (previous.encoder != cutoffs.encoder and trainer.uses_encoder):
            self.encoder, self.spec = trainer.build_encoder(dataset.truncate_at(cutoffs.encoder)), None
        if not (previous and self.spec) or previous.select != cutoffs.select:
            self.spec, self.cache = (
                trainer.select_spec(dataset.truncate_at(cutoffs.select), self.encoder),
                ResultCache(),
            )
        train, signs = trainer.settings.train, trainer.settings.gate.signs
        candidate = train_candidate(self.spec, dataset, cutoffs, train, trainer.runner, self.cache, signs)
        return create_bundle(candidate, dataset, settings=trainer.settings)


def replay_in_memory(
    trainer: Trainer, dataset: Dataset, interval: float, log_progress: Callable[[str], None] = print
) -> ReplayResult:
    train, compute_ratio = CachedStages(trainer).train_bundle, trainer.compute_reconstruction_ratio
    window = parse_duration(trainer.settings.train.window)
    return replay_nights(dataset, interval, trainer.settings.gate, train, compute_ratio, log_progress, window)
