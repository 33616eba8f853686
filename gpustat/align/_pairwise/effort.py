"""What `device="auto"` needs to know of alignments, from timings on an H100 and 16 cores."""

from gpustat._backend.prediction import PROBLEMS_PER_CORE, Effort
from gpustat.align._kernels.cuda.short_pairs import MAX_WHOLE_ROWS
from gpustat.align._kernels.paths import PATH
from gpustat.align._kernels.plan import CELL_COST, GLOBAL, AlignmentPlan, PairList
from gpustat.align._sequences.packed import Sequences

TABLE_SPEEDUP, PAIRS_SPEEDUP, SHORT_PAIRS_SPEEDUP = 200, 12, 100  # Of a full GPU over one core.
SCORED_CELL_COST, TRACED_CELL_COST = 0.1, 0.25  # Nanoseconds on one core, pair by pair.
# What the CPU gains from a proven band, from one in lanes of bytes, and from bit vectors.
BAND_SAVING, SHORT_BAND_SAVING, BIT_VECTOR_SAVING = 3, 15, 10
MAX_TRACED_CELLS = 2**31  # On a GPU at once.
ROWS_PER_WARP = 256


def table_effort(queries: Sequences, targets: Sequences) -> Effort:
    """For the score of every query with every target."""
    rows, columns, count = len(queries._codes), len(targets._codes), len(queries) * len(targets)
    problems = min(count, TABLE_SPEEDUP * PROBLEMS_PER_CORE)
    traffic = rows + columns + 4 * count
    return Effort(CELL_COST * rows * columns, problems, traffic, launches=4, scaling=0.85)


def pairs_effort(plan: AlignmentPlan, pairs: PairList, band: int | None, traceback: bool) -> Effort:
    """A GPU gives a thread to two short pairs of DNA, and otherwise a warp to a pair or a strip."""
    count, cells = pairs.size, pairs.cells
    if band is not None:
        cells = min(cells, pairs.letters * (band + 1 + abs(pairs.max_rows - pairs.max_columns) / 2))
    is_simple = plan.match_and_mismatch() is not None
    shorter, longer = sorted([pairs.max_rows, pairs.max_columns])
    saving = BAND_SAVING if is_simple and 3 * shorter > 2 * longer else 1
    if band is None and plan.has_unit_costs():
        saving, problems = BIT_VECTOR_SAVING, min(count, SHORT_PAIRS_SPEEDUP * PROBLEMS_PER_CORE)
    elif band is None and is_simple and pairs.max_rows <= MAX_WHOLE_ROWS:
        saving = SHORT_BAND_SAVING if saving > 1 and plan.rules.mode == GLOBAL else saving
        problems = min(count // 2, SHORT_PAIRS_SPEEDUP * PROBLEMS_PER_CORE)
    else:
        at_once = count * min(MAX_TRACED_CELLS / max(cells, 1), 1) if traceback else count
        warps = max(at_once, pairs.max_rows / ROWS_PER_WARP)
        problems = int(min(warps, PAIRS_SPEEDUP * PROBLEMS_PER_CORE) / saving)
    return Effort(
        cost=(TRACED_CELL_COST if traceback else SCORED_CELL_COST) * cells / saving,
        problems=problems,
        traffic=pairs.letters + 2 * PATH.itemsize * count,
        launches=6,
        scaling=0.7 * (count > 1),
    )
