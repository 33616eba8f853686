"""Every kernel compiles for every supported architecture, without a GPU."""

import io
import re

import pytest

from gpustat import datasets, kalman
from gpustat._backend.cuda import FOLDER, Kernel
from gpustat.kalman._cuda import filter_kernel
from tests.conftest import unavailable


def kalman_kernel(states, observed, diffuse, keep):
    arguments, _ = datasets.trend_series(2, 1, states, observed)
    return filter_kernel(kalman.StateSpace(**arguments, diffuse=diffuse)._structure, keep)


KERNELS = [
    *(
        Kernel("mixed/conjugate_gradients.cu", name, (8,))
        for name in ("partial_dot", "take_step", "turn")
    ),
    *(Kernel("mixed/sparse.cu", "multiply_rows", shape) for shape in [(1, 1), (1, 8), (32, 8)]),
    kalman_kernel(2, 1, False, False),
    kalman_kernel(4, 2, False, False),
    kalman_kernel(4, 2, True, True),
    kalman_kernel(13, 1, False, False),
    kalman_kernel(13, 1, True, True),
    kalman_kernel(64, 1, True, False),
    *(
        Kernel("resample/bootstrap.cu", "resample_sums", t)
        for t in [(1, 32, 4096), (5, 1, 4096), (5, 32, 0)]
    ),
    Kernel("resample/bootstrap.cu", "order_statistics", (8,)),
    Kernel("resample/bootstrap.cu", "resample_indices"),
    Kernel("resample/subsets.cu", "subset_sums", (2,)),
    Kernel("resample/subsets.cu", "subset_members"),
    *(
        Kernel("align/wavefront.cu", "wavefront", template)
        for template in [("int", 32, 8, True), ("int", 8, 8, False), ("i64", 16, 8, False)]
    ),
]


@pytest.fixture
def nvrtc(request, cupy_installed):
    from cupy.cuda import compiler, nvrtc

    try:
        nvrtc.getVersion()
    except Exception as error:
        unavailable(request, "--require-simulator", f"NVRTC is not usable: {error}")
    return compiler._NVRTCProgram


def test_the_list_is_complete():
    sources = "".join(path.read_text() for path in FOLDER.rglob("*.cu"))
    declared = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\)\s*)?(\w+)", sources)
    assert set(declared) == {kernel.name for kernel in KERNELS}


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.expression)
def test_it_compiles_with_its_state_in_registers(nvrtc, kernel, architecture):
    options = f"-arch=sm_{architecture}", "-std=c++17", "-ftz=true", "--ptxas-options=-v"
    program = nvrtc(kernel.code, "kernel.cu", name_expressions=[kernel.expression], method="cubin")
    cubin, _ = program.compile(options, log := io.StringIO())
    assert cubin
    assert "warning" not in log.getvalue()
    if ("STATES", 64) not in kernel.macros:  # The largest model's vectors exceed the registers.
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log.getvalue())) == {"0"}
