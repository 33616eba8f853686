import dataclasses
import pickle
import tracemalloc
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gpustat
from gpustat import DataWarning, InputError, resample
from gpustat._core.streams import seed_and_key
from gpustat.resample import bootstrap, quantile
from gpustat.resample._inference import plan
from tests.oracles import draws

X, Y = np.random.default_rng(0).gamma(2, size=(2, 41))
FEW = {"n_resamples": 21, "method": "percentile", "confidence_level": 0.5, "rng": 3}


def cubes(x, axis=-1):
    return (x**3).mean(axis=axis)


def difference(x, y, axis=-1):
    return x.mean(axis) - y.mean(axis)


def welch(x, y, axis=-1):
    return stats.ttest_ind(x, y, axis=axis, equal_var=False).statistic


# Ours, its data, whether they are paired, and the same statistic from NumPy or SciPy.
STATISTICS = {
    "mean": ("mean", (X,), False, np.mean),
    "median": ("median", (X,), False, np.median),
    "even median": ("median", (X[:-1],), False, np.median),
    "quantile": (quantile(0.83), (X,), False, lambda x, axis=-1: np.quantile(x, 0.83, axis=axis)),
    "var": ("var", (X,), False, lambda x, axis=-1: np.var(x, axis=axis, ddof=1)),
    "np.std": (np.std, (X,), False, np.std),
    "pearson": ("pearson", (X, Y), True, lambda x, y, axis=-1: stats.pearsonr(x, y, axis=axis)[0]),
    "ratio": ("ratio", (X, Y), True, lambda x, y, axis=-1: x.sum(axis) / y.sum(axis)),
    "difference": ("mean_difference", (X, Y[:17]), False, difference),
    "welch": ("welch_t", (X, Y[:17]), False, welch),
    "plain function": (lambda x: x[:5].max(), (X,), False, lambda x: x[:5].max()),
    "vectorised function": (cubes, (X,), False, cubes),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_replicates_are_the_statistic_of_the_documented_draws(device, name):
    ours, data, paired, plain = STATISTICS[name]
    key = seed_and_key(3)[1]
    expected = [
        plain(*(x[draws.resample(len(x), r, 0 if paired else i, key)] for i, x in enumerate(data)))
        for r in range(21)
    ]
    assert_allclose(
        bootstrap(data, ours, paired=paired, **FEW).bootstrap_distribution, expected, 1e-12
    )


@pytest.mark.parametrize("name", STATISTICS)
@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_scipy_makes_the_same_interval_from_our_replicates(name, method, alternative):
    ours, data, paired, plain = STATISTICS[name]
    options = {
        "paired": paired,
        "method": method,
        "alternative": alternative,
        "confidence_level": 0.8,
    }
    result = bootstrap(data, ours, n_resamples=999, rng=1, **options)
    earlier = SimpleNamespace(bootstrap_distribution=result.bootstrap_distribution)
    peer = stats.bootstrap(data, plain, n_resamples=0, bootstrap_result=earlier, **options)
    assert_allclose(result.confidence_interval, peer.confidence_interval, 1e-9)
    assert_allclose(result.standard_error, peer.standard_error)


@pytest.mark.parametrize("statistic", ["mean", "median", cubes])
def test_a_batch_shares_its_draws_unless_independent(device, statistic):
    batch = np.broadcast_to(X[None, :, None], (2, 41, 3))
    alone = bootstrap((X,), statistic, **FEW).bootstrap_distribution
    shared = bootstrap((batch,), statistic, axis=1, **FEW)
    assert_allclose(shared.bootstrap_distribution, np.broadcast_to(alone, (2, 3, 21)))
    independent = bootstrap(
        (batch,), statistic, axis=1, independent=True, **FEW
    ).bootstrap_distribution
    assert len(np.unique(independent.reshape(6, 21), axis=0)) == 6
    assert len(shared.to_frame()) == 6


@pytest.mark.parametrize("settings", [{"threads": 1}, {"threads": 5}, {"memory": "1MB"}])
@pytest.mark.parametrize("statistic", ["var", "median"])
def test_threads_and_chunks_do_not_change_a_bit(settings, statistic):
    x = np.tile(X, 30)
    usual = bootstrap((x,), statistic, n_resamples=20_000, rng=5).bootstrap_distribution
    with gpustat.config(**settings):
        assert_array_equal(
            bootstrap((x,), statistic, n_resamples=20_000, rng=5).bootstrap_distribution, usual
        )


def test_a_function_gets_no_more_than_its_batch(device):
    sizes = []

    def mean(x, axis):
        sizes.append(x.size // 41)
        return x.mean(axis=axis)

    replicates = bootstrap((X,), mean, batch=4, **FEW).bootstrap_distribution
    assert_allclose(replicates, bootstrap((X,), "mean", **FEW).bootstrap_distribution)
    assert max(sizes) == 4


def test_under_auto_a_function_of_host_data_stays_on_the_cpu(cuda):
    assert bootstrap((X,), stats.skew, device="auto").device == "cpu"


def test_a_vector_function_may_relate_the_columns_as_in_scipy(device):
    def gaps(columns, axis):
        means = columns.mean(axis=axis)
        return means[1:] - means[:1]

    data = np.column_stack([X, Y, X * Y])
    result = bootstrap((data,), gaps, n_resamples=999, rng=1)
    peer = stats.bootstrap((data,), gaps, n_resamples=0, bootstrap_result=result)
    assert_allclose(result.confidence_interval, peer.confidence_interval)
    with pytest.raises(InputError, match="one by one"):
        bootstrap((data,), gaps, independent=True)


def test_a_batch_is_never_split_under_a_function_that_relates_its_columns():
    def shares(columns, axis):
        return columns.sum(axis) / columns.sum(axis).sum(0)

    data = (np.column_stack([X, Y, X * Y]),)
    usual = bootstrap(data, shares, **FEW).bootstrap_distribution
    with patch.object(plan, "PART_VALUES", 1):
        assert_array_equal(bootstrap(data, shares, **FEW).bootstrap_distribution, usual)


@pytest.mark.parametrize("values", [np.arange(41), X > 2, np.where(X > 2, "yes", "no")])
def test_a_function_gets_indices_booleans_and_text_as_they_are(values):
    assert (
        bootstrap((values,), lambda x: X[np.argmax(x)] * (x.dtype == values.dtype), **FEW).estimate
        > 0
    )


@pytest.mark.parametrize("method", ["bca", "percentile"])
def test_a_result_can_be_continued(device, method):
    options = {"method": method, "random_state": 1}
    start = bootstrap((X,), "mean", n_resamples=600, **options)
    more = bootstrap((X,), "mean", n_resamples=399, bootstrap_result=start, **options)
    assert repr(more) == repr(bootstrap((X,), "mean", n_resamples=999, **options))
    again = bootstrap((X,), "mean", n_resamples=0, bootstrap_result=more, **options)
    assert again.confidence_interval == more.confidence_interval


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("statistic", ["mean", "median", cubes])
def test_a_batch_too_large_to_keep_gets_the_same_intervals(statistic, independent):
    data, options = np.random.default_rng(1).normal(size=(20, 300)), {"n_resamples": 999, "rng": 1}
    usual = bootstrap((data,), statistic, independent=independent, method="basic", **options)
    with gpustat.config(memory="2MB"), patch.object(plan, "PART_VALUES", 50_000):
        small = bootstrap((data,), statistic, independent=independent, method="basic", **options)
    assert usual.bootstrap_distribution.shape == (300, 999)
    assert small.bootstrap_distribution is None
    assert_allclose(small.confidence_interval, usual.confidence_interval, atol=1e-14)
    with pytest.raises(InputError, match="keep_replicates"):
        small.plot()


@pytest.mark.parametrize("statistic", ["median", "pearson", lambda x, y: x.max() - y.mean()])
def test_omitted_nan_is_as_if_never_there(device, statistic):
    paired, gappy = statistic == "pearson", np.column_stack([X, X, X])
    gappy[[3, 7], 1] = gappy[1:, 2] = np.nan
    data = (gappy,) if statistic == "median" else (gappy, Y[:, None])
    with pytest.warns(DataWarning, match="1 of 3"):
        result = bootstrap(data, statistic, paired=paired, nan_policy="omit", **FEW)
    clean = (np.delete(X, [3, 7]), np.delete(Y, [3, 7]) if paired else Y)[: len(data)]
    expected = bootstrap(clean, statistic, paired=paired, **FEW).bootstrap_distribution
    assert_allclose(result.bootstrap_distribution[1], expected)
    assert result.status.tolist() == ["ok", "ok", "undefined"]
    alone = bootstrap(
        (gappy[:, 1], Y)[: len(data)], statistic, paired=paired, nan_policy="omit", **FEW
    )
    assert_allclose(alone.bootstrap_distribution, expected)


@pytest.mark.parametrize("statistic", ["mean", "median", "trimmed_mean", "spearman", cubes])
def test_bca_of_many_observations_takes_little_memory(statistic):
    """A jackknife of quadratic cost would take minutes here, and the indices alone 200 MB."""
    data = np.random.default_rng(1).gamma(2, size=(1 + (statistic == "spearman"), 100_000))
    options = {"paired": True, "n_resamples": 250, "confidence_level": 0.5, "rng": 1}
    bootstrap(data[:, :60], statistic, **options)  # Compiling takes memory too.
    with gpustat.config(threads=1):
        tracemalloc.start()
        result = bootstrap(data, statistic, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert result.confidence_interval.low < result.estimate < result.confidence_interval.high
    assert peak < 15e6


def test_leaving_out_random_groups_gives_nearly_the_same_interval():
    x = np.random.default_rng(1).lognormal(0, 2, 6000)  # So skewed that the acceleration matters.
    exact, grouped = (
        bootstrap((x,), s, n_resamples=2000, rng=1) for s in ("mean", lambda x, axis: x.mean(axis))
    )
    assert_allclose(
        grouped.confidence_interval, exact.confidence_interval, 0, min(exact.monte_carlo_error)
    )
    assert resample.jackknife((x,), "mean").acceleration > 0.03


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_the_data_does_not_matter(unit):
    usual, scaled = (bootstrap((X * u,), "mean", rng=1).to_frame() for u in (1, unit))
    assert_allclose(scaled.iloc[:, :-1] / unit, usual.iloc[:, :-1], 1e-9)


def test_a_failing_function_is_named():
    with pytest.raises(ZeroDivisionError, match="statistic '<lambda>' failed"):
        bootstrap((X,), lambda x: 1 / int(X.max() in x), rng=1)


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "statistic", ["median", quantile(0.25), lambda x, axis: np.median(x, axis), np.max]
)
def test_bca_of_ratings_is_finite(statistic, seed):
    ratings = np.random.default_rng(seed).integers(1, 8, 200)
    low, high = bootstrap((ratings,), statistic, n_resamples=999, rng=1).confidence_interval
    assert 1 <= low <= high <= 7


def test_bca_of_the_median_of_ratings():
    ratings = np.repeat(np.arange(1, 8), [10, 20, 30, 44, 46, 30, 20])
    assert bootstrap((ratings,), "median", rng=1).confidence_interval == (4, 5)


def test_bad_data_sets_get_a_status_and_leave_the_others_alone():
    frame = pd.DataFrame({"fine": X, "flat": 0.1})
    with pytest.warns(DataWarning, match="1 of 2 data sets") as caught:
        result = bootstrap((frame, frame**2), "pearson", paired=True, rng=1)
    table = result.to_frame()
    assert [warning.filename for warning in caught] == [__file__]
    assert table["status"].to_dict() == {"fine": "ok", "flat": "undefined"}
    assert np.isnan(table.loc["flat", "low"])
    assert (
        table.loc["fine", "low"]
        == bootstrap((X, X**2), "pearson", paired=True, rng=1).confidence_interval.low
    )


@pytest.mark.parametrize(
    ("status", "data", "statistic", "count"),
    [
        ("constant", ([0.1] * 9,), "mean", 999),
        ("partial", ([1, 2, 4.5, 3.3], [2, 1.1, 5, 3]), "pearson", 999),
        ("percentile", (X,), lambda x: len(set(x)), 999),
        ("extreme", (X,), "mean", 30),
        ("infinite", (X,), lambda x: x.mean() if x.mean() < 2.6 else np.inf, 999),
    ],
)
def test_doubtful_intervals_are_flagged(status, data, statistic, count):
    with pytest.warns(DataWarning, match=status):
        result = bootstrap(data, statistic, paired=True, n_resamples=count, rng=1)
    assert result.status == status
    assert np.isfinite(result.confidence_interval).all()


def test_the_result_is_frozen_picklable_and_repeatable():
    result = bootstrap((X.tolist(),), "mean")
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.estimate = 0
    assert repr(pickle.loads(pickle.dumps(result))) == repr(
        bootstrap((X,), np.mean, rng=result.seed)
    )


def test_a_function_cannot_change_the_data():
    x = X.copy()
    bootstrap((x,), lambda x: x.sort() or x[9], **FEW)
    assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("data", "statistic", "options", "message"),
    [
        (X, "mean", {}, r"such as \(x,\)"),
        (([1, np.nan, 3],), "mean", {}, r"data\[0\]\[1\] is nan"),
        ((pd.array([1, None, 3], "Int64"),), "mean", {}, "is nan"),
        ((np.ma.array([1, 2, 3], mask=[0, 1, 0]),), "mean", {}, "is nan"),
        ((["a", "b"],), "mean", {}, "real numbers"),
        (([1.0],), "mean", {}, "observations"),
        ((X, Y), "mean", {}, "takes 1 sample"),
        ((X, Y), "pearson", {}, "paired=True"),
        ((X, Y[:5]), "pearson", {"paired": True}, "equal lengths"),
        ((np.ones((5, 2)), np.ones((5, 3))), "ratio", {}, "must match"),
        ((X,), "mode", {}, "must be one of 'mean'"),
        ((X,), "mean", {"axis": 1}, "no axis 1"),
        ((X,), "mean", {"method": "abc"}, "method"),
        ((X,), "mean", {"confidence_level": 95}, "between 0 and 1"),
        ((X,), "mean", {"n_resamples": 0}, "n_resamples"),
        (([],), "mean", {}, "no observations"),
        (([1, np.inf],), "mean", {}, "finite"),
        (([1, np.nan],), "mean", {"nan_policy": "omit"}, "fewer than 2"),
        ((X,), lambda x: None, {}, "must return real numbers"),
        ((X,), lambda x: np.unique(x), {}, "same shape"),
        ((X,), lambda x: x[: 1 + (len(set(x)) < 40)], {}, "same shape"),
        ((X,), lambda x, axis: x.mean(), {}, "reduce just `axis`"),
        ((X,), "mean", {"standard_error": np.std}, "studentized"),
        ((X,), "mean", {"n_inner": 9}, "n_inner"),
        ((X,), "mean", {"bootstrap_result": 3}, "bootstrap_distribution"),
        (
            (np.ones((9, 10**4)),),
            "mean",
            {"n_resamples": 10**9, "keep_replicates": True},
            "memory budget",
        ),
    ],
)
def test_bad_input(data, statistic, options, message):
    with pytest.raises(InputError, match=message):
        bootstrap(data, statistic, **options)
