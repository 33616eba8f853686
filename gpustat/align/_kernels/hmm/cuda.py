"""Profile HMMs on a GPU, with the nodes of one target's row across the lanes of a warp.

Each team of threads has scratch for the longest task, and takes one task after another.
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat.align._kernels.hmm.tables import DomainTables, FilterLimits, FilterTables, Striped
from gpustat.align._kernels.hmm.work import Work

THREADS, SAMPLING_THREADS = 128, 224  # A block of the latter has a thread for each path.
MAX_TEAMS = 2**15  # Enough to fill any GPU several times over.
MAX_SCRATCH_BYTES = 2**32

FILTER = Kernel("align/hmm_scores.cu", "run_filters")
DECODE = Kernel("align/hmm_scores.cu", "decode")
SAMPLE = Kernel("align/hmm_domains.cu", "sample_paths")
ALIGN = Kernel("align/hmm_domains.cu", "align_envelopes")


def lanes(dtype: Any) -> int:
    return WARP


def put_tables(tables: tuple[Any, ...], device: Device) -> list[Array]:
    return device.put_all([t.astype(np.int32) if t.dtype == np.int16 else t for t in tables])


def score(work: Work, tables: Striped, is_viterbi: bool, results: Array) -> None:
    kernel = Kernel("align/hmm_scores.cu", "score", (is_viterbi,))
    _launch(kernel, work, np.float64, tables, *tables, results)


def run_filters(work: Work, tables: FilterTables, limits: FilterLimits, results: Array) -> None:
    period = tables.gapless.shape[1] // 2
    _launch(FILTER, work, np.int32, tables, *tables, period, *limits, results)


def decode(
    work: Work, tables: DomainTables, posteriors: Array, limits: Array, results: Array
) -> None:
    _launch(DECODE, work, np.float32, tables, *tables[:4], limits, posteriors, results)


def sample(work: Work, tables: DomainTables, null2: Array, segments: Array) -> None:
    _launch(SAMPLE, work, np.float32, tables, *tables[:2], tables.null2, null2, segments)


def align(work: Work, tables: DomainTables, paths: Array, results: Array) -> None:
    _launch(ALIGN, work, np.float32, tables, *tables, paths, results)


def _launch(kernel: Kernel, work: Work, dtype: Any, tables: Any, *arguments: Any) -> None:
    size = blocks_for(work.scratch, WARP) * WARP
    fitting = max(MAX_SCRATCH_BYTES // (size * np.dtype(dtype).itemsize), 1)
    teams = min(len(work.tasks), MAX_TEAMS, fitting)
    shape = len(work.tasks), teams, size, tables.odds.shape[1]
    threads, team = (SAMPLING_THREADS,) * 2 if kernel is SAMPLE else (THREADS, WARP)
    scratch = work.device.xp.empty(teams * size, dtype)
    blocks = blocks_for(teams * team, threads)
    kernel.launch(blocks, threads, work.codes, work.tasks, shape, scratch, *arguments)
