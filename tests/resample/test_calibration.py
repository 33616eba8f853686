"""Error rates and coverage over seeded simulations, within binomial bounds."""

import numpy as np
import pytest
from scipy import stats

from gpustat import resample
from gpustat.resample import Blocks, Clusters, Strata, Wild, bootstrap, max_t, permutation_test

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(2026)


def assert_rate(events, rate):
    assert stats.binomtest(int(np.sum(events)), np.size(events), rate).pvalue > 0.002, np.mean(
        events
    )


def covers(result, truth=0):
    low, high = result.confidence_interval
    return (low <= truth) & (truth <= high)


@pytest.mark.parametrize("statistic", ["mean", "median", "trimmed_mean"])
@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_coverage(rng, statistic, method):
    data = rng.normal(size=(120, 600))
    assert_rate(
        covers(
            bootstrap((data,), statistic, method=method, n_resamples=499, independent=True, rng=1)
        ),
        0.95,
    )


@pytest.mark.parametrize("method", ["studentized", "double"])
def test_second_order_intervals_cover_where_the_percentile_one_fails(rng, method):
    data = rng.gamma(4, size=(12, 600))
    options = {"confidence_level": 0.8, "n_resamples": 299, "independent": True, "rng": 1}
    inner = {"n_inner": 99} if method == "double" else {}
    assert_rate(covers(bootstrap((data,), "mean", method=method, **options, **inner), 4), 0.8)
    assert covers(bootstrap((data,), "mean", method="percentile", **options), 4).mean() < 0.77


def test_coverage_of_dependent_data_needs_the_scheme(rng):
    clusters, noise = np.arange(240) // 4, rng.normal(size=(1001, 500))
    grouped, series = noise[:240] + noise[-60:][clusters], noise[1:] + noise[:-1]
    options = {"confidence_level": 0.9, "n_resamples": 299, "independent": True, "rng": 1}
    for data, scheme in (
        (grouped, Clusters(clusters)),
        (grouped, Wild(clusters)),
        (series, Blocks(20)),
    ):
        assert_rate(covers(bootstrap((data,), "mean", scheme=scheme, **options)), 0.9)
        assert covers(bootstrap((data,), "mean", **options)).mean() < 0.82


@pytest.mark.parametrize(
    ("kind", "statistic", "scheme"),
    [
        ("independent", "welch_t", None),
        ("independent", "f_oneway", Strata(np.arange(48) % 3)),
        ("independent", "median_difference", Clusters(np.arange(48) // 3)),
        ("samples", "mean_difference", None),
        ("pairings", "pearson", Strata(np.arange(24) % 3)),
    ],
)
def test_type_one_error(rng, kind, statistic, scheme):
    """Each label has an effect of its own, which only the scheme makes harmless."""

    def pvalues(seed):
        effects = (
            0 if scheme is None else 3 * rng.normal(size=(16, 20))[np.resize(scheme.labels, 48)]
        )
        data = np.split(rng.exponential(size=(48, 20)) + effects, 2)
        return permutation_test(
            data, statistic, permutation_type=kind, scheme=scheme, n_resamples=39, rng=seed
        ).pvalue

    assert_rate([pvalues(seed) <= 0.1 for seed in range(100)], 0.1)


@pytest.mark.parametrize("design", ["groups", "signs", "slope", "covariate"])
def test_family_wise_error_among_correlated_features(rng, design):
    """Five features have a strong effect. Step-down spends all of its error on the others."""
    age = rng.normal(size=30)
    tested = {"groups": np.arange(30) < 10, "signs": None}.get(design, age + rng.normal(size=30))
    covariates = age if design == "covariate" else None

    def errs(seed):
        values = rng.normal(size=(30, 25)) + rng.normal(size=(30, 1))
        values[:, :5] += 9 * (1 if tested is None else tested[:, None])
        values += 0 if covariates is None else 5 * age[:, None]
        return (
            max_t(values, tested, covariates, n_resamples=49, rng=seed).pvalue_stepdown[5:].min()
            <= 0.1
        )

    assert_rate([errs(seed) for seed in range(400)], 0.1)


def test_the_wild_test_with_few_clusters(rng):
    clusters = np.arange(60) // 5

    def pvalue(seed):
        x, y = rng.normal(size=(2, 60)) + rng.normal(size=(2, 12))[:, clusters]
        return resample.wild_test((y, x), 1, clusters=clusters, n_resamples=99, rng=seed).pvalue

    assert_rate([pvalue(seed) <= 0.1 for seed in range(400)], 0.1)
