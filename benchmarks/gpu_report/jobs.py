"""A worker's process. It reads a job from each line of its input, and replies with results."""

import json
import os
import re
import sys
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache
from unittest.mock import patch

import gpustat
from benchmarks import ledger
from benchmarks.gpu_report.workers import REPLY
from gpustat._backend import gpu
from gpustat._backend.device import Device
from gpustat.bench import _check, _timing
from gpustat.bench._ceilings import readings

GPU = Device(0)
ROUNDS = 3
GPU_TESTS = "gpu and not simulated"
_OTHERS_MODULE = re.compile(r"No module named '(?!gpustat|tests|benchmarks)(\w+)")


@contextmanager
def simulation():
    """The simulator in the GPU's place, with ceilings small enough for it to read."""
    smallest = dict.fromkeys(
        ["READING_SECONDS", "SECONDS_PER_THREAD", "GPU_STREAM", "GPU_VALUES"], 0
    )
    with (
        ledger.simulated_h100(),
        patch.multiple(readings, **smallest),
        patch.object(gpu.cupy().cuda.runtime, "driverGetVersion", lambda: 0, create=True),
    ):
        yield


class Jobs:
    """Each public method is a job, which sends any number of results."""

    def __init__(self, replies, lifetime):
        self._replies, self._has_failed = replies, False
        self._timing = cache(lambda name, size: _timing.Timing(name, size, GPU))
        self._cases = cache(lambda: list(_check.cases()))
        self._ceilings = cache(lambda: lifetime.enter_context(readings.ceilings_of(GPU)))

    def serve(self, job, name, *args):
        self._has_failed = False
        try:
            getattr(self, job)(name, *args)
        except Exception as error:  # The other jobs can still run.
            traceback.print_exc()
            self.send(name, "failed", f"{type(error).__name__}: {error}")
        sys.stdout.flush()
        self._reply("done", not (self._has_failed and gpu.probe.__wrapped__(0).problem))

    def send(self, name, status, note="", data=None):
        self._has_failed |= status == "failed"
        self._reply("result", [name, status, note, data])

    def _reply(self, *message):
        print(REPLY + json.dumps(message), file=self._replies, flush=True)

    def check(self, name):
        for case in (case for title, case in self._cases() if title == name):
            comparison = _check.compare_case(name, case, GPU.name)
            note = comparison.error or f"differs from the CPU by {comparison.difference:.1e}"
            self.send(name, "passed" if comparison.agrees else "failed", note)

    def test(self, file, simulate):
        import pytest

        selection = ["simulated"] if simulate else [GPU_TESTS, "--require-gpu"]
        options = "-q", "--tb=short", "-p", "no:benchmark", "-p", "no:cacheprovider"
        status = pytest.main([file, *options, "-k", *selection], plugins=[_Reporter(self.send)])
        if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            self.send(file, "failed", f"pytest ended with {status.name}")

    def predict(self, name):
        with gpustat.config(device="cpu"):
            trial = gpustat.bench.WORKLOADS[name]("quick")
        requests, host_times = ledger.simulate(name, trial)
        counts = requests.totals()
        # Other stages keep the cores busy, and that only ever adds time.
        seconds = (min(host_times) + ledger.price(counts)) / 1e3
        self.send(name, "passed", data=counts | {"overhead_seconds": seconds})

    def prepare(self, name, size):
        """Make the data, compile and verify, none of which needs a quiet machine."""
        timings = [self._timing(name, each) for each in (size, "quick")]
        GPU.xp.get_default_memory_pool().free_all_blocks()
        problem = timings[0].problem or timings[1].problem
        self.send(name, "failed" if problem else "passed", problem)

    def time(self, name, size):
        timing, quick = self._timing(name, size), self._timing(name, "quick")
        if not timing.uses_device:
            return self.send(name, "skipped", "it runs only on the CPU")
        (measurement,) = _timing.measure([timing], ROUNDS, self._ceilings())
        if quick is not timing:
            quick.visit(verify=False)
        data = {
            "measurement": asdict(measurement),
            "ceilings": self._ceilings().best,
            "quick_seconds": 0 if quick.problem else quick.seconds[-1],
        }
        problem = measurement.problem or quick.problem
        self.send(name, "failed" if problem else "passed", problem, data)


class _Reporter:
    """A plugin of pytest. A test that needs a library which is not installed counts as skipped."""

    def __init__(self, send):
        self._send = send

    def pytest_collectreport(self, report):
        if not report.passed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        if report.skipped:
            self._send(report.nodeid, "skipped", report.longrepr[2].removeprefix("Skipped: "))
        elif report.failed and (module := _OTHERS_MODULE.search(report.longreprtext)):
            self._send(report.nodeid, "skipped", f"{module[1]} is not installed")
        elif report.failed:
            errors = re.findall(r"^E +(.+)", report.longreprtext, re.MULTILINE)
            self._send(report.nodeid, "failed", "".join(errors[:1]))
        elif report.when == "call":
            self._send(report.nodeid, "passed")


def main():
    warnings.simplefilter("ignore", gpustat.ConvergenceWarning)  # Each answer is verified.
    with ExitStack() as lifetime:
        if "--simulate" in sys.argv:
            lifetime.enter_context(simulation())
        # pytest redirects standard output while it runs, but not this copy of it.
        jobs = Jobs(lifetime.enter_context(os.fdopen(os.dup(1), "w")), lifetime)
        for line in sys.stdin:
            jobs.serve(*json.loads(line))


if __name__ == "__main__":
    main()
