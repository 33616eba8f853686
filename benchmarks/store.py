"""The stored results of `make bench`: a JSON file for each benchmark file.

Each test keeps the run that it came from, so a part can be measured again without passing for the
rest.
"""

import json
import subprocess
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path

from gpustat._backend.device import CPU
from gpustat.bench._machine import model, software
from gpustat.io._files.write import write_text

ROOT = Path(__file__).parents[1]
FORMAT, VERSION = "gpustat-peer-results", 1
PEERS = (
    "cvxopt",
    "distributed",
    "edlib",
    "mne",
    "parasail",
    "pyhmmer",
    "pyopal",
    "pywfa",
    "scikit-bio",
    "statsforecast",
    "statsmodels",
)


@dataclass(frozen=True)
class Row:
    """A figure and its target. A name that is indented belongs to the row above.

    A race also has its `seconds`, its `peer` and the peer's, and perhaps a short `headline` name.
    """

    name: str
    figure: str
    target: str
    is_met: bool
    seconds: float | None = None
    peer: str = ""
    peer_seconds: float | None = None
    headline: str = ""


@dataclass(frozen=True)
class Run:
    date: str
    commit: str
    hardware: str
    software: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    """Of one test: "passed", "failed" or "skipped". Only one that passed has rows."""

    status: str
    run: Run
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Results:
    title: str
    tests: dict[str, Outcome]


def this_run():
    def git(*args):
        return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()

    changes = git("status", "--porcelain", "gpustat", "kernels", "benchmarks/*.py")
    commit = git("rev-parse", "--short=10", "HEAD") + " with changes" * bool(changes)
    installed = {package.name.lower(): package.version for package in distributions()}
    peers = {name: installed[name] for name in PEERS if name in installed}
    hardware = f"{model(CPU)}, {CPU.budget() / 2**30:.0f} GiB"
    return Run(
        datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"), commit, hardware, software() | peers
    )


def read(path):
    content = json.loads(path.read_text(encoding="utf-8"))
    if (content.get("format"), content.get("version")) != (FORMAT, VERSION):
        raise ValueError(f"{path} is not of the format {FORMAT}, version {VERSION}")
    runs = [Run(**run) for run in content["runs"]]
    tests = {
        name: Outcome(test["status"], runs[test["run"]], [Row(**row) for row in test["rows"]])
        for name, test in content["tests"].items()
    }
    return Results(content["title"], tests)


def read_all(folder):
    return {path.stem: read(path) for path in sorted(folder.glob("*.json"))}


def distinct_runs(outcomes):
    runs = []
    for outcome in outcomes:
        if outcome.run not in runs:
            runs.append(outcome.run)
    return sorted(runs, key=lambda run: run.date)


def update(path, fresh, existing=None):
    """Store `fresh` results over the earlier ones, of which a skipped test keeps its own.

    Given the names of all the tests `existing` in the file, take their order and forget any others.
    """
    earlier = read(path).tests if path.exists() else {}
    tests = earlier | {
        name: outcome
        for name, outcome in fresh.tests.items()
        if outcome.status != "skipped" or name not in earlier
    }
    tests = {name: tests[name] for name in existing or tests if name in tests}
    runs = distinct_runs(tests.values())
    content = {
        "format": FORMAT,
        "version": VERSION,
        "title": fresh.title,
        "runs": list(map(asdict, runs)),
        "tests": {
            name: asdict(outcome) | {"run": runs.index(outcome.run)}
            for name, outcome in tests.items()
        },
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", path)
