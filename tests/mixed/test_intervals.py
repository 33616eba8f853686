"""Intervals for variances, against lme4, a dense profile and exact theory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from gpustat import InputError
from gpustat.mixed import AR1, Model, Pedigree
from tests.mixed.cases import flock, reference_model
from tests.oracles import mixed, reml
from tests.support import case

pytestmark = pytest.mark.usefixtures("one_thread")
DATA = pd.read_csv(case("mixed/lmertest_designs") / "data.csv")
DROP = stats.chi2.ppf(0.95, 1) / 2


@pytest.mark.parametrize(
    ("name", "formula", "limits"),
    [  # From confint of lme4 1.1-31: standard deviations, and then correlations.
        (
            "sleepstudy_slope",
            "Reaction ~ Days + (Days | Subject)",
            [[14.38143, 37.71601], [3.801165, 8.753367], [22.89827, 28.858], [-0.4815, 0.684986]],
        ),
        ("dyestuff2_boundary", "Yield ~ (1 | Batch)", [[0, 2.084043], [2.892831, 4.815833]]),
    ],
)
def test_profiles_are_lme4s(name, formula, limits):
    table = reference_model(f"lme4_{name}", formula).ml().intervals()[["low", "high"]]
    table[table.index.isin(["variance"], "quantity")] **= 0.5
    assert_allclose(table, limits, 2e-4)


def dense_drop(fit, y, X, covariance, start):
    """How far the best restricted likelihood over `covariance(free)` lies below the fit's."""
    best = optimize.minimize(lambda free: -reml.loglik(y, X, covariance(free)), start)
    return fit.loglik + best.fun


def test_the_profile_of_a_heritability_is_the_dense_one():
    data, parents = flock()
    relations = {"A": Pedigree(*parents)}
    fit = Model("y ~ x + (1 | A(id)) + (1 | pen)", data, relations=relations).reml(
        fixed={"pen": 0.1}
    )
    Z, X = np.eye(40)[data["id"] - 1], np.column_stack([np.ones(100), data["x"]])
    genetic, pens = (
        Z @ mixed.relationships(*parents[1:]) @ Z.T,
        np.equal.outer(*[data["pen"].array] * 2),
    )
    limits, table = fit.heritability_interval("A(id)"), fit.intervals()
    for limit in limits:

        def covariance(free, odds=limit / (1 - limit)):
            residual = np.exp(free[0])
            return odds * (residual + 0.1) * genetic + 0.1 * pens + residual * np.eye(100)

        assert dense_drop(fit, data["y"], X, covariance, [0]) == pytest.approx(DROP, abs=1e-3)
    assert_allclose(table.loc["heritability"], [[fit.heritability("A(id)"), *limits]])
    assert table.loc["variance", "pen", "Intercept"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize("trait", ["y", "flat"])
def test_the_profile_of_a_correlation_is_the_dense_one_also_from_a_boundary(trait):
    fit = Model(f"{trait} ~ x + (x | g)", DATA).reml()
    _, low, high = fit.intervals().loc["correlation"].iloc[0]
    X, same = np.column_stack([np.ones(140), DATA["x"]]), np.equal.outer(*[DATA["g"].array] * 2)

    def covariance(free):
        scaled = X * np.exp(free[:2])
        return same * (scaled @ [[1, low], [low, 1]] @ scaled.T) + np.exp(free[2]) * np.eye(140)

    assert dense_drop(fit, DATA[trait], X, covariance, [0, 0, 0]) == pytest.approx(DROP, abs=2e-3)
    assert high == 1


@pytest.mark.parametrize(("groups", "spread"), [(2, 0), (2, 3), (6, 0), (30, 1e4)])
def test_long_tails_boundaries_and_extreme_ratios(groups, spread):
    rng, group = np.random.default_rng(groups), np.repeat(np.arange(groups), 5)
    noise = rng.normal(size=(groups, 5))
    y = (noise - 0.9 * noise.mean(axis=1, keepdims=True)).ravel()
    model = Model("y ~ (1 | g)", {"y": y + spread * rng.normal(size=groups)[group], "g": group})
    fit = model.reml()
    for (_, term, _), (_, *limits) in fit.intervals(level=0.99).iterrows():
        for limit in limits:
            drop, wanted = fit.loglik - model.reml(fixed={term: limit}).loglik, 3.317448
            assert drop == pytest.approx(wanted, abs=1e-3) if limit else drop < wanted


def test_the_bootstrap_has_the_sampling_distribution_of_a_balanced_design():
    fit = reference_model("lme4_penicillin_crossed", "diameter ~ (1 | plate) + (1 | sample)").reml()
    table = fit.intervals("bootstrap", n_resamples=4000, rng=1, level=0.9)
    estimate, *limits = table.loc["variance", "residual", "diameter"]
    assert_allclose(limits, estimate * stats.chi2.ppf([0.05, 0.95], 115) / 115, 0.015)
    first = fit.intervals("bootstrap", n_resamples=50)
    assert first.equals(fit.intervals("bootstrap", n_resamples=50, rng=first.attrs["seed"]))


def test_several_traits_and_a_sire_model():
    data, parents = flock()
    model = Model("y + z ~ x + (1 | A(id))", data, relations={"A": Pedigree(*parents)})
    fit = model.reml(fixed={"residual": [[np.nan, 0], [0, np.nan]]})
    for options in {}, {"method": "bootstrap", "n_resamples": 8, "rng": 0}:
        own = fit.heritability_interval("A(id)", **options)
        assert (own["low"] < fit.heritability("A(id)")).all()
        assert (own["high"] > own["low"]).all()
        assert_allclose(fit.heritability_interval("A(id)", parent=True, **options), 4 * own, 1e-3)


def test_refusals():
    model = Model("y ~ (1 | g)", DATA)
    with pytest.raises(InputError, match="variances were estimated"):
        model.blup({"g": 1, "residual": 1}).intervals()
    with pytest.raises(InputError, match="method must be"):
        model.reml().intervals("wald")


def test_a_limit_is_found_where_the_profile_is_convex():
    """As the subjects' variance falls, the autocorrelation takes over from it."""
    y = np.array(
        [
            [2.28, 1.51, 4.19, 4.57, 0.34, 0.42, -0.17, 0.63, -2.28, -0.31, 2.13, 0.49],
            [11.52, 10.18, 12.43, 10.86, 2.42, 5.36, 2.48, 1.59, -1.84, -2.08, -0.98, -2.96],
            [2.18, 2.23, 0.71, 1.54, 3.86, 7.04, 3.99, 4.24, 0.68, 1.4, 1.74, 2.52],
            [5.79, 6.22, 4.98, 5.57, 8.26, 6.55, 4.72, 4.17, 1.64, 2.6, 2.65, 1.87],
        ]
    )
    data = {"y": y.ravel(), "g": np.arange(48) // 4, "t": np.arange(48) % 4}
    data["a"] = list("cbbcccbccbcccbcabccbbabbccacbbcbaacbbbcbacaacbaa")
    model = Model("y ~ a + (1 | g)", data, residual=AR1("t", by="g"))
    fit = model.reml()
    for limit in fit.intervals().loc["variance", "g"].iloc[0][["low", "high"]]:
        assert fit.loglik - model.reml(fixed={"g": limit}).loglik == pytest.approx(DROP, abs=0.01)
