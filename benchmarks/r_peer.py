"""An R session as a peer. It stays open, so a race times neither its start nor its packages'."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

# Each line is run in turn, and answered with one line: empty, or the error.
_LOOP = """
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  answer <- tryCatch({
    code <- parse(text = line)
    capture.output(suppressWarnings(suppressMessages(invisible(eval(code, globalenv())))))
    ""
  }, error = function(e) gsub("\\n", " ", conditionMessage(e)))
  cat(answer, "\\n", sep = "")
  flush(stdout())
}
"""


class Session:
    def __init__(self, process, folder):
        self._process, self._file = process, folder / "exchange"

    def run(self, code):
        """Run one line of R."""
        print(code, file=self._process.stdin, flush=True)
        if (answer := self._process.stdout.readline()) != "\n":
            raise RuntimeError(f"R failed on {code}: {answer or 'it has ended'}")

    def job(self, code):
        """The line as a function for `race`."""
        return partial(self.run, code)

    def put(self, name, table):
        """Make a data frame of anything that pandas can. Text becomes factors."""
        pd.DataFrame(table).to_csv(self._file, index=False)
        self.run(f"{name} <- read.csv('{self._file.as_posix()}', stringsAsFactors = TRUE)")

    def get(self, code):
        """The numbers that the code gives, as a flat array."""
        self.run(f"writeBin(as.double({code}), '{self._file.as_posix()}')")
        return np.fromfile(self._file)


@contextmanager
def r_session(*packages):
    """R on one thread, with these packages. The test is skipped if it lacks any of them."""
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder) / "loop.R").write_text(_LOOP)
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["Rscript", script], text=True, env=environment, **pipes) as process:
            session = Session(process, Path(folder))
            for package in packages:
                if not session.get(f"require({package})")[0]:
                    pytest.skip(f"R lacks the package {package}")
            yield session
