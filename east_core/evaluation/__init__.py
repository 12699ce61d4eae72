"""Precision, recall and F under the benchmarks' own protocols."""

from east_core.evaluation.protocols import PROTOCOLS, MatchCounts
from east_core.evaluation.scoring import score_detector

__all__ = ["PROTOCOLS", "MatchCounts", "score_detector"]
