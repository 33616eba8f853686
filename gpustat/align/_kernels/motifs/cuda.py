"""The site sampler on a GPU, a chain to a warp, with a sequence's windows across the lanes."""

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.align._kernels.motifs.tables import Settings, Tables

LANES = 1
SAMPLE = Kernel("align/motif.cu", "sample_sites")


def sample(tables: Tables, settings: Settings, chunk: Chunk, sites: Array, scores: Array) -> None:
    entries = blocks_for(settings.width, settings.word_length) * settings.word_count
    shared = entries + 2 * settings.width * settings.letters
    sizes = sites.shape[1], tables.words.shape[1], chunk.start
    scratch = gpu.cupy().empty((chunk.size, settings.max_windows + 1), np.int32)
    arguments = *tables, tuple(settings), sizes, scratch, sites, scores
    SAMPLE.launch(chunk.size, WARP, *arguments, shared_bytes=4 * shared)
