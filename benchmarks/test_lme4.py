"""Small linear mixed models, against lme4."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.r_peer import r_session
from gpustat import mixed
from gpustat.bench._suites.many import WORKLOADS

SLEEP = "Reaction ~ Days + (Days | Subject)"
REFITS = 100  # Of the responses, in each timed run of lme4.


@pytest.fixture(scope="module")
def r():
    with r_session("lme4") as session:
        yield session


def test_a_single_small_fit(race, r):
    columns = {name: r.get(f"sleepstudy${name}") for name in ("Reaction", "Days", "Subject")}
    data = pd.DataFrame(columns).astype({"Subject": int})

    def ours():
        return mixed.Model(SLEEP, data).reml()

    peer = r.job(f"fit <- lmer({SLEEP}, sleepstudy)")
    peer()
    assert ours().loglik == pytest.approx(r.get("logLik(fit)")[0], abs=1e-6)
    race("sleepstudy, model and fit", ours, "lmer", peer, 1, simd_bound=False, peer_runs=50)


def test_many_responses(race, r):
    trial = WORKLOADS["reml-many"]()
    data, y = trial.inputs
    r.put("data", data)
    r.put("responses", y.T)
    r.run("data$y <- responses[[1]]; fit <- lmer(y ~ day + (day | subject), data)")
    # The REML criterion that `refit` maximises is not quite lmer's, so lmer judges the optima.
    r.run("afresh <- function(y) { data$y <- y; logLik(lmer(formula(fit), data)) }")
    gains = trial.run().loglik[:REFITS] - r.get(f"sapply(responses[1:{REFITS}], afresh)")
    assert gains.min() > -1e-6
    assert np.median(gains) < 1e-6
    peer = r.job(f"for (y in responses[1:{REFITS}]) refit(fit, y)")
    share = REFITS / len(y)
    race(trial.description, trial.run, "lme4's refit", peer, 100, False, 3, share, scales=True)
