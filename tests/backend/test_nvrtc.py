"""Every kernel compiles for every supported architecture, without a GPU."""

import io
import re
from importlib import import_module

import pytest

from tests.conftest import unavailable
from tests.support import ROOT, declared_kernels

CUPY_OPTIONS = "-ftz=true", "--device-as-default-execution-space"  # CuPy adds these.
KERNELS = [
    kernel
    for path in sorted(ROOT.glob("tests/*/kernels*.py"))
    for kernel in import_module(f"tests.{path.parent.name}.{path.stem}").KERNELS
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
    assert {(kernel.file, kernel.name) for kernel in KERNELS} == declared_kernels()


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.expression)
def test_it_compiles_with_its_state_in_registers(nvrtc, kernel, architecture):
    options = f"-arch=sm_{architecture}", "-std=c++17", *CUPY_OPTIONS, "--ptxas-options=-v"
    program = nvrtc(kernel.code, "kernel.cu", name_expressions=[kernel.expression], method="cubin")
    cubin, _ = program.compile(options, log := io.StringIO())
    assert cubin
    assert "warning" not in log.getvalue()
    # A large model's vectors exceed the registers, and the optimiser keeps its points in a stack.
    if ("GENERAL", 1) not in kernel.macros and "SEARCH_WIDTH" not in dict(kernel.macros):
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log.getvalue())) == {"0"}
