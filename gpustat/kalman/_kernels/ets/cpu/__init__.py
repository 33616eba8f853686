"""The CPU's kernels of exponential smoothing."""

from gpustat._backend.arrays import Array
from gpustat._core.optimize import Plan, Search
from gpustat.kalman._kernels.ets.cpu.fit import choose, fit
from gpustat.kalman._kernels.ets.cpu.prepare import prepare
from gpustat.kalman._kernels.ets.cpu.track import track
from gpustat.kalman._kernels.ets.tables import Prepared, Tracks


def prepare_series(y: Array, candidates: Array, out: Prepared) -> None:
    prepare(y, candidates, *out)


def fit_candidates(plan: Plan, search: Search, candidates: Array, prepared: Prepared) -> None:
    fit(search.arguments, candidates, prepared.values, prepared.facts, prepared.guesses)


def choose_candidates(search: Search, facts: Array, table: Array) -> None:
    choose(search.arguments.optima.reshape(len(search.optima.status), -1), facts, table)


def track_series(y: Array, ends: Array, models: Array, out: Tracks) -> None:
    track(y, ends, models, *out)
