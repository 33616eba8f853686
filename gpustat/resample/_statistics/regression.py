"""Least-squares coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.device import Device
from gpustat._core.checks import real_array
from gpustat._errors import InputError
from gpustat.resample._samples.samples import Samples
from gpustat.resample._statistics.base import BuiltIn
from gpustat.resample._statistics.moments import MomentStatistic
from gpustat.resample._statistics.sums import Sums, UnitTerms

MAX_PREDICTORS = 50
_COLLINEAR = 1e-11  # The share of a predictor's variance that the others must leave unexplained.


def _with_intercept(y: Sums, *predictors: Sums) -> Array:
    slopes = _solve(_normal_equations(y, predictors, True), y.xp)[:, 0]
    intercept = y.mean - sum(slope * x.mean for slope, x in zip(slopes, predictors, strict=True))
    return y.xp.concatenate([intercept[None], slopes])


def _through_origin(y: Sums, *predictors: Sums) -> Array:
    return _solve(_normal_equations(y, predictors, False), y.xp)[:, 0]


def _normal_equations(y: Sums, predictors: Sequence[Sums], centred: bool) -> list[list[Array]]:
    def product(x: Sums, other: Sums) -> Array:
        if centred:
            return x.sum_of_squares if x is other else x.comoment(other)
        return x.comoment(other) + x.size * x.mean * other.mean

    return [[product(x, other) for other in (*predictors, y)] for x in predictors]


def _solve(rows: list[list[Array]], xp: Any) -> Array:
    """Gauss-Jordan elimination of [X'X, X'y] for all replicates at once; NaN for singular ones."""
    system = xp.stack([xp.stack(row) for row in rows])
    for i, row in enumerate(rows):
        pivot = xp.where(system[i, i].real > _COLLINEAR * row[i].real, system[i, i], np.nan)
        unit_row = system[i, i:] / pivot
        system[:, i:] -= system[:, i, None] * unit_row
        system[i, i:] = unit_row
    return system[:, len(rows) :]


@dataclass(frozen=True, kw_only=True)
class LeastSquares(MomentStatistic):
    intercept: bool
    samples: tuple[int, int | None] = (2, None)
    is_rowwise: bool = field(default=True, init=False)
    products: bool = field(default=True, init=False)
    is_linear: bool = field(default=True, init=False)

    def for_samples(self, samples: Samples, by_rows: bool) -> BuiltIn:
        if len(samples.arrays) > 1 + MAX_PREDICTORS:
            raise InputError(f"least squares takes at most {MAX_PREDICTORS} predictors")
        return super().for_samples(samples, by_rows)

    def shape(self, samples: Samples) -> tuple[int, ...]:
        return len(samples.arrays) - 1 + self.intercept, *samples.batch

    def gradient(
        self, sums: list[Array], groups: list[UnitTerms], group: int, device: Device
    ) -> Array:
        """In closed form, since complex steps would solve the equations once for every term."""
        effects, residual = self.influence_factors(sums[0], groups[0].centres, device.xp)
        i, j = device.put_all(factors_of_terms(len(residual)))
        mirrored = residual[i] * (i != j)[:, None, None]
        return (effects[:, i] * residual[j] + effects[:, j] * mirrored).transpose(0, 2, 3, 1)

    def influence_factors(self, sums: Array, centres: Array, xp: Any) -> tuple[Array, Array]:
        """An observation moves the coefficients by (X'X)^-1 x times its residual.

        Both factors are linear in u = (1, deviations). These are their weights, as (coefficients,
        entries of u, data sets, replicates), and the same without the first axis.
        """
        y, *predictors = variables = [
            Sums(sums, centres, variable, xp) for variable in range(centres.shape[1])
        ]
        one = xp.ones(y.size.shape)
        rows = _normal_equations(y, predictors, self.intercept)
        rows = [
            row + [one * (x is z) for z in predictors]
            for x, row in zip(predictors, rows, strict=True)
        ]
        solved = _solve(rows, xp)
        slopes, inverse = solved[:, 0], solved[:, 1:]
        offsets = xp.stack([-x.shift if self.intercept else x.centre * one for x in variables])
        constant = (inverse * offsets[1:]).sum(axis=1, keepdims=True)
        effects = xp.concatenate([constant, 0 * constant, inverse], axis=1)
        if self.intercept:
            first = -(xp.stack([x.mean for x in predictors])[:, None] * effects).sum(axis=0)
            first[0] += 1 / y.size
            effects = xp.concatenate([first[None], effects])
        residual = xp.stack([offsets[0] - (slopes * offsets[1:]).sum(axis=0), one, *-slopes])
        return effects, residual

    def coefficient_names(self, data: list[Any]) -> list[str]:
        names = [str(getattr(x, "name", None) or f"x{i}") for i, x in enumerate(data[1:], 1)]
        return ["Intercept"] * self.intercept + names


def factors_of_terms(entries: int) -> list[Integers]:
    """Term t is u[i[t]] u[j[t]]. Those with j = 0, the count and the plain sums, come first."""
    pairs = np.tril_indices(entries)
    return [index[np.argsort(pairs[1] > 0, kind="stable")] for index in pairs]


def least_squares(*, intercept: bool = True) -> LeastSquares:
    """Make the statistic that is the coefficients of a regression of the first sample on the rest.

    The data are ``(y, X)`` or ``(y, x1, x2, ...)``, with ``paired=True`` and up to 50 predictors. A
    resample whose predictors are collinear gives NaN.

    Parameters
    ----------
    intercept : bool
        Whether the regression has an intercept, which is then the first coefficient.

    Returns
    -------
    statistic
        A value for the `statistic` of `bootstrap`, `jackknife` or `permutation_test`.

    Examples
    --------
    >>> from gpustat import resample
    >>> y, x = [2.1, 3.9, 6.2, 7.8], [1, 2, 3, 4]
    >>> result = resample.jackknife((y, x), resample.least_squares(intercept=False), paired=True)
    >>> result.estimate.round(2).tolist()
    [1.99]
    """
    formula = _with_intercept if intercept else _through_origin
    return LeastSquares(name="least_squares", formula=formula, intercept=bool(intercept))


def split_predictors(data: list[Any]) -> list[Any]:
    """Beside one response, a matrix or frame stands for its columns, and not for a batch."""
    data = [x if hasattr(x, "iloc") else real_array(x, f"data[{i}]") for i, x in enumerate(data)]
    if data[0].ndim != 1:
        if any(predictor.ndim == 1 for predictor in data[1:]):
            raise InputError("least squares takes the response first, as in data=(y, X)")
        return data
    samples = data[:1]
    for x in data[1:]:
        if hasattr(x, "columns"):
            samples += [column for _, column in x.items()]
        else:
            samples += [x[:, j] for j in range(x.shape[1])] if x.ndim == 2 else [x]
    return samples
