"""The reference cases, within their stored tolerances at 100,000 replicates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import resample
from gpustat.resample import Blocks, Clusters, Parametric, bootstrap, max_t, permutation_test
from tests.support import case, expected

B = 100_000


@pytest.fixture
def count(is_simulated):
    """The simulator gets fewer replicates, and the stored rule gives the tolerance for them."""
    return 5000 if is_simulated else B


def load(name, file="data.csv"):
    return expected(f"resample/{name}"), pd.read_csv(case(f"resample/{name}") / file)


def assert_close(computed, answers, count):
    for key, value in computed.items():
        answer = answers[key]
        tolerance = (
            answer["tol"]
            if count == B
            else 5 * np.hypot(answer["sd_at_100k"] * (B / count) ** 0.5, answer["se_ref"])
        )
        assert value == pytest.approx(answer["value"], abs=tolerance), key


def ends(result, prefix):
    level = round(100 * result.confidence_level)
    return {
        f"{prefix}{level}_{end}": value
        for end, value in result.confidence_interval._asdict().items()
    }


@pytest.mark.parametrize("name", ["cd4", "law", "darwin"])
@pytest.mark.parametrize("method", ["percentile", "basic", "BCa"])
def test_intervals(device, count, name, method):
    answers, data = load(name)
    statistic = "mean" if name == "darwin" else "pearson"
    for level in [95] if name == "darwin" else [90, 95]:
        options = {"confidence_level": level / 100, "n_resamples": count, "method": method}
        result = bootstrap(data.to_numpy().T, statistic, paired=True, rng=level, **options)
        computed = {
            "se": result.standard_error,
            "bias": result.bias,
            **ends(result, method.lower()),
        }
        assert_close(computed, answers["bootstrap"], count)
        if count == B and name != "darwin":  # Darwin's means lie on a lattice.
            spreads = [
                answers["bootstrap"][key]["sd_at_100k"] for key in ends(result, method.lower())
            ]
            assert_allclose(result.monte_carlo_error, spreads, rtol=0.5)  # They come from 20 runs.
    assert result.estimate == pytest.approx(answers["estimate"], rel=1e-9)
    assert result.device == device


@pytest.mark.parametrize("name", ["cd4", "law", "darwin"])
def test_jackknife(device, name):
    answers, data = load(name)
    result = resample.jackknife(
        data.to_numpy().T, "mean" if name == "darwin" else "pearson", paired=True
    )
    expected_values = [answers[key] for key in ("jackknife_se", "jackknife_bias", "acceleration")]
    assert_allclose(
        [result.standard_error, result.bias, result.acceleration], expected_values, 1e-9, 1e-12
    )


def test_cd4_studentized_and_parametric(device, count):
    answers, data = load("cd4")
    options = {"paired": True, "confidence_level": 0.9, "n_resamples": count, "rng": 1}
    result = bootstrap(data.to_numpy().T, "pearson", method="studentized", **options)
    assert_close(ends(result, "studentized"), answers["studentized"], count)
    result = bootstrap(
        data.to_numpy().T, "pearson", method="percentile", scheme=Parametric(), **options
    )
    computed = {"se": result.standard_error, **ends(result, "percentile")}
    assert_close(computed, answers["parametric_bivariate_normal"], count)


@pytest.mark.parametrize("statistic", ["mean", lambda x, axis: x.sum(axis)])
@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_darwins_sign_flips_exactly(device, statistic, alternative):
    answers, data = load("darwin")
    result = permutation_test(
        data.to_numpy().T,
        statistic,
        permutation_type="samples",
        alternative=alternative,
        n_resamples=np.inf,
    )
    answer = answers["exact"][alternative.replace("-", "_")]
    assert (result.pvalue * answer["of"], result.n_resamples) == (answer["count"], answer["of"])


@pytest.mark.parametrize(
    ("statistic", "key"),
    [("mean_difference", "mean_difference"), ("rank_sum", "wilcoxon_midranks")],
)
@pytest.mark.parametrize(
    ("alternative", "tail"), [("greater", "greater"), ("absolute", "two_sided_abs")]
)
def test_asat_against_the_full_enumeration(device, count, statistic, key, alternative, tail):
    answers, data = load("asat_ties")
    groups = [data["asat"][data["group"] == name] for name in ("Compound", "Control")]
    result = permutation_test(groups, statistic, alternative=alternative, n_resamples=count, rng=1)
    tolerance = answers["monte_carlo_tol_at_100k"][tail] * (B / count) ** 0.5
    assert result.pvalue == pytest.approx(answers["exact"][key][tail]["value"], abs=tolerance)


def autocorrelation(x, axis):
    x = x - x.mean(axis=-1, keepdims=True)
    return (x[..., 1:] * x[..., :-1]).sum(axis=-1) / (x * x).sum(axis=-1)


@pytest.mark.parametrize("kind", ["circular", "moving", "stationary"])
def test_nile_blocks(device, count, kind):
    answers, data = load("nile_block")
    options = {"scheme": Blocks(8, kind), "method": "percentile", "n_resamples": count, "rng": 1}
    mean, lagged = (bootstrap((data["volume"],), s, **options) for s in ("mean", autocorrelation))
    computed = {
        "mean_se": mean.standard_error,
        "mean_of_means": mean.estimate + mean.bias,
        "acf1_se": lagged.standard_error,
        "acf1_mean": lagged.estimate + lagged.bias,
    }
    assert_close(computed | ends(mean, "mean_percentile"), answers["arch"][kind], count)


def test_grunfeld_pairs_by_cluster(device, count):
    answers, data = load("grunfeld_cluster")
    result = bootstrap(
        (data["invest"], data[["value", "capital"]]),
        "least_squares",
        paired=True,
        scheme=Clusters(data["firm"]),
        n_resamples=count,
        rng=1,
    )
    computed = dict(zip(["se_const", "se_value", "se_capital"], result.standard_error, strict=True))
    assert_close(computed, answers["pairs_cluster_bootstrap"], count)
    assert "11 clusters" in repr(result)


@pytest.mark.parametrize("name", ["value", "capital"])
def test_grunfeld_wild_test_exactly(device, name):
    answers, data = load("grunfeld_cluster")
    result = resample.wild_test(
        (data["invest"], data[["value", "capital"]]), name, clusters=data["firm"]
    )
    answer = answers["wild_cluster"][name]
    assert result.statistic == pytest.approx(answer["t_cr1"], rel=1e-9)
    assert (result.pvalue * 2048, result.exact) == (answer["p_ties_counted"]["count"], True)


@pytest.mark.parametrize("term", ["WATERTEMP", "ACIDCONC"])
def test_stackloss_by_freedman_lane(device, count, term):
    answers, data = load("stackloss_freedman_lane")
    others = data.drop(columns=["STACKLOSS", term])
    result = max_t(data[["STACKLOSS"]], data[term], others, n_resamples=count, rng=1)
    answer = answers["tests"][term]
    assert result.statistic[0] == pytest.approx(answer["t"], rel=1e-9)
    tolerance = answer["p_two_sided"]["tol"] * (B / count) ** 0.5
    assert result.pvalue[0] == pytest.approx(answer["p_two_sided"]["value"], abs=tolerance)


def test_hyper_genome_wide_thresholds(device, is_simulated):
    (answers, data), count = load("hyper_scan"), 1000 if is_simulated else B
    result = max_t(data.drop(columns="bp"), data["bp"], n_resamples=count, rng=1)

    def lod(t):
        return len(data) / 2 * np.log10(1 + t**2 / (len(data) - 2))

    lods = lod(result.to_frame()["statistic"])
    assert (lods.idxmax(), lods.max()) == (
        answers["top_marker"],
        pytest.approx(answers["top_lod"], rel=1e-9),
    )
    computed = {f"alpha_{alpha}": lod(result.threshold(alpha)) for alpha in (0.1, 0.05, 0.01)}
    assert_close(computed, answers["thresholds"], count)


def golub():
    answers, data = load("golub_maxt")
    groups = load("golub_maxt", "groups.csv")[1].set_index("sample")["group"]
    return (
        answers,
        data.set_index("probe").T,
        groups,
        load("golub_maxt", "expected_features.csv")[1],
    )


def test_golub(real_device):
    answers, values, groups, features = golub()
    result = max_t(values, groups, n_resamples=B, rng=1)
    assert_allclose(result.statistic, features["t_welch"], 1e-9, 1e-10)
    for computed, column in (
        (result.pvalue, "p_raw"),
        (result.pvalue_singlestep, "p_single_step"),
        (result.pvalue_stepdown, "p_step_down"),
    ):
        p = features[column]
        assert (abs(computed - p) <= 5.5 * np.sqrt(p * (1 - p) * (1 / B + 1e-6)) + 5 / B).all()
    assert_close(
        {"alpha_05": result.threshold(), "alpha_01": result.threshold(0.01)},
        answers["threshold"],
        B,
    )
    fewest, most = answers["allowed_at_100k"]
    assert fewest <= (result.pvalue_stepdown <= 0.05).sum() <= most


def test_golub_subset_exactly(real_device):
    answers, values, groups, features = golub()
    samples = answers["exact_subset"]["samples"]
    result = max_t(values.loc[samples], groups[samples])
    assert (result.exact, result.n_resamples) == (True, 3003)
    assert_array_equal(np.round(3003 * result.pvalue), features["subset_raw_count"])
    assert_array_equal(np.round(3003 * result.pvalue_stepdown), features["subset_step_down_count"])
