"""Correlated residuals and genotype by environment, against nlme and glmmTMB."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.r_peer import r_session
from gpustat import mixed
from tests.oracles.trials import trial_series


@pytest.fixture(scope="module")
def r():
    with r_session("nlme", "glmmTMB") as session:
        yield session


def growth_curves(subjects=500, times=30):
    """A fifth of the visits are missed."""
    rng = np.random.default_rng(1)
    root = np.linalg.cholesky(0.7 ** abs(np.subtract.outer(*[np.arange(times)] * 2)))
    y = rng.normal(size=(subjects, times)) @ root.T + rng.normal(size=(subjects, 1))
    ids, t = np.indices(y.shape).reshape(2, -1)
    data = pd.DataFrame({"id": ids, "t": t, "y": y.ravel() + 0.1 * t})
    return data[rng.random(len(data)) < 0.8]


@pytest.mark.parametrize(("subjects", "times"), [(11, 35), (500, 30)])
def test_ar1_in_time(race, r, subjects, times):
    r.put("data", data := growth_curves(subjects, times))

    def ours():
        return mixed.Model("y ~ t + (1 | id)", data, residual=mixed.AR1("t", by="id")).reml()

    peer = r.job("fit <- lme(y ~ t, data, ~ 1 | id, correlation = corAR1(form = ~ t | id))")
    peer()
    assert ours().loglik == pytest.approx(r.get("logLik(fit)")[0], abs=1e-4)
    assert ours().fixed["se"].to_numpy() == pytest.approx(r.get("sqrt(diag(vcov(fit)))"), 1e-3)
    race(f"AR1 residuals, {len(data):,} records", ours, "nlme", peer, 2, False, peer_runs=3)


def test_a_factor_analytic_trial_series(race, r):
    r.put("data", data := trial_series(1, sites=8, rows=20, columns=15, correlations=(0, 0)))

    def ours():
        return mixed.Model("y ~ site + fa(0 + site | line, 1)", data).reml()

    terms = "rr(0 + site | line, d = 1) + diag(0 + site | line)"
    peer = r.job(f"fit <- glmmTMB(y ~ site + {terms}, data, REML = TRUE)")
    peer()
    assert ours().loglik == pytest.approx(r.get("-fit$fit$objective")[0], abs=1e-3)
    race("A factor-analytic model, 8 sites of 300 plots", ours, "glmmTMB", peer, 2, False, 1)


def test_a_series_of_fields(race, r):
    """Neither peer has AR1 x AR1, so both programs correlate the plots of a column only."""
    data = trial_series(1, sites=20, rows=40, columns=25, lost=0.03, correlations=(0.6, 0))
    r.put("data", data)
    r.run("data$strip <- factor(paste(data$site, data$column)); data$row <- factor(data$row)")
    residual = mixed.AR1("row", by=["site", "column"])

    def ours():
        return mixed.Model("y ~ site + x + (1 | line)", data, residual=residual).reml()

    formula = "y ~ site + x + (1 | line) + ar1(0 + row | strip)"
    peer = r.job(f"fit <- glmmTMB({formula}, data, dispformula = ~ 0, REML = TRUE)")
    peer()
    assert ours().loglik == pytest.approx(r.get("-fit$fit$objective")[0], abs=1e-2)
    race("AR1 in 20 fields of 1,000 plots", ours, "glmmTMB", peer, 2, False, peer_runs=1)
