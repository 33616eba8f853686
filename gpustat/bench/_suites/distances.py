"""The workloads of distance matrices, and the cases that compare a GPU's tests with the CPU's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from gpustat import resample
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Resampling"
GROUPS = 4


def _points(samples: int) -> Any:
    """Two unrelated sets of points."""
    return np.random.default_rng(2026).normal(size=(2, samples, 5))


def _has_mean(null: Any, mean: float) -> bool:
    return bool(abs(null.mean() - mean) < 5 * null.std() / np.sqrt(null.size))


def _permanova(size: tuple[int, int]) -> Trial:
    samples, count = size
    points, groups = _points(samples)[0], np.arange(samples) % GROUPS
    distances = squareform(pdist(points))

    def is_right(test: resample.PermanovaResult) -> bool:
        """Euclidean distances give the points' own R^2, whose mean under permutation is known."""
        within = sum((groups == g).sum() * points[groups == g].var(0).sum() for g in range(GROUPS))
        odds = np.asarray(test.null_distribution) * (GROUPS - 1) / (samples - GROUPS)
        r2 = 1 - within / (samples * points.var(0).sum())
        return np.allclose(test.r2, r2) and _has_mean(
            odds / (1 + odds), (GROUPS - 1) / (samples - 1)
        )

    run = partial(resample.permanova, distances, groups, n_resamples=count, rng=1)
    description = f"PERMANOVA of {GROUPS} groups, {samples:,} samples, B = {count:,}"
    inputs, demand = (distances, groups, count), {"float64": count * samples**2 / (2 * GROUPS)}
    return Trial(description, run, is_right, count, "permutations", inputs, lambda _: demand)


def _mantel(size: tuple[int, int]) -> Trial:
    samples, count = size
    condensed = list(map(pdist, _points(samples)))
    matrices = list(map(squareform, condensed))

    def is_right(test: resample.PermutationResult) -> bool:
        is_close = np.allclose(test.statistic, np.corrcoef(*condensed)[0, 1])
        return is_close and _has_mean(test.null_distribution, 0)

    run = partial(resample.mantel, *matrices, n_resamples=count, rng=1)
    description = f"Mantel test, {samples:,} samples, B = {count:,}"
    inputs, demand = (*matrices, count), {"float64": 2.0 * count * len(condensed[0])}
    return Trial(description, run, is_right, count, "permutations", inputs, lambda _: demand)


_SIZES = (40, 999), (1000, 9999), (10_000, 99_999)
WORKLOADS: dict[str, Workload] = {
    "permanova": Workload(_permanova, *_SIZES, 2),
    "mantel": Workload(_mantel, *_SIZES, 4),
}


def _with_terms() -> list[Any]:
    points, (x, *_) = _points(40)[0], _points(40)[1].T
    data = {"x": x, "group": np.arange(40) % 3}
    test = resample.permanova(pdist(points), "x + C(group)", data, n_resamples=99, rng=1)
    return [test.null_distribution, test.pvalue, test.dispersion["C(group)"].null_distribution]


def _with_ranks() -> list[Any]:
    first, second = map(pdist, _points(15))
    test = resample.mantel(first, second, method="spearman", n_resamples=199, rng=1)
    return [test.statistic, test.null_distribution, test.pvalue]


def cases() -> Iterator[Case]:
    yield "PERMANOVA and dispersion", _with_terms
    yield "Mantel test", _with_ranks
