"""The public model, which adds the fits of many responses."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import CPU, use
from gpustat._backend.settings import config
from gpustat._core.checks import fraction
from gpustat.mixed._design.responses import many_responses
from gpustat.mixed._model.single import Single, checked_iterations, checked_nodes
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fits import Fits, fit_many, fit_many_counts
from gpustat.mixed._results.fitting import MAX_ITER, TOL
from gpustat.mixed._results.glmm.fitting import GeneralizedFitter
from gpustat.mixed._results.many_scans import scan_responses
from gpustat.mixed._results.scans import Scans
from gpustat.mixed._results.simulation import Simulation
from gpustat.mixed._solvers.effort import solve_effort


class Model(Single):
    """A linear mixed model for one or several traits, or a GLMM or threshold model for one.

    Args:
        formula: Such as "milk ~ C(lact) + log(dim) + (1 | A(id)) + (1 | herd)". The fixed part is
            formulaic's, and random terms and `offset(x)` read as in lme4. Several traits are
            "milk + fat ~ ...", or a list of formulas; terms of one name are then correlated.
        data: A DataFrame. NaN is a missing trait, and a row with no trait is left out.
        relations: For each NAME in `(... | NAME(id))`, a `Pedigree`, `Genotypes`, `SingleStep`,
            `Covariance` or `Precision`.
        weights: A column's name, a Series, which is matched by label, or an array. A record's
            residual variance is divided by it. In a GLMM it multiplies the log-likelihood.
        residual: An `AR1`, for residuals that are correlated in time or in a field.
        residual_by: A column whose values each get a residual variance, named "residual[value]".
        missing: A number, or several, that stands for a missing trait. Any other usual code
            such as -999 that lies far from the other values is refused; `[]`, or NaN among
            the codes, accepts all other numbers.
        drop_incomplete: Leave out the records that lack a covariate, a group, a weight or a
            residual class, as R does. By default they are refused.
        family: "gaussian"; "binomial", "poisson" or "negative_binomial" for a GLMM of one trait; or
            "threshold" for one binary or ordered trait. A binomial trait is 0 or 1, two labels,
            or `cbind(successes, failures)`.
        link: For the binomial family, "logit", "probit" or "cloglog". Counts have the log link.

    Attributes:
        terms: The random terms' names, which are their text to the right of the bar.
        components: The names of all that have a variance: the terms, and then any residuals.
    """

    def blup_many(
        self,
        variances: Mapping[str, Any],
        responses: Iterable[Any],
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        device: str | None = None,
    ) -> list[Fit]:
        """`blup` for each of the `responses`, which are as in `with_response`, solved together."""
        fitter, limits = (
            self._fitter("blup_many"),
            (fraction(tol, "tol"), checked_iterations(max_iter)),
        )
        if isinstance(fitter, GeneralizedFitter):  # Each response has its own weights.
            models = map(self.with_response, responses)
            return [m.blup(variances, tol=tol, max_iter=max_iter, device=device) for m in models]
        offsets = self._equations.records.offsets
        if not (columns := [self._other_response(y) - offsets for y in responses]):
            return []
        size = 16 * len(columns) * (columns[0].size + self._equations.size)
        CPU.require(size, "these fits", "pass fewer responses at a time")
        fitter = replace(fitter, response=self._equations.response(columns))
        with use(device, effort=solve_effort(self._equations, len(columns))) as chosen:
            return fitter.blups(variances, *limits, None, chosen)

    def reml_many(
        self, responses: Any, *, fixed: Mapping[str, Any] | None = None, device: str | None = None
    ) -> Fits:
        """REML for many responses of this design, as in a bootstrap or a study of power.

        Parameters
        ----------
        responses : array_like, DataFrame, list or dict
            Of the shape (count, records), or (count, records, traits) for several traits. A list
            or dict may hold anything that `with_response` takes.
        fixed : dict, optional
            Variances to hold, as in `reml`. The responses are then fitted one at a time.

        Returns
        -------
        Fits
            The variances, fixed effects, log-likelihood and status of each.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> fits = model.reml_many(model.simulate(model.reml(), count=200, rng=1))
        >>> bool(fits.converged.all()), fits.fixed.shape
        (True, (200, 3))
        """
        return self._many("REML", responses, fixed, device)

    def ml_many(
        self,
        responses: Any,
        *,
        nodes: int = 1,
        fixed: Mapping[str, Any] | None = None,
        device: str | None = None,
    ) -> Fits:
        """Like `reml_many`, by full maximum likelihood, which can compare fixed effects.

        Parameters
        ----------
        responses, fixed
            As for `reml_many`. Those of a GLMM are fitted one at a time.
        nodes : int
            As for `ml`.

        Returns
        -------
        Fits

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds = datasets.bluetits()[0]
        >>> null, full = (mixed.Model(f"tarsus ~ {x} + (1 | dam)", birds) for x in ("1", "sex"))
        >>> y = null.simulate(null.ml(), count=200, rng=1)
        >>> bool((full.ml_many(y).loglik > null.ml_many(y).loglik).all())
        True
        """
        return self._many("ML", responses, fixed, device, checked_nodes(nodes))

    def scan_many(
        self,
        responses: Any,
        genotypes: Genotypes | None = None,
        term: str | None = None,
        *,
        loco: bool | None = False,
        device: str | None = None,
    ) -> Scans:
        """Fit each response by REML, and test each marker for each, as `Fit.scan` does.

        Parameters
        ----------
        responses
            As for `reml_many`. A response may have NaN, and is then scanned on its own.
        genotypes, term, loco
            As for `Fit.scan`.

        Returns
        -------
        Scans
            Each marker's effect and error for each response. There are no thresholds.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> model.scan_many(yields[["env1", "env2"]]).pvalue.shape
        (1279, 2)
        """
        self._equations.require_independent_residuals("a scan")
        self._family.require("scan_many")
        y, names = self._responses(responses)

        def fit(values: Floats) -> Fit:
            model, mask = self.with_response(np.nan_to_num(values)), ~np.isnan(values)
            return (model if mask.all() else model._of_records(mask)).reml(rng=0)

        with config(device=device):
            return scan_responses(self._equations, to_host(y), names, fit, genotypes, term, loco)

    def _many(
        self, method: str, responses: Any, fixed: Any, device: str | None, nodes: int = 1
    ) -> Fits:
        fitter, (y, index) = self._fitter(f"{method.lower()}_many"), self._responses(responses)
        if isinstance(fitter, GeneralizedFitter):
            return fit_many_counts(fitter, y, nodes, fixed, device, index)
        return fit_many(self.formula, self._equations, y, method, fixed, device, index)

    def _responses(self, responses: Any) -> tuple[Array, pd.Index | None]:
        responses = [responses] if isinstance(responses, Simulation) else responses
        if isinstance(responses, Iterator | list | tuple):
            responses = [y.y if isinstance(y, Simulation) else y for y in responses]
        return many_responses(self._equations.records, responses)
