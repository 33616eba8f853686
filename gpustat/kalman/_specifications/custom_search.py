"""The search for the parameters of a user's own model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._core.optimize import CHECK, START, Plan
from gpustat.kalman._fitting.coordinates import Ranges
from gpustat.kalman._fitting.objective import Objective, SymbolicModel, respond, status_of
from gpustat.kalman._fitting.specification import Block, Specification
from gpustat.kalman._kernels.statuses import EXACT
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._kernels.traced.model import SURVEYED
from gpustat.kalman._models.model import Source

_EXACT_SCALE = 1e-200  # Starts may be in any units, so only a scale far below rounding tells.
# The further facts: the factor for the variances' starts, the likelihood without it (or -inf once
# the factor is settled), and the starts.
_FACTOR, _UNSCALED_LOGLIK, _STARTS = SURVEYED, SURVEYED + 1, slice(SURVEYED + 2, None)


class Parameters(NamedTuple):
    """`starts` has one value or one a series for each parameter."""

    starts: list[Floats]
    ranges: Ranges
    is_variance: Any


class CustomObjective(Objective):
    """The check finds the best factor for the variances.

    The start tries it, and keeps it only where it gains, since a model may have fixed variances.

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
        self._starts, ranges, is_variance = parameters
        self._typical, self._model, self._ranges = typical, model, ranges
        self._is_rescaled = is_variance & (ranges.low == 0) & np.isinf(ranges.high)
        self.further_facts = 2 + len(is_variance)
        plan = Plan([ranges.space], len(is_variance) + 1, errors)
        super().__init__(specification, typical.structure, plan)

    def params(self, points: Floats, facts: Floats) -> Floats:
        factors = np.where(self._is_rescaled, facts[:, _FACTOR, None], 1)
        return self._ranges.params(points, facts[:, _STARTS] * factors)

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
            warm["warm"] = self._ranges.points(block.start, starts)
        further = np.column_stack([np.ones(len(starts)), unscaled, starts])
        facts[:, SURVEYED:] = block.device.put(further)
        return {"own_starts": self._ranges.points(starts, starts)[:, None], **warm}

    def design_entries(self, block: Block) -> Floats:
        design = self._typical.matrices(slice(1)).design
        return design.reshape(*design.shape[:2], -1)[..., : None if design.shape[1] > 1 else 0]

    def trial_bytes(self, block: Block) -> int:
        return 4 * self._typical.series_bytes

    def _factors(self, earlier: Floats, starts: Floats) -> Floats:
        """Those that bring the variances' starts to the size of an earlier fit's, if it has one."""
        old, new = (params[:, self._is_rescaled].sum(axis=1) for params in (earlier, starts))
        factors = np.divide(old, new, out=np.ones(len(old)), where=old > 0)
        return np.where(self._is_rescaled, factors[:, None], 1)
