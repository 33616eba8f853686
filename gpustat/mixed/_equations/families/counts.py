"""The families of GLMMs: binomial, Poisson and negative binomial."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.device import CPU
from gpustat._core.checks import real_array
from gpustat._errors import InputError
from gpustat.mixed._design.formula import successes_and_failures
from gpustat.mixed._design.matrix import refuse_rows
from gpustat.mixed._design.records import Records
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.families.extremes import factor_levels, in_extreme_levels
from gpustat.mixed._equations.families.family import Family
from gpustat.mixed._kernels.families import arguments
from gpustat.mixed._kernels.families.arguments import MAX_EXPONENT, Counts
from gpustat.mixed._kernels.families.cpu import derivatives

NEARLY_NONE = 1e-7  # The mean that stands for 0 in a fixed level whose effect is infinite.
ROUNDED = 0.00501  # A proportion may have been saved with two decimals.
LARGE_THETA = 1e3  # Beyond it a series gives differences of digamma functions more accurately.


class LinkFunction(NamedTuple):
    """The kernels' code for a link, the link, its inverse, and the derivative of that inverse."""

    code: int
    of_mean: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    derivative: Callable[[Floats], Floats]


def _exp(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, MAX_EXPONENT))


def _link_function(link: str) -> LinkFunction:
    return {
        "logit": LinkFunction(
            arguments.LOGIT,
            special.logit,
            special.expit,
            lambda eta: special.expit(eta) * special.expit(-eta),
        ),
        "probit": LinkFunction(
            arguments.PROBIT,
            special.ndtri,
            special.ndtr,
            lambda eta: np.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi),
        ),
        "cloglog": LinkFunction(
            arguments.CLOGLOG,
            lambda mean: np.log(-np.log1p(-mean)),
            lambda eta: -np.expm1(-_exp(eta)),
            lambda eta: _exp(eta - _exp(eta)),
        ),
        "log": LinkFunction(arguments.LOG, np.log, _exp, _exp),
    }[link]


class Counted(Family, ABC):
    """A GLMM's family. It takes over the records' weights, which multiply their log-likelihoods.

    Attributes:
        observed: What each record's mean estimates: its count, or its share of successes.
        trials: Each record's, which is 1 for a count.
        ends: The least and any greatest value of a mean.
        theta: The negative binomial's.
    """

    has_residuals = False
    lacks = "reml", "reml_many", "scan_many", "gibbs", "cross_validate"
    instead = "a GLMM has ml, which estimates the variances, and blup, which takes them as given"
    ends: ClassVar[tuple[float, ...]] = (0,)
    theta: float | None = None

    def __init__(self, records: Records, link: str | None = None) -> None:
        super().__init__(records, link)
        self.weights, self.trials = records.weights, np.ones(len(records))
        self._divisors = self.trials  # What turns y into `observed`.
        records.weights = np.ones(len(records))
        self._find_trials(records)
        self.observed = self._observed(records, records.y[:, 0])

    @classmethod
    def read(cls, data: Any, traits: list[str], missing: Any, options: dict[str, Any]) -> Records:
        if len(traits) > 1 or options["residual_by"] is not None:
            raise InputError(f"a {cls.name} model takes one trait, and no residual_by")
        return cls._read(data, traits[0], missing)

    @property
    def function(self) -> LinkFunction:
        return _link_function(self.link)

    @property
    def is_constant(self) -> Any:
        """For each row of `observed`, whether it all lies at one end of the range."""
        return np.any([(self.observed == end).all(axis=-1) for end in self.ends], axis=0)

    @property
    def is_binary(self) -> bool:
        return False

    def with_response(self, records: Records, y: Floats) -> Self:
        other = copy.copy(self)
        other.y, other.observed = y, self._observed(records, y[:, 0])
        return other

    def with_responses(self, records: Records, y: Floats) -> Self:
        """With a row of `observed` for each row of y."""
        return self.with_means(self._observed(records, y))

    def with_means(self, means: Floats) -> Self:
        """As if these had been observed. They may have a row for each of many responses."""
        other = copy.copy(self)
        other.observed = means
        return other

    def response(self, equations: Equations) -> Response:
        """A first linear predictor, less the offset, from each record and the mean of them all."""
        offsets, is_extreme = equations.records.offsets[:, 0], self.in_extreme_levels(equations)
        means = np.where(is_extreme, self.moderated(is_extreme).observed, self._start(offsets))
        return equations.response([self.function.of_mean(means) - offsets])

    def first_predictor(self, offsets: Floats) -> Floats:
        """The same for each row of `observed`, ignoring levels whose effect is infinite."""
        return self.function.of_mean(self._start(offsets)) - offsets

    def in_extreme_levels(self, equations: Equations) -> np.ndarray:
        def find() -> list[Integers]:
            return factor_levels(equations.fixed[0].matrix, equations.fixed[0].design.terms)

        factors = equations.resident.get(CPU, "fixed factors", find)
        has_constant = any(levels.all() for levels in factors)
        return in_extreme_levels(factors, self.observed, lambda _: self.ends, has_constant)

    def moderated(self, is_extreme: np.ndarray) -> Self:
        """With these records moved a little off the end of the range, so that a mode exists."""
        shifts = np.where(self.observed > 0, -NEARLY_NONE, NEARLY_NONE)
        return self.with_means(self.observed + shifts * is_extreme)

    def derivatives(self, eta: Floats) -> Floats:
        """The log-likelihood less its `constants`, its score, the weight and its derivative."""
        return derivatives(self.counts(np.zeros(len(self.observed))), eta)

    def expected_weights(self, eta: Floats) -> Floats:
        """Fisher's information. The observed one is linear in the record, so it takes the mean."""
        return self.with_means(self.function.mean(eta)).derivatives(eta)[2]

    def deviances(self, eta: Floats) -> Floats:
        saturated = self.function.of_mean(self.observed.clip(1e-300, self._greatest_mean))
        return 2 * (self.derivatives(saturated)[0] - self.derivatives(eta)[0]).clip(0)

    @abstractmethod
    def counts(self, offset: Floats) -> Counts:
        """The records for the kernels."""

    @abstractmethod
    def constants(self) -> Any:
        """For each row of `observed`, the log-likelihood's part that does not depend on eta."""

    @abstractmethod
    def variances(self, means: Floats) -> Floats:
        """Of each record's `observed` value."""

    @abstractmethod
    def latent_variance(self) -> float:
        """What the distribution of a record adds to its variance on the scale of the link."""

    _greatest_mean: ClassVar[float] = np.inf

    @classmethod
    def _read(cls, data: Any, trait: str, missing: Any) -> Records:
        if successes_and_failures(trait):
            raise InputError(f"{trait} needs family='binomial'")
        return Records(data, [trait], missing, "counted")

    def _find_trials(self, records: Records) -> None:
        """A count has one."""

    @abstractmethod
    def _observed(self, records: Records, y: Floats) -> Floats:
        """`observed`, from a response that it checks."""

    @abstractmethod
    def _start(self, offsets: Floats) -> Floats: ...


class Binomial(Counted):
    """A response is a number of successes, or with the trials as weights, a proportion."""

    name, links, ends = "binomial", ("logit", "probit", "cloglog"), (0, 1)
    _greatest_mean = 1 - 1e-16

    @property
    def is_binary(self) -> bool:
        """Whether each record is 0 or 1, whatever its weight."""
        return bool((self._divisors == 1).all() and np.isin(self.observed, self.ends).all())

    def counts(self, offset: Floats) -> Counts:
        totals = self.weights * self.trials
        successes, failures = totals * self.observed, totals * (1 - self.observed)
        return Counts(self.function.code, successes, failures, offset)

    def constants(self) -> Any:
        if self.is_binary and (self.trials == 1).all():
            return np.zeros(self.observed.shape[:-1])
        successes = self.trials * self.observed
        logs = np.log1p(self.trials) + special.betaln(successes + 1, self.trials - successes + 1)
        return -logs @ self.weights

    def variances(self, means: Floats) -> Floats:
        return means * (1 - means) / (self.weights * self.trials)

    def latent_variance(self) -> float:
        return {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}[self.link]

    def draw(self, eta: Floats, rng: np.random.Generator) -> Floats:
        successes = rng.binomial(self.trials.astype(np.int64), self.function.mean(eta[..., 0]))
        return (successes / (self.trials / self._divisors))[..., None]

    @classmethod
    def _read(cls, data: Any, trait: str, missing: Any) -> Records:
        if not (pair := successes_and_failures(trait)):
            return Records(data, [trait], missing, "binary")
        records = Records(data, pair, missing, "counted")
        records.keep(records.observed.all(axis=1))
        for name, counts in zip(pair, records.y.T, strict=True):
            _require_counts(records, counts, name)
        records.join_as_trials()
        return records

    def _find_trials(self, records: Records) -> None:
        if records.trials is not None:
            self.trials = self._divisors = records.trials
        elif _is_whole(self.weights).all():
            self.trials, self.weights = self.weights.round(), self.trials

    def _observed(self, records: Records, y: Floats) -> Floats:
        name, frame = records.traits[0], records.frame
        if records.trials is not None:
            is_bad = (y < 0) | (y > self.trials) | ~_is_whole(y)
            refuse_rows(frame, is_bad, f"{name} is not a whole number from 0 to the trials")
            return y / self.trials
        shares = (y * self.trials).round() / self.trials
        is_bad = (y < 0) | (y > 1) | (abs(y - shares) > ROUNDED * (self.trials > 1))
        what = "a proportion of its weight" if (self.trials > 1).any() else "0 or 1"
        hint = ", or write cbind(successes, failures), or give a proportion's trials as weights"
        refuse_rows(frame, is_bad, f"{name} is not {what}", hint)
        return shares

    def _start(self, offsets: Floats) -> Floats:
        mean = (self.observed @ self.trials[:, None] + 0.5) / (self.trials.sum() + 1)
        return (self.trials * self.observed + 4 * mean) / (self.trials + 4)


class Poisson(Counted):
    name, links = "poisson", ("log",)

    def counts(self, offset: Floats) -> Counts:
        return Counts(arguments.LOG, self.weights * self.observed, self.weights, offset)

    def constants(self) -> Any:
        return -special.gammaln(self.observed + 1) @ self.weights

    def variances(self, means: Floats) -> Floats:
        return (means + means**2 / (self.theta or np.inf)) / self.weights

    def latent_variance(self) -> float:
        """The lognormal approximation of Nakagawa, Johnson and Schielzeth (2017)."""
        mean = np.average(self.observed, weights=self.weights)
        return math.log1p(1 / mean + 1 / (self.theta or np.inf))

    def draw(self, eta: Floats, rng: np.random.Generator) -> Floats:
        means = _exp(eta)
        if self.theta and self.theta < np.inf:
            means *= rng.gamma(self.theta, 1 / self.theta, eta.shape)
        if means.max(initial=0) > 1e18:
            raise InputError("these variances give counts above 1e18; they are on the log scale")
        return rng.poisson(means).astype(float)

    def _observed(self, records: Records, y: Floats) -> Floats:
        _require_counts(records, y, records.traits[0])
        return y

    def _start(self, offsets: Floats) -> Floats:
        exposures = np.exp((offsets - offsets.max()).clip(-MAX_EXPONENT))
        totals = self.observed.sum(axis=-1, keepdims=True) + 0.5
        return (self.observed + exposures * totals / exposures.sum()) / 2


class NegativeBinomial(Poisson):
    """A count's variance is mean + mean^2 / theta. An infinite theta gives Poisson's family."""

    name = "negative_binomial"

    def with_theta(self, theta: float | None) -> Self:
        other = copy.copy(self)
        other.theta = theta
        return other

    def with_theta_of(self, values: Any, argument: str | None) -> tuple[Self, Any]:
        if not (isinstance(values, Mapping) and "theta" in values):
            if argument:
                raise InputError(
                    f"a negative binomial model needs a 'theta' in {argument}, such as "
                    "{..., 'theta': 2.5}; a fit's own is fit.theta"
                )
            return self, values
        theta = to_host(real_array(values["theta"], "theta"))
        if theta.size != 1 or not theta.item() > 0:
            raise InputError(f"theta must be one number above 0, not {values['theta']!r}")
        others = {name: value for name, value in values.items() if name != "theta"}
        return self.with_theta(theta.item()), others

    def counts(self, offset: Floats) -> Counts:
        """As a function of eta, it is the logit's likelihood for theta failures."""
        if not self.theta or self.theta == np.inf:
            return super().counts(offset)
        successes, failures = self.weights * self.observed, self.weights * self.theta
        return Counts(arguments.LOGIT, successes, failures, offset - math.log(self.theta))

    def constants(self) -> Any:
        if not self.theta or self.theta == np.inf:
            return super().constants()
        y = self.observed
        return -(np.log(y + self.theta) + special.betaln(self.theta, y + 1)) @ self.weights

    def by_dispersion(self, eta: Floats) -> Floats:
        """The derivatives by 1 / theta of the log-likelihood, of its score, and of the weight."""
        assert self.theta
        theta, y, means = self.theta, self.observed, _exp(eta)
        if theta > LARGE_THETA:
            squares = y * (y + 2 * theta) / (12 * (theta * (y + theta)) ** 2)
            digammas = np.log1p(y / theta) + y / (2 * theta * (y + theta)) + squares
        else:
            digammas = special.digamma(y + theta) - special.digamma(theta)
        inflation = 1 + means / theta
        score = (y - means) / inflation
        of_loglik = theta**2 * (np.log1p(means / theta) - digammas) + theta * score
        of_weight = means * (y - 2 * means - y * means / theta) / inflation**3
        return np.array([of_loglik, -score * means / inflation, of_weight]) * self.weights


def _is_whole(values: Floats) -> np.ndarray:
    return abs(values - values.round()) <= 1e-9 * abs(values)


def _require_counts(records: Records, values: Floats, name: str) -> None:
    is_bad = (values < 0) | ~_is_whole(values)
    refuse_rows(records.frame, is_bad, f"{name} is not a count (0, 1, 2, ...)")
