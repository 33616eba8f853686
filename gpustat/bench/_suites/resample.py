"""The workloads of resampling, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from gpustat import resample
from gpustat.bench._trial import Case, Trial, Workload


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


WORKLOADS: dict[str, Workload] = {
    "bootstrap-mean": partial(_bootstrap, "mean"),
    "bootstrap-median": partial(_bootstrap, "median"),
    "bootstrap-pearson": partial(_bootstrap, "pearson"),
    "permutation": _permutation,
}


def _spread(*samples: Any, axis: int) -> Any:
    return sum(sample.max(axis=axis) - sample.mean(axis=axis) for sample in samples)


def _bootstrap_case(statistic: Any, size: int) -> list[Any]:
    data = np.random.default_rng(size).normal(size=(2 if statistic == "pearson" else 1, size, 3))
    options = {"paired": True, "independent": True, "method": "basic", "confidence_level": 0.5}
    result = resample.bootstrap(data, statistic, n_resamples=67, rng=1, **options)  # type: ignore[arg-type]
    return [result.bootstrap_distribution]


def _permutation_case(statistic: Any, first: int, second: int) -> list[Any]:
    data = np.split(np.random.default_rng(first).normal(size=(first + second, 2)), [first])
    return [resample.permutation_test(data, statistic, n_resamples=301, rng=1).null_distribution]


def cases() -> Iterator[Case]:
    statistic: Any
    for statistic in ("mean", "pearson", "median", _spread):
        for size in (13, 257, 1031):
            name = f"bootstrap of {getattr(statistic, '__name__', statistic)}, n = {size}"
            yield name, partial(_bootstrap_case, statistic, size)
    for statistic in ("welch_t", _spread):
        for sizes in (3, 7), (33, 101):
            name = f"permutation of {getattr(statistic, '__name__', statistic)}, {sizes}"
            yield name, partial(_permutation_case, statistic, *sizes)
