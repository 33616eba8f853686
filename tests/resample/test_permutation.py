import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpustat import DataWarning, InputError
from gpustat._core.streams import seed_and_key
from gpustat.resample import permutation_test
from tests.oracles import draws
from tests.support import case, expected


def difference(x, y, axis=-1):
    return x.mean(axis=axis) - y.mean(axis=axis)


def welch(x, y, axis):
    return stats.ttest_ind(x, y, axis=axis, equal_var=False).statistic


@pytest.mark.filterwarnings("ignore:Precision loss")  # SciPy's, for groups of equal values.
@pytest.mark.parametrize("sizes", [(1, 1), (2, 7), (6, 5), (9, 3)])
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_exact_tests_equal_scipys(device, sizes, alternative):
    data = [
        np.random.default_rng(size).normal(size=(size, 3)).round(1) + size / 10 for size in sizes
    ]
    result = permutation_test(data, "mean_difference", alternative=alternative)
    assert result.exact
    if min(sizes) == 1:  # SciPy wants two observations.
        assert result.null_distribution.shape == (3, 2)
        return
    for ours, theirs in [
        ("mean_difference", difference),
        (difference, difference),
        ("welch_t", welch),
    ]:
        result = permutation_test(data, ours, alternative=alternative, n_resamples=np.inf)
        peer = stats.permutation_test(data, theirs, alternative=alternative)
        assert_allclose(result.statistic, peer.statistic, atol=1e-14)
        assert_allclose(
            np.sort(result.null_distribution), np.sort(peer.null_distribution.T), atol=1e-12
        )
        if theirs is difference:  # In tenths, the sums are integers and no tie is lost.
            peer = stats.permutation_test(
                [np.round(10 * x) for x in data],
                lambda x, y, axis: x.sum(axis),
                alternative=alternative,
            )
            assert_allclose(result.pvalue, peer.pvalue)


@pytest.mark.parametrize("sizes", [(1, 40), (13, 2), (70, 61)])
@pytest.mark.parametrize("statistic", ["mean_difference", difference])
def test_random_subsets_are_the_documented_ones(device, sizes, statistic):
    pooled, key = np.random.default_rng(1).normal(size=sum(sizes)), seed_and_key(2)[1]
    subsets = [draws.subset(len(pooled), sizes[0], replicate, key) for replicate in range(19)]
    wanted = [difference(pooled[first], np.delete(pooled, first)) for first in subsets]
    result = permutation_test(np.split(pooled, sizes[:1]), statistic, n_resamples=19, rng=2)
    assert not result.exact
    assert_allclose(result.null_distribution, wanted)


@pytest.mark.parametrize("shift", [0, 36, 1e6, -1e9])
@pytest.mark.parametrize("statistic", ["mean_difference", "welch_t", difference])
def test_ties_survive_rounding(device, shift, statistic):
    x, y = np.array([[0.3, 0.5, 0.6, 0.8, 0.9, 0.7], [0.1, 0.2, 0.4, 0.5, 0.6, 0.7]]) + shift
    assert permutation_test((x, y), statistic, alternative="greater").pvalue == pytest.approx(
        73 / 924
    )


def test_a_rank_statistic_of_tied_data_gets_no_wider_ties():
    def rank_sum(x, y, axis):
        return stats.rankdata(np.concatenate([x, y], axis), axis=axis)[..., : x.shape[axis]].sum(
            axis
        )

    data = [1, 2, 2, 3, 5, 5], [2, 3, 3, 5, 6, 7]
    assert permutation_test(data, rank_sum).pvalue == stats.permutation_test(data, rank_sum).pvalue


def test_asat_against_the_full_enumeration(device):
    answers, data = (
        expected("resample/asat_ties"),
        pd.read_csv(case("resample/asat_ties") / "data.csv"),
    )
    groups = [data["asat"][data["group"] == name] for name in ("Compound", "Control")]
    result = permutation_test(
        groups, "mean_difference", alternative="greater", n_resamples=100_000, rng=1
    )
    wanted = answers["exact"]["mean_difference"]["greater"]["value"]
    assert result.pvalue == pytest.approx(wanted, abs=answers["monte_carlo_tol_at_100k"]["greater"])


def test_every_subset_is_equally_likely():
    x = 2.0 ** np.arange(7)  # Each subset has its own sum.
    tests = [
        permutation_test((x[:3], x[3:]), "ratio", n_resamples=34, rng=seed) for seed in range(200)
    ]
    counts = np.unique([test.null_distribution for test in tests], return_counts=True)[1]
    assert len(counts) == 35
    assert stats.chisquare(counts).pvalue > 0.01


def test_a_random_test_counts_the_observed_arrangement():
    x = np.arange(60.0)
    result = permutation_test(
        (x[30:], x[:30]), "mean_difference", alternative="greater", n_resamples=99
    )
    assert result.pvalue == 1 / 100
    assert "99 arrangements at random" in repr(result)


def test_a_constant_feature_is_reported_and_leaves_the_others_alone():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 2)) * [1, 0]
    with pytest.warns(DataWarning, match="1 of 2"):
        result = permutation_test((x, y), "welch_t")
    assert_allclose(result.pvalue, [permutation_test((x[:, 0], y[:, 0]), "welch_t").pvalue, np.nan])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (([1, 2],), {}, "two samples"),
        (([1, 2], []), {}, "observations"),
        (([1, 2], [np.inf, 1]), {}, "finite"),
        (([1, 2], [3, 4]), {"alternative": "up"}, "alternative"),
        (([1, 2], [3, 4]), {"permutation_type": "samples"}, "permutation_type"),
        (np.ones((2, 10**6)), {"n_resamples": np.inf}, "too many"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        permutation_test(data, "mean_difference", **options)
