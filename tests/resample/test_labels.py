"""Labelled inputs are matched by label, and a cluster that spans samples stays whole."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from gpustat import InputError, resample
from gpustat.resample import Blocks, Clusters, Strata, Wild, bootstrap, jackknife
from gpustat.resample._inference import influence

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")

_RNG = np.random.default_rng(1)
COWS = pd.DataFrame(_RNG.gamma(2, size=(24, 3)), 100 + np.arange(24), ["x", "y", "z"]).assign(
    herd=np.arange(24) // 3, region=np.arange(24) // 12, arm=np.arange(24) % 2
)
SHUFFLED = COWS.sample(frac=1, random_state=1)
SEEDED = {"n_resamples": 99, "rng": 1}


def arms(frame):
    return [frame[frame["arm"] == arm] for arm in (1, 0)]


def columns(frame, *names):
    """pandas 2 cannot select big-endian columns by a list."""
    return pd.DataFrame({name: frame[name] for name in names})


def slope(x, y):
    return np.polyfit(x, y, 1)[0]


def squared_error(slope, x, y):
    return np.var(y - slope * x)


# Each call takes its first input from the frame `a`, and the others from `b`.
CALLS = {
    "paired": lambda a, b: bootstrap((a.x, b.y), "pearson", paired=True, **SEEDED),
    "function": lambda a, b: jackknife((a.x, b.herd), slope, paired=True),
    "frames": lambda a, b: jackknife(
        (columns(a, "x", "y"), columns(b, "z", "herd")), "pearson", paired=True
    ),
    "regression": lambda a, b: jackknife((a.y, columns(b, "x", "z")), "least_squares", paired=True),
    "clusters": lambda a, b: jackknife((a.y,), "mean", scheme=Clusters(b.herd, strata=b.region)),
    "wild": lambda a, b: bootstrap((a.y,), "mean", scheme=Wild(b.herd), **SEEDED),
    "swaps": lambda a, b: resample.permutation_test(
        (a.x, b.y), "mean_difference", permutation_type="samples", **SEEDED
    ),
    "pairings": lambda a, b: resample.permutation_test(
        (a.x, b.y), "pearson", permutation_type="pairings", scheme=Strata(b.region), **SEEDED
    ),
    "max_t": lambda a, b: resample.max_t(
        columns(a, "x", "y"), b.arm, columns(b, "z"), scheme=Strata(b.region), **SEEDED
    ),
    "wild_test": lambda a, b: resample.wild_test((a.y, columns(b, "x", "z")), "x", clusters=b.herd),
    "optimism": lambda a, b: resample.optimism(
        (a.x, b.y), slope, squared_error, scheme=Clusters(b.herd), **SEEDED
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_row_order_and_byte_order_change_nothing(call):
    def big_endian(frame):
        swapped = {
            name: x.to_numpy().astype(x.dtype.newbyteorder(">")) for name, x in frame.items()
        }
        return pd.DataFrame(swapped, frame.index.to_numpy().astype(">i8"))

    expected = call(COWS, COWS).to_frame()
    assert_frame_equal(call(COWS, SHUFFLED).to_frame(), expected)
    assert_frame_equal(call(big_endian(COWS), big_endian(SHUFFLED)).to_frame(), expected)
    with pytest.raises(InputError, match=r"lacks 24 of the labels.*to_numpy"):
        call(COWS, COWS.reset_index(drop=True))


def test_big_endian_arrays(device):
    herd, y = COWS.herd.to_numpy().astype(">i4"), COWS.y.to_numpy().astype(">f8")
    result = jackknife((y,), "mean", scheme=Clusters(herd))
    assert result.standard_error == pytest.approx(COWS.groupby("herd").y.mean().sem())
    r = COWS.y.corr(COWS.herd)
    assert resample.max_t(y, herd, **SEEDED).statistic == pytest.approx(
        r * np.sqrt(22 / (1 - r * r))
    )


def test_the_scheme_of_unpaired_samples_may_come_from_the_whole_frame():
    samples = [resample.survival(arm.y, (SHUFFLED.z > 1)) for arm in arms(COWS)]
    plain = [np.where(arm.z > 1, arm.y, -arm.y) for arm in arms(COWS)]
    joined = pd.concat(arms(COWS)).region.to_numpy()
    ours, expected = (
        resample.permutation_test(data, "log_rank", scheme=Strata(labels), **SEEDED)
        for data, labels in ((samples, SHUFFLED.region), (plain, joined))
    )
    assert_array_equal(ours.null_distribution, expected.null_distribution)


@pytest.mark.parametrize("axis", [0, 1])
def test_data_sets_are_matched_by_name(axis):
    first, second = COWS[["x", "y"]], SHUFFLED[["y", "x"]] ** 2
    data = (first.T, second.T) if axis else (first, second)
    result = jackknife(data, "pearson", paired=True, axis=axis)
    assert_allclose(result.estimate, first.corrwith(second)[["x", "y"]])


def test_an_array_among_differently_ordered_series_is_refused():
    with pytest.raises(InputError, match="values has no labels to say which it follows"):
        resample.max_t(COWS[["x", "y"]].to_numpy(), COWS.arm, SHUFFLED.z)


def test_blocks_need_dates_in_order():
    series = COWS.y.set_axis(pd.date_range("2020-01-01", periods=24))
    assert jackknife((series[::-1],), "mean", scheme=Blocks(3)).estimate == pytest.approx(
        series.mean()
    )
    with pytest.raises(InputError, match="sort_index"):
        jackknife((series.sort_values(),), "mean", scheme=Blocks(3))


# Clinic 0 has only treated patients, and clinic 7 only controls.
TREATED, CONTROL = np.repeat(np.arange(7), [2, 3, 1, 2, 4, 2, 3]), np.repeat(np.arange(1, 8), 2)
EFFECTS = _RNG.normal(0, 6, 8)
TRIAL = [EFFECTS[clinics] + _RNG.normal(size=len(clinics)) for clinics in (TREATED, CONTROL)]
CLINICS = np.concatenate([TREATED, CONTROL])
DIFFERENCES = {
    "mean_difference": lambda x, y: x.mean() - y.mean(),
    "median_difference": lambda x, y: np.median(x) - np.median(y),
    "auc": lambda x, y: np.mean(x[:, None] > y),
}


@pytest.mark.parametrize("strata", [None, CLINICS % 2])
@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_cluster_that_spans_samples_is_drawn_and_left_out_whole(device, name, strata):
    function, scheme = DIFFERENCES[name], Clusters(CLINICS, strata=strata)
    without = [function(TRIAL[0][c != TREATED], TRIAL[1][c != CONTROL]) for c in range(8)]
    for statistic in name, function:
        assert_allclose(jackknife(TRIAL, statistic, scheme=scheme).jackknife_distribution, without)

    def counts(treated, control):
        return np.bincount(np.concatenate([treated, control]), minlength=len(CLINICS))

    options = {"scheme": scheme, "n_resamples": 20, "rng": 1, "method": "percentile"}
    rows = np.split(np.arange(len(CLINICS)), [len(TREATED)])
    drawn = bootstrap(rows, counts, **options).bootstrap_distribution.astype(int)
    assert (pd.DataFrame(drawn).groupby(CLINICS).nunique() == 1).all(axis=None)
    expected = [
        function(*(x.repeat(n[r]) for x, r in zip(TRIAL, rows, strict=True))) for n in drawn.T
    ]
    assert_allclose(bootstrap(TRIAL, name, **options).bootstrap_distribution, expected)


@pytest.mark.parametrize(
    ("scheme", "method"),
    [(Wild, "bca"), *((Clusters, method) for method in ("bca", "studentized", "double"))],
)
def test_clusters_in_both_samples_give_the_interval_of_their_differences(scheme, method):
    x, y = COWS.x.to_numpy() + EFFECTS[COWS.herd], COWS.y.to_numpy() + EFFECTS[COWS.herd]
    options = {"method": method, "n_resamples": 60, "rng": 1, "confidence_level": 0.6}
    options |= {"n_inner": 30} if method == "double" else {}
    both = bootstrap((x, y), "mean_difference", scheme=scheme(np.tile(COWS.herd, 2)), **options)
    single = bootstrap((x - y,), "mean", scheme=scheme(COWS.herd), **options)
    assert_allclose(both.confidence_interval, single.confidence_interval)


def test_shared_clusters_stay_whole_in_a_grouped_jackknife(monkeypatch):
    monkeypatch.setattr(influence, "MAX_JACKKNIFE_UNITS", 10)
    x, y = np.random.default_rng(2).gamma(2, size=(2, 120))
    both, single = (
        bootstrap(data, function, scheme=Clusters(np.tile(range(120), len(data))), **SEEDED)
        for data, function in (
            ((x, y), DIFFERENCES["mean_difference"]),
            ((x - y,), lambda d: d.mean()),
        )
    )
    assert_allclose(both.confidence_interval, single.confidence_interval)


@pytest.mark.parametrize("options", [{}, {"method": "double", "n_inner": 5}, {"batch": 1}])
@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("statistic", ["mean_difference", DIFFERENCES["mean_difference"]])
def test_a_resample_that_misses_a_sample_is_left_out(statistic, options):
    scheme = Clusters([0, 1, 2, 3, 4, 0, 1])
    result = bootstrap(np.split(TRIAL[0][:7], [5]), statistic, scheme=scheme, **SEEDED, **options)
    assert result.status == "partial"


@pytest.mark.parametrize(
    "herds",
    [
        COWS.herd.astype("category"),
        pd.cut(COWS.herd, 8),
        pd.Series(pd.period_range("2020", periods=8, freq="M").repeat(3), COWS.index),
    ],
    ids=["categories", "intervals", "periods"],
)
def test_labels_of_any_pandas_type(herds):
    wanted = jackknife((COWS.y,), "mean", scheme=Clusters(COWS.herd)).standard_error
    assert jackknife((COWS.y,), "mean", scheme=Clusters(herds)).standard_error == wanted


def test_labels_for_each_sample_apart_are_refused():
    with pytest.raises(InputError, match="labels run over all of them"):
        jackknife(
            (COWS.y[:9], COWS.y[9:]),
            "mean_difference",
            scheme=Clusters((COWS.herd[:9], COWS.herd[9:])),
        )


def test_levels_of_an_index_are_matched_by_name():
    x = pd.Series(np.arange(16.0) ** 2, pd.MultiIndex.from_product([range(4)] * 2, names=[*"ab"]))
    assert_allclose(jackknife((x, x.swaplevel().sort_index()), "pearson", paired=True).estimate, 1)


def test_lists_of_series_are_paired_only_if_labelled_alike():
    halves, options = (COWS[:12], COWS[12:]), {"paired": True, "axis": 1}
    result = jackknife(([h.x for h in halves], [h.y for h in halves]), "pearson", **options)
    assert_allclose(result.estimate, [h.x.corr(h.y) for h in halves])
    with pytest.raises(InputError, match=r"DataFrame\(data\[1\]\)"):
        jackknife(([COWS.x, COWS.y], [SHUFFLED.y, SHUFFLED.x]), "pearson", **options)


@pytest.mark.parametrize(
    "index", [range(1990, 2014), pd.date_range("2020", periods=24, freq="MS").strftime("%b %Y")]
)
def test_blocks_know_years_and_dates_as_text(index):
    y, options = COWS.y.set_axis(index), {"scheme": Blocks(4), **SEEDED}
    wanted = bootstrap((y.to_numpy(),), "mean", **options).standard_error
    assert bootstrap((y,), "mean", **options).standard_error == wanted
    with pytest.raises(InputError, match="out of order"):
        bootstrap((y.sample(frac=1, random_state=1),), "mean", **options)
