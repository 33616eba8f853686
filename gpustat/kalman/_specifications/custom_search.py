"""The search for the parameters of a user's own model."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._core.optimize import CHECK, START, Coordinate, Plan, Space
from gpustat.kalman._fitting.objective import Objective, SymbolicModel, respond, status_of
from gpustat.kalman._fitting.specification import Block, Specification
from gpustat.kalman._kernels.statuses import EXACT
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._kernels.traced.model import SURVEYED
from gpustat.kalman._models.model import Source
from gpustat.kalman._specifications import coordinates

_RESOLUTION = 0.01  # Of the start's distance from a parameter's one bound.
_EXACT_SCALE = 1e-200  # Starts may be in any units, so only a scale far below rounding tells.
# The further facts: the factor for the variances' starts, the likelihood without it (or -inf once
# the factor is settled), and the starts.
_FACTOR, _UNSCALED_LOGLIK, _STARTS = SURVEYED, SURVEYED + 1, slice(SURVEYED + 2, None)


class Parameters(NamedTuple):
    """`starts` has one value or one a series for each parameter. A bound may be infinite."""

    starts: list[Floats]
    low: Floats
    high: Floats
    is_variance: Any


class CustomObjective(Objective):
    """A coordinate's unit is its start's distance from its bound, or from 0.

    The check finds the best factor for the variances. The start tries it, and keeps it only where
    it gains, since a model may have fixed variances.

    Args:
        typical: Two models near the start.
    """

    def __init__(
        self,
        specification: Specification,
        typical: Source,
        model: Callable[[Any], SymbolicModel],
        parameters: Parameters,
        errors: bool,
    ) -> None:
        self._starts, low, high, is_variance = parameters
        self._typical, self._model, self._bounds = typical, model, (low, high)
        self._is_rescaled = is_variance & (low == 0) & np.isinf(high)
        self._is_free, self._is_boxed = np.isinf(low) & np.isinf(high), np.isfinite(high - low)
        self._bound = np.where(np.isinf(low), np.where(self._is_free, 0, high), low)
        self._width = np.where(self._is_boxed, high - low, 1)
        self.further_facts = 2 + len(low)
        strides = np.select([self._is_free, self._is_boxed], [math.inf, 0.3], 1.0)
        bounds = np.where(self._is_free, math.nan, 0)
        periods = np.where(self._is_boxed, math.pi / 2, math.inf)
        axes = list(map(Coordinate, strides, bounds, periods, range(len(low))))
        plan = Plan([Space(axes)], len(axes) + 1, errors)
        super().__init__(specification, typical.structure, plan)

    def params(self, points: Floats, facts: Floats) -> Floats:
        factors = np.where(self._is_rescaled, facts[:, _FACTOR, None], 1)
        distance = facts[:, _STARTS] * factors - self._bound
        offsets = [
            points * np.where(distance == 0, 1, distance),
            coordinates.between(points, 0, self._width),
        ]
        one_sided = coordinates.above_zero(points, _RESOLUTION * distance)
        return self._bound + np.select([self._is_free, self._is_boxed], offsets, one_sided)

    def symbolic_model(self, params: Any) -> SymbolicModel:
        return self._model(params)

    def conclude(
        self, params: Floats, purposes: Any, facts: Floats, totals: Totals
    ) -> tuple[Floats, Floats, Floats]:
        status = status_of(totals, facts, params.shape[1], totals.scale < _EXACT_SCALE)
        is_check, unscaled = purposes == CHECK, facts[:, _UNSCALED_LOGLIK]
        proposes = is_check & (unscaled > -np.inf)
        is_worse = (purposes == START) & (unscaled > -np.inf) & ~(totals.loglik > unscaled)
        facts = facts.copy()
        facts[:, _FACTOR] = np.select([proposes, is_worse], [totals.scale, 1], facts[:, _FACTOR])
        facts[:, _UNSCALED_LOGLIK] = np.where(proposes, totals.loglik, -np.inf)
        values = np.where(is_worse, unscaled, totals.loglik)
        params = np.where((is_check & (status == EXACT))[:, None], np.nan, params)
        return *respond(purposes, status, values, params, np.zeros(params.shape), totals), facts

    def prepare(self, block: Block, facts: Array) -> dict[str, Floats]:
        starts = np.column_stack([start[block.series % len(start)] for start in self._starts])
        unscaled, warm = np.zeros(len(starts)), {}
        if block.start is not None:
            starts = starts * self._factors(block.start, starts)
            unscaled[~np.isnan(block.start[:, 0])] = -np.inf
            warm["warm"] = self._points(block.start.clip(*self._bounds), starts)
        further = np.column_stack([np.ones(len(starts)), unscaled, starts])
        facts[:, SURVEYED:] = block.device.put(further)
        return {"own_starts": self._points(starts, starts)[:, None], **warm}

    def design_entries(self, block: Block) -> Floats:
        design = self._typical.matrices(slice(1)).design
        return design.reshape(*design.shape[:2], -1)[..., : None if design.shape[1] > 1 else 0]

    def trial_bytes(self, block: Block) -> int:
        return 4 * self._typical.series_bytes

    def _points(self, params: Floats, starts: Floats) -> Floats:
        distance = starts - self._bound
        shares = (params - self._bound) / np.where(distance == 0, 1, distance)
        boxed = coordinates.from_between(self._is_boxed * (params - self._bound), 0, self._width)
        one_sided = coordinates.from_above_zero(np.abs(shares), _RESOLUTION)
        return np.select([self._is_free, self._is_boxed], [shares, boxed], one_sided)

    def _factors(self, earlier: Floats, starts: Floats) -> Floats:
        """Those that bring the variances' starts to the size of an earlier fit's, if it has one."""
        old, new = (params[:, self._is_rescaled].sum(axis=1) for params in (earlier, starts))
        factors = np.divide(old, new, out=np.ones(len(old)), where=old > 0)
        return np.where(self._is_rescaled, factors[:, None], 1)
