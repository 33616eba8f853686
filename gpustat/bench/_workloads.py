"""The shipped workloads. Each is a public call on seeded data, with a test of its answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from gpustat import align, datasets, kalman, mixed, resample
from gpustat.bench import _plain


@dataclass(frozen=True)
class Trial:
    """A workload that is ready to run. One run does `amount` of `unit`; peers take the `inputs`."""

    description: str
    run: Callable[[], Any]
    is_right: Callable[[Any], Any]
    amount: float
    unit: str
    inputs: Any


def _blup(animals: int, traits: int, quick: bool) -> Trial:
    herd = datasets.dairy(animals // 35 if quick else animals, traits)
    model = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree})

    def is_right(fit: mixed.Fit) -> bool:
        return _plain.largest_gradient(herd, fit) < 1e-4

    description = f"Dairy BLUP, {traits} trait(s), {model.n_equations:,} equations"
    run = partial(model.blup, herd.variances, tol=1e-8)
    return Trial(description, run, is_right, model.n_equations, "equations", herd)


def _reml(method: str, quick: bool) -> Trial:
    herd = datasets.dairy(4000 if quick else 20_000)

    def run() -> mixed.Fit:
        return mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree}).reml(
            method=method, rng=1
        )

    def recovers_the_variances(fit: mixed.Fit) -> bool:
        table = fit.variance_table()
        errors = (table["estimate"] - list(herd.variances.values())) / table["se"]
        return fit.converged and (errors.abs() < 3).all()

    description = f"Dairy REML, {method}, {len(herd.pedigree):,} animals"
    return Trial(description, run, recovers_the_variances, len(herd.data), "records", herd)


def _likelihood(states: int, observed: int, quick: bool) -> Trial:
    series, steps = 500 if quick else 10_000, 500
    arguments, y = datasets.trend_series(series, steps, states, observed)
    sample = [0, series // 2, series - 1]

    def is_right(logliks: Any) -> bool:
        expected = [_plain.kalman_loglik(arguments, y, number) for number in sample]
        return bool(np.isfinite(logliks).all()) and np.allclose(logliks[sample], expected, 1e-9, 0)

    description = f"Kalman likelihood ({states},{observed}), {series:,} series x {steps}"
    run = partial(kalman.loglik, kalman.StateSpace(**arguments), y)
    return Trial(description, run, is_right, series * steps, "steps", (arguments, y))


def _bootstrap(statistic: str, quick: bool) -> Trial:
    x, noise = np.random.default_rng(2026).normal(size=(2, 1000))
    data, count = (x, x + noise) if statistic == "pearson" else (x,), 10_000 if quick else 100_000

    def agrees_with_theory(result: resample.BootstrapResult) -> bool:
        if statistic == "median":  # The order statistics that bound a median, by the sign test.
            expected = np.quantile(x, 0.5 + ndtri([0.025, 0.975]) / 2 / len(x) ** 0.5)
        else:  # The normal interval, with the delta method's standard error.
            u, v = ((sample - sample.mean()) / sample.std() for sample in (data[0], data[-1]))
            centre = x.mean() if statistic == "mean" else (u * v).mean()
            influence = x if statistic == "mean" else u * v - centre * (u * u + v * v) / 2
            expected = centre + ndtri([0.025, 0.975]) * influence.std() / len(x) ** 0.5
        return np.allclose(result.confidence_interval, expected, 0, 0.06 * np.ptp(expected))

    description = f"BCa of {statistic}, n = {len(x):,}, B = {count:,}"
    run = partial(resample.bootstrap, data, statistic, paired=True, n_resamples=count, rng=1)
    return Trial(description, run, agrees_with_theory, len(x) * count, "draws", (data, count))


def _permutation(quick: bool) -> Trial:
    both, count = np.random.default_rng(2026).normal(size=(2, 500)), 10_000 if quick else 100_000

    def agrees_with_theory(result: resample.PermutationResult) -> bool:
        spread = both.std(ddof=1) * (2 / 500) ** 0.5
        pvalue = 2 * ndtr(-abs(both[0].mean() - both[1].mean()) / spread)
        errors = result.null_distribution.std() / spread - 1, result.pvalue - pvalue
        return max(map(abs, errors)) < 5 / count**0.5

    description = f"Permutation test, 500 + 500, B = {count:,}"
    run = partial(resample.permutation_test, both, "mean_difference", n_resamples=count, rng=1)
    return Trial(description, run, agrees_with_theory, both.size * count, "draws", (both, count))


def _search(quick: bool) -> Trial:
    targets = datasets.proteins(500 if quick else 20_000)
    queries = [target[len(target) // 4 :] for target in targets[:8]]  # So that each has a hit.
    database, scoring = align.Sequences(targets), align.Scoring("BLOSUM62", 11, 1)

    def is_right(table: Any) -> bool:
        sample = [(i, j) for i in range(len(queries)) for j in (i, -1 - i)]
        return all(
            table[i, j] == _plain.local_score(queries[i], targets[j], scoring) for i, j in sample
        )

    description = f"Local protein scores, {len(queries)} x {len(targets):,}"
    run = partial(align.scores, queries, database, scoring, mode="local")
    cells = sum(map(len, queries)) * sum(map(len, targets))
    return Trial(description, run, is_right, cells, "cells", (queries, targets))


# Each takes `quick`, which asks for a small size.
WORKLOADS: dict[str, Callable[[bool], Trial]] = {
    "blup": partial(_blup, 700_000, 1),
    "blup-3-traits": partial(_blup, 100_000, 3),
    "reml-exact": partial(_reml, "exact"),
    "reml-stochastic": partial(_reml, "stochastic"),
    "kalman-2x1": partial(_likelihood, 2, 1),
    "kalman-4x2": partial(_likelihood, 4, 2),
    "kalman-13x1": partial(_likelihood, 13, 1),
    "bootstrap-mean": partial(_bootstrap, "mean"),
    "bootstrap-median": partial(_bootstrap, "median"),
    "bootstrap-pearson": partial(_bootstrap, "pearson"),
    "permutation": _permutation,
    "protein-scores": _search,
}
