"""Alignment on the CPU. No sequence here is empty.

Many targets against one query take a lane each (`interleaved`). Any other pair is spread over all
the lanes (`striped`), in the narrowest integers that are sure to hold it.
"""

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.simd import BYTES
from gpustat.align._cpu import interleaved, striped
from gpustat.align._job import Job


def score_pairs(job: Job, queries: Integers, targets: Integers, device: Device) -> Integers:
    """The scores of the pairs with these sequence numbers."""
    rows, columns = job.queries.lengths[queries], job.targets.lengths[targets]
    widths = np.select([job.fits(bits, rows, columns) for bits in (16, 32)], [16, 32], 64)
    costs = (rows * (widths / 8 / BYTES) + 10) * (columns + 30)
    order, scores = np.argsort(-costs), np.empty(len(queries), np.int64)

    def work(chunk: Chunk) -> None:
        part = order[chunk.rows]
        for bits in np.unique(widths[part]).tolist():
            alike = part[widths[part] == bits]
            scores[alike] = striped.score(job, bits, queries[alike], targets[alike], chunk)

    if len(order):
        longest = striped.scratch_bytes(int((rows * widths).max()) // 8)
        device.require(longest, "the longest query", "align it as the target")
    chunks.run(work, len(order), device, cost=costs[order], label="alignment")
    return scores


def score_all(job: Job, table: Integers, device: Device) -> None:
    """Fill in the table, but for the rows and columns of empty sequences."""
    blocks = job.targets._form("blocks", lambda: interleaved.pack(job.targets))
    queries = job.queries._longest_first()
    rows, columns = job.queries.lengths[queries, None], np.diff(blocks.starts)
    usable = interleaved.can_score(job, rows, columns)
    table[np.ix_(queries, blocks.left_out)] = interleaved.UNSCORED
    chunks.run(
        lambda chunk: interleaved.score(job, queries, blocks, usable, chunk, table),
        usable.size,
        device,
        cost=((rows + 20.0) * columns * usable + BYTES).ravel(),
        label="alignment",
    )
    again = np.divmod(np.flatnonzero(table == interleaved.UNSCORED), table.shape[1])
    table[again] = score_pairs(job, *again, device)
