import subprocess
import sys


def test_help_and_the_readers_import_no_slow_library():
    code = "import sys, gpustat._cli, gpustat.io; print(*sys.modules, sep='\\n')"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"formulaic", "numba", "pandas", "pyarrow", "scipy"} & set(modules)
