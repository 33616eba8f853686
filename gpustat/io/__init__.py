"""Files to objects, and back."""

from gpustat.io._genetics.genotypes import read_genotypes
from gpustat.io._genetics.pedigree import read_pedigree
from gpustat.io._sequences.alignments import format_alignments, write_alignments
from gpustat.io._sequences.fasta import pack_sequences, read_sequences, stream_sequences
from gpustat.io._sequences.hmm import read_hmm, read_hmms, write_hmm
from gpustat.io._sequences.hmm_hits import format_hmm_hits
from gpustat.io._sequences.matrix import read_matrix
from gpustat.io._sequences.meme import write_meme
from gpustat.io._sequences.msa import format_msa, read_msa, write_msa
from gpustat.io._sequences.newick import read_tree, read_trees, write_trees
from gpustat.io._sequences.profiles import read_pssm
from gpustat.io._tables.distances import read_distances
from gpustat.io._tables.series import read_series
from gpustat.io._tables.table import read_table

__all__ = [
    "format_alignments",
    "format_hmm_hits",
    "format_msa",
    "pack_sequences",
    "read_distances",
    "read_genotypes",
    "read_hmm",
    "read_hmms",
    "read_matrix",
    "read_msa",
    "read_pedigree",
    "read_pssm",
    "read_sequences",
    "read_series",
    "read_table",
    "read_tree",
    "read_trees",
    "stream_sequences",
    "write_alignments",
    "write_hmm",
    "write_meme",
    "write_msa",
    "write_trees",
]
