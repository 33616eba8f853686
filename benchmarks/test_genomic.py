"""Genomic prediction and marker scans."""

import gzip
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.processes import in_a_fresh_process
from gpustat import io, mixed
from gpustat.bench import WORKLOADS

GEMMA_EXAMPLES = Path("/usr/share/doc/gemma/example")


def test_products(race, record):
    trial = WORKLOADS["genotype-products"]()
    genotypes, values = trial.inputs
    dense = np.array(genotypes.to_frame(), np.float32, order="C")
    dense -= 2 * genotypes.markers["frequency"].to_numpy(np.float32)
    narrow, wanted = values.astype(np.float32), trial.run()

    def peer():
        return dense @ (narrow @ dense)

    np.testing.assert_allclose(peer(), wanted, atol=1e-3 * wanted.std())
    race(trial.description, trial.run, "NumPy in float32", peer, 2.5, headline="Genotype products")
    share = genotypes.nbytes / dense.nbytes
    record("  memory", f"{share:.3g} of the dense matrix's", "0.1", share <= 0.1)


def test_gblup(record):
    def solve(animals):
        return in_a_fresh_process(
            "from gpustat.bench import WORKLOADS",
            "WORKLOADS['gblup']('quick').run()  # Compiles.",
            f"trial = WORKLOADS['gblup'].prepare(({animals}, 50_000))",
            "fit, taken = timed(trial.run)",
            "assert fit.converged and trial.is_right(fit)",
            "result = taken, fit.iterations",
        )

    ((small, few), _), ((taken, iterations), peak) = solve(10_000), solve(100_000)
    growth = taken / iterations / (small / few)
    figure = f"{taken:.3g} s, {iterations} iterations, {peak:.2f} GB with the simulation"
    record("GBLUP, 100,000 animals x 50,000 markers", figure, "4 GB", peak < 4)
    record("  an iteration", f"{growth:.3g}x that of 10,000 animals", "10x, to 20%", growth < 12)


def test_single_step(record):
    (taken, iterations, error), peak = in_a_fresh_process(
        "import numpy as np",
        "herd, rng = datasets.dairy(), np.random.default_rng(1)",
        "# All sires are genotyped, and a sample of the last ten years' other animals.",
        "sires = np.unique(herd.parents['sire'])[1:]",
        "young = np.setdiff1d(herd.parents['id'][-175_000:], sires)",
        "ids = np.append(sires, rng.choice(young, 50_000 - len(sires), replace=False))",
        "H = mixed.SingleStep(herd.pedigree, datasets.genotypes(herd.pedigree, ids, 50_000))",
        "model = mixed.Model(herd.formula, herd.data, relations={'A': H})",
        "model = model.with_response(model.simulate(herd.variances, rng=1))",
        "fit, taken = timed(lambda: model.blup(herd.variances))",
        "closer = model.blup(herd.variances, tol=1e-9, start=fit)",
        "assert fit.converged and closer.converged",
        "error = (fit.random['A(id)'] - closer.random['A(id)']).abs().max().item() / 0.3**0.5",
        "result = taken, fit.iterations, error",
    )
    name = "Single-step, 700,000 animals, 50,000 x 50,000 genotypes"
    record(name, f"{taken:.3g} s, {iterations} iterations", "165 s", taken <= 165)
    record("  farthest from a solve to 1e-9", f"{error:.1e} genetic SD", "1e-3", error < 1e-3)
    record("  peak memory, with the simulation", f"{peak:.2f} GB", "6 GB", peak < 6)


def unpacked(name, folder):
    if not (shutil.which("gemma") and (GEMMA_EXAMPLES / f"{name}.bed.gz").exists()):
        pytest.skip("GEMMA and its examples are not installed (Debian's gemma and gemma-doc)")
    for file in (f"{name}.{ending}" for ending in ("bed", "bim", "fam")):
        (folder / file).write_bytes(gzip.decompress((GEMMA_EXAMPLES / f"{file}.gz").read_bytes()))
    return folder / name


def scan_of(stem, **options):
    """From the files to the table of tests, with GEMMA's default filters, and with a threshold."""
    genotypes = io.read_genotypes(stem, maf=0.01, call_rate=0.95)
    data = pd.read_csv(f"{stem}.fam", sep=r"\s+", names=["id", "y"], usecols=[1, 5], na_values=-9)
    fit = mixed.Model("y ~ (1 | G(id))", data, relations={"G": genotypes}).reml()
    return fit.scan(rng=1, **options).to_frame()


@pytest.mark.parametrize(("name", "label"), [("mouse_hs1940", "mouse"), ("HLC", "HLC")])
def test_scans_against_gemma(race, tmp_path, name, label):
    stem = unpacked(name, tmp_path)

    def gemma():
        for step in ("-gk", "1"), ("-k", f"output/{name}.cXX.txt", "-lmm", "1"):
            subprocess.run(
                ["gemma", "-bfile", name, *step, "-o", name],
                cwd=tmp_path,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                check=True,
                capture_output=True,
            )

    title = f"Scan of GEMMA's {label} example, from its files"
    headline = "Marker scan" * (label == "HLC")
    race(title, lambda: scan_of(stem), "GEMMA", gemma, 5, False, peer_runs=1, headline=headline)
    # GEMMA estimates the variances again for each marker, which matters only for large effects.
    theirs = pd.read_csv(tmp_path / f"output/{name}.assoc.txt", sep="\t", index_col="rs")
    both = scan_of(stem, n_resamples=0).join(theirs["p_wald"], how="inner")
    assert np.log(both["pvalue"]).corr(np.log(both["p_wald"])) > 0.995


def test_leaving_chromosomes_out_of_the_mouse_scan(record, tmp_path):
    stem = unpacked("mouse_hs1940", tmp_path)
    plain, loco = (scan_of(stem, loco=loco)["pvalue"].min() for loco in (False, True))
    figure = f"{loco:.1e}, from {plain:.1e}"
    record("Top p in the mouse data, without its chromosome", figure, "1e-28", loco < 2e-28)
