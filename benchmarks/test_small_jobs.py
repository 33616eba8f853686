"""Small jobs."""

import statistics
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from scipy import stats

from benchmarks.conftest import seconds
from gpustat import datasets, resample
from tests.support import ROOT

DATA = ROOT / "gpustat/datasets/data"
TITS = "tarsus ~ sex + (1 | A(animal))", DATA / "bluetit.csv"
COMMANDS = {
    "mixed": (*TITS, "--pedigree", DATA / "bluetit_pedigree.csv"),
    "kalman": (DATA / "nile.csv",),
    "bootstrap": (DATA / "cd4.csv",),
    "permute": (DATA / "cd4.csv",),
    "align": ("chains.fa", "chains.fa"),
    "search": ("chains.fa", "chains.fa"),
    "study": ("trial.py",),
    "info": (),
}


def test_a_bootstrap_of_twenty_values(race):
    data = (datasets.cd4()["baseline"].to_numpy(),)
    ours, peer = (
        partial(function, data, np.mean, rng=1)
        for function in (resample.bootstrap, stats.bootstrap)
    )
    np.testing.assert_allclose(ours().confidence_interval, peer().confidence_interval, atol=0.03)
    race("BCa of the mean of 20 values", ours, "SciPy", peer, 1, simd_bound=False, peer_runs=30)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_on_a_small_file(record, tmp_path, command):
    chains = datasets.haemoglobin()
    (tmp_path / "chains.fa").write_text(
        "".join(f">{i}\n{chain}\n" for i, chain in enumerate(chains))
    )
    (tmp_path / "trial.py").write_text("def trial(rng, size):\n  return {'x': rng.random(size)}")

    def python(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)

    ours = partial(python, "-m", "gpustat", command, *COMMANDS[command])
    ours()  # Compiles.
    pairs = [
        (seconds(ours), seconds(partial(python, "-c", "import numba, pandas"))) for _ in range(3)
    ]
    taken, imports = map(statistics.median, zip(*pairs, strict=True))
    figure = f"{taken:.3g} s: {taken / imports:.2g} imports of Numba and pandas"
    record(f"The command {command} on a small file", figure, "4", taken <= 4 * imports)
