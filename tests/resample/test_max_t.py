from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gpustat
from gpustat import DataWarning, InputError
from gpustat.resample import Clusters, Strata, max_t
from gpustat.resample._inference.features import counting, matrix
from tests.oracles.westfall_young import adjusted, regression_f, regression_t

VALUES = np.random.default_rng(0).normal(size=(10, 23)).round(1)
VALUES[:4, :3] += 2
GROUPS = np.array(list("bbbbaaaaaa"))
SIDES = {"two-sided": np.abs, "greater": np.positive, "less": np.negative}


def welch(values, is_later):
    return stats.ttest_ind(values[is_later], values[~is_later], equal_var=False).statistic


def assert_matches(result, observed, null):
    side = SIDES[result.alternative]
    assert result.exact
    assert_allclose(result.statistic, observed, 1e-9, 1e-12)
    pvalues = result.pvalue, result.pvalue_singlestep, result.pvalue_stepdown
    assert_allclose(pvalues, adjusted(side(observed), side(np.array(null))), 1e-12)
    assert_allclose(result.pvalue_fdr, stats.false_discovery_control(result.pvalue))


@pytest.mark.parametrize("alternative", SIDES)
@pytest.mark.parametrize("later", [4, 5])
def test_two_groups(device, later, alternative):
    null = [welch(VALUES, np.isin(range(10), subset)) for subset in combinations(range(10), later)]
    result = max_t(VALUES, np.where(np.arange(10) < later, "b", "a"), alternative=alternative)
    assert_matches(result, null[0], null)
    side = SIDES[alternative]
    assert_allclose(np.sort(side(result.null_distribution)), np.sort(side(null).max(axis=1)), 1e-9)


@pytest.mark.parametrize("clusters", [np.arange(8), np.array([0, 0, 1, 2, 2, 2, 3, 4])])
@pytest.mark.parametrize("adjust", [False, True])
def test_one_sample(device, clusters, adjust):
    values, covariates = VALUES[:8], np.arange(8.0)[:, None][:, : int(adjust)] - 2
    design = np.column_stack([np.ones(8), covariates])
    residuals = values - covariates @ np.linalg.pinv(covariates) @ values
    signs = np.array(list(product([1, -1], repeat=clusters.max() + 1)))[:, clusters]
    null = [regression_t(residuals * sign[:, None], design) for sign in signs]
    result = max_t(values, covariates=covariates if adjust else None, scheme=Clusters(clusters))
    assert_matches(result, regression_t(values, design), null)


@pytest.mark.parametrize("adjust", [False, True])
def test_a_numeric_predictor(device, adjust):
    values, dose = VALUES[:6], np.array([0, 1, 1, 2, 5, 5.0])
    nuisance = np.column_stack([np.ones(6), [3, 1, 4, 4, 1, 1]])[:, : 1 + adjust]
    design = np.column_stack([dose, nuisance])
    residuals = values - nuisance @ np.linalg.pinv(nuisance) @ values
    null = [regression_t(residuals[list(order)], design) for order in permutations(range(6))]
    assert_matches(
        max_t(values, dose, nuisance if adjust else None), regression_t(values, design), null
    )


def test_within_strata_and_by_cluster(device):
    labels, is_later = np.arange(10) % 2, GROUPS == "b"
    subsets = [np.isin(range(10), subset) for subset in combinations(range(10), 4)]
    within = [welch(VALUES, s) for s in subsets if labels[s].sum() == 2]
    assert_matches(max_t(VALUES, GROUPS, scheme=Strata(labels)), welch(VALUES, is_later), within)
    whole = [welch(VALUES, s) for s in subsets if (s[::2] == s[1::2]).all()]
    assert_matches(
        max_t(VALUES, GROUPS, scheme=Clusters(np.arange(10) // 2)), welch(VALUES, is_later), whole
    )


@pytest.mark.parametrize("covariates", [0, 1, 3])
def test_three_groups(device, covariates):
    values, groups = VALUES[1:8], pd.Categorical([5, 5, 2, 2, 2, 9, 9])
    given = np.random.default_rng(1).normal(size=(7, covariates))
    nuisance, tested = np.column_stack([np.ones(7), given]), np.eye(3)[groups.codes, 1:]
    residuals = values - nuisance @ np.linalg.pinv(nuisance) @ values
    null = regression_f(residuals[list(permutations(range(7)))], tested, nuisance)
    result = max_t(values, groups, given if covariates else None)
    assert_matches(result, null[0], null)
    if not covariates:
        assert_allclose(result.statistic, stats.f_oneway(*np.split(values, [2, 5])).statistic)


@pytest.mark.parametrize("labels", ["abbaab", "abcabc"])
def test_groups_change_between_clusters_of_any_size(device, labels):
    clusters = np.array([0, 0, 0, 1, 2, 2, 3, 4, 4, 5])

    def statistic(labels):
        samples = [VALUES[np.array(labels)[clusters] == x] for x in sorted(set(labels))[::-1]]
        return (stats.ttest_ind if len(samples) == 2 else stats.f_oneway)(*samples).statistic

    result = max_t(VALUES, np.array(list(labels))[clusters], scheme=Clusters(clusters))
    assert_matches(result, statistic(list(labels)), list(map(statistic, set(permutations(labels)))))


def test_clusters_that_vary_within_are_exchanged_with_those_of_their_size(device):
    dose, members = np.arange(10.0) ** 2, [[0, 1], [2, 3], [4, 5, 6], [7, 8, 9]]
    orders = (0, 1, 2, 3), (1, 0, 2, 3), (0, 1, 3, 2), (1, 0, 3, 2)
    design = np.column_stack([dose, np.ones(10)])
    null = [regression_t(VALUES[[i for k in o for i in members[k]]], design) for o in orders]
    result = max_t(VALUES, dose, scheme=Clusters(np.repeat(range(4), [2, 2, 3, 3])))
    assert_matches(result, null[0], null)
    assert "of one size" in result.unit


@pytest.mark.parametrize("alternative", ["two-sided", "less"])
def test_the_pooled_false_discovery_rate(device, alternative):
    null = [welch(VALUES, np.isin(range(10), subset)) for subset in combinations(range(10), 4)]
    null = SIDES[alternative](null)
    expected = stats.false_discovery_control([(null >= t - 1e-9).mean() for t in null[0]])
    options = {"alternative": alternative, "fdr": "pooled"}
    assert_allclose(max_t(VALUES, GROUPS, **options).pvalue_fdr, expected)
    sampled = max_t(VALUES, GROUPS, n_resamples=209, rng=1, **options).pvalue_fdr
    assert_allclose(sampled, expected, atol=0.1)
    assert sampled.min() >= 1 / 210


def test_text_covariates_become_indicators():
    site = pd.Series(list("xyzxyzxyzx"))
    result = max_t(VALUES, GROUPS, site.to_frame("site"), n_resamples=9)
    design = np.column_stack([GROUPS == "b", pd.get_dummies(site, dtype=float)])
    assert_allclose(result.statistic, regression_t(VALUES, design), 1e-9, 1e-12)


@pytest.mark.parametrize("shift", [36, 1e6, -1e9])
def test_ties_survive_rounding(device, shift):
    values = np.array([0.3, 0.5, 0.6, 0.8, 0.9, 0.7, 0.1, 0.2, 0.4, 0.5, 0.6, 0.7]) + shift
    assert max_t(values, np.arange(12) < 6, alternative="greater").pvalue * 924 == pytest.approx(73)
    assert_array_equal(*(max_t(VALUES + c, GROUPS).pvalue_stepdown for c in (0, shift)))


@pytest.mark.parametrize("filler", [0, 0.1, 1e9 + 0.1, np.nan])
@pytest.mark.parametrize("groups", [GROUPS, None, np.arange(10)])
def test_a_useless_feature_is_reported_and_leaves_the_others_alone(device, filler, groups):
    options = {"n_resamples": 99, "rng": 1, "nan_policy": "omit"}
    with pytest.warns(DataWarning, match="1 of 24 features"):
        result = max_t(np.insert(VALUES, 5, filler, axis=1), groups, **options)
    table = result.to_frame()
    assert table.pop("status")[5] == ("missing" if np.isnan(filler) else "constant")
    assert table.loc[5].isna().all()
    assert_allclose(
        table.drop(5), max_t(VALUES, groups, **options).to_frame().iloc[:, :-1], atol=1e-12
    )


def test_a_feature_that_separates_the_groups_or_copies_a_covariate():
    age = np.arange(10.0) ** 2
    assert max_t(np.column_stack([GROUPS == "b", age]), GROUPS).pvalue[0] == 1 / 210
    with pytest.warns(DataWarning, match="covariates explain"):
        assert np.isnan(max_t(np.column_stack([VALUES, 3 * age]), GROUPS, age).pvalue[-1])


def test_blocks_threads_and_types_change_nothing(device, monkeypatch):
    genotypes = np.random.default_rng(1).integers(3, size=(40, 600), dtype=np.int8)
    groups, options = np.arange(40) < 15, {"n_resamples": 301, "rng": 1}
    with gpustat.config(device="cpu"):
        usual = max_t(genotypes.astype(float), groups, **options).to_frame().iloc[:, :-1]
    monkeypatch.setattr(matrix, "BLOCK_VALUES", 3000)
    monkeypatch.setattr(counting, "DESIGN_VALUES", 6000)
    with gpustat.config(threads=3):
        assert_allclose(
            max_t(genotypes, groups, **options).to_frame().iloc[:, :-1], usual, atol=1e-12
        )


@pytest.mark.parametrize("alternative", SIDES)
@pytest.mark.parametrize("n_resamples", [9, 99, np.inf])
def test_the_threshold_marks_the_single_step_rejections(alternative, n_resamples):
    result = max_t(VALUES, GROUPS, alternative=alternative, n_resamples=n_resamples, rng=1)
    side = SIDES[alternative]
    for alpha in (0.05, 0.2, 0.9):
        beyond = side(result.statistic) > side(result.threshold(alpha)) + 1e-9
        assert_array_equal(beyond, result.pvalue_singlestep <= alpha)


def test_results_return_to_the_gpu(cuda):
    result = max_t(cuda.asarray(VALUES, np.float32), GROUPS)
    assert_allclose(
        result.pvalue.get(), max_t(VALUES.astype(np.float32), GROUPS, device="cpu").pvalue
    )
    assert "23 features" in repr(result)


@pytest.mark.parametrize(
    ("values", "groups", "options", "message"),
    [
        (VALUES.T, GROUPS, {}, "samples x features"),
        (VALUES[:, :0], GROUPS, {}, "samples x features"),
        (np.where(VALUES.max() == VALUES, np.nan, VALUES), GROUPS, {}, r"values\[\d, \d\] is nan"),
        (np.ones((10, 3)), GROUPS, {}, "nothing to test"),
        (VALUES, list("abcabcabca"), {"alternative": "less"}, "F has no direction"),
        (VALUES, list("abcdefghij"), {}, "too few for 10 groups"),
        (VALUES, list("aabbccccca"), {"covariates": np.arange(10) // 2 == 1}, "a difference"),
        (np.where(VALUES > 2, np.inf, np.nan), GROUPS, {"nan_policy": "omit"}, "is inf"),
        (VALUES, [1] * 10, {}, "1 label"),
        (VALUES, [None, *GROUPS[1:]], {}, r"groups\[0\] is missing"),
        (VALUES, np.arange(10) < 1, {}, "at least 2"),
        (VALUES, GROUPS, {"covariates": GROUPS == "a"}, "explain all"),
        (VALUES, GROUPS, {"covariates": VALUES[:, :9]}, "too few"),
        (VALUES, GROUPS, {"covariates": np.ones(9)}, "a row for each"),
        (VALUES, GROUPS, {"scheme": Clusters(np.repeat(range(3), [2, 3, 5]))}, "of one size"),
        (VALUES, GROUPS, {"scheme": Strata(GROUPS)}, "no other arrangement"),
        (pd.DataFrame(VALUES), pd.Series(GROUPS, range(1, 11)), {}, "lacks 1 of the labels"),
    ],
)
def test_bad_input(values, groups, options, message):
    with pytest.raises(InputError, match=message):
        max_t(values, groups, **options)
