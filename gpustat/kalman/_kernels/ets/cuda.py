"""The GPU's kernels of exponential smoothing."""

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import Kernel, blocks_for
from gpustat._core.optimize import Plan, Search
from gpustat.kalman._kernels.ets import tables as at
from gpustat.kalman._kernels.ets.tables import Prepared, Tracks

PREPARE = Kernel("kalman/ets/prepare.cu", "prepare_series")
CHOOSE = Kernel("kalman/ets/choose.cu", "choose_candidates")
TRACK = Kernel("kalman/ets/track.cu", "track_series")
_THREADS = 64


def fit_kernel(plan: Plan) -> Kernel:
    return Kernel("kalman/ets/fit.cu", "fit_candidates", macros=plan.macros)


def prepare_series(y: Array, candidates: Array, out: Prepared) -> None:
    period = out.guesses.shape[2] - at.INDICES
    arguments = y, *y.shape, period, candidates, len(candidates), *out
    PREPARE.launch(blocks_for(len(y), _THREADS), _THREADS, *arguments)


def fit_candidates(plan: Plan, search: Search, candidates: Array, prepared: Prepared) -> None:
    values, facts, guesses, _ = prepared
    data = values, values.shape[1], facts, guesses, guesses.shape[2] - at.INDICES
    arguments = *search.arguments, candidates, len(candidates), *data
    fit_kernel(plan).launch(*search.geometry, *arguments, shared_bytes=search.shared_bytes)


def choose_candidates(search: Search, facts: Array, table: Array) -> None:
    optima, count, width = search.arguments[4], len(table), search.optima.reported.shape[1]
    arguments = optima, optima.shape[1], len(optima) // count, facts, count, width, table
    CHOOSE.launch(blocks_for(count, _THREADS), _THREADS, *arguments)


def track_series(y: Array, ends: Array, models: Array, out: Tracks) -> None:
    period = models.shape[1] + at.SIGMA2 - at.SEASONS
    workspace = gpu.cupy().empty((len(y), period, 4))
    totals, states, mean, var = (array if array.size else None for array in out)
    arguments = y, *y.shape, ends, models, period, workspace, totals, states
    TRACK.launch(blocks_for(len(y), _THREADS), _THREADS, *arguments, out.mean.shape[1], mean, var)
