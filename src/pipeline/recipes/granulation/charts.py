"""The granulation recipe's charts. The plotting modules are imported on use, since they load matplotlib."""

from typing import TYPE_CHECKING

import pandas as pd

from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.ensemble.model import Model
from pipeline.ensemble.spec import ModelSpec
from pipeline.evaluation.candidate import Candidate
from pipeline.online.ewma_fences import EwmaFences
from pipeline.recipes.base import RecipeCharts

if TYPE_CHECKING:
    from pipeline.report.figures import Chart


class GranulationCharts(RecipeCharts):
    """Label outliers, SHAP interactions and held-out batches for the report; the running batch for the operator."""

    def plot_report(self, spec: ModelSpec, dataset: Dataset, candidate: Candidate) -> list[Chart]:
        from pipeline.report import batches

        samples = spec.features.build_samples(dataset.rows, dataset.results.drop_superseded())
        target = self.settings.prepare.target
        interactions = spec.diagnostics["interactions"] * spec.target_transformer.scale
        return [
            batches.plot_outliers(EwmaFences().compute_fences(samples), target),
            batches.plot_interactions(interactions, spec.diagnostics["shap_rows"], spec.features.views["tags"].names),
            batches.plot_batches(candidate.holdout, {"prediction": "this model"}, target),
        ]

    def plot_live(
        self, model: Model, rows: ProcessRows, trend: pd.DataFrame, lab_results: pd.DataFrame
    ) -> Chart | None:
        from pipeline.report import batches

        return batches.plot_batch_progress(trend, lab_results, self.settings.prepare.target) if rows.batch[-1] else None
