"""Data in a narrow type give the p-values and intervals of the exact numbers they stand for."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import resample

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")

WHOLE = np.array([27, 31, 24, 29, 33, 26, 22, 28, 25, 21, 30, 23])
IS_FIRST = np.arange(12) < 6
SPLITS = np.array([np.isin(range(12), chosen) for chosen in combinations(range(12), 6)])
AT_LEAST = (WHOLE[:6].sum() <= SPLITS @ WHOLE).sum()
SHIFTED = (WHOLE / 10 + 1000).astype(np.float32)
STORED = {
    "float32": (WHOLE / 10).astype(np.float32),
    "float16": (WHOLE / 10).astype(np.float16),
    "big-endian": (WHOLE / 10).astype(">f4"),
    "thirds": (WHOLE / 3).astype(np.float32),
    "shifted": SHIFTED,
    "centred": SHIFTED - SHIFTED.mean(),
    "standardised": ((tenths := (WHOLE / 10).astype(np.float32)) - tenths.mean()) / tenths.std(),
    "whole float16": (WHOLE + 1500).astype(np.float16),
    "nullable": pd.Series(WHOLE / 10, dtype="Float32"),
    "arrow": pd.Series(WHOLE / 10, dtype="float32[pyarrow]"),
}


def count(values, statistic="mean_difference"):
    result = resample.permutation_test((values[:6], values[6:]), statistic, alternative="greater")
    return np.rint(924 * result.pvalue)


@pytest.mark.parametrize("values", STORED.values(), ids=STORED)
def test_exact_tests_keep_their_ties(values):
    for statistic in "mean_difference", "welch_t", lambda x, y, axis: x.sum(axis=axis):
        assert count(values, statistic) == AT_LEAST
    medians = np.array([np.median(WHOLE[split]) - np.median(WHOLE[~split]) for split in SPLITS])
    assert count(values, "median_difference") == (medians >= medians[0]).sum()
    assert resample.max_t(values, IS_FIRST, alternative="greater").pvalue * 924 == pytest.approx(
        AT_LEAST
    )


def test_each_column_of_a_frame_has_its_own_precision(device):
    nearly = WHOLE / 10 + 1e-9 * IS_FIRST  # In float64 this breaks every tie but the observed one.
    frame = pd.DataFrame({"a": STORED["float32"], "b": STORED["float16"], "c": nearly})
    expected = [AT_LEAST, AT_LEAST, (WHOLE[:6].sum() < SPLITS @ WHOLE).sum() + 1]
    assert_array_equal(count(frame), expected)
    assert_allclose(resample.max_t(frame, IS_FIRST, alternative="greater").pvalue * 924, expected)


@pytest.mark.parametrize("name", ["float32", "float16", "centred"])
def test_arrays_on_a_gpu(cuda, name):
    values = cuda.asarray(STORED[name])
    test = resample.permutation_test(
        (values[:6], values[6:]), "mean_difference", alternative="greater"
    )
    scan = resample.max_t(values, IS_FIRST, alternative="greater")
    assert_allclose([test.pvalue.get(), scan.pvalue.get()[0]], AT_LEAST / 924)


def test_differences_of_float32_values():
    before, after = np.split((WHOLE / 10 + 70).astype(np.float32), 2)
    changes = WHOLE[:6] - WHOLE[6:]
    expected = np.mean(np.array(list(product([1, -1], repeat=6))) @ changes >= changes.sum())
    options = {"permutation_type": "samples", "alternative": "greater"}
    assert resample.permutation_test((before - after,), "mean", **options).pvalue == expected
    assert (
        resample.permutation_test((before, after), "mean_difference", **options).pvalue == expected
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("size", [10, 200])
def test_tenths_give_the_answers_of_whole_numbers(dtype, size):
    rng = np.random.default_rng(size)
    x, y = rng.integers(1, 9, (2, size))
    seeded = {"n_resamples": 999, "rng": 1}

    def answers(x, y, unit):
        pairings = {"permutation_type": "pairings", **seeded}
        intervals = (
            resample.bootstrap((x,), "mean", **seeded),
            resample.bootstrap((x, y), "mean_difference", **seeded),
        )
        tests = (
            resample.permutation_test((x, y), "mean_difference", alternative="absolute", **seeded),
            resample.permutation_test((x, y), "rank_sum", **seeded),
            resample.permutation_test((x[:10], y[:10]), "pearson", **pairings),
            resample.max_t(np.rint(unit * x[:10].astype(float)), y[:10], **seeded),
            resample.wild_test((x[:10], np.arange(10) % 2), 1, clusters=np.arange(10) // 2),
        )
        ends = [unit * end for result in intervals for end in result.confidence_interval]
        return ends, [np.ravel(test.pvalue)[0] for test in tests]

    ends, pvalues = answers((x / 10).astype(dtype), (y / 10).astype(dtype), 10)
    exact_ends, exact_pvalues = answers(x, y, 1)
    assert pvalues == exact_pvalues
    assert_allclose(ends, exact_ends, atol=8 * np.finfo(dtype).eps)


def test_bca_keeps_its_ties_beside_a_large_mean():
    near, far = (
        resample.bootstrap(np.split(WHOLE / 10 + shift, 2), "mean_difference", rng=1)
        for shift in (0, 1e8)
    )
    assert_allclose(far.confidence_interval, near.confidence_interval, atol=1e-7)


@pytest.mark.parametrize("statistic", ["mean_difference", "median_difference", "rank_sum"])
def test_continuous_float32_data_gain_no_ties(statistic):
    values = np.random.default_rng(1).normal(10, 1, (2, 301)).astype(np.float32)
    narrow, wide = (
        resample.permutation_test(data, statistic, n_resamples=999, rng=1).pvalue
        for data in (values, values.astype(float))
    )
    assert narrow == wide


def test_max_t_keeps_the_ties_of_differences_in_float64():
    gains = WHOLE[:10] - 26
    before = np.random.default_rng(0).integers(1000, 2000, 10)
    exact = (np.array(list(product([1, -1], repeat=10))) @ gains >= gains.sum()).mean()
    changes = (before + gains) / 10 - before / 10
    assert_allclose(resample.max_t(changes, None, alternative="greater").pvalue, exact)
