"""Exact pairwise alignment scores with affine gaps."""

from gpustat.align._matrix import Matrix
from gpustat.align._scores import PairsResult, pairs, scores
from gpustat.align._scoring import Scoring
from gpustat.align._sequences import Sequences

__all__ = ["Matrix", "PairsResult", "Scoring", "Sequences", "pairs", "scores"]
