"""The workloads of resampling, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from gpustat import resample
from gpustat.bench._trial import Case, Demand, Trial, Workload

FAMILY = "Resampling"


def _drawing(draws: int, choices: int, _: Any) -> Demand:
    """Philox takes five multiplications a word of 32 bits, and a draw one more to bound it."""
    return {"multiply": draws * (1 + 5 * np.log2(choices) / 32)}


def _bootstrap(statistic: str, shape: tuple[int, int]) -> Trial:
    size, count = shape
    x, noise = np.random.default_rng(2026).normal(size=(2, size))
    data = (x, x + noise) if statistic == "pearson" else (x,)

    def agrees_with_theory(result: resample.BootstrapResult) -> bool:
        if statistic == "median":  # The order statistics that bound a median, by the sign test.
            expected = np.quantile(x, 0.5 + ndtri([0.025, 0.975]) / 2 / len(x) ** 0.5)
        else:  # The normal interval, with the delta method's standard error.
            u, v = ((sample - sample.mean()) / sample.std() for sample in (data[0], data[-1]))
            centre = x.mean() if statistic == "mean" else (u * v).mean()
            influence = x if statistic == "mean" else u * v - centre * (u * u + v * v) / 2
            expected = centre + ndtri([0.025, 0.975]) * influence.std() / len(x) ** 0.5
        return np.allclose(
            np.array(result.confidence_interval), expected, 0, 0.06 * np.ptp(expected)
        )

    description = f"BCa of {statistic}, n = {len(x):,}, B = {count:,}"
    run = partial(resample.bootstrap, data, statistic, paired=True, n_resamples=count, rng=1)
    demand = partial(_drawing, draws := size * count, size)
    return Trial(description, run, agrees_with_theory, draws, "draws", (data, count), demand)


def _batch(data_sets: int) -> Trial:
    data, count = np.random.default_rng(2026).normal(size=(data_sets, 30)), 2000

    def covers_as_theory_says(result: resample.BootstrapResult) -> bool:
        """For normal data, as often as the normal interval with the bootstrap's standard error."""
        low, high = result.confidence_interval
        expected = 2 * stdtr(29, ndtri(0.975) * (29 / 30) ** 0.5) - 1
        error = abs(np.mean((low < 0) & (high > 0)) - expected)
        return error < max(1 / len(data) ** 0.5, 0.01)  # BCa itself differs by a little.

    description = f"BCa of {len(data):,} data sets of 30, B = {count:,}"
    options: dict[str, Any] = {"axis": 1, "n_resamples": count, "independent": True, "rng": 1}
    run = partial(resample.bootstrap, (data,), "mean", **options)
    demand = partial(_drawing, draws := data.size * count, 30)
    return Trial(description, run, covers_as_theory_says, draws, "draws", ((data,), count), demand)


def _permutation(count: int) -> Trial:
    both = np.random.default_rng(2026).normal(size=(2, 500))

    def agrees_with_theory(result: resample.PermutationResult) -> bool:
        spread = both.std(ddof=1) * (2 / 500) ** 0.5
        pvalue = 2 * ndtr(-abs(both[0].mean() - both[1].mean()) / spread)
        errors = np.asarray(result.null_distribution).std() / spread - 1, result.pvalue - pvalue
        return max(map(abs, errors)) < max(5 / count**0.5, 0.003)  # The theory is for large n.

    description = f"Permutation test, 500 + 500, B = {count:,}"
    run = partial(resample.permutation_test, both, "mean_difference", n_resamples=count, rng=1)
    draws = both.size * count
    demand: Demand = {"float64": draws}  # A label is one random bit, so the sums cost more.
    return Trial(
        description, run, agrees_with_theory, draws, "draws", (both, count), lambda _: demand
    )


def _max_t(first: int, shape: tuple[int, int]) -> Trial:
    features, count = shape
    groups = np.arange(100) >= first
    values = np.random.default_rng(2026).normal(size=(100, features))
    values[groups, :10] += 2

    def finds_what_was_planted(result: resample.MaxTResult) -> bool:
        """The other features' p-values are those of Student's t, near enough."""
        significant = np.flatnonzero(result.pvalue_stepdown <= 0.01)
        student = 2 * stdtr(98, -np.abs(result.statistic))
        return (
            significant.tolist() == list(range(10)) and np.abs(result.pvalue - student).max() < 0.1
        )

    def demand(_: Any) -> Demand:
        """A matrix product of features and labels; for unequal groups, of the squares too."""
        return {"float64": 2 * values.size * count * (1 if first == 50 else 2)}

    description = f"Max-T, {features:,} features, {first} + {100 - first}, B = {count:,}"
    run = partial(resample.max_t, values, groups, n_resamples=count, rng=1)
    tests = features * count
    return Trial(description, run, finds_what_was_planted, tests, "tests", (values, count), demand)


def _clusters(threshold: float | None, sizes: tuple[tuple[int, ...], int]) -> Trial:
    from scipy.ndimage import gaussian_filter

    (shape, count), groups = sizes, np.arange(40) >= 20
    noise = np.random.default_rng(2026).normal(size=(40, *shape))
    values = gaussian_filter(noise, (0, *[1] * len(shape)), mode="wrap")
    planted = np.zeros(shape, bool)
    planted[tuple(slice(2, 2 + length // 3) for length in shape)] = True
    values[groups] += 2 * values.std() * planted

    def finds_what_was_planted(result: resample.ClusterResult) -> bool:
        """A cluster also takes in some noise that touches it."""
        found = result.pvalue <= 0.01
        return bool(found[planted].mean() > 0.95 and found[~planted].sum() < planted.sum() / 2)

    method, grid = "TFCE" if threshold is None else "Cluster mass", " x ".join(map(str, shape))
    description = f"{method}, {grid}, 20 + 20, B = {count:,}"
    run = partial(resample.cluster_test, values, groups, None, threshold, n_resamples=count, rng=1)
    tests, inputs = planted.size * count, (values, groups, threshold, count)
    demand: Demand = {"float64": 2 * values.size * count}
    return Trial(description, run, finds_what_was_planted, tests, "tests", inputs, lambda _: demand)


# Observations or features, and resamples, at each size.
_SMALL_SAMPLE = (1000, 10_000), (1000, 100_000), (1000, 20_000_000)
_LARGE_SAMPLE = (10_000, 2000), (100_000, 2000), (100_000, 300_000)
_FEATURES = (2000, 1000), (20_000, 10_000), (200_000, 100_000)
_IMAGES = ((24, 24), 199), ((24, 24, 24), 1999), ((64, 64, 48), 9999)

WORKLOADS: dict[str, Workload] = {
    "bootstrap-mean": Workload(partial(_bootstrap, "mean"), *_SMALL_SAMPLE),
    "bootstrap-median": Workload(partial(_bootstrap, "median"), *_SMALL_SAMPLE),
    "bootstrap-pearson": Workload(partial(_bootstrap, "pearson"), *_SMALL_SAMPLE),
    "bootstrap-large": Workload(partial(_bootstrap, "mean"), *_LARGE_SAMPLE),
    "bootstrap-batch": Workload(_batch, 500, 10_000, 200_000, 5),
    "permutation": Workload(_permutation, 10_000, 100_000, 20_000_000),
    "max-t-equal": Workload(partial(_max_t, 50), *_FEATURES),
    "max-t-unequal": Workload(partial(_max_t, 30), *_FEATURES),
    "cluster-mass": Workload(partial(_clusters, 2.0), *_IMAGES),
    "cluster-tfce": Workload(partial(_clusters, None), *_IMAGES),
}


def _spread(*samples: Any, axis: int) -> Any:
    return sum(sample.max(axis=axis) - sample.mean(axis=axis) for sample in samples)


def _bootstrap_case(statistic: Any, samples: int, size: int, scheme: Any = None) -> list[Any]:
    data = np.random.default_rng(size).normal(size=(samples, size, 3)).round(2)
    result = resample.bootstrap(
        data,
        statistic,
        paired=True,
        scheme=scheme,
        independent=True,
        method="basic",
        confidence_level=0.5,
        n_resamples=67,
        rng=1,
    )
    return [result.bootstrap_distribution]


def _studentized_case() -> list[Any]:
    """Its standard errors take the GPU's complex arithmetic."""
    data = np.random.default_rng(1).normal(size=(2, 13))
    result = resample.bootstrap(
        data, "pearson", paired=True, method="studentized", n_resamples=199, rng=1
    )
    return [result.confidence_interval]


def _interval_case(statistic: str, count: int) -> list[Any]:
    data = np.random.default_rng(count).gamma(2, size=(1, 23, 2))
    result = resample.bootstrap(data, statistic, n_resamples=count, confidence_level=0.8, rng=1)
    return [result.confidence_interval, result.monte_carlo_error, result.standard_error]


def _models_case(statistic: str) -> list[Any]:
    labels, *noise = np.random.default_rng(1).normal(size=(3, 41))
    data = labels > 0, *(np.round(labels + x, 1) for x in noise)
    test = resample.permutation_test(data, statistic, n_resamples=301, rng=1)
    return [test.null_distribution, test.pvalue]


def _permutation_case(statistic: Any, sizes: tuple[int, ...]) -> list[Any]:
    pooled = np.random.default_rng(sizes).normal(size=(sum(sizes), 2)).round(1)
    data = np.split(pooled, np.cumsum(sizes)[:-1])
    result = resample.permutation_test(data, statistic, n_resamples=301, rng=1)
    return [result.null_distribution, result.pvalue]


def _table_case() -> list[Any]:
    data = np.random.default_rng(1).integers(3, size=(2, 201))
    test = resample.permutation_test(
        data, "chi_square", permutation_type="pairings", n_resamples=41, rng=1
    )
    return [test.null_distribution, test.pvalue]


def _max_t_case(groups: Any, covariates: int) -> list[Any]:
    values = np.random.default_rng(1).normal(size=(29, 41))
    others = values[:, :covariates] ** 2 if covariates else None
    result = resample.max_t(values, groups, others, n_resamples=301, fdr="pooled", rng=1)
    return [result.null_distribution, result.pvalue, result.pvalue_stepdown, result.pvalue_fdr]


def _cluster_case(threshold: float | None) -> list[Any]:
    values = np.random.default_rng(1).normal(size=(13, 17, 19)).cumsum(axis=2)
    result = resample.cluster_test(values, None, None, threshold, step=0.3, n_resamples=21, rng=1)
    return [result.null_distribution, result.score, result.pvalue]


def cases() -> Iterator[Case]:
    for statistic, samples in ("mean", 1), ("pearson", 2), ("median", 1):
        for size in (13, 257, 2053):
            yield (
                f"bootstrap of {statistic}, n = {size}",
                partial(_bootstrap_case, statistic, samples, size),
            )
    strata, blocks = resample.Strata(np.arange(131) % 3), resample.Blocks(4.5, "stationary")
    for name, *options in (
        ("spearman in strata", "spearman", 2, 131, strata),
        ("kendall in blocks", "kendall", 2, 131, blocks),
        ("a function in strata", _spread, 1, 131, strata),
        ("a function in blocks", _spread, 1, 131, blocks),
        ("a normal model", "mean", 1, 13, resample.Parametric()),
    ):
        yield f"bootstrap of {name}", partial(_bootstrap_case, *options)  # type: ignore[arg-type]
    for statistic, sizes in (
        ("welch_t", (3, 7)),
        ("welch_t", (70, 61)),
        ("mean_difference", (70, 61)),
        ("rank_sum", (5, 30)),
        ("ks", (33, 31)),
        ("log_rank", (33, 31)),
        ("chi_square", (9, 12, 11)),
    ):
        yield f"permutation of {statistic}, {sizes}", partial(_permutation_case, statistic, sizes)
    for statistic, count in ("mean", 999), ("mean", 3000), ("median", 9999):
        yield f"BCa of {statistic}, B = {count}", partial(_interval_case, statistic, count)
    yield "random contingency tables", _table_case
    yield "two models' precision", partial(_models_case, "average_precision_difference")
    yield "studentized bootstrap of pearson", _studentized_case
    yield "max-T of Welch's t", partial(_max_t_case, np.arange(29) < 11, 0)
    yield "max-T of F with covariates", partial(_max_t_case, np.resize(list("abc"), 29), 3)
    yield "cluster mass", partial(_cluster_case, 1.0)
    yield "TFCE", partial(_cluster_case, None)
