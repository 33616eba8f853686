"""The fits of a model's own response."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from gpustat._backend.blas import blas_threads
from gpustat._backend.device import use
from gpustat._core.checks import choice, fraction, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._core.types import FilePath, Seed
from gpustat._errors import InputError
from gpustat.mixed._analysis.validation import CrossValidation, cross_validate
from gpustat.mixed._design.types import GivenVariances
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
        variances: GivenVariances,
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        start: Fit | None = None,
        device: str | None = None,
    ) -> Fit:
        """Estimate the fixed effects and predict the random effects at given variances.

        The equations are solved by preconditioned conjugate gradients, and are never assembled. For
        a generalised or threshold model, the result is the joint posterior mode of all effects and
        any cut points.

        Parameters
        ----------
        variances : dict
            For each name in `components`, a number, or a k x k matrix if it has k effects. A term's
            matrix may be singular or 0. A negative binomial model also needs "theta", and AR1
            residuals need "autocorrelation".
        tol : float
            The relative residual at which to stop. It is not squared, so BLUPF90's 1e-12 is about
            1e-6 here.
        max_iter : int
            The most iterations of conjugate gradients.
        start : Fit, optional
            An earlier fit to start from. Levels are matched by id, so it may be of other data.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Fit
            The solution, with the given variances.

        Notes
        -----
        The preconditioner inverts each level's block of effects and each trait's X'X, and sweeps
        through the pedigree a generation at a time. With one trait it also links the animals to
        their contemporary groups. The residual is measured in the preconditioner's norm, after
        least squares has taken the fixed effects out of the data. The accuracy therefore does not
        depend on the origin and units of traits and covariates, or on the coding of factors.

        References
        ----------
        Strandén, I. and Lidauer, M. (1999). Solving large mixed linear models using preconditioned
        conjugate gradient iteration. Journal of Dairy Science 82, 2779-2787.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> fit = model.blup({"A(animal)": 0.5, "residual": 0.35})
        >>> fit.random["A(animal)"]["Intercept"].nlargest(2).round(2).to_dict()
        {'R187255': 1.98, 'R187028': 1.66}
        """
        limits = fraction(tol, "tol"), checked_iterations(max_iter)
        fitter = self._fitter("blup" if start is None else "blup's start")
        with use(device, effort=solve_effort(self._equations, self._family.columns)) as chosen:
            return fitter.blups(variances, *limits, start, chosen)[0]

    def reml(
        self,
        *,
        method: str = "auto",
        fixed: GivenVariances | None = None,
        start: GivenVariances | None = None,
        max_iter: int = 100,
        rng: Seed = None,
        device: str | None = None,
    ) -> Fit:
        """Estimate the variances by restricted maximum likelihood, and predict the effects at them.

        Each step uses the average information and stays among valid covariance matrices. A variance
        of 0 or a correlation of 1 is reached exactly, and is listed in `Fit.boundary`.

        Parameters
        ----------
        method : {"auto", "exact", "stochastic"}
            "exact" factorises the equations. "stochastic" only solves them, and takes its traces
            from simulated data, so it reaches millions of equations. "auto" is exact if the factor
            fits the memory budget, and the fit is predicted to take under a minute or less than a
            stochastic one.
        fixed : dict, optional
            Variances to hold, by name. In a matrix, NaN leaves an entry free.
        start : dict, optional
            Variances to start from. None are needed.
        max_iter : int
            The most Newton steps.
        rng : int or numpy.random.Generator, optional
            The seed of the stochastic method.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Fit
            The variances, their standard errors, and the effects.

        Notes
        -----
        The exact method converges to 1e-6 standard errors. The stochastic method takes at least 31
        samples, and more until each `Fit.monte_carlo_error` is under a quarter of its standard
        error. A residual variance stops a thousandth of a standard error above 0, and a residual
        covariance that no record informs is held at 0.

        References
        ----------
        Patterson, H. D. and Thompson, R. (1971). Recovery of inter-block information when block
        sizes are unequal. Biometrika 58, 545-554.

        Gilmour, A. R., Thompson, R. and Cullis, B. R. (1995). Average information REML: an
        efficient algorithm for variance parameter estimation in linear mixed models. Biometrics 51,
        1440-1450.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> model.reml().variance_table()["estimate"].round(3).tolist()
        [0.25, 0.603]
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
        fixed: GivenVariances | None = None,
        start: GivenVariances | None = None,
        max_iter: int = 100,
        rng: Seed = None,
        device: str | None = None,
    ) -> Fit:
        """Estimate the variances by full maximum likelihood, which can compare fixed effects.

        This is also the method that fits a binomial, Poisson or negative binomial model.

        Parameters
        ----------
        nodes : int
            For a generalised model, 1 is Laplace's approximation. More nodes give adaptive
            Gauss-Hermite quadrature, which needs a single term with one effect, such as ``(1 |
            herd)``.
        method : {"auto", "laplace", "pql", "stochastic"}
            For a generalised model. "pql" is penalised quasi-likelihood, and "stochastic" is the
            same without a factorisation. "auto" is "laplace", and turns to "pql" with a warning
            where that is out of reach or fails.
        fixed : dict, optional
            Variances to hold, as in `reml`. It may also hold the "theta" of a negative binomial
            model.
        start : dict, optional
            Variances to start from.
        max_iter : int
            The most Newton steps.
        rng : int or numpy.random.Generator, optional
            The seed of the stochastic method.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Fit
            For a generalised model it is a `GeneralizedFit`.

        References
        ----------
        Breslow, N. E. and Clayton, D. G. (1993). Approximate inference in generalized linear mixed
        models. Journal of the American Statistical Association 88, 9-25.

        Liu, Q. and Pierce, D. A. (1994). A note on Gauss-Hermite quadrature. Biometrika 81,
        624-629.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds = datasets.bluetits()[0]
        >>> model = mixed.Model("I(tarsus > 0) ~ sex + (1 | dam)", birds, family="binomial")
        >>> model.ml(nodes=9).fixed["estimate"].round(2).to_dict()
        {'Intercept': -0.51, 'sex[T.Male]': 1.6, 'sex[T.UNK]': 0.4}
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
        variances: GivenVariances | None = None,
        *,
        term: str | None = None,
        folds: int | str | ArrayLike = 5,
        rng: Seed = None,
        device: str | None = None,
    ) -> CrossValidation:
        """Predict each fold of animals from the records of the others.

        An animal's records stay in one fold. Random folds leave close relatives in the training
        data, so they flatter predictions for new families or generations.

        Parameters
        ----------
        variances : dict, optional
            The variances, as in `blup`. By default each fold estimates its own by REML.
        term : str, optional
            The term whose predictions are judged. The default is the first with a relation.
        folds : int, str, pandas.Series or array_like
            The number of random folds, or the fold of each row as a column's name or its values.
        rng : int or numpy.random.Generator, optional
            The seed. The result records the one that was used.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        CrossValidation
            The predictions, and how well they agree with the records.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> yields, genotypes = datasets.wheat()
        >>> model = mixed.Model("env1 ~ (1 | G(id))", yields, relations={"G": genotypes})
        >>> validation = model.cross_validate({"G(id)": 0.3, "residual": 0.54}, folds=3, rng=1)
        >>> validation.summary()["predictive_ability"].round(1).to_dict()
        {'env1': 0.5}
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
        priors: Mapping[str, gibbs.HalfT | gibbs.InverseWishart] | None = None,
        *,
        thin: int = 1,
        fixed: GivenVariances | None = None,
        start: GivenVariances | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_every: float = 60,
        rng: Seed = None,
        device: str | None = None,
    ) -> Posterior:
        """Sample the posterior of the variances and effects.

        One seed gives the same chains, to rounding, on any device and with any number of threads.
        Fixed effects, genetic groups and cut points have flat priors.

        Parameters
        ----------
        n_samples : int
            The number of draws that each chain keeps.
        burn_in : int
            The number of sweeps before the first draw.
        chains : int
            The number of chains, up to 64. A CPU runs four in one vector, so two or three cost as
            much as four.
        priors : dict, optional
            A `HalfT` or an `InverseWishart` for any name in `components`. The default is a half-t
            whose scale is the trait's standard deviation about its fixed effects, adjusted for
            weights and for the diagonal of the relation.
        thin : int
            The number of sweeps for each draw.
        fixed : dict, optional
            Whole covariance matrices to hold. If all are held, the posterior means are BLUP.
        start : dict, optional
            Variances for all chains to start from. By default their starts differ, which R-hat
            relies on.
        checkpoint : str or path, optional
            A file for the state of the run. If it exists, the run goes on from it, also to a larger
            `n_samples`.
        checkpoint_every : float
            The seconds between two writes of that file.
        rng : int or numpy.random.Generator, optional
            The seed. The result records the one that was used.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        Posterior
            The draws, their summaries and their diagnostics.

        Notes
        -----
        A sweep draws each level's effects together, and an animal's together with its permanent
        environment. Levels that share no record and no relative are drawn at once. Three further
        steps speed up mixing: each term is rescaled with its variance (Yu and Meng 2011), each is
        shifted against the fixed effects, and cut points move with the liabilities.

        References
        ----------
        Sorensen, D. and Gianola, D. (2002). Likelihood, Bayesian, and MCMC Methods in Quantitative
        Genetics. Springer.

        Yu, Y. and Meng, X.-L. (2011). To center or not to center: that is not the question. Journal
        of Computational and Graphical Statistics 20, 531-570.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> posterior = model.gibbs(500, 100, rng=1)
        >>> posterior.converged, posterior.variances["residual"].round(1).squeeze().item()
        (True, 0.6)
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
