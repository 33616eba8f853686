"""The disk cache, and the kernels under other vector widths and with bounds checks."""

import shutil

import numpy as np
import pytest

from tests.support import ROOT, python

BOOTSTRAP = """
    import sys; sys.path.insert(0, {folder!r})
    import numpy as np
    from gpustat import resample
    from gpustat._backend.jit import waiting
    waiting.PATIENCE, sys.stderr = 0, sys.stdout
    print(resample.bootstrap((np.arange(50.0),), "mean", rng=1).standard_error)
"""

# Prints every family's answers on awkward sizes.
EVERYTHING = """
    import gc; gc.disable()  # Collecting takes a tenth of the compiler's time.
    import numpy as np
    {prelude}
    from gpustat.bench import _suites
    from gpustat.kalman._kernels import system
    system.MIN_SPECIALISED_WORK = 0
    for name, case in _suites.cases():
        if not name.startswith("Kalman") or "(13,2)" in name:
            print(*(np.nansum(np.abs(values)) for values in case()))
"""
WIDEST = """
    from numba.core.registry import cpu_target
    codegen = type(cpu_target.target_context.codegen())
    real, codegen.magic_tuple = codegen.magic_tuple, lambda _: ("x86_64", "", "+avx512bw")
    from gpustat._backend.simd import memory, pairs
    codegen.magic_tuple, memory.ISA, pairs.ISA = real, "generic", "generic"
"""


def test_the_cache_outlasts_other_edits_but_not_a_change_to_a_helper(tmp_path):
    shutil.copytree(
        ROOT / "gpustat", tmp_path / "gpustat", ignore=shutil.ignore_patterns("__pycache__")
    )
    code, cache = BOOTSTRAP.format(folder=str(tmp_path)), tmp_path / "cache"

    def run():
        printed = python(code, NUMBA_CACHE_DIR=str(cache))
        return printed, {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}

    first, files = run()
    assert files
    notice, answer = first.splitlines()
    assert "compiling resample kernels" in notice
    streams = tmp_path / "gpustat/_core/streams.py"
    for path in streams, tmp_path / "gpustat/resample/__init__.py":
        path.write_text(path.read_text() + "UNUSED = 1\n")
    assert run() == (answer, files)
    streams.write_text(streams.read_text().replace("p1 >> 32", "p1 >> 31"))
    changed, new_files = run()
    assert changed != first
    assert len(new_files) == len(files)
    assert set(new_files) != set(files)


def test_kernels_run_where_no_cache_can_be_written():
    code = BOOTSTRAP.format(folder=str(ROOT))
    uncached = python(code, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")
    assert uncached.split()[-1] == python(code).split()[-1]


@pytest.fixture(scope="module")
def native():
    return np.array(python(EVERYTHING.format(prelude=""), GPUSTAT_DEVICE="cpu").split(), float)


@pytest.mark.widths
@pytest.mark.parametrize(
    ("prelude", "environment"),
    [("", {"NUMBA_CPU_NAME": "generic"}), (WIDEST, {"NUMBA_BOUNDSCHECK": "1"})],
    ids=["128 bits", "512 bits in pieces, with bounds checks"],
)
def test_answers_do_not_depend_on_the_vector_width(native, prelude, environment):
    printed = python(EVERYTHING.format(prelude=prelude), **environment)
    np.testing.assert_allclose(np.array(printed.split(), float), native, rtol=1e-8)
