import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gpustat import InputError, resample
from gpustat.resample import Blocks, Clusters, Parametric, Strata, Wild, bootstrap
from tests.oracles.statistics import least_squares

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")

X, Y = np.random.default_rng(0).gamma(2, size=(2, 30))
LABELS = np.random.default_rng(1).choice(list("abcdef"), 30)


def resamples(
    data, scheme, count=400, function=lambda *samples: np.concatenate(samples), **options
):
    """As (resamples, observations)."""
    options |= {"n_resamples": count, "method": "percentile", "rng": 1}
    return bootstrap(data, function, scheme=scheme, **options).bootstrap_distribution.T


def test_a_place_keeps_its_sample_and_stratum_and_is_filled_uniformly(device):
    drawn = resamples(np.split(np.arange(30), [13]), Strata(LABELS)).astype(int)
    assert (LABELS[drawn] == LABELS).all()
    assert ((drawn < 13) == (np.arange(30) < 13)).all()
    assert stats.chisquare(np.bincount(drawn.ravel())).pvalue > 0.001


def test_clusters_are_drawn_whole_and_within_strata(device):
    strata = np.isin(LABELS, list("ab"))
    counts = resamples(
        (np.arange(30),),
        Clusters(LABELS, strata=strata),
        function=lambda i: np.bincount(i, minlength=30),
    )
    by_cluster = pd.DataFrame(counts.T).groupby(LABELS)
    assert by_cluster.min().equals(by_cluster.max())
    assert (by_cluster.min().loc[["a", "b"]].sum() == 2).all()
    assert (by_cluster.min().sum() == 6).all()
    assert stats.chisquare(by_cluster.min().sum(axis=1)).pvalue > 0.001


@pytest.mark.parametrize("independent", [False, True])
def test_a_vectorised_function_gets_clusters_of_unequal_size(device, independent):
    data, options = (np.column_stack([X, Y]),), {"count": 9, "independent": independent}
    means = resamples(data, Clusters(LABELS), function=lambda x, axis: x.mean(axis=axis), **options)
    assert_allclose(means, resamples(data, Clusters(LABELS), function="mean", **options))


@pytest.mark.parametrize(("kind", "starts"), [("circular", 131), ("moving", 125)])
def test_blocks_of_one_length(device, kind, starts):
    drawn = resamples((np.arange(131),), Blocks(7, kind))
    assert_array_equal(
        drawn, (np.repeat(drawn[:, ::7], 7, axis=1) + np.arange(133) % 7)[:, :131] % 131
    )
    assert_array_equal(np.unique(drawn[:, ::7]), range(starts))


def test_stationary_blocks_end_at_a_constant_rate(device):
    breaks = np.diff(resamples((np.arange(131),), Blocks(4.5, "stationary"))) % 131 != 1
    assert stats.binomtest(int(breaks.sum()), breaks.size, 130 / 131 / 4.5).pvalue > 0.001
    assert stats.chisquare(breaks.sum(axis=0)).pvalue > 0.001


@pytest.mark.parametrize(
    ("weights", "values", "moments"),
    [
        ("rademacher", 2, [0, 1]),
        ("mammen", 2, [1, 2]),
        ("webb", 6, [0, 7 / 6]),
        ("normal", 12_000, [0, 3]),
    ],
)
def test_wild_weights_multiply_a_clusters_residuals(device, weights, values, moments):
    drawn = resamples((Y, X), Wild(LABELS, weights=weights), 2000, paired=True)
    fitted = np.polyval(least_squares(Y, X)[::-1], X)
    multipliers = (drawn[:, :30] - fitted) / (Y - fitted)
    assert (drawn[:, 30:] == X).all()
    by_cluster = pd.DataFrame(multipliers.T).groupby(LABELS)
    assert_allclose(by_cluster.min(), by_cluster.max(), atol=1e-9)
    multipliers = by_cluster.first().to_numpy().ravel()
    assert len(np.unique(multipliers.round(10))) == pytest.approx(values, abs=values // 1000)
    for power, moment in enumerate([0, 1, *moments], 1):
        assert abs(np.mean(multipliers**power) - moment) <= 4 * stats.sem(multipliers**power) + 1e-9


@pytest.mark.parametrize("clusters", [None, LABELS])
def test_the_wild_standard_error_is_the_sandwich(device, clusters):
    design = np.column_stack([np.ones(30), X])
    scores = np.linalg.pinv(design) * (Y - design @ least_squares(Y, X))
    scores = pd.DataFrame(scores.T).groupby(np.arange(30) if clusters is None else clusters).sum()
    result = bootstrap((Y, X), "least_squares", paired=True, scheme=Wild(clusters), rng=1)
    assert_allclose(result.standard_error, np.sqrt((scores**2).sum()), rtol=0.03)


def test_the_built_in_models_have_their_distributions(device):
    normal = resamples((X, X + Y), Parametric("normal"), paired=True).reshape(-1, 2, 30)
    mixture = (normal[:, 0] - 2 * normal[:, 1]).ravel()
    assert (
        stats.kstest(mixture, stats.norm((-X - 2 * Y).mean(), (X + 2 * Y).std()).cdf).pvalue > 0.001
    )
    exponential = resamples((X, 5 * Y[:9]), Parametric("exponential"))
    assert (
        stats.kstest(exponential[:, 30:].ravel(), stats.expon(0, 5 * Y[:9].mean()).cdf).pvalue
        > 0.001
    )


def test_the_users_model_repeats_whatever_the_statistic_and_batch(device):
    def poisson(rng, x):
        return rng.poisson(x.mean(), len(x))

    means = resamples((X,), Parametric(poisson), 999, "mean")
    assert_allclose(resamples((X,), Parametric(poisson), 999, batch=7).mean(axis=1), means)
    assert means.std() == pytest.approx(np.sqrt(X.mean() / 30), rel=0.1)


@pytest.mark.parametrize(
    ("weights", "intercept", "null"), [("rademacher", True, 0.3), ("webb", False, 0)]
)
def test_the_wild_test_equals_refits(device, weights, intercept, null):
    design = np.column_stack([np.ones(30), X, X**2][1 - intercept :])

    def t(y):
        coefficients = np.linalg.lstsq(design, y)[0]
        scores = (
            pd.Series(np.linalg.pinv(design)[-2] * (y - design @ coefficients))
            .groupby(LABELS)
            .sum()
        )
        return (coefficients[-2] - null) / np.sqrt(
            6 / 5 * 29 / (30 - design.shape[1]) * (scores**2).sum()
        )

    options = {"clusters": LABELS, "weights": weights, "intercept": intercept, "null": null}
    result = resample.wild_test((Y, X, X**2), "x1", n_resamples=20, rng=1, **options)
    others = np.delete(design, -2, axis=1)
    residuals = (Y - null * X) - others @ np.linalg.lstsq(others, Y - null * X)[0]
    ones = np.resize([1.0, -1.0], 30)  # Its wild resamples are the weights themselves, up to sign.
    drawn = resamples((ones,), Wild(LABELS, weights=weights), 20) * ones
    assert result.statistic == pytest.approx(t(Y))
    assert_allclose(result.null_distribution, [t(Y - residuals + w * residuals) for w in drawn])


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        (None, "of observations,"),
        (Strata(LABELS), "observations within 6 strata"),
        (Clusters(LABELS), "of 6 clusters"),
        (Blocks(3, "Moving"), "moving blocks of 3"),
        (Wild(LABELS), "Rademacher weights on 6 clusters"),
        (Parametric(), "model normal"),
    ],
)
def test_the_result_prints_its_unit(scheme, words):
    assert words in repr(bootstrap((X,), "mean", scheme=scheme, n_resamples=99))


@pytest.mark.parametrize(
    ("scheme", "statistic", "message"),
    [
        (lambda: Strata(LABELS[1:]), "mean", "one label for each"),
        (lambda: Strata([None, *LABELS[1:]]), "mean", "at 0 in Strata is missing"),
        (lambda: Clusters(np.ones(30)), "mean", "one cluster"),
        (lambda: Clusters(LABELS, strata=np.arange(30) % 2), "mean", "more than one stratum"),
        (lambda: Blocks(30), "mean", "shorter than the sample"),
        (lambda: Blocks(2.5), "mean", "whole number"),
        (lambda: Blocks(0.5, "stationary"), "mean", "at least 1"),
        (lambda: Blocks(3, "tapered"), "mean", "kind"),
        (Wild, "var", "wrong spread"),
        (lambda: Wild(weights="uniform"), "mean", "weights"),
        (lambda: Parametric(lambda rng, x: x[1:]), "mean", "sizes"),
        (lambda: "strata", "mean", "scheme must be"),
    ],
)
def test_bad_schemes(scheme, statistic, message):
    with pytest.raises(InputError, match=message):
        bootstrap((X,), statistic, scheme=scheme())


@pytest.mark.parametrize("clusters", [None, np.arange(60) % 7])
def test_linear_statistics_see_the_same_wild_resamples(device, clusters):
    data, scheme = (np.column_stack([X, X**2]), Y[:, None]), Wild(clusters, weights="mammen")
    ours, theirs = (
        resamples(data, scheme, 9, f, independent=True)
        for f in ("mean_difference", lambda x, y: x.mean() - y.mean())
    )
    assert_allclose(ours, theirs)
    scheme = Wild(None if clusters is None else LABELS)
    assert_allclose(
        *(resamples((Y, X), scheme, 9, f, paired=True) for f in ("least_squares", least_squares))
    )
