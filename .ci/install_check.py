"""Installs the committed package elsewhere, from a wheel and from a git URL, and runs it."""

import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FINDS_KERNELS = """
from gpustat._backend import cuda
assert "site-packages" in str(cuda.FOLDER), cuda.FOLDER
assert "team_sum" in cuda.Kernel("mixed/sparse.cu", "multiply_rows").code
"""

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    venv.create(folder / "env", with_pip=True)

    def run(program: str, *args: str | Path) -> None:
        subprocess.run([folder / "env/bin" / program, *args], cwd=folder, check=True)

    run("pip", "wheel", "--quiet", "--no-deps", ROOT)
    for source in (next(folder.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        run("pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", source)
        run("python", "-c", FINDS_KERNELS)
        run("gpustat-engine", "demo", "--quick")
        run("pip", "uninstall", "--quiet", "--yes", "gpustat-engine")
