"""Apply the stated target transform and signs to a selected `ModelSpec`, so that neither needs a new selection."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pipeline.data.cleaning import Cleaner
from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.ensemble.spec import ModelSpec
from pipeline.errors import InputError
from pipeline.features.inputs import FeaturePipeline, TagView
from pipeline.features.target import POWERS, TargetTransformer
from pipeline.runner import Runner

MAX_DIRECTION_ROWS = 5000  # bounds the time to find in which direction a computed tag moves
DIRECTION_STEP = 1e-3  # of a tag's step size: small, so that it does not carry a divisor across zero


def apply_knowledge(
    spec: ModelSpec, dataset: Dataset, cutoff: float, transform: str, signs: Mapping[str, str], runner: Runner
) -> ModelSpec:
    """Return `spec` with the `transform` and the `signs`. Whatever is tuned again sees only the data up to `cutoff`.

    If a member cannot be constrained, none is, and the result has no `signs`. The gate still checks them.
    """
    if transform == "auto" and not signs:
        return spec
    dataset, original = dataset.truncate_at(cutoff), spec
    if signs and _can_constrain(spec):
        spec = replace(spec, signs=_derive_signs(spec.features.cleaner, dataset.rows, signs))
        spec.members = [member.constrain_copy(spec.features.views, spec.tag_signs) for member in spec.members]
    changes_transform = transform != "auto" and POWERS[transform] != spec.target_transformer.power
    if spec is original and not changes_transform:
        return spec
    rows = spec.get_training_rows(dataset, np.inf)
    samples = spec.features.build_samples(rows, dataset.results.drop_superseded())
    if changes_transform:
        transformer = TargetTransformer.create_named(spec.screen_labels(samples).value, transform)
        members = [member.copy_untuned() for member in spec.members]
        spec = replace(spec, target_transformer=transformer, members=members)
    return spec.tune_members(samples, runner)


def _can_constrain(spec: ModelSpec) -> bool:
    """A stack is monotonic if each member is, and no member has a negative weight."""
    return spec.meta_method == "non-negative" and all(each.can_constrain(spec.features.views) for each in spec.members)


def _derive_signs(cleaner: Cleaner, rows: ProcessRows, stated: Mapping[str, str]) -> dict[str, int]:
    """Return the `stated` signs as 1 or -1, with those that they imply for the computed tags that read them."""
    signs = {tag: int(f"{sign}1") for tag, sign in stated.items()}
    operands = [tag for tag in stated if cleaner.find_dependents(tag)]
    if not operands:
        return signs
    columns, count = cleaner.columns, len(cleaner.tags_)
    features = FeaturePipeline(cleaner, {"x": TagView(columns, cleaner.tags_)})
    inputs = features.build_inputs(rows, np.arange(0, len(rows), 1 + len(rows) // MAX_DIRECTION_ROWS))
    measured = inputs.x["x"][~inputs.down].astype(float)
    before, was_undefined = cleaner.compute_columns(measured)
    for tag in operands:
        offsets = np.tile(DIRECTION_STEP * cleaner.step_sizes * (np.array(columns) == tag), (len(measured), 1))
        after, is_undefined = cleaner.compute_columns(measured + offsets[:, :count], offsets[:, count:])
        changes = np.where(was_undefined | is_undefined, 0, after - before)
        for name in cleaner.find_dependents(tag):
            directions = set(np.sign(changes[:, columns.index(name)]).astype(int).tolist()) - {0}
            if len(directions) > 1:
                raise InputError(
                    f"params.yaml: `gate.signs` cannot hold for {tag!r}, because the computed tag {name!r} both rises "
                    "and falls with it. Remove the sign or that computed tag."
                )
            for direction in directions:
                if signs.setdefault(name, direction * signs[tag]) != direction * signs[tag]:
                    raise InputError(
                        f"params.yaml: in `gate.signs`, the sign of {tag!r} contradicts another, through the "
                        f"computed tag {name!r}. Remove one of them."
                    )
    return signs
