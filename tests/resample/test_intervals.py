"""Studentized and double intervals, Monte Carlo errors, the jackknife, optimism and pictures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from gpustat import DataWarning, InputError, resample
from gpustat.resample import Blocks, Clusters, Parametric, Strata, Wild, bootstrap, jackknife

X, Y = np.random.default_rng(0).gamma(2, size=(2, 24))
LABELS = np.repeat(np.arange(8), [1, 2, 3, 4, 2, 3, 4, 5])
STUDENTIZED = {"method": "studentized", "n_resamples": 299, "confidence_level": 0.8, "rng": 1}


def sandwich(y, *predictors, intercept=True):
    design = np.column_stack([np.ones(len(y))] * intercept + list(predictors))
    inverse = np.linalg.pinv(design)
    return np.linalg.norm(inverse * (y - design @ (inverse @ y)), axis=1)


def within_strata(x):
    groups = pd.Series(x).groupby(np.arange(24) % 3)
    return np.sqrt((groups.var() * groups.size()).sum())


@pytest.mark.parametrize(
    ("statistic", "data", "options", "error"),
    [
        ("mean", (X + 1e6,), {}, stats.sem),
        ("mean", (X,), {"scheme": Strata(np.arange(24) % 3)}, within_strata),
        ("mean_difference", (X, Y[:9]), {}, lambda x, y: np.hypot(stats.sem(x), stats.sem(y))),
        ("var", (X,), {}, lambda x: stats.sem((x - x.mean()) ** 2)),
        (
            "ratio",
            (X, Y),
            {"paired": True},
            lambda x, y: stats.sem(x - x.sum() / y.sum() * y) / y.mean(),
        ),
        ("least_squares", (Y, X), {"paired": True}, sandwich),
        ("least_squares", (Y, X), {"paired": True, "scheme": Wild()}, sandwich),
        ("least_squares", (Y + 50, X + 100, X**2, LABELS), {"paired": True}, sandwich),
        (
            "least_squares",
            (Y, X, LABELS),
            {"paired": True, "scheme": Clusters(np.arange(24))},
            sandwich,
        ),
        (
            resample.least_squares(intercept=False),
            (Y, X, LABELS),
            {"paired": True},
            lambda *x: sandwich(*x, intercept=False),
        ),
    ],
)
def test_the_delta_method_gives_the_textbook_standard_errors(
    device, statistic, data, options, error
):
    ours = bootstrap(data, statistic, **options, **STUDENTIZED)
    theirs = bootstrap(
        data, statistic, standard_error=lambda *x: error(*x), **options, **STUDENTIZED
    )
    assert_allclose(
        np.subtract(ours.confidence_interval, ours.estimate),
        np.subtract(theirs.confidence_interval, ours.estimate),
        1e-7,
    )


def test_the_studentized_interval_by_cluster_by_hand(device):
    totals, sizes = np.bincount(LABELS, X), np.bincount(LABELS)

    def mean_and_error(drawn):
        mean = totals[drawn].sum() / sizes[drawn].sum()
        return mean, np.linalg.norm(totals[drawn] - mean * sizes[drawn]) / sizes[drawn].sum()

    options = STUDENTIZED | {"method": "percentile"}
    means, errors = bootstrap((np.arange(8),), mean_and_error, **options).bootstrap_distribution
    mean, error = mean_and_error(np.arange(8))
    expected = mean - error * np.quantile((means - mean) / errors, [0.9, 0.1])
    assert_allclose(
        bootstrap((X,), "mean", scheme=Clusters(LABELS), **STUDENTIZED).confidence_interval,
        expected,
    )


@pytest.mark.parametrize(
    "scheme", [None, Strata(np.arange(24) % 3), Clusters(LABELS), Parametric()]
)
def test_an_inner_bootstrap_finds_nearly_the_same_standard_errors(scheme):
    delta, nested = (
        bootstrap((X,), "mean", scheme=scheme, n_inner=n, **STUDENTIZED) for n in (None, 999)
    )
    assert_allclose(
        nested.confidence_interval, delta.confidence_interval, 0, 0.2 * delta.standard_error
    )


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
@pytest.mark.parametrize("method", ["studentized", "double"])
@pytest.mark.parametrize(
    "scheme", [None, Clusters(LABELS, strata=LABELS % 2), Blocks(3), Wild(LABELS)]
)
def test_inner_resamples_are_the_same_for_a_function(device, method, scheme):
    options = {"method": method, "scheme": scheme, "n_resamples": 12, "n_inner": 9, "rng": 1}
    ours = bootstrap((np.column_stack([X, Y]),), "mean", **options)
    theirs = bootstrap((Y,), lambda y, axis: y.mean(axis=axis), device="cpu", batch=5, **options)
    assert_allclose(np.array(ours.confidence_interval)[:, 1], theirs.confidence_interval)


@pytest.mark.parametrize("method", ["studentized", "double"])
def test_under_a_normal_model_both_give_students_interval(method):
    x, options = X[:8], {"confidence_level": 0.9, "scheme": Parametric(), "rng": 1}
    result = bootstrap((x,), "mean", method=method, n_resamples=3999, **options)
    expected = stats.ttest_1samp(x, 0).confidence_interval(0.9)
    assert (
        np.abs(np.subtract(result.confidence_interval, expected))
        < 4 * np.array(result.monte_carlo_error)
    ).all()
    assert np.ptp(result.confidence_interval) == pytest.approx(np.ptp(expected), rel=0.06)


@pytest.mark.parametrize("method", ["percentile", "basic", "bca", "studentized", "double"])
def test_one_side_is_an_end_of_a_wider_interval(method):
    options = {"method": method, "n_resamples": 499, "rng": 1}
    low, high = bootstrap((X,), "mean", confidence_level=0.8, **options).confidence_interval
    less, greater = (
        bootstrap((X,), "mean", confidence_level=0.9, alternative=side, **options)
        for side in ("less", "greater")
    )
    assert_allclose(
        [less.confidence_interval, greater.confidence_interval], [(-np.inf, high), (low, np.inf)]
    )


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
@pytest.mark.parametrize("method", ["percentile", "basic", "bca", "studentized", "double"])
def test_the_monte_carlo_error_is_the_spread_between_runs(method):
    copies, inner = np.tile(X[:, None], 150), {"n_inner": 99} if method == "double" else {}
    result = bootstrap(
        (copies,),
        "mean",
        method=method,
        confidence_level=0.8,
        n_resamples=999,
        independent=True,
        rng=1,
        **inner,
    )
    assert_allclose(
        np.mean(result.monte_carlo_error, axis=1), np.std(result.confidence_interval, axis=1), 0.2
    )


def test_the_jackknife_of_means_and_variances_is_the_textbooks(device):
    result = jackknife((X,), "mean")
    assert_allclose(result.confidence_interval, stats.ttest_1samp(X, 0).confidence_interval())
    assert_allclose(result.jackknife_distribution, (X.sum() - X) / 23)
    two = jackknife((X, Y[:9]), "mean_difference")
    assert_allclose(two.standard_error, np.hypot(stats.sem(X), stats.sem(Y[:9])))
    biased = jackknife((np.column_stack([X, Y]),), np.var)
    assert_allclose(biased.estimate - biased.bias, np.var([X, Y], axis=1, ddof=1))
    stratified = jackknife((X,), "mean", scheme=Strata(np.arange(24) % 3))
    assert_allclose(stratified.jackknife_distribution, result.jackknife_distribution)
    blocks = jackknife((X,), "mean", scheme=Blocks(4))
    assert_allclose(blocks.standard_error, stats.sem(X.reshape(6, 4).mean(axis=1)))


@pytest.mark.parametrize(
    ("status", "data", "statistic"),
    [
        ("rough", (X,), "median"),
        ("constant", (X * 0,), "mean"),
        ("undefined", (X, X[0] == X), "pearson"),
    ],
)
def test_a_doubtful_jackknife_is_flagged(status, data, statistic):
    with pytest.warns(DataWarning, match=status):
        assert jackknife(data, statistic, paired=True).status == status


def fit(design, y):
    return np.linalg.lstsq(design, y)[0]


def squared_error(model, design, y):
    return np.mean((y - design @ model) ** 2)


def test_optimism_is_efrons_and_near_mallows(device):
    rng = np.random.default_rng(1)
    design, y = rng.normal(size=(400, 5)), rng.normal(size=400)
    result = resample.optimism((design, y), fit, squared_error, rng=2)
    options = {"n_resamples": 200, "method": "basic", "rng": 2}
    rows = bootstrap((np.arange(400),), lambda i: i, **options).bootstrap_distribution.T.astype(int)
    gains = [
        squared_error(m := fit(design[i], y[i]), design[i], y[i]) - squared_error(m, design, y)
        for i in rows
    ]
    assert_allclose(result.optimism_distribution, gains)
    assert result.corrected == pytest.approx(
        squared_error(fit(design, y), design, y) - np.mean(gains)
    )
    assert result.optimism == pytest.approx(
        -2 * 5 / 400 * y.var(), abs=4 * result.monte_carlo_error
    )


def test_optimism_takes_a_frame_clusters_and_several_scores():
    frame = pd.DataFrame({"x": X, "site": LABELS.astype(str)})

    def scores(means, rows):
        return (rows["x"] - rows["site"].map(means)).fillna(9).abs().mean(), 1

    result = resample.optimism(
        frame,
        lambda rows: rows.groupby("site")["x"].mean(),
        scores,
        scheme=Clusters(LABELS),
        n_resamples=20,
    )
    assert result.optimism[0] < 0 == result.optimism[1]
    assert "8 clusters" in repr(pickle.loads(pickle.dumps(result)))
    with pytest.raises(InputError, match="equal numbers of rows"):
        resample.optimism((X, Y[1:]), fit, squared_error)


def test_pictures_show_the_interval_and_the_observed_value(device):
    def draw(result, *which):
        ax = result.plot(*which, ax=Figure().subplots())
        ax.figure.canvas.draw()
        assert sum(threshold.get_height() for threshold in ax.patches) == 999
        return ax.get_xlabel(), [line.get_xdata()[0] for line in ax.lines]

    frame, options = pd.DataFrame({"x": X, r"$\broken$": Y.round()}), {"n_resamples": 999, "rng": 1}
    result = bootstrap((frame,), "median", alternative="less", method="basic", **options)
    assert draw(result, r"$\broken$") == (
        r"median: $\broken$",
        [result.estimate[1], result.confidence_interval.high[1]],
    )
    test = resample.permutation_test((X, Y), "welch_t", **options)
    assert draw(test) == ("welch_t", [test.statistic])
    scan = resample.max_t(frame, LABELS, **options)
    assert draw(scan)[1] == [np.abs(scan.statistic).max(), scan.threshold()]
