"""The stored results of `make bench`: a folder of `bench.Record`s for each benchmark file.

A record is one run, and lists all the file's tests. Those that it left out are "skipped", and keep
their figures from an earlier record, so a part can be measured again without passing for the rest.
"""

import re
import shutil
import subprocess
from importlib.metadata import distributions
from pathlib import Path

from gpustat import bench
from gpustat._backend.device import CPU
from gpustat.bench._machine import model, software
from gpustat.bench._record import now

ROOT = Path(__file__).parents[1]
PEERS = (
    "cvxopt",
    "distributed",
    "edlib",
    "mne",
    "parasail",
    "pyfamsa",
    "pyhmmer",
    "pyopal",
    "pywfa",
    "scikit-bio",
    "statsforecast",
    "statsmodels",
)


def commit():
    """The commit that is checked out, or "" in a copy without its history."""

    def git(*args):
        return subprocess.run(["git", *args], cwd=ROOT, capture_output=True, text=True).stdout

    if not (shutil.which("git") and (ROOT / ".git").exists()):
        return ""
    changes = git("status", "--porcelain", "gpustat", "kernels", "benchmarks/*.py")
    return git("rev-parse", "--short=10", "HEAD").strip() + " with changes" * bool(changes)


def this_run():
    """A record of this machine and commit, without results."""
    installed = {package.name.lower(): package.version for package in distributions()}
    peers = {name: installed[name] for name in PEERS if name in installed}
    cpu = bench.Hardware(f"{model(CPU)}, {CPU.budget() / 2**30:.0f} GiB", {})
    return bench.Record(now(), "standard", software() | peers, {"cpu": cpu}, [], commit=commit())


def history(folder):
    """The folder's records by their paths, oldest first."""
    records = {path: bench.load(path) for path in folder.glob("*.json")}
    return dict(sorted(records.items(), key=lambda item: item[1].created))


def latest(records):
    """For each test of the newest record, its last outcome and the record which holds that."""
    ran = {
        outcome.name: (outcome, record)
        for record in records
        for outcome in record.outcomes
        if outcome.status != "skipped"
    }
    tests = [outcome for record in records[-1:] for outcome in record.outcomes]
    return [ran.get(outcome.name, (outcome, records[-1])) for outcome in tests]


def current(folder):
    return latest(list(history(folder).values()))


def add(folder, record):
    """Save a record, and remove those that it leaves without any current outcome."""
    earlier = history(folder)
    path = folder / f"{re.sub('[^0-9]', '', record.created)}-{record.commit[:7]}.json"
    earlier.pop(path, None)
    folder.mkdir(parents=True, exist_ok=True)
    record.save(path)
    needed = [source for _, source in latest([*earlier.values(), record])]
    for path, old in earlier.items():
        if old not in needed:
            path.unlink()
