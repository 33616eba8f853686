"""Without a GPU, the instructions in the inner loop are the best guide to its speed."""

import re
import subprocess
from dataclasses import replace
from importlib import metadata

import pytest

from gpustat.align._kernels.cuda import packed
from tests.align.kernels import SEARCH
from tests.backend.test_nvrtc import nvrtc  # noqa: F401 (a fixture)
from tests.conftest import unavailable


@pytest.mark.parametrize("team", packed.TEAMS.tolist())
def test_a_search_takes_under_4_5_instructions_a_cell_on_sm_90(nvrtc, request, tmp_path, team):  # noqa: F811
    try:
        tool = next(f for f in metadata.files("nvidia-cuda-nvdisasm") if f.stem == "nvdisasm")
    except metadata.PackageNotFoundError:
        unavailable(request, "--require-simulator", "nvdisasm is not installed")
    kernel = replace(SEARCH, template=("u8", team, packed.ROWS, True))
    program = nvrtc(kernel.code, "kernel.cu", name_expressions=[kernel.expression], method="cubin")
    cubin, _ = program.compile(("-arch=sm_90", "-std=c++17", "-ftz=true"))
    (tmp_path / "cubin").write_bytes(cubin + b"\0")  # CuPy drops the last byte.
    sass = subprocess.check_output([tool.locate(), "-c", tmp_path / "cubin"], text=True)
    # The first loop that holds DPX instructions and no other loop. One floor at 0 is two cells.
    loops = re.findall(r"(?s)(?=(\.L_x_\d+):\n(.*?BRA `\(\1\)))", sass)
    inner = next(body for _, body in loops if "S16x2.RELU" in body and "BAR" not in body)
    assert len(re.findall(r"/\*\w{4}\*/", inner)) / (2 * inner.count("S16x2.RELU")) < 4.5
