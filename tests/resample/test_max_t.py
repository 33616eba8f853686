from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gpustat
from gpustat import DataWarning, InputError
from gpustat.resample import Clusters, Strata, max_t
from gpustat.resample._procedures import max_t as max_t_module
from tests.oracles.westfall_young import adjusted, regression_t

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
    monkeypatch.setattr(max_t_module, "BLOCK_VALUES", 3000)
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
        (VALUES, list("abcabcabca"), {}, "3 label"),
        (VALUES, [1] * 10, {}, "1 label"),
        (VALUES, [None, *GROUPS[1:]], {}, r"groups\[0\] is missing"),
        (VALUES, np.arange(10) < 1, {}, "at least 2"),
        (VALUES, GROUPS, {"covariates": GROUPS == "a"}, "explain all"),
        (VALUES, GROUPS, {"covariates": VALUES[:, :9]}, "too few"),
        (VALUES, GROUPS, {"covariates": np.ones(9)}, "a row for each"),
        (VALUES, GROUPS, {"scheme": Clusters(np.arange(10) // 3)}, "one size"),
        (VALUES, GROUPS, {"scheme": Strata(GROUPS)}, "no other arrangement"),
        (pd.DataFrame(VALUES), pd.Series(GROUPS, range(1, 11)), {}, "lacks 1 of the labels"),
    ],
)
def test_bad_input(values, groups, options, message):
    with pytest.raises(InputError, match=message):
        max_t(values, groups, **options)
