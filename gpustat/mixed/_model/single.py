"""The fits of a model's own response."""

from collections.abc import Mapping
from typing import Any

from gpustat._backend.blas import blas_threads
from gpustat._backend.device import use
from gpustat._core.checks import choice, fraction, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._errors import InputError
from gpustat.mixed._analysis.validation import CrossValidation, cross_validate
from gpustat.mixed._equations.families import Threshold
from gpustat.mixed._equations.variances import read_variances
from gpustat.mixed._inference import gibbs
from gpustat.mixed._inference.glmm import MAX_NODES
from gpustat.mixed._inference.solution import FACTOR_LIMITS
from gpustat.mixed._model.built import Built
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fitting import MAX_ITER, TOL
from gpustat.mixed._results.gibbs_run import posterior_of
from gpustat.mixed._results.glmm.fitting import GeneralizedFitter
from gpustat.mixed._results.posterior import Posterior
from gpustat.mixed._solvers.effort import solve_effort
from gpustat.mixed._solvers.iterative import WIDTH
from gpustat.mixed._solvers.plan import factorisation_effort, is_cheap_to_factorise


class Single(Built):
    """The part of `Model` that fits one response."""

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
        limits = fraction(tol, "tol"), checked_iterations(max_iter)
        fitter = self._fitter("blup" if start is None else "blup's start")
        with use(device, effort=solve_effort(self._equations, self._family.columns)) as chosen:
            return fitter.blups(variances, *limits, start, chosen)[0]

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
                return fitter.exact("REML", fixed, start, checked_iterations(max_iter), chosen)
        with use(device, effort=solve_effort(self._equations, WIDTH)) as chosen:
            return fitter.stochastic(fixed, start, checked_iterations(max_iter), seed, chosen)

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
        fitter, nodes = self._fitter("ml"), checked_nodes(nodes)
        method = choice(method, "method", ("auto", "laplace", "pql", "stochastic"))
        if isinstance(fitter, GeneralizedFitter):
            return fitter.ml(nodes, method, fixed, start, checked_iterations(max_iter), rng, device)
        if method not in ("auto", "laplace"):
            raise InputError(f"method={method!r} is for GLMMs; a linear model has reml's methods")
        with use(device, effort=factorisation_effort(self._equations)) as chosen:
            return fitter.exact("ML", fixed, start, checked_iterations(max_iter), chosen)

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


def checked_nodes(nodes: int) -> int:
    return whole_number(nodes, "nodes", 1, MAX_NODES)


def checked_iterations(max_iter: int) -> int:
    return whole_number(max_iter, "max_iter", 1, 10**9)
