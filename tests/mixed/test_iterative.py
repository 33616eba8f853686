"""The prepared solver: what it asks of a GPU, what it renews in place, and its CPU kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpustat
from benchmarks import ledger
from gpustat import datasets
from gpustat._backend.device import use
from gpustat.bench._suites import WORKLOADS
from gpustat.mixed import Genotypes, Model, Pedigree, SingleStep
from gpustat.mixed._equations.system import System
from gpustat.mixed._equations.variances import complete_variances
from gpustat.mixed._kernels.sparse import cuda as cuda_kernels
from gpustat.mixed._kernels.sparse.cpu import arrangement, normal, rows
from gpustat.mixed._solvers.iterative import Iterative, prepared
from tests.oracles import mixed as dense

ANIMALS, RECORDS = 40, 120
LIMITS = {
    "blup": (1000, 50, 12),
    "blup-3-traits": (1000, 80, 20),
    "gblup": ((200, 300), 60, 12),
    "reml-stochastic": (1000, 600, 100),
}


def counts_of(call):
    with ledger.simulated_h100():
        call()
        return ledger.record(call)[0].totals()


def two_traits(weights=None, markers=0):
    """A repeatability model with a missing trait, and its variances."""
    rng = np.random.default_rng(1)
    relation = Pedigree(*dense.random_pedigree(rng, ANIMALS))
    if markers:
        calls = rng.integers(3, size=(12, markers), dtype=np.int8)
        relation = SingleStep(relation, Genotypes(calls, range(ANIMALS - 11, ANIMALS + 1)))
    y, z, x = rng.normal(size=(3, RECORDS))
    ids = rng.integers(1, ANIMALS + 1, RECORDS)
    data = {"id": ids, "x": x, "y": y, "z": np.where(x > 1, np.nan, z)}
    formula = "y + z ~ x + (1 | A(id)) + (1 | id)"
    model = Model(formula, data, relations={"A": relation}, weights=weights)
    return model, {name: np.eye(2) + 0.2 * k for k, name in enumerate(model.components)}


def system_of(model, variances):
    system = System(model._equations, complete_variances(model._equations, variances)[0])
    return system, system.variances.standardise(model._response.residuals)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("name", LIMITS)
def test_a_workload_keeps_to_its_limits(name):
    size, launches, waits = LIMITS[name]
    counts = counts_of(WORKLOADS[name].prepare(size).run)
    assert counts["launches"] <= launches
    assert counts["waits"] <= waits


@pytest.mark.usefixtures("simulator")
def test_new_variances_send_only_numbers_and_the_response():
    model, variances = two_traits()
    factors = iter([1, 3])
    counts = counts_of(lambda: model.blup(variances | {"id": next(factors) * np.eye(2)}))
    assert counts["bytes_up"] <= 8 * 2 * RECORDS + 1000


def test_new_weights_on_a_gpu_take_few_launches_and_no_wait(simulator):
    system, _ = system_of(*two_traits())
    with ledger.simulated_h100(), use("cuda") as device:
        weights = device.put(np.ones(RECORDS))
        solver = Iterative(system, device, weights)
        counts = ledger.record(lambda: solver.reweight(weights))[0].totals()
    assert counts["launches"] <= 3
    assert counts["waits"] == counts["copies"] == 0


def test_a_solver_follows_new_weights_and_variances(device):
    weights = np.random.default_rng(0).uniform(0.1, 5, RECORDS)
    (plain, variances), (weighted, _) = two_traits(), two_traits(weights)
    other = variances | {"id": np.ones((2, 2)), "A(id)": 3 * np.eye(2)}
    expected, y = system_of(weighted, other)
    with use(device) as chosen:
        solver = Iterative(system_of(plain, variances)[0], chosen, np.ones(RECORDS))
        solver.solve(y, 1e-2, 100)
        solver.reweight(weights)
        solver.update(system_of(plain, other)[0])
        projected, (outcome,) = solver.project(y, 1e-11, 1000)
    factored = weighted.blup(other, device="cpu")._solution.factored
    assert outcome.converged
    assert factored.variances.scales.tolist() == expected.variances.scales.tolist()
    assert_allclose(projected, factored.projected(y), atol=1e-8)


def test_solvers_that_live_at_once_do_not_share_arrays(device):
    model, variances = two_traits()
    system, y = system_of(model, variances)
    with use(device) as chosen:
        before, _ = Iterative(system, chosen).solve(y, 1e-3, 100)
        solver = Iterative(system, chosen)
        model.blup(variances | {"A(id)": 0}, tol=0.1)
        assert (solver.solve(y, 1e-3, 100)[0] == before).all()


@pytest.mark.parametrize("markers", [0, 20])
def test_a_gpu_takes_the_same_iterations_and_probes_as_the_cpu(cuda, monkeypatch, markers):
    # So that these few rows reach each team of threads, and are cut into pieces.
    for name, value in {"MAX_SHORT": 3, "MAX_MIDDLING": 8, "MAX_LONG": 50}.items():
        monkeypatch.setattr(cuda_kernels, name, value)
    answers = []
    for name in ("cpu", "cuda"):
        with gpustat.config(device=name):
            model, variances = two_traits(markers=markers)
            fit = model.blup(variances, tol=1e-3)
            pev = fit.pev("A(id)", method="sampled", n_resamples=8, rng=1)
            answers.append((fit.iterations, fit.random["A(id)"], pev))
    for on_cpu, on_gpu in zip(*answers, strict=True):
        assert_allclose(on_gpu, on_cpu, atol=1e-7)


@pytest.mark.parametrize("name", ["blup", "blup-3-traits"])
def test_kernels_for_large_models_solve_alike_on_any_threads(monkeypatch, name):
    for module in (normal, rows):
        monkeypatch.setattr(module, "LARGE", 1)
    monkeypatch.setattr(rows, "SMALL_STAGE", 100)
    monkeypatch.setattr(arrangement, "MIN_ENTRIES_PER_PART", 2000)
    trial, fits = WORKLOADS[name].prepare(8000), []
    for threads in (1, 3):
        with gpustat.config(device="cpu", threads=threads):
            fits.append(trial.run())
    assert trial.is_right(fits[0])
    assert fits[0].random["A(id)"].equals(fits[1].random["A(id)"])


def test_linking_animals_to_their_contemporaries_saves_iterations(device, monkeypatch):
    herd = datasets.dairy(1000)
    data = herd.data.assign(x=np.random.default_rng(0).normal(size=len(herd.data)))

    def fit():
        model = Model(
            "y ~ x + C(hys) + (1 | A(id)) + (1 | id)", data, relations={"A": herd.pedigree}
        )
        return model.blup(herd.variances, device=device)

    linked = fit()
    monkeypatch.setattr(prepared, "MIN_GROUPS", np.inf)
    separate = fit()
    assert linked.iterations < 0.75 * separate.iterations
    assert_allclose(linked.random["A(id)"], separate.random["A(id)"], atol=1e-6)


def test_single_step_takes_under_twice_the_iterations_of_the_pedigree(monkeypatch):
    monkeypatch.setattr(prepared, "MIN_GROUPS", np.inf)  # Single-step has no such link.
    herd = datasets.dairy(4000)
    ids = np.union1d(np.unique(herd.parents["sire"])[1:], herd.parents["id"][-300:])
    single_step = SingleStep(herd.pedigree, datasets.genotypes(herd.pedigree, ids, 500))
    plain, genomic = (
        Model(herd.formula, herd.data, relations={"A": relation}).blup(herd.variances, device="cpu")
        for relation in (herd.pedigree, single_step)
    )
    assert genomic.iterations < 2 * plain.iterations


def test_single_step_with_many_contemporary_groups_needs_few_iterations():
    """A preconditioner that links the groups to the pedigree's unknowns takes 130."""
    herd = datasets.dairy(10_000)
    young = datasets.genotypes(herd.pedigree, herd.pedigree.ids[-1500::2], markers=500)
    model = Model(herd.formula, herd.data, relations={"A": SingleStep(herd.pedigree, young)})
    assert model.blup(herd.variances).iterations < 120
