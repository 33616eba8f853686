"""Processes that take one job at a time, so that a kernel that hangs or crashes costs one job."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from benchmarks.store import ROOT

REPLY = "gpu-report reply: "  # It tells a worker's replies from its other output.
EXIT_SECONDS = 5
NOT_REACHED = "cut short", "not reached"
interrupted = threading.Event()  # It makes every deadline pass.


class Result(NamedTuple):
    """Of one case, test or workload. The status is one that a `bench.Outcome` can have."""

    name: str
    status: str
    note: str = ""
    data: dict | None = None


def has_passed(deadline):
    return interrupted.is_set() or time.monotonic() > deadline


class Worker:
    """Runs the functions of `jobs` in a process, which starts again after it has been lost.

    Attributes:
        output: The lines that its processes printed.
        names: What the present process has been given.
    """

    def __init__(self, simulate=False, wrapper=(), one_thread=True):
        module = "benchmarks.gpu_report.jobs"
        self._command = [*wrapper, sys.executable, "-m", module, *["--simulate"] * simulate]
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self._environment = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        if one_thread:
            self._environment |= dict.fromkeys(["GPUSTAT_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        self._process, self.output, self.names = None, [], set()

    def call(self, job, name, deadline, *args):
        """The results that the job has sent by the deadline."""
        if not self._process:
            self._start()
        self.names.add(name)
        with suppress(BrokenPipeError):  # The reader tells that the process has ended.
            self._process.stdin.write(f"{json.dumps([job, name, *args])}\n".encode())
        results, seen = [], len(self.output)
        while not has_passed(deadline):
            try:
                kind, content = self._replies.get(timeout=0.1)
            except Empty:
                continue
            if kind == "result":
                results.append(Result(*content))
                continue
            if kind == "ended":
                note = f"its process ended with status {self.stop(EXIT_SECONDS)}"
                results.append(Result(name, "failed", note))
            elif not content:  # After some faults, CUDA refuses all further work of a process.
                self.stop(EXIT_SECONDS)
            if any(result.status == "failed" for result in results):
                print(f"--- {name} failed\n{''.join(self.output[seen:][-60:])}", file=sys.stderr)
            return results
        self.stop(0)
        return [*results, Result(name, "cut short", "still running at the deadline")]

    def stop(self, patience):
        """End the process with all that it started, and return its exit status."""
        if not (process := self._process):
            return 0
        self._process, self.names = None, set()
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A driver can hold a process that is killed.
            process.wait(1)
        self._reader.join(1)
        return process.returncode

    def _start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = subprocess.Popen(
            self._command, 0, cwd=ROOT, env=self._environment, start_new_session=True, **pipes
        )
        self._replies = SimpleQueue()
        arguments = self._process.stdout, self._replies
        self._reader = threading.Thread(target=self._read, args=arguments, daemon=True)
        self._reader.start()

    def _read(self, stream, replies):
        with io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "replace") as lines:
            for line in lines:
                text, _, reply = line.partition(REPLY)
                if text.strip():
                    self.output.append(text)
                if reply.endswith("\n"):
                    replies.put(json.loads(reply))
        replies.put(["ended", None])


def share(workers, job, names, deadline, *args, last_start=None):
    """Give each name to the next free worker, until `last_start` or the deadline."""
    waiting = deque(names)

    def serve(worker):
        results = []
        with suppress(IndexError):
            while not has_passed(last_start or deadline):
                results += worker.call(job, waiting.popleft(), deadline, *args)
        return results

    with ThreadPoolExecutor(len(workers)) as pool:
        results = [result for served in pool.map(serve, workers) for result in served]
    return results + [Result(name, *NOT_REACHED) for name in waiting]


def stop_all(workers):
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(lambda worker: worker.stop(EXIT_SECONDS), workers))
