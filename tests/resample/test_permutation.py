import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gpustat import DataWarning, InputError, config
from gpustat._core.streams import seed_and_key
from gpustat.resample import Blocks, Clusters, Strata, permutation_test
from tests.oracles import draws


def difference(x, y, axis=-1):
    return x.mean(axis=axis) - y.mean(axis=axis)


def weighted(*samples, axis):
    return sum(weight * sample.sum(axis) for weight, sample in enumerate(samples, 1))


def products(*samples, axis):
    return math.prod(samples).sum(axis)


@pytest.mark.parametrize(
    ("kind", "sizes", "function"),
    [
        ("independent", (2, 7), difference),
        ("independent", (6, 5), difference),
        ("independent", (3, 2, 4), weighted),
        ("samples", (9,), weighted),
        ("samples", (7, 7), difference),
        ("samples", (4, 4, 4), weighted),
        ("pairings", (5,), lambda x, axis: x[..., 0] - 2 * x[..., 1]),
        ("pairings", (4, 4), products),
        ("pairings", (3, 3, 3), products),
    ],
)
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_exact_tests_equal_scipys(device, kind, sizes, function, alternative):
    """SciPy gets whole numbers, so that it loses no tie, and we get tenths."""
    rng = np.random.default_rng(sizes)
    data = [rng.integers(-9, 10, size=(size, 3)) for size in sizes]
    options = {"permutation_type": kind, "alternative": alternative}
    whole = weighted if function is difference else function
    scaled = permutation_test([x / 10 for x in data], function, **options)
    peer = stats.permutation_test(
        data,
        (lambda x, y, axis: -whole(x, y, axis=axis)) if function is difference else whole,
        **options,
    )
    assert scaled.exact
    assert_allclose(scaled.pvalue, peer.pvalue)
    ours, peer = (
        test(data, function, **options) for test in (permutation_test, stats.permutation_test)
    )
    assert_allclose(ours.statistic, peer.statistic)
    assert_allclose(
        np.sort(ours.null_distribution, 0), np.sort(peer.null_distribution, 0), atol=1e-12
    )


@pytest.mark.parametrize("sizes", [(1, 40), (13, 2), (70, 61), (128, 129)])
@pytest.mark.parametrize("statistic", ["mean_difference", difference])
def test_random_splits_are_the_documented_ones(device, sizes, statistic):
    pooled, key = np.random.default_rng(1).normal(size=sum(sizes)), seed_and_key(2)[1]
    splits = [np.array(draws.split(len(pooled), sizes[1], r, key)) for r in range(19)]
    expected = [difference(pooled[labels == 0], pooled[labels == 1]) for labels in splits]
    result = permutation_test(np.split(pooled, sizes[:1]), statistic, n_resamples=19, rng=2)
    assert not result.exact
    assert_allclose(result.null_distribution, expected)


@pytest.mark.parametrize("shift", [0, 36, 1e6, -1e9])
@pytest.mark.parametrize("statistic", ["mean_difference", "welch_t", difference])
def test_ties_survive_rounding(device, shift, statistic):
    x, y = np.array([[0.3, 0.5, 0.6, 0.8, 0.9, 0.7], [0.1, 0.2, 0.4, 0.5, 0.6, 0.7]]) + shift
    assert permutation_test((x, y), statistic, alternative="greater").pvalue == pytest.approx(
        73 / 924
    )


@pytest.mark.parametrize("shift", [36, 1e6, -1e9])
@pytest.mark.parametrize(
    ("kind", "statistic"),
    [
        ("independent", "median_difference"),
        ("independent", "f_oneway"),
        ("samples", "mean_difference"),
        ("samples", difference),
        ("pairings", "pearson"),
    ],
)
def test_ties_survive_rounding_in_every_type(shift, kind, statistic):
    for seed in range(5):
        x, noise = np.random.default_rng(seed).integers(9, size=(2, 7))
        data = np.array([x, noise]) + (kind == "samples") * 1000 * np.arange(7)
        whole, tenths = (
            permutation_test(d, statistic, permutation_type=kind, alternative="greater")
            for d in (data, data / 10 + shift)
        )
        assert tenths.pvalue == whole.pvalue


def test_a_rank_statistic_of_tied_data_gets_no_wider_ties():
    def rank_sum(x, y, axis):
        return stats.rankdata(np.concatenate([x, y], axis), axis=axis)[..., : x.shape[axis]].sum(
            axis
        )

    data = [1, 2, 2, 3, 5, 5], [2, 3, 3, 5, 6, 7]
    assert permutation_test(data, rank_sum).pvalue == stats.permutation_test(data, rank_sum).pvalue


@pytest.mark.parametrize(
    ("kind", "sizes", "scheme", "ways"),
    [
        ("independent", (3, 4), None, 35),
        ("independent", (8, 2), None, 45),
        ("independent", (2, 1, 2), None, 30),
        ("independent", (4, 4), Strata([0, 1, 1, 0, 1, 0, 0, 1]), 36),
        ("independent", (5, 6), Clusters([0, 0, 1, 2, 2, 3, 4, 4, 4, 5, 6]), 35),
        ("samples", (5,), None, 32),
        ("samples", (7, 7), Clusters([0, 0, 1, 2, 3, 4, 4]), 32),
        ("samples", (2, 2, 2), None, 36),
        ("pairings", (4,), None, 24),
        ("pairings", (6,), Strata(list("abbaab")), 36),
        ("pairings", (8,), Clusters(list("abcdabcd")), 24),
    ],
)
def test_every_arrangement_is_enumerated_once_and_equally_likely(kind, sizes, scheme, ways):
    def fingerprint(*samples, axis):
        ordered = [np.sort(x) if kind == "independent" else x for x in samples]
        return sum(
            (np.sin(k * k + x + x * x / 7) * np.sqrt(2 + np.arange(x.shape[-1]))).sum(-1)
            for k, x in enumerate(ordered)
        )

    def null(**options):
        data = np.split(np.arange(1.0, sum(sizes) + 1), np.cumsum(sizes)[:-1])
        result = permutation_test(
            data, fingerprint, permutation_type=kind, scheme=scheme, **options
        )
        return result.null_distribution.round(9)

    every = np.unique(null())
    assert len(every) == len(null()) == ways
    seen, counts = np.unique(
        [null(n_resamples=ways - 1, rng=seed) for seed in range(40)], return_counts=True
    )
    assert_array_equal(seen, every)
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
def test_strata_and_clusters_are_respected(device):
    labels, values = np.arange(60) // 2, np.arange(60.0)
    options = {"n_resamples": 30, "rng": 1}
    within = permutation_test(
        np.split(values, [27]),
        lambda x, y: np.bincount(x.astype(int) % 3),
        scheme=Strata(values % 3),
        **options,
    )
    assert (within.null_distribution == 9).all()
    whole = permutation_test(
        np.split(values, [26]),
        lambda x, y: [len(x), len(set(x // 2))],
        scheme=Clusters(labels),
        **options,
    )
    assert (whole.null_distribution == [26, 13]).all()
    assert "of 30 clusters" in repr(whole)


def test_random_samples_come_in_a_random_order_as_in_scipy(device):
    def correlation(x, y):
        return np.corrcoef(x, y)[0, 1]

    data, options = np.arange(40.0).reshape(2, 20), {"n_resamples": 500, "rng": 1}
    ours, peer = (
        test(data, correlation, **options) for test in (permutation_test, stats.permutation_test)
    )
    assert stats.ks_2samp(ours.null_distribution, peer.null_distribution).pvalue > 0.001


def test_ten_million_arrangements_are_counted_exactly():
    x = np.random.default_rng(1).integers(20, size=26)
    ways = np.zeros((14, 520), np.int64)  # Subsets by their size and sum.
    ways[0, 0] = 1
    for value in x:
        ways[1:, value:] += ways[:-1, : 520 - value].copy()
    options = {"alternative": "less", "n_resamples": np.inf, "keep_replicates": False}
    result = permutation_test(np.split(x / 10 + 36, 2), "mean_difference", **options)
    assert result.pvalue == ways[13, : x[:13].sum() + 1].sum() / math.comb(26, 13)
    assert result.null_distribution is None


@pytest.mark.parametrize(
    ("name", "peer"), [("kendall", stats.kendalltau), ("spearman", stats.spearmanr)]
)
def test_a_built_in_correlation_is_exact_with_one_sample_held(device, name, peer):
    x, y = np.random.default_rng(2).normal(size=(2, 5))
    result = permutation_test((x, y), name, permutation_type="pairings")
    expected = stats.permutation_test(
        (y,), lambda y: peer(x, y).statistic, permutation_type="pairings"
    )
    assert (result.exact, result.pvalue) == (True, pytest.approx(expected.pvalue))


@pytest.mark.parametrize("name", ["f_oneway", "ks", "chi_square"])
def test_a_statistic_without_a_direction_has_one_tail(name):
    data = [1, 2, 2, 3, 5, 5], [2, 3, 3, 5, 6, 7]
    assert (
        permutation_test(data, name).pvalue
        == permutation_test(data, name, alternative="greater").pvalue
    )


@pytest.mark.parametrize("stack_axis", [0, -1])
def test_a_vector_function_may_stack_on_either_side(stack_axis):
    def both(x, y, axis):
        return np.stack([x.sum(axis), y.max(axis)], axis=stack_axis)

    data = [1.0, 2, 4], [8.0, 16]
    by_twos = permutation_test(data, both, batch=2).null_distribution
    assert_array_equal(
        by_twos, permutation_test(data, lambda x, y: [x.sum(), y.max()]).null_distribution
    )


def test_omitted_nan_is_as_if_never_there(device):
    x, y = np.random.default_rng(0).normal(size=(2, 6, 2))
    x[0, 1] = np.nan
    result = permutation_test((x, y), "welch_t", nan_policy="omit")
    alone = [permutation_test((x[k:, k], y[:, k]), "welch_t").pvalue for k in (0, 1)]
    assert_allclose(result.pvalue, alone)


@pytest.mark.parametrize(
    ("data", "scheme"), [(([1, 2], [3, 4]), Strata([0, 0, 1, 1])), (([0.1] * 30, [0.1] * 20), None)]
)
def test_a_test_that_could_show_nothing_is_reported(data, scheme):
    with pytest.warns(DataWarning, match="constant"):
        assert permutation_test(data, "ratio", scheme=scheme).pvalue == 1


def test_a_random_test_counts_the_observed_arrangement():
    x = np.arange(60.0)
    result = permutation_test(
        (x[30:], x[:30]), "mean_difference", alternative="greater", n_resamples=99
    )
    assert result.pvalue == 1 / 100
    assert "99 arrangements of observations at random" in repr(result)


def test_a_constant_feature_is_reported_and_leaves_the_others_alone():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 2)) * [1, 0]
    with pytest.warns(DataWarning, match="1 of 2"):
        result = permutation_test((x, y), "welch_t")
    assert_allclose(result.pvalue, [permutation_test((x[:, 0], y[:, 0]), "welch_t").pvalue, np.nan])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (([1, 2],), {}, "takes 2 sample"),
        (([1, 2], []), {}, "observations"),
        (([1, 2], [np.inf, 1]), {}, "finite"),
        (([1, 2], [3, 4]), {"alternative": "up"}, "alternative"),
        (([1, 2], [3, 4]), {"permutation_type": "rows"}, "permutation_type"),
        (([1, 2], [3, 4, 5]), {"permutation_type": "samples"}, "equal lengths"),
        (([1, 2], [3, 4]), {"permutation_type": "pairings"}, "same for all pairings"),
        (([1, 2], [3, 4]), {"scheme": Clusters([0, 1, 1, 2])}, "more than one sample"),
        (([1, 2], [3, 4]), {"scheme": Strata([0, 1])}, "one label for each of the 4"),
        (([1, 2], [3, 4]), {"scheme": Blocks(2)}, "scheme must be"),
        (np.ones((2, 10**6)), {"n_resamples": np.inf}, "too many"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        permutation_test(data, "mean_difference", **options)


def _columns_of(table):
    return np.indices(table.shape).reshape(2, -1).repeat(table.ravel(), axis=1)


@pytest.mark.parametrize("kind", ["pairings", "independent"])
@pytest.mark.parametrize(
    "table", [[[1, 2, 3], [150, 90, 9]], [[197, 1], [1, 1]], [[900, 1400], [1000, 1500]]]
)
def test_random_tables_have_the_exact_distribution(kind, table):
    table = np.array(table)
    labels, values = _columns_of(table)
    data = (labels, values) if kind == "pairings" else (values[labels == 0], values[labels == 1])
    test = permutation_test(data, "chi_square", permutation_type=kind, n_resamples=99_999, rng=1)

    totals, size, expected = (
        table.sum(axis=0),
        table[0].sum(),
        stats.contingency.expected_freq(table),
    )
    free = np.indices([size + 1] * (len(totals) - 1)).reshape(len(totals) - 1, -1).T
    first = np.column_stack([free, size - free.sum(axis=1)])
    chances = stats.multivariate_hypergeom.pmf(first, totals, size)
    exact = ((np.stack([first, totals - first], axis=1) - expected) ** 2 / expected).sum(
        axis=(1, 2)
    )
    cuts = np.unique(test.null_distribution) + 1e-7
    shares = np.sort(test.null_distribution).searchsorted(cuts) / test.n_resamples
    assert_allclose(shares, (exact < cuts[:, None]) @ chances, atol=0.005)
    assert test.pvalue == pytest.approx(chances[exact > test.statistic - 1e-7].sum(), abs=0.005)


def test_a_seed_gives_the_same_tables_everywhere(device):
    data = _columns_of(np.array([[50, 3, 20, 9], [0, 1, 1, 0], [70, 30, 10, 40]]))
    options = {"permutation_type": "pairings", "rng": 1}
    many = permutation_test(data, "chi_square", n_resamples=40_000, device="cpu", **options)
    with config(threads=2, memory="4MB"):
        few = permutation_test(data, "chi_square", n_resamples=300, **options)
    assert_allclose(few.null_distribution, many.null_distribution[:300], 1e-13)
    # Under independence, the mean is the degrees of freedom times n / (n - 1).
    assert many.null_distribution.mean() == pytest.approx(6 * 234 / 233, abs=0.06)


@pytest.mark.parametrize("name", ["welch_t", "rank_sum"])
def test_columns_with_as_many_gaps_are_tested_together_as_if_alone(device, name):
    x, y = np.random.default_rng(1).normal(size=(2, 6, 12))
    x[np.arange(9) % 6, np.arange(9)] = y[1:4, 3] = y[0, 10] = np.nan
    options = {"n_resamples": 99, "rng": 1}
    together = permutation_test((x, y), name, nan_policy="omit", **options)
    for column in 0, 3, 7, 10, 11:
        data = [sample[~np.isnan(sample)] for sample in (x[:, column], y[:, column])]
        alone = permutation_test(data, name, device="cpu", **options)
        assert together.pvalue[column] == alone.pvalue
        assert_allclose(
            together.null_distribution[: alone.n_resamples, column], alone.null_distribution
        )
