"""Scoring a network beside the ILC baselines, on simulated test skies."""

from cmbnet.evaluation.run import Evaluation, Example, evaluate

__all__ = ["Evaluation", "Example", "evaluate"]
