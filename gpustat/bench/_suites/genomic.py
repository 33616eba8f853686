"""The workloads of genomic prediction and scans, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpustat import datasets, mixed
from gpustat._backend.arrays import to_host
from gpustat._backend.device import use
from gpustat.bench._trial import Case, Demand, Trial, Workload
from gpustat.mixed._kernels.genotypes import cuda

FAMILY = "Mixed models"
VARIANCES = {"G(id)": 0.3, "residual": 0.7}


def _genotypes(animals: int, markers: int) -> mixed.Genotypes:
    pedigree = datasets.dairy(max(animals, 1000)).pedigree
    return datasets.genotypes(pedigree, pedigree.ids[-animals:], markers)


def _demand(genotypes: mixed.Genotypes, pairs: int) -> Demand:
    """A pair of products reads each call twice. Their arithmetic is in integers."""
    return {"memory": 2 * pairs * genotypes.nbytes}


def _products(shape: tuple[int, int]) -> Trial:
    genotypes = _genotypes(*shape)
    values = np.random.default_rng(1).normal(size=len(genotypes))

    def is_right(product: Any) -> bool:
        """Some markers' sums are dense NumPy's, and v' Z Z' v is the square of all the sums."""
        sums, some = genotypes.rmatvec(values), np.arange(shape[1]) % (shape[1] // 50) == 0
        calls = genotypes.select(markers=some).to_frame().to_numpy(float)
        is_dense = np.allclose(sums[some], values @ (calls - calls.mean(axis=0)), 1e-9)
        return is_dense and np.isclose(values @ product, sums @ sums, 1e-9)

    return Trial(
        f"Z(Z'v), {shape[0]:,} animals x {shape[1]:,} markers",
        lambda: genotypes.matvec(genotypes.rmatvec(values)),
        is_right,
        2 * shape[0] * shape[1],
        "calls",
        (genotypes, values),
        lambda _: _demand(genotypes, 1),
    )


def _gblup(shape: tuple[int, int]) -> Trial:
    genotypes = _genotypes(*shape)
    data = pd.DataFrame({"id": genotypes.ids, "y": 1.0})
    model = mixed.Model("y ~ (1 | G(id))", data, relations={"G": genotypes})
    y = model.simulate(VARIANCES, rng=1).y["y"].to_numpy()

    def is_right(fit: mixed.Fit) -> bool:
        """At the solution, the breeding values are G times the scaled residuals."""
        values, frequencies = fit.random["G(id)"].to_numpy()[:, 0], genotypes.markers["frequency"]
        ratio = VARIANCES["G(id)"] / VARIANCES["residual"] / (2 * frequencies @ (1 - frequencies))
        return np.allclose(values, ratio * genotypes.matvec(genotypes.rmatvec(y - values)), 0, 1e-3)

    return Trial(
        f"GBLUP, {shape[0]:,} animals x {shape[1]:,} markers",
        partial(model.with_response(y).blup, VARIANCES),
        is_right,
        shape[0] * shape[1],
        "calls",
        genotypes,
        lambda fit: _demand(genotypes, fit.iterations),
    )


def _scan(shape: tuple[int, int]) -> Trial:
    genotypes = _genotypes(*shape)
    data = pd.DataFrame({"id": genotypes.ids, "y": 1.0})
    model = mixed.Model("y ~ (1 | G(id))", data, relations={"G": genotypes})
    y = model.simulate(VARIANCES, rng=1).y["y"].to_numpy()
    fit = model.with_response(y).blup(VARIANCES)

    def run() -> Any:
        """A fit keeps its factorisation, which each run must make on its own device."""
        return replace(fit, _solution=replace(fit._solution)).scan(method="exact", rng=1)

    def is_right(scan: mixed.Scan) -> bool:
        """The scores are Z' times the scaled residuals, and no marker has an effect of its own."""
        residuals = y - fit.random["G(id)"].to_numpy()[:, 0]
        wanted = genotypes.rmatvec(residuals) / VARIANCES["residual"]
        scores = np.nan_to_num(scan.statistic / scan.markers["se"])
        return np.allclose(scores, wanted, 0, 1e-4 * wanted.std()) and 0.7 < scan.inflation < 1.4

    return Trial(
        f"Exact scan with a threshold, {shape[0]:,} animals x {shape[1]:,} markers",
        run,
        is_right,
        shape[1],
        "markers",
        genotypes,
        lambda _: {"float64": float(shape[1]) * shape[0] ** 2},  # A quadratic form for each marker.
    )


WORKLOADS: dict[str, Workload] = {
    "genotype-products": Workload(
        _products, (4000, 10_000), (10_000, 50_000), (400_000, 50_000), 8
    ),
    "gblup": Workload(_gblup, (2000, 4000), (10_000, 50_000), (400_000, 50_000), 8),
    "marker-scan": Workload(_scan, (500, 4000), (2000, 50_000), (10_000, 200_000), 8),
}


def _case(vectors: int, has_gaps: bool, is_plain: bool = False) -> list[Any]:
    rng = np.random.default_rng(vectors)
    calls = rng.choice([0, 1, 2, np.nan][: 3 + has_gaps], (300, 270))
    with use(None) as device:
        products = mixed.Genotypes(calls, range(300))._on(device).products(vectors)
        if is_plain and isinstance(products, cuda.Products):
            products.uses_tensor_cores = False
        values, sums = device.put(rng.normal(size=(300, vectors))), device.xp.empty((270, vectors))
        products.transposed_times(values, sums)
        products.times(sums, values)
        return [to_host(sums), to_host(values)]


def _reml_case() -> list[Any]:
    """It uses the GPU's Cholesky factorisation and inverse."""
    data, genotypes = datasets.wheat()
    data, genotypes = data[:60], genotypes.select(data["id"][:60], np.arange(1279) < 100)
    fit = mixed.Model("env1 ~ (1 | G(id))", data, relations={"G": genotypes}).reml(fixed=VARIANCES)
    return [fit.loglik, fit.random["G(id)"], fit.pev("G(id)")]


def _scan_case(family: str) -> list[Any]:
    data, genotypes = datasets.wheat()
    calls = genotypes.to_frame().iloc[:60, :100]
    markers = pd.DataFrame({"chromosome": np.arange(100) // 50 + 1}, calls.columns)
    relations = {"G": mixed.Genotypes(calls, markers=markers)}
    data = data[relations["G"].has(data["id"])]
    if family == "binomial":
        data = data.assign(env1=1.0 * (data["env1"] > data["env1"].quantile(0.7)))
    model = mixed.Model("env1 ~ (1 | G(id))", data, relations=relations, family=family)
    scan = model.blup({name: VARIANCES[name] for name in model.components}).scan(
        loco=True, n_resamples=19, rng=1
    )
    assert isinstance(scan, mixed.Scan)
    # The threshold is found in single precision, so only its first digits must agree.
    return [scan.markers[["effect", "se"]].dropna(), np.round([scan.threshold()], 2)]


def cases() -> Iterator[Case]:
    yield "Genotype products", partial(_case, 1, False)
    yield "Genotype products with missing calls", partial(_case, 1, True)
    yield "Genotype products of five vectors", partial(_case, 5, False)
    yield "Genotype products of five vectors with missing calls", partial(_case, 5, True)
    yield "Genotype products without tensor cores", partial(_case, 2, True, is_plain=True)
    yield "The exact likelihood and PEV of GBLUP", _reml_case
    yield "A scan that leaves each chromosome out", partial(_scan_case, "gaussian")
    yield "A scan of a binary trait", partial(_scan_case, "binomial")
