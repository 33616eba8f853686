"""The kernels that summarise replicates, against NumPy's sort and moments."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gpustat
from gpustat import resample
from gpustat._backend.device import use
from gpustat.resample._inference.distribution import Distribution
from gpustat.resample._inference.intervals import _normal_quantile


def kinds_of_rows(size):
    rng = np.random.default_rng(size)
    normal = rng.normal(size=size)
    odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308, -1e308], size)
    return np.array(
        [
            1e9 + normal,
            rng.standard_cauchy(size),
            rng.integers(3, size=size),
            np.ones(size),
            np.sort(normal),
            np.where(np.arange(size) < 40, 0, normal),  # The first ones give no scale.
            np.where(rng.random(size) < 0.1, odd, normal),
            np.full(size, np.nan),
        ]
    )


def sorted_quantiles(row, levels):
    ordered = np.sort(row[~np.isnan(row)])
    if not len(ordered):
        return np.full(levels.shape, np.nan)
    rank, weight = np.divmod(levels.clip(0, 1) * (len(ordered) - 1), 1)
    low, high = ordered[rank.astype(int)], ordered[np.ceil(rank + weight).astype(int)]
    with np.errstate(all="ignore"):
        return np.where(np.isinf(low) | (weight == 0), low, low + weight * (high - low))


@pytest.mark.parametrize("size", [1, 33, 2049, 4096, 7001])
def test_quantiles_equal_those_of_a_sort(device, size):
    rows = kinds_of_rows(size)
    levels = np.random.default_rng(1).random((2, len(rows), 2))
    levels[0, ::2] = -0.1, 1
    with use(None) as target:
        replicates = Distribution(rows, np.zeros(len(rows)), target)
        (ours,) = replicates.download(replicates.quantiles(target.put(levels)))
    for number, row in enumerate(rows):
        assert_allclose(ours[:, number], sorted_quantiles(row, levels[:, number]), 1e-14)


@pytest.mark.parametrize("size", [7, 64, 4100])
def test_moments_at_any_scale(device, size):
    row = np.random.default_rng(size).gamma(2, size=size).round(1)
    scales, estimate = np.array([1, 1e-200, 1e200]), row[3]
    gappy = np.insert(row, [0, 5], np.nan)
    with use(None) as target:
        ours = Distribution(scales[:, None] * gappy, scales * estimate, target).description
    assert_array_equal([ours.present, ours.missing], [[size] * 3, [2] * 3])
    assert_array_equal([ours.lowest, ours.highest], np.outer([row.min(), row.max()], scales))
    assert_array_equal(ours.below, (row < estimate).sum() + (row == estimate).sum() / 2)
    assert_allclose(ours.bias, scales * (row.mean() - estimate), 1e-11)
    assert_allclose(ours.std, scales * row.std(ddof=1), 1e-12)
    assert_allclose(ours.cubes, (stats.zscore(row, ddof=1) ** 3).sum(), 1e-10)


def test_the_traced_normal_quantile():
    tails = np.geomspace(1e-10, 0.5, 200)
    probabilities = np.append(tails, 1 - tails)
    assert_allclose(_normal_quantile(probabilities), special.ndtri(probabilities), 1e-14, 1e-15)


@pytest.mark.parametrize(
    ("procedure", "keep"),
    [
        (resample.bootstrap, True),
        (resample.permutation_test, True),
        (resample.permutation_test, False),
    ],
)
def test_memory_grows_only_by_the_replicates_that_are_kept(procedure, keep):
    def peak(count):
        tracemalloc.start()
        procedure(data, "mean", n_resamples=count, keep_replicates=keep, rng=1, **options)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    data = (np.random.default_rng(1).normal(size=25),)
    options = {} if procedure is resample.bootstrap else {"permutation_type": "samples"}
    with gpustat.config(device="cpu"):
        peak(999)  # Compiling takes memory too.
        assert peak(9_000_000) - peak(5_000_000) < 4_000_000 * (8 * keep + 0.2)
