"""Finds the stretch of a long target that holds a short query's best local or infix alignment.

One pair fills a CPU's lanes badly. So the target is cut into stretches, which take a lane each and
overlap by as much as an alignment can span. The first of those that score most holds every best
path that ends earliest, so the result is that of the whole target.
"""

from collections.abc import Callable

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat.align._kernels.plan import CELL_COST, INFIX, LOCAL, AlignmentPlan, Tasks

STEP = 4  # From one stretch to the next, in overlaps.
MIN_STRETCHES, MIN_CELLS = 16, 2**21  # For a target. Fewer would not repay the cutting.
MAX_SCORE = 15  # Of a letter. With more, even chance alignments would overflow lanes of one byte.
_BYTES_PER_SCORE = 64

ScoreTable = Callable[[AlignmentPlan, Device], Integers]


def narrow(plan: AlignmentPlan, tasks: Tasks, score_table: ScoreTable) -> Integers:
    """Cut the long tasks down to their best stretch. Returns the letters that each then skips."""
    (mode, gap_open, gap_extend), skipped = plan.rules, np.zeros(len(tasks), np.int64)
    rows, columns = tasks["rows"], tasks["columns"]
    long = np.flatnonzero((columns >= MIN_STRETCHES * STEP * rows) & (rows > 0))
    if not (len(long) and mode in (LOCAL, INFIX) and gap_extend and plan.table.max() <= MAX_SCORE):
        return skipped
    queries = np.searchsorted(plan.queries._starts, tasks["query"], "right") - 1
    # Deletions cost less than the query can gain over an empty alignment, or over one gap.
    gains = plan.queries._tally(plan.table.max(axis=1))[queries]
    spans = rows + (gains + (gap_open + rows * gap_extend) * (mode == INFIX)) // gap_extend
    long = long[columns[long] >= MIN_STRETCHES * STEP * spans[long]]
    targets, owners = np.unique(tasks[["target", "columns"]][long], return_inverse=True)
    cells = np.bincount(owners, rows[long] * columns[long]).astype(float)
    large = np.flatnonzero(cells >= MIN_CELLS)

    def work(_: Chunk, numbers: Integers) -> None:
        for number in numbers:
            some, (start, length) = long[owners == number], targets[number]
            overlap = spans[some].max()
            starts = np.arange(0, length - overlap, STEP * overlap)
            stops = np.minimum(starts + (STEP + 1) * overlap, length)
            best = _best(plan, queries[some], (start + starts, start + stops), score_table)
            skipped[some] = starts[best]
            tasks["columns"][some] = tasks["high"][some] = stops[best] - starts[best]

    batch.run(work, len(large), CPU, cost=CELL_COST * cells[large], label=None, inputs=[large])
    tasks["target"] += skipped
    return skipped


def _best(
    plan: AlignmentPlan,
    queries: Integers,
    bounds: tuple[Integers, Integers],
    score_table: ScoreTable,
) -> Integers:
    """Each query's first best stretch. The bounds count through the letters of all the targets."""
    count = len(bounds[0])
    plan = plan._replace(targets=plan.targets._pieces(np.zeros(count, np.int64), *bounds))
    blocks = min(1 + _BYTES_PER_SCORE * count * len(queries) // CPU.budget(), len(queries))
    tables = (
        score_table(plan._replace(queries=plan.queries._picked(block)), CPU)
        for block in np.array_split(queries, blocks)
    )
    return np.concatenate([table.argmax(axis=1) for table in tables])
