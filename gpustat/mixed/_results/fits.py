"""The fits of one model to many responses."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._core import status
from gpustat._core.optimize import CONVERGED, NOT_CONVERGED
from gpustat._core.result import Result
from gpustat._errors import ConvergenceWarning, DataWarning
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.families import NegativeBinomial
from gpustat.mixed._equations.variances import read_variances
from gpustat.mixed._inference.glmm import LaplaceSolution
from gpustat.mixed._inference.many import Estimated, lanes_of, laplace_lanes_of
from gpustat.mixed._inference.solution import FACTOR_LIMITS
from gpustat.mixed._kernels.many.tables import CONSTANT, NOT_FINITE, ROUNDING
from gpustat.mixed._results import summaries
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fitting import Fitter
from gpustat.mixed._results.glmm.fitting import GeneralizedFitter
from gpustat.mixed._results.solved import Solved
from gpustat.mixed._results.summaries import Matrices
from gpustat.mixed._solvers.plan import factorisation_effort, is_cheap_to_factorise

MAX_ITERATIONS = 100
STATUS_MESSAGES = {
    "not converged": "the search stopped short of a maximum",
    "not finite": "a value is missing or infinite, so the results are NaN",
    "constant": "the fixed effects leave no variation, so the results are NaN",
    "separated": "some fixed effects are infinite, because of complete separation",
}
SEPARATED = len(STATUS_MESSAGES)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fits(Result):
    """The estimates of `Model.reml_many` or `ml_many`, as arrays with a row for each response.

    Attributes
    ----------
    formula : str
        The model's formula.
    method : str
        "REML" or "ML".
    index : pandas.Index
        The labels of the responses.
    effects : pandas.Index
        The labels of the fixed effects.
    term_effects : dict of pandas.Index
        The labels of the k effects of each term, and of "residual".
    loglik : ndarray, (count,)
        The log-likelihoods, with lme4's constant. They are restricted unless `method` is "ML".
    status : ndarray, (count,)
        "ok" or "not converged". A response that lacks a value is "not finite", and one that the
        fixed effects explain exactly is "constant"; their results are NaN. That of a generalised
        model is "separated" if some of its fixed effects are infinite.
    iterations : ndarray, (count,)
        The steps of each search.
    fixed, fixed_se : ndarray, (count, effects)
        The fixed effects and their standard errors. An aliased effect is 0, and has no error.
    fixed_cov : ndarray, (count, effects, effects), or None
        Their covariance. It is None for more than 200 effects.
    variances : dict of ndarray, (count, k, k)
        The covariance matrices of each term, and of "residual".
    boundary : dict of ndarray, (count,)
        For each of those, whether a variance is 0 or a correlation is 1 or -1. Such a fit has still
        converged.
    autocorrelation : ndarray, (count, correlations)
        The correlations of AR1 residuals.
    axes : pandas.Index
        The labels of those correlations.
    theta : ndarray, (count,), or None
        The theta of a negative binomial model.
    device : str
        Where the fits ran.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
    >>> fits = model.reml_many(model.simulate(model.reml(), count=100, rng=1))
    >>> fits.variances["dam"].shape
    (100, 1, 1)
    """

    formula: str
    method: str
    index: pd.Index
    effects: pd.Index
    term_effects: dict[str, pd.Index]
    loglik: Floats
    status: np.ndarray
    iterations: Integers
    fixed: Floats
    fixed_se: Floats
    fixed_cov: Floats | None
    variances: dict[str, Floats]
    boundary: dict[str, np.ndarray]
    autocorrelation: Floats
    axes: pd.Index
    theta: Floats | None = None

    def __len__(self) -> int:
        return len(self.loglik)

    @property
    def converged(self) -> np.ndarray:
        """Whether each status is "ok"."""
        return np.asarray(self.status == "ok", bool)

    def to_frame(self) -> pd.DataFrame:
        """A row for each response, with its estimates, standard errors and status.

        Returns
        -------
        DataFrame
            Columns such as ``estimate[x]``, ``se[x]`` and ``variance[herd]``, and then `loglik`,
            `boundary` (whether any term is on one) and `status`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds = datasets.bluetits()[0]
        >>> fits = mixed.Model("tarsus ~ (1 | dam)", birds).reml_many(birds[["tarsus", "back"]].T)
        >>> list(fits.to_frame()["status"].items())
        [('tarsus', 'ok'), ('back', 'ok')]
        """
        columns: dict[str, Any] = {}
        for position, effect in enumerate(self.effects):
            columns[f"estimate[{_joined(effect)}]"] = self.fixed[:, position]
            columns[f"se[{_joined(effect)}]"] = self.fixed_se[:, position]
        for name, effects in self.term_effects.items():
            for i, j, label in summaries.entries(effects):
                kind, entry = (
                    "variance" if i == j else "covariance",
                    f": {label}" * (len(effects) > 1),
                )
                columns[f"{kind}[{name}{entry}]"] = self.variances[name][:, i, j]
        for axis, values in zip(self.axes, self.autocorrelation.T, strict=True):
            columns[f"autocorrelation[{_joined(axis)}]"] = values
        if self.theta is not None:
            columns["theta"] = self.theta
        is_boundary = np.any([np.zeros(len(self), bool), *self.boundary.values()], axis=0)
        columns |= {"loglik": self.loglik, "boundary": is_boundary, "status": self.status}
        return pd.DataFrame(columns, self.index)

    def _heading(self) -> str:
        return f"{self.method} of {self.formula} for {len(self):,} responses"


def _joined(label: str | tuple[str, ...]) -> str:
    return ":".join(label) if isinstance(label, tuple) else label


def fit_many(
    formula: str,
    equations: Equations,
    y: Array,
    method: str,
    fixed: Any,
    device: str | None,
    index: pd.Index | None = None,
) -> Fits:
    """Fit each of y, (count, records, traits), by "REML" or "ML", with the `fixed` variances held.

    The kernels take all responses if they can. What they cannot fit is fitted one at a time.
    """
    if equations.records.offsets.any():
        y = to_host(y) - equations.records.offsets
    held = read_variances(equations, {} if fixed is None else fixed, "fixed", partly=True)
    is_whole = not any(np.isnan(matrix).any() for matrix in held.values())
    is_whole &= all(held[c.name].min() > 0 for c in equations.classes if c.name in held)
    lanes, out = lanes_of(equations) if is_whole else None, Estimated.blank(equations, len(y))
    effort = lanes.effort(len(y)) if lanes else factorisation_effort(equations)
    with use(device, y, effort=effort) as chosen:
        if lanes:
            lanes.fit(y[:, :, 0], method == "REML", held, chosen, out)
        remaining, devices = np.flatnonzero(out.codes == NOT_CONVERGED).tolist(), [chosen.name]

        def work(chunk: Chunk) -> None:
            row = remaining[chunk.start]
            response, out.codes[row] = _checked(equations, to_host(y[row]))
            if response:
                fit = _fit_one(Fitter(formula, equations, response), method, fixed, chosen)
                _put_in_row(fit, out, row)
                devices.append(fit.device)

        _one_at_a_time(work, len(remaining))
    return _gathered(formula, method, equations, out, index, devices[0 if lanes else -1])


def fit_many_counts(
    fitter: GeneralizedFitter,
    y: Array,
    nodes: int,
    fixed: Any,
    device: str | None,
    index: pd.Index | None = None,
) -> Fits:
    """Fit each of y, (count, records, 1), by the likelihood of the fitter's family.

    The kernels take all responses if they can. What they cannot fit is fitted one at a time.
    """
    equations, out, y = fitter.equations, Estimated.blank(fitter.equations, len(y)), to_host(y)
    del out.variances["residual"], out.boundary["residual"]
    family, held = fitter.family.with_theta_of({} if fixed is None else fixed, None)
    theta = np.full(len(y), family.theta or np.nan)
    rows = np.flatnonzero(is_finite := np.isfinite(y).all(axis=(1, 2)))
    family = family.with_responses(equations.records, y[rows, :, 0].astype(float, copy=False))
    out.codes[~is_finite], out.codes[rows[family.is_constant]] = NOT_FINITE, CONSTANT
    if family.is_constant.any():
        rows, family = (
            rows[~family.is_constant],
            family.with_means(family.observed[~family.is_constant]),
        )
    estimates_theta = isinstance(family, NegativeBinomial) and family.theta is None
    is_plain = nodes == 1 and isinstance(held, Mapping) and not held and not estimates_theta
    lanes = laplace_lanes_of(equations) if is_plain else None

    def work(chunk: Chunk) -> None:
        values = y[row := remaining[chunk.start]].astype(float)
        family = fitter.family.with_response(equations.records, values)
        other = replace(fitter, family=family, response=family.response(equations))
        fit = other.laplace(nodes, fixed, None, MAX_ITERATIONS, chosen)
        assert fit
        _put_in_row(fit, out, row)
        theta[row] = fit.theta or np.nan
        devices.append(fit.device)
        if len(fit.separated):
            out.codes[row] = SEPARATED

    effort = lanes.effort(len(y)) if lanes else factorisation_effort(equations)
    with use(device, effort=effort) as chosen:
        if lanes:
            lanes.fit(family, rows, chosen, out)
        remaining, devices = np.flatnonzero(out.codes == NOT_CONVERGED).tolist(), [chosen.name]
        _one_at_a_time(work, len(remaining))
    fits = _gathered(fitter.formula, "ML", equations, out, index, devices[0 if lanes else -1])
    theta[np.isnan(fits.loglik)] = np.nan
    return replace(fits, theta=theta) if isinstance(fitter.family, NegativeBinomial) else fits


def refit_counts(fit: Solved, y: Array, held: Matrices, device: str | None) -> Fits:
    """Fit other responses as a GLMM's records were fitted, with these variances held."""
    solution = fit._solution
    assert isinstance(solution, LaplaceSolution)
    family, equations = solution.family, solution.equations
    if isinstance(family, NegativeBinomial) and solution.estimates_theta:
        family = family.with_theta(None)
    fitter = GeneralizedFitter(fit.formula, equations, family.response(equations), family)
    return fit_many_counts(fitter, y, solution.nodes, held, device)


def _one_at_a_time(work: Callable[[Chunk], None], count: int) -> None:
    batch.run(work, count, CPU, cost=2e7, label="fitting", max_size=1, schedule="in order")


def _gathered(
    formula: str,
    method: str,
    equations: Equations,
    out: Estimated,
    index: pd.Index | None,
    device: str,
) -> Fits:
    fields = out._asdict()
    category = DataWarning if (out.codes > NOT_CONVERGED).any() else ConvergenceWarning
    return Fits(
        formula=formula,
        method=method,
        device=device,
        index=pd.RangeIndex(len(out.codes)) if index is None else index,
        effects=equations.fixed_index(),
        axes=equations.field.labels if equations.field else pd.Index([]),
        term_effects={c.name: c.effects for c in equations.components if c.name in out.variances},
        status=status.report(fields.pop("codes"), STATUS_MESSAGES, "responses", category),
        **fields,
    )


def _checked(equations: Equations, y: Floats) -> tuple[Response | None, int]:
    """The response, or None and the status that says why it cannot be fitted."""
    y = np.where(equations.records.observed, y, 0)
    with np.errstate(over="ignore"):
        totals = (y**2).sum(axis=0)
    if not np.isfinite(totals).all():
        return None, NOT_FINITE
    response = equations.response([y])
    is_varied = (response.residuals.reshape(y.shape) ** 2).sum(axis=0) > ROUNDING * totals
    return (response, NOT_CONVERGED) if is_varied.all() else (None, CONSTANT)


def _fit_one(fitter: Fitter, method: str, held: Any, device: Device) -> Fit:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if method == "ML" or is_cheap_to_factorise(fitter.equations, FACTOR_LIMITS[0], device.name):
            return fitter.exact(method, held, None, MAX_ITERATIONS, device)
        return fitter.stochastic(held, None, MAX_ITERATIONS, 0, device)


def _put_in_row(fit: Fit, out: Estimated, row: int) -> None:
    out.codes[row] = CONVERGED if fit.converged else NOT_CONVERGED
    out.iterations[row], out.loglik[row] = fit.iterations, fit.loglik
    out.fixed[row], out.fixed_se[row] = fit.fixed["estimate"], fit.fixed["se"]
    if out.fixed_cov is not None and isinstance(fit._solution, LaplaceSolution):
        out.fixed_cov[row] = fit._solution.fixed_covariance()
    elif out.fixed_cov is not None and fit._solution.factor():
        out.fixed_cov[row] = fit.fixed_cov
    out.autocorrelation[row] = fit.autocorrelation
    for name, matrix in fit.variances.items():
        out.variances[name][row], out.boundary[name][row] = matrix, name in fit.boundary
