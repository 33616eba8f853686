"""Exact alignment with affine gaps: pairs, database search, distances and profiles."""

from gpustat.align._alignments import Alignments
from gpustat.align._distances import distances
from gpustat.align._hmm import ProfileHMM, forward, viterbi
from gpustat.align._matrix import Matrix
from gpustat.align._pairs import PairsResult, pairs
from gpustat.align._profile import Profile
from gpustat.align._scores import scores
from gpustat.align._scoring import Scoring
from gpustat.align._search import Hits, search
from gpustat.align._sequences import Sequences

__all__ = [
    "Alignments",
    "Hits",
    "Matrix",
    "PairsResult",
    "Profile",
    "ProfileHMM",
    "Scoring",
    "Sequences",
    "distances",
    "forward",
    "pairs",
    "scores",
    "search",
    "viterbi",
]
