"""The kernels of exponential smoothing. All arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.twins import Twins
from gpustat._core.optimize import Plan, Search
from gpustat.kalman._kernels.ets import cpu, cuda
from gpustat.kalman._kernels.ets.tables import Prepared, Tracks


class Kernels(Protocol):
    def prepare_series(self, y: Array, candidates: Array, out: Prepared) -> None:
        """Describe each series, guess its first states, and say which candidates suit it."""

    def fit_candidates(
        self, plan: Plan, search: Search, candidates: Array, prepared: Prepared
    ) -> None:
        """Problem `series * len(candidates) + candidate` is that pair's likelihood."""

    def choose_candidates(self, search: Search, facts: Array, table: Array) -> None:
        """Fill each series' row of a `Solution`'s table from its candidate of least AICc."""

    def track_series(self, y: Array, ends: Array, models: Array, out: Tracks) -> None:
        """Run each series' model through its values, and forecast from step `ends`."""


KERNELS = Twins[Kernels](cpu, cuda)
