"""The stages of a GPU report, and how they share the machine and the time.

All that is not timed runs at once: `check` and then the sanitizers, the tests, the ledger, and the
preparing of the workloads. The workloads are timed last, one at a time, while nothing else runs.

The ledger's predictions come from the simulator, which is far too slow for the standard sizes. So
they are made for the quick sizes, and the GPU times each workload at that size too.
"""

import os
import re
import shutil
import signal
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatch
from importlib.util import find_spec

import click

from benchmarks import store
from benchmarks.gpu_report import jobs
from benchmarks.gpu_report.workers import (
    NOT_REACHED,
    Result,
    Worker,
    has_passed,
    interrupted,
    share,
    stop_all,
)
from gpustat import bench
from gpustat._backend.device import CPU
from gpustat._backend.settings import thread_count
from gpustat.bench._machine import model, software
from gpustat.bench._record import now
from gpustat.bench._suites import cases

# Shares of the time. Preparing stops early, since a worker that is killed loses all its workloads.
LAST_PREPARATION, QUIET = 0.55, 0.68
# A stage's processes for each core. They add up to over 1, because each often waits for the GPU.
WORKERS = {"check": 0.25, "sanitizer": 0.125, "tests": 0.7, "ledger": 0.2, "bench": 0.25}
HOST_BYTES, GPU_BYTES = 3e9, 2e9  # What the processes of one core may need.
SANITIZERS = "memcheck", "racecheck"
MAX_NOTES, MAX_NAMES = 40, 8
_FINDING = re.compile(r"=========\s+(?!COMPUTE-SANITIZER|\w+ SUMMARY: 0 )(\S.*)")
_PATH = re.compile(r"(?<![\w.])(?:/[^\s/'\"]+)+")


class Report:
    def __init__(self, start, minutes, commit, size, simulate, **patterns):
        self._start, self._seconds = start, 60 * minutes
        self._size, self._simulate = size, simulate
        with jobs.simulation() if simulate else nullcontext():
            devices = {
                name: bench.Hardware(model(device), {})
                for name, device in [("cpu", CPU), (jobs.GPU.name, jobs.GPU)]
            }
            title = "A trial in the simulator, without a GPU" if simulate else "GPU report"
            commit = commit or store.commit()
            self._blank = bench.Record(now(), size, software(), devices, [], title, commit)
            memory = CPU.budget() / HOST_BYTES, jobs.GPU.budget() / GPU_BYTES
        self._cores = min(thread_count(), *memory)
        files = sorted(store.ROOT.glob("tests/**/test_*.py"), key=os.path.getsize, reverse=True)
        choices = {
            "cases": dict.fromkeys(name for name, _ in cases()),
            "tests": [file.relative_to(store.ROOT).as_posix() for file in files],
            "workloads": bench.WORKLOADS,
        }
        self._cases, self._tests, self._workloads = (
            [name for name in names if any(fnmatch(name, pattern) for pattern in patterns[kind])]
            for kind, names in choices.items()
        )

    def run(self):
        """Ctrl-C cuts every stage short, and still gives a record."""
        click.echo(f"{self._blank}\n\nThis takes at most {self._seconds:.0f} s.")
        signal.signal(signal.SIGINT, lambda *_: interrupted.set())
        timers = self._workers("bench", simulate=self._simulate, one_thread=False)
        with ThreadPoolExecutor(4) as pool:
            stages = self._check_and_sanitize, self._test, self._predict
            started = [*map(pool.submit, stages), pool.submit(self._prepare, timers)]
            checks, tests, (ledger, predicted), prepared = (stage.result() for stage in started)
        timing, timed = self._time(timers, prepared)
        stop_all(timers)
        return self._record([*checks, tests, ledger, timing], predicted, timed)

    def _deadline(self, share_of_time):
        return self._start + share_of_time * self._seconds

    def _workers(self, stage, **options):
        return [Worker(**options) for _ in range(max(round(WORKERS[stage] * self._cores), 1))]

    def _share(self, workers, job, names, *args):
        results = share(workers, job, names, self._deadline(QUIET), *args)
        stop_all(workers)
        return results

    def _check_and_sanitize(self):
        """The sanitizers come second, so that they find the kernels compiled."""
        start, workers = time.monotonic(), self._workers("check", simulate=self._simulate)
        check = _outcome("check", start, self._share(workers, "check", self._cases))
        with ThreadPoolExecutor(len(SANITIZERS)) as pool:
            return [check, *pool.map(self._sanitize, SANITIZERS)]

    def _sanitize(self, tool):
        toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
        path = os.pathsep.join([*os.get_exec_path(), f"{toolkit}/bin"])
        if not (program := shutil.which("compute-sanitizer", path=path)):
            return _skipped(tool, "compute-sanitizer is not installed")
        # CuPy tries calls that may fail, and those are no faults of a kernel.
        wrapper = program, "--tool", tool, "--report-api-errors", "no"
        workers = self._workers("sanitizer", simulate=self._simulate, wrapper=wrapper)
        start, results = time.monotonic(), self._share(workers, "check", self._cases)
        output = "".join(line for worker in workers for line in worker.output)
        if "Device not supported" in output:
            return _skipped(tool, "compute-sanitizer does not support this device")
        if findings := list(dict.fromkeys(_FINDING.findall(output))):
            click.echo("\n".join([f"--- {tool} found faults", *findings[:200]]), err=True)
            results.insert(0, Result(tool, "failed", "; ".join(findings[:3])))
        return _outcome(tool, start, results)

    def _test(self):
        if not find_spec("pytest"):
            return _skipped("tests", "pytest is not installed")
        start, workers = time.monotonic(), self._workers("tests")
        return _outcome("tests", start, self._share(workers, "test", self._tests, self._simulate))

    def _predict(self):
        for tool in ("g++", "readelf", "addr2line"):
            if not shutil.which(tool):
                return _skipped("ledger", f"the simulator needs {tool}"), []
        start = time.monotonic()
        results = self._share(self._workers("ledger"), "predict", self._workloads)
        return _outcome("ledger", start, results), results

    def _prepare(self, workers):
        deadline, last_start = self._deadline(QUIET), self._deadline(LAST_PREPARATION)
        job = "prepare", self._workloads, deadline, self._size
        return share(workers, *job, last_start=last_start)

    def _time(self, workers, prepared):
        """What is prepared goes first. The others are prepared now, as far as time allows."""
        start, deadline = time.monotonic(), self._deadline(1)
        results = [r for r in prepared if r.status != "passed" and r[1:3] != NOT_REACHED]
        names = [name for name in self._workloads if all(name != done.name for done in results)]
        owners = {name: worker for worker in workers for name in worker.names}
        for name in sorted(names, key=lambda name: name not in owners):
            if has_passed(deadline):
                results.append(Result(name, *NOT_REACHED))
            else:
                results += owners.get(name, workers[0]).call("time", name, deadline, self._size)
        return _outcome("bench", start, results), results

    def _record(self, outcomes, predicted, timed):
        predicted, timed = ({r.name: r.data for r in rs if r.data} for rs in (predicted, timed))
        measurements, predictions, ceilings = [], {}, defaultdict(float)
        for name in self._workloads:
            if data := timed.get(name):
                measurements.append(bench.Measurement(**data["measurement"]))
                ceilings |= {
                    key: max(rate, ceilings[key]) for key, rate in data["ceilings"].items()
                }
            if name in predicted:
                seconds = data["quick_seconds"] if data else 0
                predictions[name] = bench.Prediction(**predicted[name], seconds=seconds)
        devices, name = self._blank.devices, jobs.GPU.name
        return replace(
            self._blank,
            devices=devices | {name: replace(devices[name], ceilings=dict(ceilings))},
            measurements=measurements,
            outcomes=outcomes,
            predictions=predictions,
        )


def _skipped(stage, reason):
    click.echo(f"{stage}: skipped")
    return bench.Outcome(stage, "skipped", notes=[reason])


def _outcome(stage, start, results):
    """The worst status of the results, with a note for each reason why some did not pass."""
    if not results:
        return _skipped(stage, "nothing was selected")
    counts, order = Counter(r.status for r in results), ("failed", "cut short", "passed", "skipped")
    reasons = defaultdict(list)
    for result in sorted(results, key=lambda result: order.index(result.status)):
        if result.status != "passed":
            reasons[result.status, _printable(result.note)].append(_printable(result.name))
    notes = [", ".join(f"{counts[status]} {status}" for status in order if counts[status])]
    for (status, note), names in list(reasons.items())[:MAX_NOTES]:
        more = f" and {len(names) - MAX_NAMES} more" * (len(names) > MAX_NAMES)
        notes.append(f"{status} ({note}): {'; '.join(names[:MAX_NAMES])}{more}")
    click.echo(f"{stage}: {notes[0]}")
    status = next(status for status in order if counts[status])
    return bench.Outcome(stage, status, round(time.monotonic() - start, 1), notes)


def _printable(text):
    """One short line without paths, since a record is meant to be passed on."""
    line = _PATH.sub("PATH", " ".join(text.split()))
    return "".join(filter(str.isprintable, line))[:240]
