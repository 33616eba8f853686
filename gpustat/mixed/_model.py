"""A mixed model: built once from a formula and data, and then solved or fitted often."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU, use
from gpustat._backend.settings import config
from gpustat._core.checks import choice, fraction, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._errors import DataWarning, InputError
from gpustat.mixed._analysis.validation import CrossValidation, cross_validate
from gpustat.mixed._design.field import AR1
from gpustat.mixed._design.fixed import FixedEffects
from gpustat.mixed._design.formula import RandomSpec, parse_all
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._design.responses import many_responses
from gpustat.mixed._equations.autoregression import Field
from gpustat.mixed._equations.complete import drop_incomplete_records
from gpustat.mixed._equations.components import random_term, residuals
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.families import Counted, Threshold, family_named
from gpustat.mixed._equations.variances import read_variances
from gpustat.mixed._inference import gibbs
from gpustat.mixed._inference.glmm import MAX_NODES
from gpustat.mixed._inference.solution import FACTOR_LIMITS
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._results.estimates import Estimates
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fits import Fits, fit_many, fit_many_counts
from gpustat.mixed._results.fitting import MAX_ITER, TOL, Fitter
from gpustat.mixed._results.gibbs_run import posterior_of
from gpustat.mixed._results.glmm.fitting import GeneralizedFitter, fitter_for
from gpustat.mixed._results.many_scans import scan_responses
from gpustat.mixed._results.posterior import Posterior
from gpustat.mixed._results.scans import Scans
from gpustat.mixed._results.simulation import Simulation, Simulator
from gpustat.mixed._solvers.effort import solve_effort
from gpustat.mixed._solvers.iterative import WIDTH
from gpustat.mixed._solvers.plan import factorisation_effort, is_cheap_to_factorise


class Model:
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

    def __init__(
        self,
        formula: str | Sequence[str],
        data: Any,
        *,
        relations: Mapping[str, Any] | None = None,
        weights: Any = None,
        residual: AR1 | None = None,
        residual_by: str | None = None,
        missing: Any = None,
        drop_incomplete: bool = False,
        family: str = "gaussian",
        link: str | None = None,
    ) -> None:
        kind = family_named(family)
        if not isinstance(relations, Mapping | None):
            raise InputError("relations must be a dict, such as {'A': pedigree}")
        if not isinstance(residual, AR1 | None):
            raise InputError(f"residual must be such as mixed.AR1('t', by='id'), not {residual!r}")
        if residual and not kind.has_residuals:
            raise InputError(f"AR1 residuals are for linear models, not the {family} family")
        by_trait = [(trait, parsed) for parsed in parse_all(formula) for trait in parsed.traits]
        options = {"weights": weights, "residual_by": residual_by}
        records = kind.read(data, [trait for trait, _ in by_trait], missing, options)
        if drop_incomplete:
            formulas = [parsed for _, parsed in by_trait]
            drop_incomplete_records(
                records, formulas, relations or {}, weights, residual_by, residual
            )
        records.weigh(data, weights)
        kind.leave_out(records, by_trait[0][1])
        records.add_offsets([parsed.offsets for _, parsed in by_trait])
        self._family = kind(records, link)
        self.family, self.link = kind.name, self._family.link
        fixed, specs = [], dict[str, dict[int, RandomSpec]]()
        for number, (_, parsed) in enumerate(by_trait):
            trait_weights = records.weights[records.observed[:, number]]
            fixed.append(
                FixedEffects(
                    Design(parsed.fixed, records.missing), records.of_trait(number), trait_weights
                )
            )
            for spec in parsed.random:
                specs.setdefault(spec.name, {})[number] = spec
        related = [spec for _, parsed in by_trait for spec in parsed.random if spec.relation]
        terms = [random_term(forms, records, relations or {}, related) for forms in specs.values()]
        classes = residuals(records, residual_by)
        field = Field(residual, records, classes, residual_by) if residual else None
        self._equations = Equations(records, fixed, terms, classes, field=field)
        self._response = self._family.response(self._equations)
        self._arguments: dict[str, Any] = {
            "formula": formula,
            "relations": dict(relations or {}),
            "residual_by": residual_by,
            "drop_incomplete": drop_incomplete,
            "missing": np.append(records.missing.declared, np.nan),
        }
        self.formula = formula if isinstance(formula, str) else "; ".join(formula)
        self.traits, self.records, self.terms = tuple(records.traits), len(records), tuple(specs)
        classes = self._equations.classes * (not isinstance(self._family, Counted))
        self.components = tuple(component.name for component in (*terms, *classes))

    @property
    def n_equations(self) -> int:
        equations = self._equations
        return sum(map(len, equations.fixed_unknowns)) + equations.size - equations.fixed_size

    def __repr__(self) -> str:
        return f"Model({self.formula!r}, {self.records:,} records, {self.n_equations:,} equations)"

    def describe(self) -> pd.DataFrame:
        """The count, mean, standard deviation and range of each trait's records."""
        records = self._equations.records
        traits = pd.DataFrame(np.where(records.observed, self._y, np.nan), columns=records.traits)
        return (
            traits.describe().loc[["count", "mean", "std", "min", "max"]].T.astype({"count": int})
        )

    def with_response(self, y: Any) -> "Model":
        """The same model for other values of the traits. It shares all of this one's structure.

        Args:
            y: A `Simulation`, or the traits' values for each record. A Series or DataFrame is
                matched by label. Values that the model's own data lack are ignored.
        """
        self._family.require("with_response")
        other = copy.copy(self)
        other._family = self._family.with_response(self._equations.records, self._other_response(y))
        other._response = other._family.response(self._equations)
        return other

    @overload
    def simulate(
        self, variances: Mapping[str, Any] | Estimates, *, rng: Any = None
    ) -> Simulation: ...

    @overload
    def simulate(
        self, variances: Mapping[str, Any] | Estimates, *, count: int, rng: Any = None
    ) -> Floats: ...

    def simulate(
        self, variances: Mapping[str, Any] | Estimates, *, count: int | None = None, rng: Any = None
    ) -> Simulation | Floats:
        """Draw new random effects and residuals for the model's records.

        Parameters
        ----------
        variances : Fit, Posterior or dict
            A fit, also of other data, gives its variances and its fixed effects. With a dict, as
            for `blup`, the fixed effects are 0.
        count : int, optional
            How many responses to draw, without their random effects.

        Returns
        -------
        Simulation or ndarray
            With a `count`, the array that `reml_many` takes: (count, records), or
            (count, records, traits) with NaN where the data lack a trait.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> model.simulate(model.reml(), count=5, rng=1).shape
        (5, 828)
        """
        self._family.require("simulate")
        simulator = Simulator(self._equations, self._family, variances)
        seed, key = seed_and_key(rng)
        if count is None:
            return simulator.one(seed, key)
        y = simulator.many(whole_number(count, "count", 0, 10**9), key)
        return y if len(self.traits) > 1 else y[:, :, 0]

    def blup(
        self,
        variances: Mapping[str, Any],
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        start: Fit | None = None,
        device: str | None = None,
    ) -> Fit:
        """Fixed effects and predicted random effects, by preconditioned conjugate gradients.

        In a GLMM they are the joint posterior mode, and so they are for a threshold trait, with
        its cut points.

        Args:
            variances: For each of `components`, a number; a k x k matrix for k effects. A negative
                binomial model needs its "theta" too.
            tol: The relative residual at which to stop, not squared.
            start: An earlier fit to start from. Levels are matched by id, so the data may differ.
        """
        limits = fraction(tol, "tol"), _iterations(max_iter)
        fitter = self._fitter("blup" if start is None else "blup's start")
        with use(device, effort=solve_effort(self._equations, self._family.columns)) as chosen:
            return fitter.blups(variances, *limits, start, chosen)[0]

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
        fitter, limits = self._fitter("blup_many"), (fraction(tol, "tol"), _iterations(max_iter))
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

    def reml(
        self,
        *,
        method: str = "auto",
        fixed: Mapping[str, Any] | None = None,
        start: Mapping[str, Any] | None = None,
        max_iter: int = 100,
        rng: Any = None,
        device: str | None = None,
    ) -> Fit:
        """Estimate the variances by restricted maximum likelihood, and predict at them.

        Args:
            method: "exact" factorises the equations, and "stochastic" only solves them. "auto"
                chooses by predicted time and memory.
            fixed: Variances to hold. In a matrix, NaN leaves an entry free.
            start: Variances to start from. None are needed.
        """
        method = choice(method, "method", ("auto", "exact", "stochastic"))
        fitter, seed = self._fitter("reml"), seed_and_key(rng)[0]
        if method == "auto":
            method = (
                "exact"
                if is_cheap_to_factorise(self._equations, FACTOR_LIMITS[0], device)
                else "stochastic"
            )
        if method == "exact":
            with use(device, effort=factorisation_effort(self._equations)) as chosen:
                return fitter.exact("REML", fixed, start, _iterations(max_iter), chosen)
        with use(device, effort=solve_effort(self._equations, WIDTH)) as chosen:
            return fitter.stochastic(fixed, start, _iterations(max_iter), seed, chosen)

    def ml(
        self,
        *,
        nodes: int = 1,
        method: str = "auto",
        fixed: Mapping[str, Any] | None = None,
        start: Mapping[str, Any] | None = None,
        max_iter: int = 100,
        rng: Any = None,
        device: str | None = None,
    ) -> Fit:
        """Estimate the variances by full maximum likelihood, which can compare fixed effects.

        Parameters
        ----------
        nodes : int
            For a GLMM, 1 is Laplace's approximation. More is adaptive Gauss-Hermite quadrature,
            which needs a single term such as `(1 | herd)`.
        method : {"auto", "laplace", "pql", "stochastic"}
            For a GLMM. "pql" is penalised quasi-likelihood, and "stochastic" is PQL without a
            factorisation. "auto" is "laplace", and turns to PQL with a warning where that fails.
        fixed, start : dict, optional
            As in `reml`. `fixed` may also hold the "theta" of a negative binomial model.
        rng : int or Generator, optional
            For the method "stochastic".

        Returns
        -------
        Fit
            For a GLMM, a `GeneralizedFit`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds = datasets.bluetits()[0]
        >>> model = mixed.Model("I(tarsus > 0) ~ sex + (1 | dam)", birds, family="binomial")
        >>> model.ml(nodes=9).converged
        True
        """
        fitter, nodes = self._fitter("ml"), _nodes(nodes)
        method = choice(method, "method", ("auto", "laplace", "pql", "stochastic"))
        if isinstance(fitter, GeneralizedFitter):
            return fitter.ml(nodes, method, fixed, start, _iterations(max_iter), rng, device)
        if method not in ("auto", "laplace"):
            raise InputError(f"method={method!r} is for GLMMs; a linear model has reml's methods")
        with use(device, effort=factorisation_effort(self._equations)) as chosen:
            return fitter.exact("ML", fixed, start, _iterations(max_iter), chosen)

    def reml_many(
        self, responses: Any, *, fixed: Mapping[str, Any] | None = None, device: str | None = None
    ) -> Fits:
        """REML for many responses of this design, as in a bootstrap or a study of power.

        Parameters
        ----------
        responses : array_like, DataFrame or list
            Of the shape (count, records), or (count, records, traits) for several traits. A list
            may hold anything that `with_response` takes.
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
        return self._many("ML", responses, fixed, device, _nodes(nodes))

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
        (y, names), offsets = self._responses(responses), self._equations.records.offsets

        def fit(values: Floats) -> Fit:
            model, mask = (
                self.with_response(np.nan_to_num(values) + offsets[:, 0]),
                ~np.isnan(values),
            )
            return (model if mask.all() else model._of_records(mask)).reml(rng=0)

        with config(device=device):
            return scan_responses(
                self._equations, to_host(y) - offsets, names, fit, genotypes, term, loco
            )

    def cross_validate(
        self,
        variances: Mapping[str, Any] | None = None,
        *,
        term: str | None = None,
        folds: Any = 5,
        rng: Any = None,
        device: str | None = None,
    ) -> CrossValidation:
        """Predict each fold of animals from the records of the others.

        Args:
            variances: As for `blup`. By default each fold estimates its own by REML.
            term: Whose predictions are judged; by default the first that has a relation.
            folds: How many to draw, or what assigns them: a column's name, a Series or an array.
        """
        self._family.require("cross_validate")
        self._equations.require_independent_residuals("cross_validate")
        seed = seed_and_key(rng)[0]
        given = variances and read_variances(self._equations, variances, "variances")

        def fit(mask: Any) -> Fit:
            model = self if mask.all() else self._of_records(mask)
            if not given:
                return model.reml(rng=seed, device=device)
            return model.blup({name: given[name] for name in model.components}, device=device)

        return cross_validate(self._equations, fit, self._equations.related_term(term), folds, seed)

    def gibbs(
        self,
        n_samples: int = 2000,
        burn_in: int = 500,
        chains: int = 4,
        priors: Mapping[str, Any] | None = None,
        *,
        thin: int = 1,
        fixed: Mapping[str, Any] | None = None,
        start: Mapping[str, Any] | None = None,
        checkpoint: Any = None,
        checkpoint_every: float = 60,
        rng: Any = None,
        device: str | None = None,
    ) -> Posterior:
        """Sample the posterior of the variances and effects.

        Args:
            n_samples: The draws that each chain keeps: one every `thin` sweeps after `burn_in`.
            priors: A `HalfT` or `InverseWishart` for any of `components`. The default is a half-t
                whose scale is the trait's standard deviation about its fixed effects.
            fixed: Variances to hold.
            start: Variances for all chains to start from. By default each has its own.
            checkpoint: A file for the run's state, written every `checkpoint_every` seconds. If it
                exists the run goes on from it, also to a larger `n_samples`.
        """
        self._equations.require_independent_residuals("gibbs")
        if any(term.k > 1 and term.spec.factors is not None for term in self._equations.terms):
            raise InputError("gibbs cannot take diag() or fa(); use reml, or (0 + env | id)")
        schedule = gibbs.Schedule.checked(n_samples, burn_in, thin, chains)
        self._family.require("gibbs")
        given = self._family if isinstance(self._family, Threshold) else None, priors, fixed, start
        with use(device, effort=schedule.effort(self._equations)) as chosen, blas_threads():
            target = gibbs.Target(self._equations.explicit(chosen), self._response, *given)
            run = gibbs.Run(target, schedule, rng, checkpoint, chosen)
            run.finish(checkpoint_every)
            return posterior_of(run, self.formula, self._equations)

    @property
    def _y(self) -> Floats:
        return self._family.y

    def _fitter(self, method: str) -> Fitter:
        self._family.require(method)
        return fitter_for(self._family, self.formula, self._equations, self._response)

    def _of_records(self, mask: Any) -> "Model":
        records = self._equations.records
        # The whole model has already given these warnings.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            model = Model(
                data=records.frame[mask], weights=records.weights[mask], **self._arguments
            )
        return model.with_response(self._y[mask])

    def _many(
        self, method: str, responses: Any, fixed: Any, device: str | None, nodes: int = 1
    ) -> Fits:
        fitter, (y, index) = self._fitter(f"{method.lower()}_many"), self._responses(responses)
        if isinstance(fitter, GeneralizedFitter):
            return fit_many_counts(fitter, y, nodes, fixed, device, index)
        return fit_many(self.formula, self._equations, y, method, fixed, device, index)

    def _responses(self, responses: Any) -> tuple[Array, pd.Index | None]:
        if isinstance(responses, Iterator | list | tuple):
            responses = [y.y if isinstance(y, Simulation) else y for y in responses]
        return many_responses(self._equations.records, responses)

    def _other_response(self, y: Any) -> Floats:
        return self._equations.records.other_response(y.y if isinstance(y, Simulation) else y)


def _nodes(nodes: int) -> int:
    return whole_number(nodes, "nodes", 1, MAX_NODES)


def _iterations(max_iter: int) -> int:
    return whole_number(max_iter, "max_iter", 1, 10**9)
