"""Workloads that measure a machine, records of them, and a comparison of its GPU with its CPU."""

from gpustat._core.pickling import pickle_publicly
from gpustat.bench._check import Comparison, check
from gpustat.bench._compare import Change, compare
from gpustat.bench._entries import Figure, Hardware, Measurement, Outcome, Prediction
from gpustat.bench._machine import machine
from gpustat.bench._reading import load
from gpustat.bench._record import Record
from gpustat.bench._report import report
from gpustat.bench._suites import WORKLOADS
from gpustat.bench._timing import run
from gpustat.bench._trial import Trial, Workload

__all__ = [
    "WORKLOADS",
    "Change",
    "Comparison",
    "Figure",
    "Hardware",
    "Measurement",
    "Outcome",
    "Prediction",
    "Record",
    "Trial",
    "Workload",
    "check",
    "compare",
    "load",
    "machine",
    "report",
    "run",
]
pickle_publicly(__name__)
