"""The search for a structural model's parameters.

The scale is concentrated out, and any variance must still be able to reach 0. So each shock has a
weight from 0 to 1, and the observations' weight is the product of one less each of them. That maps
a box onto all the ratios of the variances, and its faces onto their zeros.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._core.optimize import CHECK, Coordinate, Plan, Space
from gpustat.kalman._fitting import coordinates
from gpustat.kalman._fitting.objective import Objective, SymbolicModel, respond, status_of
from gpustat.kalman._fitting.specification import Block, Specification
from gpustat.kalman._kernels.statuses import EXACT, MIN_VARIANCE, ROUNDING
from gpustat.kalman._kernels.system import Structure
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._kernels.traced.model import BEGIN, END, FIRST_VALUE, LARGEST

MAX_DAMPING = 0.9999
# These are standard deviations, beside the observations' 1. At its resolution, a search turns from
# a deviation's own scale to its logarithm's.
_RESOLUTIONS = {"level": 0.1, "slope": 0.004, "seasonal": 0.03, "cycle": 0.3}
_STARTS = {"level": [0.35, 0.07, 1.1, 4], "seasonal": [0.02, 0.3], "cycle": [1.0]}
_TREND_GROUPS = {"level": [[0.35], [0.07], [1.1], [4.0]], "slope": [[0.03], [0.002], [0.4, 6]]}
_BESIDE_A_CYCLE = {"slope": [0.005], "seasonal": [0.05]}
# At each frequency, a search tries these standard deviations of the level and cycle, and dampings.
_CYCLES = (0.1, 1, 0.93), (0.1, 4, 0.93), (2, 1, 0.99), (2, 8, 0.97)
_FREQUENCIES, _GROUP_ENDS = 64, (8, 14, 24, 42)
_NEWTON_STEPS = 10


class StructuralObjective(Objective):
    """The cycle is searched by its stationary variance, its frequency and its damping.

    Args:
        shocks: The names of the states' variances.
        cycle: Its least and greatest period. An infinite one stands for the series' length.
    """

    def __init__(
        self,
        specification: Specification,
        structure: Structure,
        model: Callable[[Any], SymbolicModel],
        shocks: list[str],
        cycle: tuple[float, float] | None,
        errors: bool,
    ) -> None:
        self._model, self._cycle = model, cycle
        self._kinds = [name.partition("_")[0] for name in shocks]
        self._resolution = np.array([_RESOLUTIONS[kind] ** 2 for kind in self._kinds])
        self._reach = coordinates.from_above_zero(1, self._resolution)
        axes = [Coordinate(1 / reach, 0, math.pi / 2) for reach in self._reach]
        if cycle:
            axes += [Coordinate(0.3, 0, math.pi / 2, len(axes) + k) for k in (1, 2)]
        # A start beside a cycle's narrow peak can be far below it.
        options = {"hopeless": 50.0} if cycle else {}
        plan = Plan([Space(axes, list(self._groups()))], len(axes) + 2, errors, **options)
        super().__init__(specification, structure, plan)

    def params(self, points: Floats, facts: Floats) -> Floats:
        """With the variances up to their common scale."""
        sines = np.abs(np.sin(points[:, : len(self._kinds)]))
        weights = coordinates.above_zero(self._reach * sines, self._resolution)
        # A bound gives exactly 0 or 1, whatever the rounding.
        weights = np.where(sines < 1e-14, 0, np.where(sines > 1 - 1e-15, 1, weights))
        variances = [np.prod(1 - weights, axis=1), *weights.T]
        if not self._cycle:
            return np.stack(variances, axis=1)
        period = 1 / coordinates.between(points[:, -2], *self._frequencies(facts))
        damping = coordinates.between(points[:, -1], 0, MAX_DAMPING)
        return np.stack(
            [*variances[:-1], variances[-1] * (1 - damping**2), period, damping], axis=1
        )

    def symbolic_model(self, params: Any) -> SymbolicModel:
        return self._model(params)

    def offsets(self, facts: Floats) -> Any:
        """The level takes up any offset, which would only cost digits."""
        return facts[:, FIRST_VALUE]

    def conclude(
        self, params: Floats, purposes: Any, facts: Floats, totals: Totals
    ) -> tuple[Floats, Floats, Floats]:
        rounding = (ROUNDING * facts[:, LARGEST]) ** 2
        status = status_of(totals, facts, params.shape[1], totals.scale <= rounding)
        # An exact fit gets a tiny variance, so that it can be forecast.
        is_exact = (purposes == CHECK) & (status == EXACT)
        scale = np.where(is_exact, np.maximum(rounding, MIN_VARIANCE), totals.scale)
        is_variance = np.arange(params.shape[1]) <= len(self._kinds)
        params = params * np.where(is_variance, scale[:, None], 1)
        from_scale = np.where(params == 0, np.nan, 2 * params**2 / totals.informative[:, None])
        variances = np.where(is_variance, from_scale, 0)
        values = totals.concentrated_loglik
        return *respond(purposes, status, values, params, variances, totals), facts

    def prepare(self, block: Block, facts: Array) -> dict[str, Floats]:
        if block.start is None:
            return {}
        variances = block.start[:, : len(self._kinds) + 1].copy()
        if not self._cycle:
            return {"warm": self._points(variances)}
        period, damping = block.start.T[len(self._kinds) + 1 :][:2]
        variances[:, -1] /= 1 - damping**2
        low, high = self._frequencies(to_host(facts))
        shares = np.column_stack([(1 / period - low) / (high - low), damping / MAX_DAMPING])
        cycle = coordinates.from_between(shares.clip(0, 1), 0, 1)
        return {"warm": np.column_stack([self._points(variances), cycle])}

    def _frequencies(self, facts: Floats) -> tuple[Any, float]:
        """The cycle's lowest and highest."""
        shortest, longest = self._cycle or (1, 1)
        if longest < math.inf:
            return 1 / longest, 1 / shortest
        return 1 / np.maximum(facts[:, END] - facts[:, BEGIN], 2 * shortest), 1 / shortest

    def _points(self, variances: Floats) -> Floats:
        """The coordinates that give these ratios.

        Their common factor f solves prod(1 - f r) = f r0. The left side is convex, so Newton's
        method approaches it from below.
        """
        ratios = np.ascontiguousarray(variances.T) / variances.max(axis=1)
        factor = np.zeros(len(variances))
        for _ in range(_NEWTON_STEPS):
            rests = np.maximum(1 - factor * ratios[1:], 1e-100)
            product = rests.prod(axis=0)
            derivative = product * (ratios[1:] / rests).sum(axis=0) + ratios[0]
            factor = np.minimum(factor + (product - factor * ratios[0]) / derivative, 1)
        reached = coordinates.from_above_zero((factor * ratios[1:]).T, self._resolution)
        return np.arcsin(reached / self._reach)

    def _groups(self) -> Iterator[Floats]:
        """Maxima differ in how much the trend moves, and in the cycle's period."""
        mover = next((kind for kind in ("slope", "level") if kind in self._kinds), "level")
        for group in _TREND_GROUPS[mover][: None if mover in self._kinds else 1]:
            points = self._grid(_STARTS | {mover: group})
            yield _with_cycle(points, np.array([0.25]), 0.93) if self._cycle else points
        if self._cycle:
            # The shares of the range of frequencies are squares, which suits long periods too.
            shares = np.linspace(0, 1, _FREQUENCIES + 2)[1:-1] ** 2
            grids = [
                (self._grid(_BESIDE_A_CYCLE | {"level": [level], "cycle": [cycle]}), damping)
                for level, cycle, damping in _CYCLES
            ]
            for band in np.split(shares, _GROUP_ENDS):
                yield np.vstack([_with_cycle(points, band, damping) for points, damping in grids])

    def _grid(self, deviations: dict[str, list[float]]) -> Floats:
        """The seasonals move together, so that the grid stays small."""
        kinds = list(dict.fromkeys(self._kinds))
        table = np.array(list(product([1.0], *(deviations[kind] for kind in kinds))))
        return self._points(table[:, [0, *(1 + kinds.index(kind) for kind in self._kinds)]] ** 2)


def _with_cycle(points: Floats, shares: Floats, damping: float) -> Floats:
    """Each point at each of these shares of the range of frequencies."""
    cycles = [coordinates.from_between(np.array([s, damping / MAX_DAMPING]), 0, 1) for s in shares]
    return np.array([np.concatenate(pair) for pair in product(points, cycles)])
