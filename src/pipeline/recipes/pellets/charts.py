"""The pellets recipe's charts. The plotting modules are imported on use, since they load matplotlib."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.ensemble.model import Model
from pipeline.ensemble.spec import ModelSpec
from pipeline.evaluation.candidate import Candidate
from pipeline.features.bed import BedView
from pipeline.features.inputs import FeaturePipeline
from pipeline.learners.recurrent import BiGruAttention
from pipeline.recipes.base import RecipeCharts

if TYPE_CHECKING:
    from pipeline.report.figures import Chart

MAX_ATTENTION_RESULTS = 200  # newest results in the attention chart; a heuristic limit, as each needs a bed solve


class PelletsCharts(RecipeCharts):
    """Strengths, bed fields and training curves for the report; the bed's current temperature for the operator."""

    def plot_report(self, spec: ModelSpec, dataset: Dataset, candidate: Candidate) -> list[Chart]:
        from pipeline.report import grate

        model, bed = candidate.model, candidate.model.features.views["bed"]
        assert isinstance(bed, BedView)
        features = FeaturePipeline(model.features.cleaner, model.features.views | {"inputs": bed.model.inputs})
        samples = features.build_samples(dataset.rows, dataset.results.drop_superseded()[-MAX_ATTENTION_RESULTS:])
        solution = bed.model.solve_record(samples.x["inputs"][-1].astype(float))
        learners = [member.learner for folds in model.members for member in folds]
        networks = [learner for learner in learners if isinstance(learner, BiGruAttention)]
        return [
            *([grate.plot_strengths(dataset.specimens)] if dataset.specimens else []),
            grate.plot_fields(bed, solution),
            grate.plot_oxidation(bed, solution),
            grate.plot_elimination(spec.diagnostics["elimination"], self.settings.select.hit_within),
            grate.plot_losses(bed.losses),
            *(grate.plot_attention(bed, network.predict_outputs(samples.x["deep"])[1]) for network in networks[:1]),
        ]

    def plot_live(
        self, model: Model, rows: ProcessRows, trend: pd.DataFrame, lab_results: pd.DataFrame
    ) -> Chart | None:
        from pipeline.report import grate

        bed = model.features.views["bed"]
        assert isinstance(bed, BedView)
        features = FeaturePipeline(model.features.cleaner, {"inputs": bed.model.inputs})
        newest_record = features.build_inputs(rows, np.array([len(rows) - 1])).x["inputs"][0]
        return grate.plot_temperature(bed, bed.model.solve_record(newest_record.astype(float)))
