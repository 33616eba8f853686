"""The public model, which adds the fits of many responses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import CPU, use
from gpustat._backend.settings import config
from gpustat._core.checks import fraction
from gpustat._core.types import Data
from gpustat.mixed._design.responses import many_responses
from gpustat.mixed._design.types import GivenVariances, Table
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

Responses: TypeAlias = Data | pd.DataFrame | Simulation | Iterable[Simulation | Table | ArrayLike]


class Model(Single):
    """A mixed model, which is built once from a formula and data and can then be fitted many times.

    It is a linear model of one or several traits, or a generalised linear or threshold model of
    one.

    Parameters
    ----------
    formula : str or list of str
        A formula such as ``"milk ~ C(lact) + log(dim) + (1 | A(id)) + (1 | herd)"``. The fixed part
        follows formulaic, and random terms and `offset(x)` follow lme4. For several traits, write
        ``"milk + fat ~ ..."`` or give a list of formulas. Terms of one name are then correlated
        across the traits.
    data : pandas.DataFrame or dict of columns
        The records. NaN is a missing trait, and a row with no trait is left out.
    relations : dict, optional
        For each NAME in a term ``(... | NAME(id))``, a `Pedigree`, `Genotypes`, `SingleStep`,
        `Covariance` or `Precision`.
    weights : str, pandas.Series or array_like, optional
        A column's name, or a weight for each row. A record's residual variance is divided by its
        weight. In a generalised model the weight multiplies the record's log-likelihood.
    residual : AR1, optional
        Makes the residuals correlated in time or in a field.
    residual_by : str, optional
        A column whose values each get a residual variance, named ``"residual[value]"``.
    missing : float or list of float, optional
        The numbers that stand for a missing trait. Any other usual code, such as -999, is refused
        if it lies far from the other values. An empty list, or NaN among the codes, says that all
        other numbers are real values.
    drop_incomplete : bool
        Whether to leave out the records that lack a covariate, a group, a weight or a residual
        class, as R does. By default they are refused. With a formula for each trait, a record loses
        only the traits whose formula it cannot fill.
    family : {"gaussian", "binomial", "poisson", "negative_binomial", "threshold"}
        The distribution of the trait. A binomial trait is 0 or 1, two labels, or `cbind(successes,
        failures)`. A threshold trait is binary or ordered.
    link : {"logit", "probit", "cloglog"}, optional
        The link of the binomial family, by default the logit. Counts have the log link.

    Attributes
    ----------
    traits : tuple of str
        The names of the traits.
    records : int
        The number of rows of the data that the model uses.
    terms : tuple of str
        The names of the random terms. A term's name is its text to the right of the bar.
    components : tuple of str
        The names of all that has a variance: the terms, and then the residuals.

    References
    ----------
    Henderson, C. R. (1975). Best linear unbiased estimation and prediction under a selection model.
    Biometrics 31, 423-447.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> birds, pedigree = datasets.bluetits()
    >>> formula = "tarsus ~ sex + (1 | A(animal)) + (1 | fosternest)"
    >>> model = mixed.Model(formula, birds, relations={"A": pedigree})
    >>> model.components
    ('A(animal)', 'fosternest', 'residual')
    >>> round(model.reml().heritability("A(animal)"), 2)
    0.51
    """

    def blup_many(
        self,
        variances: GivenVariances,
        responses: Iterable[Simulation | Table | ArrayLike],
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        device: str | None = None,
    ) -> list[Fit]:
        """Run `blup` for several responses at the same variances, and solve them together.

        Parameters
        ----------
        variances : dict
            A number or a matrix for each name in `components`, as in `blup`.
        responses : iterable
            Each item is a `Simulation` or the values of the traits, as in `with_response`.
        tol : float
            The relative residual at which to stop.
        max_iter : int
            The most iterations of conjugate gradients.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        list of Fit
            A fit for each response.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> variances = {"dam": 0.25, "residual": 0.6}
        >>> draws = [model.simulate(variances, rng=seed) for seed in range(3)]
        >>> [fit.converged for fit in model.blup_many(variances, draws)]
        [True, True, True]
        """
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
        self,
        responses: Responses,
        *,
        fixed: GivenVariances | None = None,
        device: str | None = None,
    ) -> Fits:
        """Fit many responses of this design by REML, as in a bootstrap or a study of power.

        Parameters
        ----------
        responses : array_like, pandas.DataFrame, list or dict
            An array of the shape (count, records), or (count, records, traits) for several traits.
            It may be on a GPU, and may have a column for each row of the data in place of each
            record. A DataFrame is matched to the data by label, and unless it is square it may also
            have a column for each response. A list or dict may hold anything that `with_response`
            takes.
        fixed : dict, optional
            Variances to hold, as in `reml`.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Fits
            The variances, fixed effects, log-likelihood and status of each response.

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
        responses: Responses,
        *,
        nodes: int = 1,
        fixed: GivenVariances | None = None,
        device: str | None = None,
    ) -> Fits:
        """Fit many responses by full maximum likelihood, which can compare fixed effects.

        Parameters
        ----------
        responses : array_like, pandas.DataFrame, list or dict
            The responses, as in `reml_many`. For `cbind(successes, failures)` they are the
            successes.
        nodes : int
            The nodes of a generalised model's quadrature, as in `ml`.
        fixed : dict, optional
            Variances to hold, as in `ml`.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Fits
            The variances, fixed effects, log-likelihood and status of each response.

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
        responses: Responses,
        genotypes: Genotypes | None = None,
        term: str | None = None,
        *,
        loco: bool | None = False,
        device: str | None = None,
    ) -> Scans:
        """Fit each response by REML, and test every marker for each, as `Fit.scan` does.

        If the model has one random term, each marker is rotated once for all the responses. Other
        models, and responses with missing values, are scanned one at a time.

        Parameters
        ----------
        responses : array_like, pandas.DataFrame, list or dict
            The responses, as in `reml_many`. They may have NaN.
        genotypes : Genotypes, optional
            The markers to test. The default is the term's own.
        term : str, optional
            The term whose ids are those of the genotypes. The default is the first with a relation.
        loco : bool or None
            Whether to leave each marker's chromosome out of the genomic terms while it is tested.
            None does so if there are several chromosomes.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Scans
            Each marker's effect and standard error for each response. There are no thresholds.

        References
        ----------
        Lippert, C. et al. (2011). FaST linear mixed models for genome-wide association studies.
        Nature Methods 8, 833-835.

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
