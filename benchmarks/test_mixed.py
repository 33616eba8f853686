import numpy as np
import pytest

from benchmarks import equations
from gpustat.bench import WORKLOADS
from tests.support import python

# Linux carries a parent's ru_maxrss into its child, but not VmHWM.
PEAK = "print(next(row.split()[1] for row in open('/proc/self/status') if 'VmHWM' in row))"


@pytest.fixture(scope="module")
def dairy():
    return WORKLOADS["blup"](False)


def test_blup(race, dairy):
    peer = equations.jacobi_cg(*equations.single_trait(dairy.inputs))
    values = dairy.run().random["A(id)"].to_numpy()[:, 0]
    np.testing.assert_allclose(values, peer()[: len(values)], atol=1e-4)
    race(dairy.description, dairy.run, "SciPy", peer, 2.5, simd_bound=False)


def test_memory_from_files_to_solutions(record, dairy, tmp_path):
    herd = dairy.inputs
    herd.data.to_csv(tmp_path / "data.csv", index=False)
    herd.parents.to_csv(tmp_path / "pedigree.csv", index=False)
    code = f"""
        import pandas as pd
        from gpustat import io, mixed
        pedigree = io.read_pedigree({str(tmp_path / "pedigree.csv")!r})
        data = pd.read_csv({str(tmp_path / "data.csv")!r})
        fit = mixed.Model({herd.formula!r}, data, relations={{"A": pedigree}}).blup({herd.variances})
        assert fit.converged
        {PEAK}
    """
    peak = int(python(code, GPUSTAT_DEVICE="cpu", GPUSTAT_THREADS="1")) * 1024 / 1e9
    record("Dairy BLUP from files: peak memory", f"{peak:.2f} GB", "1.5 GB", peak < 1.5)
