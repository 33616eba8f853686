"""What `device="auto"` needs to know of alignments, from timings on an H100 and 16 cores."""

from gpustat._backend.prediction import PROBLEMS_PER_CORE, Effort
from gpustat.align._kernels.paths import PATH
from gpustat.align._kernels.plan import CELL_COST, AlignmentPlan, PairList
from gpustat.align._pairwise.band import can_narrow
from gpustat.align._sequences.packed import Sequences

TABLE_SPEEDUP, PAIRS_SPEEDUP = 75, 12  # Of a full GPU over one core.
SCORED_CELL_COST, TRACED_CELL_COST = 0.1, 0.25  # Nanoseconds on one core, pair by pair.
BAND_SAVING = 3  # The factor that the CPU gains where it can narrow a band.
MAX_TRACED_CELLS = 2**28  # On a GPU at once.
ROWS_PER_WARP = 256


def table_effort(queries: Sequences, targets: Sequences) -> Effort:
    """For the score of every query with every target."""
    rows, columns, count = len(queries._codes), len(targets._codes), len(queries) * len(targets)
    problems = min(count, TABLE_SPEEDUP * PROBLEMS_PER_CORE)
    traffic = rows + columns + 4 * count
    return Effort(CELL_COST * rows * columns, problems, traffic, launches=16, scaling=0.85)


def pairs_effort(plan: AlignmentPlan, pairs: PairList, band: int | None, traceback: bool) -> Effort:
    """A GPU gives a warp to each pair, or to each strip of a long one."""
    count, cells = pairs.size, pairs.cells
    if band is not None:
        cells = min(cells, pairs.letters * (band + 1 + abs(pairs.max_rows - pairs.max_columns) / 2))
    at_once = count * min(MAX_TRACED_CELLS / max(cells, 1), 1) if traceback else count
    warps = max(at_once, pairs.max_rows / ROWS_PER_WARP)
    saving = BAND_SAVING if can_narrow(plan) else 1
    return Effort(
        cost=(TRACED_CELL_COST if traceback else SCORED_CELL_COST) * cells / saving,
        problems=min(warps, PAIRS_SPEEDUP * PROBLEMS_PER_CORE) / saving,
        traffic=pairs.letters + 2 * PATH.itemsize * count,
        launches=10,
        scaling=0.2 * (count > 1),
    )
