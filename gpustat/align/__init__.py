"""Exact alignment with affine gaps: pairs, database search, distances and profiles."""

from gpustat._core.pickling import pickle_publicly
from gpustat.align._hmm.hits import HMMHits
from gpustat.align._hmm.iterated import IteratedHits, iterated_search
from gpustat.align._hmm.model import HMMStatistics, ProfileHMM
from gpustat.align._hmm.scores import forward, viterbi
from gpustat.align._hmm.search import hmm_search
from gpustat.align._motifs.result import Motif
from gpustat.align._motifs.sampler import motif
from gpustat.align._multiple.alignment import MultipleAlignment
from gpustat.align._multiple.multiple import multiple
from gpustat.align._pairwise.alignments import Alignments
from gpustat.align._pairwise.distances import distances
from gpustat.align._pairwise.pairs import PairsResult, pairs
from gpustat.align._pairwise.scores import scores
from gpustat.align._search.database import search
from gpustat.align._search.hits import Hits, TranslatedHits
from gpustat.align._sequences.matrix import Matrix
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.profile import Profile
from gpustat.align._sequences.scoring import Scoring
from gpustat.align._trees.fit import fit_tree
from gpustat.align._trees.joining import neighbor_joining
from gpustat.align._trees.loglik import TreeLikelihoods, tree_loglik
from gpustat.align._trees.results import TreeFit, compare_models
from gpustat.align._trees.substitution import Substitution
from gpustat.align._trees.tree import Tree

__all__ = [
    "Alignments",
    "HMMHits",
    "HMMStatistics",
    "Hits",
    "IteratedHits",
    "Matrix",
    "Motif",
    "MultipleAlignment",
    "PairsResult",
    "Profile",
    "ProfileHMM",
    "Scoring",
    "Sequences",
    "Substitution",
    "TranslatedHits",
    "Tree",
    "TreeFit",
    "TreeLikelihoods",
    "compare_models",
    "distances",
    "fit_tree",
    "forward",
    "hmm_search",
    "iterated_search",
    "motif",
    "multiple",
    "neighbor_joining",
    "pairs",
    "scores",
    "search",
    "tree_loglik",
    "viterbi",
]
pickle_publicly(__name__)
