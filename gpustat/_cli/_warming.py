"""Fills the caches of kernels by running small jobs in several processes."""

import doctest
import inspect
import io
import multiprocessing
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import chdir, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from itertools import zip_longest
from typing import Any

import gpustat
from gpustat._backend.progress import progress
from gpustat._backend.settings import thread_count

FAMILY_OF_PART = {
    "mixed": "Mixed models",
    "kalman": "Kalman filters",
    "resample": "Resampling",
    "align": "Alignment",
}
MAX_GPU_PROCESSES = 4  # Each holds some hundreds of megabytes of the GPU's memory.

Job = partial[None]


def examples(part: str) -> list[Job]:
    """The examples of a part's docstrings reach the kernels that small jobs share."""
    return [partial(_run_examples, part, name) for name in import_module(f"gpustat.{part}").__all__]


def cases(part: str) -> list[Job]:
    """The cases of `check` launch every CUDA kernel, and its twin on the CPU."""
    from gpustat.bench._suites import SUITES

    return [partial(_run_cases, s.__name__) for s in SUITES if FAMILY_OF_PART.get(part) == s.FAMILY]


def workloads(part: str) -> list[Job]:
    """The workloads of `bench` reach the kernels that only large jobs repay."""
    from gpustat.bench._suites import FAMILIES

    family = FAMILY_OF_PART.get(part)
    return [partial(_run_workload, name) for name in FAMILIES if FAMILIES[name] == family]


def run(jobs: Iterable[Sequence[Job]], device: str) -> list[str]:
    """Run lists of jobs, and describe each one that fails.

    The lists take turns, since jobs of one list that ran at once would compile the same kernels.
    """
    turns = [job for turn in zip_longest(*jobs) for job in turn if job]
    count = thread_count() if device == "cpu" else min(thread_count(), MAX_GPU_PROCESSES)
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
    try:
        with progress(f"compiling for {device}", len(turns)) as advance:
            names = {pool.submit(_run_quietly, job, device): ".".join(job.args) for job in turns}
            for _ in as_completed(names):
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return [
        f"{name} on {device}: {type(error).__name__}: {error}"
        for future, name in names.items()
        if (error := future.exception())
    ]


def _run_quietly(job: Job, device: str) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        gpustat.config(device=device, threads=1, progress=False),
    ):
        job()


def _run_examples(part: str, name: str) -> None:
    value = getattr(import_module(f"gpustat.{part}"), name)
    methods = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
    for documented in [value, *(method for name, method in methods if name[0] != "_")]:
        scope: dict[str, Any] = {}
        with suppress(ImportError):  # The example needs an extra that is not installed.
            for example in doctest.DocTestParser().get_examples(inspect.getdoc(documented) or ""):
                if not example.exc_msg and doctest.SKIP not in example.options:
                    exec(example.source, scope)


def _run_cases(suite: str) -> None:
    for _, case in import_module(suite).cases():
        case()


def _run_workload(name: str) -> None:
    gpustat.bench.WORKLOADS[name]("quick").run()
