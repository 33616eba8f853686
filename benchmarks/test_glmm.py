"""GLMMs: small fits against lme4, and animal models against our own linear BLUP."""

import pandas as pd
import pytest

from benchmarks.r_peer import r_session
from gpustat import datasets, mixed
from gpustat.bench._suites import glmm
from tests.support import case, expected, python

# The reference case, and the least speed-up.
SMALL = {
    "VerbAgg": ("glmm_bernoulli_crossed_verbagg", 5),
    "grouseticks": ("glmm_poisson_nested_grouseticks", 5),
    "cbpp": ("glmm_binomial_cbpp", 1),
}
PEAK = """
from gpustat.bench._suites import glmm
trial = glmm.WORKLOADS["glmm-{}"]()
assert trial.run().converged
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.fixture(scope="module")
def r():
    with r_session("lme4") as session:
        yield session


@pytest.mark.parametrize("name", SMALL)
def test_a_fit_with_its_standard_errors(race, r, name):
    folder, target = f"mixed/{SMALL[name][0]}", SMALL[name][1]
    data, answer = pd.read_csv(case(folder) / "data.csv"), expected(folder)

    def ours():
        fit = mixed.Model(answer["formula"], data, family=answer["family"]).ml()
        return fit.loglik, fit.fixed

    r.put("data", data)
    peer = r.job(f"fit <- glmer({answer['formula']}, data, {answer['family']})")
    peer()
    assert ours()[0] == pytest.approx(r.get("logLik(fit)")[0], abs=1e-3)
    runs = 20 if name == "cbpp" else 3
    race(f"GLMM of {name}, model and fit", ours, "glmer", peer, target, False, runs)


@pytest.mark.parametrize("name", ["cbpp", "grouseticks"])
def test_many_responses(race, r, name):
    """lme4 refits 10 responses, and we fit 100 times as many."""
    folder = f"mixed/{SMALL[name][0]}"
    data, answer = pd.read_csv(case(folder) / "data.csv"), expected(folder)
    model = mixed.Model(answer["formula"], data, family=answer["family"])
    y = model.simulate(model.ml(), count=1000, rng=1)
    r.put("data", data)
    r.run(f"fit <- glmer({answer['formula']}, data, {answer['family']}); y <- simulate(fit, 10)")
    peer, job = r.job("lapply(y, refit, object = fit)"), f"GLMM of {name}, 1,000 responses"
    race(job, lambda: model.ml_many(y), "lme4's refit", peer, 50, False, 3, peer_share=0.01)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_an_animal_model_at_given_variances(race, record, family):
    trial = glmm.WORKLOADS[f"glmm-{family}"]()
    assert trial.is_right(trial.run())
    herd = datasets.dairy()
    linear = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree})
    linear.blup(herd.variances)
    race(
        trial.description,
        trial.run,
        "linear BLUP",
        lambda: linear.blup(herd.variances),
        0.1,
        False,
        3,
    )
    peak = int(python(PEAK.format(family))) / 1e6
    record("  peak memory, with the simulation", f"{peak:.2f} GB", "3 GB", peak < 3)
