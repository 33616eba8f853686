"""Which device "auto" takes, and what a model keeps on one."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpustat
from gpustat import datasets
from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat.mixed import Genotypes, Model, Pedigree, SingleStep
from gpustat.mixed._inference.gibbs import Schedule
from gpustat.mixed._solvers.effort import solve_effort
from gpustat.mixed._solvers.plan import factorisation_effort
from tests.mixed.cases import briefly, flock

VARIANCES = {"G(id)": 0.5, "residual": 1}


def genomic_model(animals=30, markers=50, **options):
    rng = np.random.default_rng(0)
    genotypes = Genotypes(
        rng.integers(3, size=(animals, markers), dtype=np.int8), range(1, animals + 1)
    )
    y = genotypes.matvec(rng.normal(size=markers), device="cpu") / markers**0.5
    data = {"id": range(1, animals + 1), "y": y + rng.normal(0, 0.5, animals)}
    return Model("y ~ (1 | G(id))", data, relations={"G": genotypes}, **options), genotypes


def automatic_device(effort, threads):
    with gpustat.config(device="auto", threads=threads), use(None, effort=effort) as chosen:
        return chosen.name


def test_auto_does_not_start_a_gpu_for_a_small_model(monkeypatch):
    monkeypatch.setattr("gpustat._backend.gpu.probe", lambda _: pytest.fail("a GPU was started"))
    (model, genotypes), (data, parents) = genomic_model(), flock()
    relations = {"G": SingleStep(Pedigree(*parents), genotypes)}
    single_step = Model("y ~ (1 | G(id))", data, relations=relations)
    threshold = Model("sex ~ (1 | G(id))", data, relations=relations, family="threshold")
    with gpustat.config(device="auto"):
        fit = model.blup(VARIANCES)
        results = [
            fit,
            model.reml(),
            model.ml(),
            model.reml(method="stochastic", rng=1),
            model.cross_validate(VARIANCES, rng=1),
            briefly(model, 4, 0),
            threshold.blup(VARIANCES),
            *(fit.scan(method=method, rng=1) for method in ("exact", "sampled")),
        ]
        single_step.blup(VARIANCES).reliability("G(id)")
        fit.reliability("G(id)", method="sampled")
        fit.predict_genotypes(genotypes)
        genotypes.matvec(genotypes.rmatvec(genotypes.relationships()))
    assert {result.device for result in results} == {"cpu"}


@pytest.mark.parametrize("threads", [1, 16])
def test_auto_takes_a_gpu_for_large_models(cuda, threads):
    herd = datasets.dairy(20_000)
    dairy = Model(herd.formula, herd.data, relations={"A": herd.pedigree})._equations
    genomic = genomic_model(2000, 10_000)[0]._equations
    for effort in (
        solve_effort(dairy),
        Schedule(2000, 500, 1, 4).effort(dairy),
        solve_effort(genomic),
        factorisation_effort(genomic),
    ):
        assert automatic_device(effort, threads) == "cuda:0"
    assert automatic_device(factorisation_effort(dairy), threads) == "cpu"


@pytest.mark.parametrize("is_fit_on_gpu", [True, False])
def test_auto_may_query_a_fit_on_another_device_than_made_it(cuda, monkeypatch, is_fit_on_gpu):
    def answers(fit):
        scan = fit.scan(n_resamples=0).markers["se"]
        return np.concatenate([fit.pev("G(id)").squeeze(), fit.fixed["se"], [fit.loglik], scan])

    with gpustat.config(device="cpu"):
        expected = answers(genomic_model()[0].reml())
    with gpustat.config(device="auto"):
        monkeypatch.setattr(Effort, "on_gpu", lambda *_: -1 if is_fit_on_gpu else np.inf)
        fit = genomic_model()[0].reml()
        monkeypatch.setattr(Effort, "on_gpu", lambda *_: np.inf if is_fit_on_gpu else -1)
        assert fit.device == ("cuda:0" if is_fit_on_gpu else "cpu")
        assert_allclose(answers(fit), expected, 1e-7)


def test_writing_to_inputs_or_results_changes_no_later_fit(device):
    weights = np.linspace(0.5, 2, 30)
    expected = genomic_model(weights=weights.copy())[0].blup(VARIANCES, device="cpu")
    model, genotypes = genomic_model(weights=pd.Series(weights, copy=False))
    for frame in model.blup(VARIANCES).random["G(id)"], genotypes.relationships():
        frame.iloc[:] = 0
    weights[:] = 100
    for same in model, pickle.loads(pickle.dumps(model)):
        fit = same.blup(VARIANCES)
        assert_allclose(fit.random["G(id)"], expected.random["G(id)"], atol=1e-7)
        assert_allclose(fit.pev("G(id)"), expected.pev("G(id)"))
