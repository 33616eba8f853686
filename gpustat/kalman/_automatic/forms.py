"""The forms of exponential smoothing, and the search that fits several of them to each series."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import Device
from gpustat._backend.resident import Resident
from gpustat._core.optimize import Coordinate, Plan, Space
from gpustat.kalman._fitting.specification import Block, Estimator, Solution
from gpustat.kalman._kernels.ets import KERNELS
from gpustat.kalman._kernels.ets import tables as at
from gpustat.kalman._kernels.ets.cpu.fit import LANES

KINDS = "NAMS"  # The letters of NONE, ADDITIVE, MULTIPLICATIVE and SEASONAL.
NAMES = "alpha", "beta", "gamma", "phi", "level", "slope"

# The shares of their ranges that alpha, beta, gamma and phi start from.
_STARTS = (0.05, 0.35, 0.85), (0.01, 0.5), (0.02, 0.5), (0.2,)
_SHARE_STRIDE, _STATE_STRIDE = 0.4, 20.0
_RANKING_TOLERANCE = 1e-2  # In log-likelihood, which is plenty to compare AICc and to forecast.


class Form(NamedTuple):
    """One model, and the series that it suits.

    Attributes:
        error, trend, seasonal: Hyndman's letters. The error "S" is in proportion to the season.
        label: The name that users see, if it is not made of those.
        alphas: The range of alpha.
        max_beta_share: The largest beta, as a share of alpha.
        drift: With no trend, the fixed slope as a share of the series' least-squares slope.
        needs, excludes: The traits that a series must have, and must not.
        spare: The observations that it needs beyond its parameters.
        frees_seasons: Whether the first seasonal states are searched too. Otherwise they are the
            indices of the classical decomposition.
    """

    error: str
    trend: str
    seasonal: str
    label: str = ""
    alphas: tuple[float, float] = (1e-4, 1 - 1e-4)
    max_beta_share: float = 1.0
    drift: float = 0.0
    needs: int = 0
    excludes: int = 0
    spare: int = 2
    frees_seasons: bool = False

    @property
    def name(self) -> str:
        return self.label or f"ETS({self.error},{self.trend},{self.seasonal})"

    def columns(self, period: int) -> list[int]:
        """Those of a model's row that it uses, apart from the variance."""
        has_trend, has_season, drifts = self.trend != "N", self.seasonal != "N", self.drift > 0
        rates = [True, has_trend, has_season and not drifts, self.trend == "Ad"]
        states = [True, has_trend or drifts, *[has_season] * period]
        return [column for column, is_used in enumerate(rates + states) if is_used]

    def searched(self) -> list[int]:
        """The columns before the seasons that have a coordinate."""
        is_fixed = {at.ALPHA: self.alphas[0] == self.alphas[1], at.SLOPE: self.drift > 0}
        return [column for column in self.columns(0) if not is_fixed.get(column)]

    def parameters(self, period: int) -> int:
        """What is estimated, with the variance. The last seasonal state follows from the others."""
        return len(self.searched()) + (self.drift > 0) + (self.seasonal != "N") * (period - 1) + 1


@dataclass(frozen=True)
class Contest(Estimator):
    """Fits every form that suits a series in one launch, and keeps the one of least AICc.

    Attributes:
        is_thorough: Whether to follow several starts to the last digits, and find standard errors.
    """

    forms: tuple[Form, ...]
    period: int
    is_thorough: bool = False

    @property
    def width(self) -> int:
        """Of a model's row."""
        return at.SEASONS + self.period - at.SIGMA2

    @property
    def plan(self) -> Plan:
        return _tables(self).plan

    def _cost(self, steps: int, regressors: int) -> float:
        sizes = np.array([self._size(form) for form in self.forms])
        likelihoods = (3 * sizes * (sizes + 3) + 20).sum() * (8 if self.is_thorough else 1)
        return float(likelihoods * (2 * steps + 10 * self.period + 100))

    def _scratch(self, steps: int, regressors: int, device: Device) -> float:
        return len(self.forms) * (self.plan.scratch(device) + 4) + 8 * (steps + 9 * self.width)

    def _estimate(self, block: Block) -> Solution:
        device, tables, (count, steps, _) = block.device, _tables(self), block.y.shape
        xp, kernels = device.xp, KERNELS.on(device)
        candidates = tables.resident.get(device, "rows", lambda: device.put(tables.rows))
        prepared = at.Prepared(
            values=xp.empty((count, steps)),
            facts=xp.empty((count, at.FACTS)),
            guesses=xp.empty((count, 3, at.INDICES + self.period)),
            kinds=xp.empty((count, len(self.forms)), np.int32),
        )
        kernels.prepare_series(block.y.reshape(count, steps), candidates, prepared)
        search = self.plan.search(
            device,
            prepared.kinds.size,
            kinds=prepared.kinds.reshape(-1),
            warm=None if block.start is None else device.put(self._warm(block.start)),
            lanes=LANES,
            cancelled=block.cancelled,
        )
        kernels.fit_candidates(self.plan, search, candidates, prepared)
        table = xp.empty((count, Solution.columns(self.width)))
        kernels.choose_candidates(search, prepared.facts, table)
        params, se = table[:, : self.width], table[:, self.width : -4]
        return Solution(params, se, *(table[:, column] for column in range(-4, 0)))

    def _size(self, form: Form) -> int:
        return len(form.searched()) + form.frees_seasons * (self.period - 1)

    def _warm(self, models: Floats) -> Floats:
        """The candidate that an earlier fit chose starts from its rates, and the others afresh."""
        points = np.zeros((len(models), len(self.forms), self.plan.width))
        alpha, beta, gamma, phi = models[:, : at.LEVEL].T
        with np.errstate(all="ignore"):
            damping = (at.MAX_PHI - phi) / (at.MAX_PHI - at.MIN_PHI)
            for number, form in enumerate(self.forms):
                smoothing = (alpha - form.alphas[0]) / np.ptp(form.alphas)
                trending = beta / (alpha * form.max_beta_share)
                shares = np.column_stack([smoothing, trending, gamma / (1 - alpha), damping])
                rates = [column for column in form.searched() if column < at.LEVEL]
                points[:, number, : len(rates)] = _coordinates(shares[:, rates].clip(0.01, 0.99))
                points[models[:, at.CANDIDATE] != number, number] = np.nan
        return points.reshape(-1, points.shape[2])

    def _space(self, form: Form) -> Space:
        rates = [column for column in form.searched() if column < at.LEVEL]
        coordinates = [Coordinate(_SHARE_STRIDE, 0, 1, column) for column in rates]
        coordinates += [Coordinate(_STATE_STRIDE)] * (self._size(form) - len(rates))
        shares = np.array(list(product(*(_STARTS[column] for column in rates))))
        starts = np.pad(_coordinates(shares), [(0, 0), (0, len(coordinates) - len(rates))])
        return Space(coordinates, np.split(starts, len(starts) if self.is_thorough else 1))

    def _row(self, form: Form) -> Floats:
        row, searched = np.full(at.MIN_OBSERVATIONS + 1, -1.0), form.searched()
        row[searched] = range(len(searched))
        row[at.SEASONS] = len(searched) if form.frees_seasons else -1
        row[[at.ERROR_KIND, at.SEASON_KIND]] = KINDS.index(form.error), KINDS.index(form.seasonal)
        row[[at.MIN_ALPHA, at.MAX_ALPHA, at.DRIFT]] = *form.alphas, form.drift
        row[at.MAX_BETA_SHARE] = form.max_beta_share
        row[at.PARAMETERS] = form.parameters(self.period)
        row[at.NEEDS] = form.needs | at.POSITIVE * ("M" in (form.error, form.seasonal))
        row[at.EXCLUDES] = form.excludes | at.INFINITE | at.FEW_CYCLES * (form.seasonal != "N")
        row[at.MIN_OBSERVATIONS] = row[at.PARAMETERS] + form.spare
        return row


class _Tables(NamedTuple):
    plan: Plan
    rows: Floats
    resident: Resident


@cache
def _tables(contest: Contest) -> _Tables:
    spaces, is_thorough = [contest._space(form) for form in contest.forms], contest.is_thorough
    plan = Plan(spaces, contest.width, is_thorough, 1e-7 if is_thorough else _RANKING_TOLERANCE)
    return _Tables(plan, np.array([contest._row(form) for form in contest.forms]), Resident())


def _coordinates(shares: Floats) -> Floats:
    """The inverse of the kernels' x^2 (3 - 2 x)."""
    return 0.5 - np.sin(np.arcsin(1 - 2 * shares) / 3)
