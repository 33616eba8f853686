"""Tests of fixed effects and intervals for variances, against lmerTest, pbkrtest and emmeans.

Every job starts from the data, since lmerTest finds its Hessian while it fits.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.r_peer import r_session
from gpustat import mixed

GROWTH = "weight ~ Time * Diet + (Time | Chick)"
TRIAL = "y ~ variety + site + (1 | block) + (1 | variety:site)"
SLEEP = "Reaction ~ Days + (Days | Subject)"


@pytest.fixture(scope="module")
def r():
    with r_session("lmerTest", "pbkrtest", "emmeans") as session:
        yield session


def from_r(r, name, columns):
    return pd.DataFrame({column: r.get(f"{name}${column}") for column in columns})


@pytest.mark.parametrize("df", ["Satterthwaite", "Kenward-Roger"])
def test_tests_of_effects_and_terms(race, r, df):
    data = from_r(r, "ChickWeight", ["weight", "Time", "Diet", "Chick"]).astype({"Diet": str})

    def ours():
        fit = mixed.Model(GROWTH, data).reml()
        return fit.tests(df), fit.anova(3, df)

    peer = r.job(
        f"fit <- lmer({GROWTH}, ChickWeight); coef(summary(fit, ddf = '{df}'));"
        f"table <- anova(fit, ddf = '{df}')"
    )
    peer()
    assert_allclose(ours()[1]["den_df"], r.get("table$DenDF"), 1e-3)
    race(f"ChickWeight: fit, t and F tests by {df}", ours, "lmerTest", peer, 2, simd_bound=False)


def test_pairs_of_marginal_means(race, r):
    rng = np.random.default_rng(0)
    variety, site, replicate = np.indices((40, 6, 3)).reshape(3, -1)
    block = 3 * site + replicate
    y = rng.normal(size=18)[block] + rng.normal(size=(40, 6))[variety, site] + variety / 10
    labels = {"variety": [f"v{v:02}" for v in variety], "site": [f"s{s}" for s in site]}
    data = pd.DataFrame({"y": y + rng.normal(size=len(y)), "block": block, **labels})
    r.put("trial", data := data.sample(frac=0.85, random_state=0))

    def ours():
        return mixed.Model(TRIAL, data).reml().means("variety", "kenward-roger", pairwise=True)

    peer = r.job(f"table <- summary(pairs(emmeans(lmer({TRIAL}, trial), 'variety')), infer = TRUE)")
    peer()
    assert_allclose(ours()["pvalue"], r.get("table$p.value"), atol=1e-4)
    name = "40 varieties at 6 sites: fit, and 780 of Tukey's comparisons"
    race(name, ours, "emmeans", peer, 2, simd_bound=False, peer_runs=3)


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_intervals_for_variances(race, r, method):
    data = from_r(r, "sleepstudy", ["Reaction", "Days", "Subject"]).astype({"Subject": int})

    def ours():
        return mixed.Model(SLEEP, data).ml().intervals(method, n_resamples=1000, rng=1)

    options, share = ("", 1) if method == "profile" else (", method = 'boot', nsim = 100", 0.1)
    peer = r.job(f"confint(lme4::lmer({SLEEP}, sleepstudy, REML = FALSE), 'theta_'{options})")
    race(f"sleepstudy: fit, and intervals by {method}", ours, "lme4", peer, 2, False, 3, share)
