"""Comparing models: the papers' ablation tables, or rows of your own."""

from uavjax.configs.ablations import ABLATIONS, Ablation, Row
from uavjax.experiments.ablation import ablate
from uavjax.experiments.results import Outcome, Results

__all__ = ["ABLATIONS", "Ablation", "Outcome", "Results", "Row", "ablate"]
