"""Mixed models."""

import numpy as np
import pytest
from cvxopt import cholmod, spmatrix
from scipy import sparse

import gpustat
from benchmarks import equations
from benchmarks.conftest import CORES, seconds
from benchmarks.processes import in_a_fresh_process
from gpustat import datasets, mixed
from gpustat.bench import WORKLOADS


@pytest.fixture(scope="module")
def dairy():
    return WORKLOADS["blup"]()


@pytest.fixture(scope="module")
def scipy_solve(dairy):
    return equations.jacobi_cg(*equations.single_trait(dairy.inputs))


def test_blup(race, dairy, scipy_solve):
    values = dairy.run().random["A(id)"].to_numpy()[:, 0]
    np.testing.assert_allclose(values, scipy_solve()[: len(values)], atol=1e-4)
    options = {"simd_bound": False, "peer_runs": 3, "headline": "BLUP, 1.4 million equations"}
    race(dairy.description, dairy.run, "SciPy", scipy_solve, 5, scales=True, **options)


def test_blup_of_three_traits(race):
    trial = WORKLOADS["blup-3-traits"]()
    herd, values = trial.inputs, trial.run().random["A(id)"].to_numpy().ravel()
    y = herd.data[["y1", "y2", "y3"]].to_numpy()
    peer = equations.jacobi_cg(*equations.several_traits(herd, y, herd.variances))
    np.testing.assert_allclose(values, peer()[: len(values)], atol=1e-4)
    race(trial.description, trial.run, "SciPy", peer, 4, simd_bound=False, peer_runs=3)


def test_pedigree(race, dairy, scipy_solve):
    columns = dairy.inputs.parents.to_numpy().T

    def ours():
        pedigree = mixed.Pedigree(*columns)
        return pedigree.inbreeding, pedigree.inverse()

    race(
        "Pedigree, inbreeding and inverse, 700,000",
        ours,
        "SciPy's solve",
        scipy_solve,
        2,
        simd_bound=False,
        peer_runs=3,
    )


def test_exact_reml(race):
    trial = WORKLOADS["reml-exact"]()
    assert trial.is_right(trial.run())
    lower = sparse.tril(equations.single_trait(trial.inputs)[0], format="coo")
    matrix = spmatrix(lower.data, lower.row.tolist(), lower.col.tolist())

    def factorise():
        cholmod.numeric(matrix, cholmod.symbolic(matrix))

    race(
        trial.description,
        trial.run,
        "CHOLMOD's factorisation",
        factorise,
        1 / 40,
        simd_bound=False,
        peer_runs=3,
    )


def test_stochastic_reml(record, scipy_solve):
    before = seconds(scipy_solve)
    (errors, taken), peak = in_a_fresh_process(
        "build(datasets.dairy(220_000)).reml(method='stochastic')  # Compiles.",
        "herd = datasets.dairy()",
        "fit, taken = timed(lambda: build(herd).reml(rng=1))",
        "table = fit.variance_table()",
        "result = list((table['estimate'] - list(herd.variances.values())) / table['se']), taken",
    )
    solves, worst = 2 * taken / (before + seconds(scipy_solve)), max(map(abs, errors))
    record(
        "Dairy REML from the defaults, 1.4 million",
        f"{taken:.3g} s: {solves:.3g} SciPy solves",
        "8",
        solves <= 8,
    )
    record(
        "  farthest from the simulated variances", f"{worst:.2f} standard errors", "3", worst <= 3
    )
    record("  peak memory", f"{peak:.2f} GB", "6 GB", peak < 6)


def test_stochastic_reml_on_two_threads(record, request, dairy):
    if request.config.stash[CORES] < 2:
        pytest.skip("there is only one core")
    herd, times = dairy.inputs, []
    model = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree})
    model.reml(method="stochastic", rng=1)  # Compiles, and prepares the equations.
    for threads in (1, 2):
        with gpustat.config(threads=threads):
            times.append(seconds(lambda: model.reml(method="stochastic", rng=1)))
    gain = times[0] / times[1]
    record("Dairy REML, 1.4 million: two threads", f"{gain:.2f}x one", "1.5x", gain >= 1.5)


def test_seven_million_animals(record):
    def per_iteration(animals):
        return in_a_fresh_process(
            f"model = build(herd := datasets.dairy({animals}))",
            "model.blup(herd.variances, tol=0.5)  # Lays out the rows.",
            "fit, taken = timed(lambda: model.blup(herd.variances))",
            "assert fit.converged",
            "result = taken / fit.iterations",
        )

    (small, _), (large, peak) = per_iteration(700_000), per_iteration(7_000_000)
    record(
        "Dairy BLUP, 7 million animals: an iteration",
        f"{large:.3g} s: {large / small:.3g}x that of 700,000",
        "25x",
        large < 25 * small,
    )
    record("  peak memory, with the simulation", f"{peak:.2f} GB", "12 GB", peak < 12)


def test_memory_from_files_to_solutions(record, dairy, tmp_path):
    herd, data, parents = dairy.inputs, str(tmp_path / "data.csv"), str(tmp_path / "pedigree.csv")
    herd.data.to_csv(data, index=False)
    herd.parents.to_csv(parents, index=False)
    converged, peak = in_a_fresh_process(
        f"relations = {{'A': io.read_pedigree({parents!r})}}",
        f"model = mixed.Model({herd.formula!r}, pd.read_csv({data!r}), relations=relations)",
        f"result = model.blup({herd.variances}).converged",
    )
    assert converged
    record("Dairy BLUP from files: peak memory", f"{peak:.2f} GB", "1.5 GB", peak < 1.5)


def test_error_of_sampled_reliabilities(record):
    herd = datasets.dairy(20_000)
    fit = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree}).blup(herd.variances)
    exact = fit.reliability("A(id)", method="exact")
    for samples in (128, 1024):
        errors = (
            fit.reliability("A(id)", method="sampled", n_resamples=samples) - exact
        ).to_numpy()
        figure = f"mean {errors.mean():+.4f}, SD {errors.std():.4f}, worst {abs(errors).max():.3f}"
        record(f"Error of reliabilities from {samples} samples", figure, "none", True)
