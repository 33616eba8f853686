"""Many fits on a GPU, a trial point to a thread."""

from typing import Any

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._core.optimize import Plan, Search
from gpustat.mixed._kernels.many.tables import Elimination, Regressors, Responses, Sizes

_FILE = "mixed/many.cu"
_THREADS, _SHARED_DOUBLES = 64, 40  # As optimize::kBlock and kSharedDoubles.
WORKSPACE_BYTES = 2**29

REDUCE = Kernel("mixed/many_responses.cu", "reduce_responses")


def fit_kernels(plan: Plan) -> list[Kernel]:
    return [Kernel(_FILE, name, macros=plan.macros) for name in ("search_fits", "report_fits")]


def reduce_responses(y: Array, design: Regressors, freedom: int, out: Responses) -> None:
    coefficients = y @ design.onto_basis
    out.least_squares[...] = coefficients @ design.estimator
    columns = *design[:4], len(design.starts) - 1
    arguments = y, coefficients @ design.basis, *y.shape, *columns, freedom, *out[:3]
    REDUCE.launch(blocks_for(len(y), _THREADS // WARP), _THREADS, *arguments)


def fit_responses(
    plan: Plan, search: Search, sizes: Sizes, steps: Elimination, responses: Responses, table: Any
) -> None:
    """A small fit's memory is shared. Otherwise the workspace limits how many run at once."""
    blocks, workspace = search.geometry[0], None
    if sizes.memory > _SHARED_DOUBLES:
        blocks = min(blocks, max(WORKSPACE_BYTES // (8 * sizes.memory * _THREADS), 1))
        workspace = gpu.cupy().empty(blocks * _THREADS * sizes.memory)
    model = tuple(sizes), *steps, responses.products, responses.scales, responses.held, workspace
    searching, reporting = fit_kernels(plan)
    searching.launch(blocks, _THREADS, *search.arguments, *model, shared_bytes=search.shared_bytes)
    optima = search.optima.table
    of_responses = optima, optima.shape[1], responses.least_squares
    arguments = *model, *of_responses, table, len(table)
    reporting.launch(min(blocks, blocks_for(len(table), _THREADS)), _THREADS, *arguments)
