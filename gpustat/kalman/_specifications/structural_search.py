"""The search for a structural model's parameters."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.kalman._fitting.specification import Block, Problem, Specification
from gpustat.kalman._models.model import Source
from gpustat.kalman._specifications import coordinates

MAX_DAMPING = 0.9999
# The standard deviations to start from, and the fewer that are tried with each period of a cycle.
_STARTS: dict[str, list[float]] = {
    "obs": [1.0],
    "level": [0.35, 0.07, 1.1, 4],
    "slope": [0.03, 0.002, 0.4],
    "seasonal": [0.02, 0.3],
    "cycle": [1.0],
}
_STARTS_WITH_CYCLE = {"level": [0.1], "slope": [0.005], "seasonal": [0.05], "cycle": [1.0, 4.0]}
# Below these standard deviations the search is on their scale, and above them on their logarithm's.
_RESOLUTIONS = {"obs": 0.3, "level": 0.1, "slope": 0.004, "seasonal": 0.03, "cycle": 0.3}
_FIRST_DAMPING, _CYCLE_GROUPS, _FREQUENCIES_IN_GROUP = 0.93, 4, 8


class StructuralProblem(Problem):
    """The cycle is searched by its stationary variance, its frequency and its damping."""

    def __init__(
        self,
        specification: Specification,
        block: Block,
        shocked: list[str],
        cycle: tuple[float, float] | None,
    ) -> None:
        """`shocked` names the components with a variance, and `cycle` bounds its period."""
        # The level takes up any offset, which would only cost digits.
        first = np.take_along_axis(block.y, np.isfinite(block.y).argmax(axis=1)[:, None], axis=1)
        super().__init__(block, block.y - first)
        self._specification, self._has_cycle = specification, bool(cycle)
        self._kinds = [name.partition("_")[0] for name in ("obs", *shocked)]
        self._resolution = np.array([_RESOLUTIONS[kind] ** 2 for kind in self._kinds])
        self._bytes_each = block.regressors.values[0].nbytes * len(block.regressors.counts)
        self._unit = np.ones((len(block.y), 1))
        self.max_steps = np.array([1.0] * len(self._kinds) + [0.3] * 2 * bool(cycle))
        if cycle:
            shortest, longest = cycle
            longest = max(block.y.shape[1], 2 * shortest) if longest == math.inf else longest
            self._frequencies = 1 / longest, 1 / shortest

    def params(self, rows: Integers, points: Floats) -> Floats:
        count = len(self._kinds)
        variances = coordinates.above_zero(points[:, :count], self._resolution * self._unit[rows])
        if not self._has_cycle:
            return variances
        period = 1 / coordinates.between(points[:, -2], *self._frequencies)
        damping = coordinates.between(points[:, -1], 0, MAX_DAMPING)
        variances[:, -1] *= 1 - damping**2
        return np.column_stack([variances, period, damping])

    def source(self, rows: Integers, params: Floats) -> Source:
        regressors = self.block.regressors.only(rows)
        return self._specification._source(params, rows, regressors, self.y.shape[1])

    def boundaries(self, points: Floats) -> Floats:
        count = len(self._kinds)
        return np.column_stack([0 * points[:, :count], coordinates.nearest_end(points[:, count:])])

    def exact_params(self, rows: Integers, variance: Floats) -> Floats:
        self._unit[rows, 0] = variance
        return self.params(rows, self.first_guess()[rows])

    def first_guess(self) -> Floats:
        return np.tile(self._grid({})[0], (len(self.block.y), 1))

    def starts(self, rows: Integers, scale: Floats) -> list[tuple[Floats, Floats]]:
        self._unit[rows, 0], count, starts = scale, len(self._kinds), []
        for group in self._groups():
            points, values, factor = self.best_of(rows, group)
            variances = coordinates.above_zero(points[:, :count], factor[:, None])
            points[:, :count] = coordinates.from_above_zero(variances, 1)
            starts.append((points, values))
        return starts

    def _groups(self) -> Iterator[Floats]:
        """Maxima differ in the cycle's period, and in how much the trend moves."""
        if self._has_cycle:
            count = _CYCLE_GROUPS * _FREQUENCIES_IN_GROUP
            frequencies = np.geomspace(*self._frequencies, count + 2)[1:-1]
            angles = coordinates.from_between(frequencies, *self._frequencies)
            for group in np.split(angles, _CYCLE_GROUPS):
                yield np.vstack([self._grid(_STARTS_WITH_CYCLE, frequency) for frequency in group])
        if trend_kinds := [kind for kind in ("slope", "level") if kind in self._kinds]:
            yield from (self._grid({trend_kinds[0]: [value]}) for value in _STARTS[trend_kinds[0]])
        else:
            yield self._grid({})

    def _grid(self, changes: dict[str, list[float]], frequency: float = 0.5) -> Floats:
        """The seasonals move together, so that the grid stays small."""
        kinds = list(dict.fromkeys(self._kinds))
        deviations = np.array(list(product(*((_STARTS | changes)[kind] for kind in kinds))))
        variances = deviations[:, [kinds.index(kind) for kind in self._kinds]] ** 2
        points = coordinates.from_above_zero(variances, self._resolution)
        if not self._has_cycle:
            return points
        cycle = frequency, coordinates.from_between(_FIRST_DAMPING, 0, MAX_DAMPING)
        return np.column_stack([points, np.full((len(points), 2), cycle)])
