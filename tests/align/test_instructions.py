"""Without a GPU, the instructions in the inner loop are the best guide to its speed."""

import re
import subprocess
from importlib import metadata

from gpustat.align._kernels.cuda import table
from tests.align.kernels import SEARCH
from tests.backend.test_nvrtc import nvrtc  # noqa: F401 (a fixture)
from tests.conftest import unavailable


def test_a_search_takes_3_6_instructions_a_cell_on_sm_90(nvrtc, request, tmp_path):  # noqa: F811
    try:
        tool = next(f for f in metadata.files("nvidia-cuda-nvdisasm") if f.stem == "nvdisasm")
    except metadata.PackageNotFoundError:
        unavailable(request, "--require-simulator", "nvdisasm is not installed")
    program = nvrtc(SEARCH.code, "kernel.cu", name_expressions=[SEARCH.expression], method="cubin")
    cubin, _ = program.compile(("-arch=sm_90", "-std=c++17", "-ftz=true"))
    (tmp_path / "cubin").write_bytes(cubin + b"\0")  # CuPy drops the last byte.
    sass = subprocess.check_output([tool.locate(), "-c", tmp_path / "cubin"], text=True)
    # The loops that hold DPX instructions and no other loop. One floor at 0 is two cells.
    loops = re.findall(r"(?s)(?=(\.L_x_\d+):\n(.*?BRA `\(\1\)))", sass)
    counts = sorted(
        (body.count("S16x2.RELU"), len(re.findall(r"/\*\w{4}\*/", body)))
        for _, body in loops
        if "S16x2.RELU" in body and body.count("SHFL") == 2
    )
    *whole, (rows, in_strips) = counts
    assert [rows for rows, _ in whole] == table.ROWS.tolist()
    assert in_strips / (2 * rows) <= 3.7
    # Lanes with fewer rows pay the same for each column.
    assert max(count - 6.5 * rows for rows, count in whole) <= 30
    assert all(count / (2 * rows) <= 3.6 for rows, count in whole if rows >= 40)
