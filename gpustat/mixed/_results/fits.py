"""The fits of one model to many responses."""

import warnings
from dataclasses import dataclass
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
from gpustat.mixed._equations.variances import read_variances
from gpustat.mixed._inference.many import Estimated, lanes_of
from gpustat.mixed._inference.solution import FACTOR_LIMITS
from gpustat.mixed._kernels.many.tables import CONSTANT, NOT_FINITE, ROUNDING
from gpustat.mixed._results import summaries
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fitting import Fitter
from gpustat.mixed._solvers.plan import factorisation_effort, is_cheap_to_factorise

MAX_ITERATIONS = 100
STATUS_MESSAGES = {
    "not converged": "the search stopped short of a maximum",
    "not finite": "a value is missing or infinite, so the results are NaN",
    "constant": "the fixed effects leave no variation, so the results are NaN",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fits(Result):
    """REML or ML estimates for many responses, as arrays with a row for each.

    Attributes
    ----------
    loglik : ndarray, (count,)
        With lme4's constant; restricted unless the `method` is "ML".
    status : ndarray, (count,)
        "ok", "not converged", "not finite" or "constant". The last two have NaN for results.
    fixed, fixed_se : ndarray, (count, effects)
        The fixed effects, whose labels are `effects`, and their standard errors.
    fixed_cov : ndarray, (count, effects, effects)
        Their covariance, or None for more than 200 effects.
    variances : dict of ndarray, (count, k, k)
        For each term and for "residual". `term_effects` has the labels of each one's k effects.
    boundary : dict of ndarray, (count,)
        For each of those, whether a variance is 0 or a correlation is +-1.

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
            label = ":".join(effect) if isinstance(effect, tuple) else effect
            columns[f"estimate[{label}]"] = self.fixed[:, position]
            columns[f"se[{label}]"] = self.fixed_se[:, position]
        for name, effects in self.term_effects.items():
            for i, j, label in summaries.entries(effects):
                kind, entry = (
                    "variance" if i == j else "covariance",
                    f": {label}" * (len(effects) > 1),
                )
                columns[f"{kind}[{name}{entry}]"] = self.variances[name][:, i, j]
        is_boundary = np.any(list(self.boundary.values()), axis=0)
        columns |= {"loglik": self.loglik, "boundary": is_boundary, "status": self.status}
        return pd.DataFrame(columns, self.index)

    def _heading(self) -> str:
        return f"{self.method} of {self.formula} for {len(self):,} responses"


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
    held = read_variances(equations, {} if fixed is None else fixed, "fixed", partly=True)
    lanes, out = None if held else lanes_of(equations), Estimated.blank(equations, len(y))
    effort = lanes.effort(len(y)) if lanes else factorisation_effort(equations)
    with use(device, y, effort=effort) as chosen:
        if lanes:
            lanes.fit(y[:, :, 0], method == "REML", chosen, out)
        remaining, devices = np.flatnonzero(out.codes == NOT_CONVERGED).tolist(), [chosen.name]

        def work(chunk: Chunk) -> None:
            row = remaining[chunk.start]
            response, out.codes[row] = _checked(equations, to_host(y[row]))
            if response:
                fit = _fit_one(Fitter(formula, equations, response), method, held, chosen)
                _put_in_row(fit, out, row)
                devices.append(fit.device)

        batch.run(
            work, len(remaining), CPU, cost=2e7, label="fitting", max_size=1, schedule="in order"
        )
    fields = out._asdict()
    category = DataWarning if (out.codes > NOT_CONVERGED).any() else ConvergenceWarning
    return Fits(
        formula=formula,
        method=method,
        device=devices[0 if lanes else -1],
        index=pd.RangeIndex(len(y)) if index is None else index,
        effects=equations.fixed_index(),
        term_effects={component.name: component.effects for component in equations.components},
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
    if out.fixed_cov is not None and fit._solution.factor():
        out.fixed_cov[row] = fit.fixed_cov
    for name, matrix in fit.variances.items():
        out.variances[name][row], out.boundary[name][row] = matrix, name in fit.boundary
