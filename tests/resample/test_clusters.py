import json
import pickle
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import gpustat
from gpustat import DataWarning, InputError
from gpustat.resample import Clusters, cluster_test, max_t
from tests.oracles import clusters as oracle
from tests.oracles.westfall_young import regression_f
from tests.support import case

MNE = json.loads((case("resample/mne_clusters") / "expected.json").read_text())
IMAGES = np.random.default_rng(0).normal(size=(7, 3, 5)).cumsum(axis=2).round(1)
IMAGES[:3, :2, :2] += 3
FLAT, GRID = IMAGES.reshape(7, -1), oracle.grid((3, 5))
SIGNS = {"two-sided": (1, -1), "greater": (1,), "less": (-1,)}
RULES = {"mass": {"threshold": 1.0}, "tfce": {"step": 0.5}}


def assert_matches(result, null, adjacency, **rule):
    """`null` holds the statistics of every arrangement, the observed one first."""
    scores = np.array(
        [oracle.scores(t, adjacency, SIGNS[result.alternative], **rule) for t in null]
    )
    assert result.exact
    assert_allclose(result.statistic.ravel(), null[0], 1e-9, 1e-12)
    assert_allclose(result.score.ravel(), scores[0] * np.sign(null[0]), 1e-9)
    maxima = scores.max(axis=1)
    # A statistic near a perfect fit keeps fewer digits.
    assert_allclose(np.sort(result.null_distribution), np.sort(maxima), 1e-9 + 1e-15 * maxima.max())
    assert_allclose(result.pvalue.ravel(), (maxima[:, None] >= scores[0] - 1e-8).mean(axis=0))


@pytest.mark.parametrize("method", ["mass", "tfce"])
@pytest.mark.parametrize("name", MNE)
def test_against_mne(name, method):
    values, links, expected = MNE[name]["values"], MNE[name]["adjacency"], MNE[name][method]
    options = {"adjacency": links, "threshold": 2 if method == "mass" else None}
    result, f = (cluster_test(values, x, **options) for x in (None, list("aaabbbccc")))
    field = "statistic" if method == "mass" else "score"
    assert_allclose(getattr(result, field), expected["observed"], 1e-8, 1e-8)
    assert_allclose(getattr(f, field), expected["f"], 1e-8, 1e-8)
    assert_allclose(result.pvalue, expected["pvalue"], atol=1e-8)
    assert_allclose(result.null_distribution.mean(), expected["null_mean"])


@pytest.mark.parametrize("method", RULES)
@pytest.mark.parametrize("alternative", SIGNS)
def test_two_groups_against_enumeration(device, method, alternative):
    masks = [np.isin(range(7), subset) for subset in combinations(range(7), 3)]
    null = [stats.ttest_ind(FLAT[m], FLAT[~m], equal_var=False).statistic for m in masks]
    result = cluster_test(IMAGES, masks[0], alternative=alternative, **RULES[method])
    assert_matches(result, null, GRID, **RULES[method])


@pytest.mark.parametrize("method", RULES)
def test_f_with_a_covariate_on_a_graph(device, method):
    values, age, groups = FLAT[:5], np.array([3, 1, 4, 1, 5.0]), np.array([0, 0, 1, 1, 2])
    nuisance, links = np.column_stack([np.ones(5), age]), np.triu(FLAT.T @ FLAT > 9)
    residuals = values - nuisance @ np.linalg.pinv(nuisance) @ values
    null = regression_f(residuals[list(permutations(range(5)))], np.eye(3)[groups, 1:], nuisance)
    rule = {"step": 0.5 + null.max() / 30} if method == "tfce" else RULES[method]
    result = cluster_test(
        values, groups.astype(str), sparse.coo_array(links), covariates=age, **rule
    )
    assert_matches(result, null, links, **rule)


def test_corners_and_other_powers(device):
    values = IMAGES[:4, :, :4].reshape(4, 2, 3, 2)
    signs = np.array(list(product([1, -1], repeat=4)))
    null = stats.ttest_1samp(signs[:, :, None] * values.reshape(4, -1), 0, axis=1).statistic
    result = cluster_test(values, None, "corners", step=0.4, extent_power=1, height_power=0.5)
    assert_matches(result, null, oracle.grid((2, 3, 2), True), step=0.4, extent=1, height=0.5)


@pytest.mark.filterwarnings("ignore:Precision loss")  # SciPy's, for a group of equal ratings.
@pytest.mark.parametrize("shift", [0, 36, -1e6])
def test_statistics_on_a_level_and_tied_masses_survive_rounding(device, shift):
    ratings = np.random.default_rng(0).integers(4, size=(6, 9))
    masks = [np.isin(range(6), subset) for subset in combinations(range(6), 3)]
    null = np.array([stats.ttest_ind(ratings[m], ratings[~m]).statistic for m in masks])
    assert np.isclose(null[0], 1).any()
    for rule in {"threshold": 1}, {"step": 0.5}:
        result = cluster_test(ratings / 10 + shift, masks[0], **rule)
        scores = np.array([oracle.scores(t, oracle.grid((9,)), (1, -1), **rule) for t in null])
        expected = (scores.max(axis=1)[:, None] >= scores[0] - 1e-8).mean(axis=0)
        assert_allclose(result.pvalue, expected)


@pytest.mark.parametrize("threshold", [None, 2])
def test_a_feature_that_separates_the_groups(device, threshold):
    groups = np.arange(7) < 3
    result = cluster_test(np.column_stack([FLAT[:, 3:], groups]), groups, threshold=threshold)
    assert result.pvalue[-1] == 1 / 35


def test_without_neighbours_cluster_mass_is_max_t():
    options = {"groups": np.arange(7.0), "n_resamples": 99, "rng": 1}
    alone = cluster_test(FLAT, adjacency=sparse.eye_array(15), threshold=0, **options)
    assert_allclose(alone.pvalue, max_t(FLAT, **options).pvalue_singlestep)


@pytest.mark.parametrize("threshold", [None, 1.5])
def test_threads_and_devices_change_nothing(device, threshold):
    values = np.random.default_rng(1).normal(size=(12, 23, 13)).cumsum(axis=1).astype(np.float32)
    options = {"threshold": threshold, "step": 0.4, "rng": 1}
    usual = cluster_test(values, device="cpu", n_resamples=300, **options)
    with gpustat.config(threads=3):
        result = cluster_test(values, n_resamples=300 if device == "cpu" else 9, **options)
    assert_allclose(result.null_distribution, usual.null_distribution[: result.n_resamples], 1e-9)
    assert_allclose(result.score, usual.score, 1e-9)


@pytest.mark.parametrize(
    ("groups", "options"),
    [
        (None, {"threshold": 2}),
        (np.arange(18) < 7, {}),
        (np.resize(list("abc"), 18), {"threshold": 3, "covariates": np.arange(18)}),
        (np.arange(18) < 8, {"scheme": Clusters(np.repeat(range(9), [1, 3, 2, 2, 4, 1, 1, 2, 2]))}),
    ],
)
def test_the_family_wise_level(groups, options):
    """300 null data sets give a level of 0.2 with a standard error of 0.023."""
    rng, rejections = np.random.default_rng(1), 0
    for seed in range(300):
        values = (
            rng.normal(size=(18, 25)).cumsum(axis=1)
            + options.get("covariates", np.zeros(18))[:, None]
        )
        if "scheme" in options:
            values += 3 * rng.normal(size=(9, 1))[options["scheme"].labels]
        result = cluster_test(values, groups, n_resamples=49, rng=seed, **options)
        rejections += result.pvalue.min() <= 0.2
    assert 0.13 < rejections / 300 < 0.27


def test_the_table_of_clusters():
    values = (
        np.random.default_rng(2).normal(size=(14, 6, 8)) / 10 + (-1) ** np.arange(14)[:, None, None]
    )
    values[:, 1:3, 2:6] += 3
    values[:, 2, 3] += 1
    values[:, 3:5, 5] -= 3
    for threshold in None, 4:
        result = pickle.loads(pickle.dumps(cluster_test(values, threshold=threshold, rng=1)))
        table = result.clusters
        assert table["size"].tolist() == [8, 2]
        assert table.loc[1, ["peak", "first", "last"]].tolist() == [(2, 3), (1, 2), (2, 5)]
        assert table.loc[2, "mass"] == pytest.approx(result.statistic[3:5, 5].sum())
        assert_array_equal(np.argwhere(result.cluster == 2), [[3, 5], [4, 5]])
        assert result.to_frame().loc[(2, 3), "pvalue"] == table.loc[1, "pvalue"]
        assert "2 cluster(s) significant" in repr(result)
    nothing = cluster_test(values, threshold=99)
    assert nothing.clusters.empty
    assert (nothing.pvalue == 1).all()
    assert "0 cluster(s)" in repr(nothing)


def test_a_masked_feature_joins_nothing(device):
    values = np.insert(FLAT[:5, :6] + 9, 3, np.nan, axis=1)
    with pytest.warns(DataWarning, match="1 of 7 features"):
        result = cluster_test(values, threshold=1, nan_policy="omit")
    assert result.clusters["size"].tolist() == [3, 3]
    assert np.isnan([result.pvalue[3], result.score[3]]).all()


def test_an_adjacency_is_matched_by_its_labels():
    frame = pd.DataFrame(FLAT).add_prefix("s")
    links = pd.DataFrame(GRID, frame.columns, frame.columns).sample(frac=1, random_state=1)
    result = cluster_test(frame, None, links.iloc[:, ::-1], 1)
    assert_allclose(result.score, cluster_test(IMAGES, threshold=1).score.ravel())
    assert result.clusters["peak"].isin(frame.columns).all()


@pytest.mark.parametrize("shape", [(15,), (3, 5), (3, 1, 5)])
def test_plots(shape):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    result = cluster_test(IMAGES.reshape(7, *shape), np.arange(7) < 3, threshold=1)
    ax = result.plot(alpha=0.5)
    assert f" {(result.pvalue <= 0.5).sum()} features" in ax.get_title()
    assert ax.patches if len(shape) == 1 else ax.collections[0].get_segments()
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (IMAGES, {"adjacency": np.eye(4)}, "each of the 15 features"),
        (IMAGES, {"adjacency": "edges"}, "must be one of"),
        (IMAGES, {"adjacency": sparse.eye_array(15) * np.nan}, "must be finite"),
        (IMAGES, {"threshold": -2}, "threshold must be"),
        (IMAGES, {"threshold": {"start": 0}}, "threshold must be"),
        (IMAGES, {"step": 0}, "step must be"),
        (np.where(IMAGES[2, 1, 4] == IMAGES, np.nan, IMAGES), {}, r"values\[\d, \d, \d\] is nan"),
    ],
)
def test_bad_input(values, options, message):
    with pytest.raises(InputError, match=message):
        cluster_test(values, **options)


def test_a_list_of_groups_is_not_taken_for_two_samples():
    with pytest.raises(InputError, match="concatenate"):
        cluster_test(list(np.random.default_rng(1).normal(size=(2, 7, 5))))
