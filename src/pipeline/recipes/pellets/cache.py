"""Reuse of the bed model's features between runs, since each row costs one solve of the bed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.ensemble.spec import ModelSpec
from pipeline.features.bed import BedView
from pipeline.recipes.base import CacheOpener
from pipeline.runner import Runner
from pipeline.serialization import Serializable, serialize


@contextmanager
def cache_features(encoder_or_spec: Serializable | None, open_cache: CacheOpener, runner: Runner) -> Iterator[None]:
    """Load the bed view's feature cache on entry and store it on exit. Uncached rows are solved on `runner`."""
    bed = encoder_or_spec.features.views["bed"] if isinstance(encoder_or_spec, ModelSpec) else encoder_or_spec
    assert isinstance(bed, BedView)
    bed.set_runner(runner)
    with open_cache("solved", serialize(bed)) as cache:
        if entries := cache.entries:
            bed.feature_cache.update(zip(map(np.ndarray.tobytes, entries["inputs"]), entries["features"], strict=True))
        yield
        inputs = np.array([np.frombuffer(key, np.float32) for key in bed.feature_cache])
        cache.entries = {"inputs": inputs, "features": np.array(list(bed.feature_cache.values()))}
