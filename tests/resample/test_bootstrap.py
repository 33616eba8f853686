import dataclasses
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gpustat
from gpustat import DataWarning, InputError
from gpustat._core.streams import seed_and_key
from gpustat.resample import bootstrap, quantile
from tests.oracles import draws
from tests.support import case, expected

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


@pytest.mark.parametrize("name", ["cd4", "law"])
@pytest.mark.parametrize("method", ["percentile", "basic", "BCa"])
def test_reference_cases(device, name, method):
    answers, data = expected(f"resample/{name}"), pd.read_csv(case(f"resample/{name}") / "data.csv")
    for level in (90, 95):
        options = {
            "confidence_level": level / 100,
            "n_resamples": 100_000,
            "method": method,
            "rng": level,
        }
        result = bootstrap(data.to_numpy().T, "pearson", paired=True, **options)
        low, high = result.confidence_interval
        found = {"se": result.standard_error, "bias": result.bias}
        found |= {f"{method.lower()}{level}_low": low, f"{method.lower()}{level}_high": high}
        for key, value in found.items():
            answer = answers["bootstrap"][key]
            assert value == pytest.approx(answer["value"], abs=answer["tol"]), key
    assert result.estimate == pytest.approx(answers["estimate"], rel=1e-9)
    assert result.device == device


@pytest.mark.parametrize("name", STATISTICS)
def test_replicates_are_the_statistic_of_the_documented_draws(device, name):
    ours, data, paired, plain = STATISTICS[name]
    key = seed_and_key(3)[1]
    wanted = [
        plain(*(x[draws.resample(len(x), r, 0 if paired else i, key)] for i, x in enumerate(data)))
        for r in range(21)
    ]
    assert_allclose(
        bootstrap(data, ours, paired=paired, **FEW).bootstrap_distribution, wanted, 1e-12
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


@pytest.mark.parametrize("size", [2, 3, 127, 129, 1024, 1025, 4099])
@pytest.mark.parametrize("probability", [0, 0.5, 0.977, 1])
@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
def test_sizes_around_every_boundary(device, size, probability):
    x = np.random.default_rng(size).integers(size, size=size)
    resamples = bootstrap((x,), lambda x: x, **FEW).bootstrap_distribution
    found = bootstrap((x,), quantile(probability), **FEW).bootstrap_distribution
    assert_allclose(found, np.quantile(resamples, probability, axis=0))
    assert_allclose(bootstrap((x,), "mean", **FEW).bootstrap_distribution, resamples.mean(axis=0))


@pytest.mark.parametrize("statistic", ["mean", "median", cubes])
def test_a_batch_shares_its_draws_unless_independent(device, statistic):
    batch = np.broadcast_to(X[None, :, None], (2, 41, 3))
    alone = bootstrap((X,), statistic, **FEW).bootstrap_distribution
    shared = bootstrap((batch,), statistic, axis=1, **FEW)
    assert_allclose(shared.bootstrap_distribution, np.broadcast_to(alone, (2, 3, 21)))
    own = bootstrap((batch,), statistic, axis=1, independent=True, **FEW).bootstrap_distribution
    assert len(np.unique(own.reshape(6, 21), axis=0)) == 6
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

    found = bootstrap((X,), mean, batch=4, **FEW).bootstrap_distribution
    assert_allclose(found, bootstrap((X,), "mean", **FEW).bootstrap_distribution)
    assert max(sizes) == 4


def test_under_auto_a_function_of_host_data_stays_on_the_cpu(cuda):
    assert bootstrap((X,), stats.skew, device="auto").device == "cpu"


def test_intervals_cover_at_their_level():
    data = np.random.default_rng(1).normal(size=(200, 1000))
    low, high = bootstrap(
        (data,), "mean", n_resamples=999, independent=True, rng=1
    ).confidence_interval
    assert stats.binomtest(int(((low < 0) & (high > 0)).sum()), 1000, 0.95).pvalue > 0.01


def test_nothing_cancels_beside_a_large_mean_or_an_outlier(device):
    x, y = np.round(1024 * np.array([X, Y])) / 1024
    near, far = (bootstrap((x + c, y - c), "pearson", paired=True, **FEW) for c in (0, 1e9))
    assert_allclose(far.bootstrap_distribution, near.bootstrap_distribution, 1e-10)
    spiked = np.append(X, 1e12)
    ours, plain = (bootstrap((spiked,), s, **FEW) for s in (np.var, lambda x: x.var()))
    assert_allclose(ours.bootstrap_distribution, plain.bootstrap_distribution, 1e-10)


def test_bca_of_the_median_of_ratings_is_finite():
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
        ((np.ones((9, 10**4)),), "mean", {"n_resamples": 10**9, "keep_replicates": True}, "memory budget"),
    ],
)
def test_bad_input(data, statistic, options, message):
    with pytest.raises(InputError, match=message):
        bootstrap(data, statistic, **options)
