"""Workloads that measure a machine, and a comparison of its GPU with its CPU."""

from gpustat.bench._check import Comparison, check
from gpustat.bench._machine import machine
from gpustat.bench._suites import WORKLOADS
from gpustat.bench._timing import Measurement, measure
from gpustat.bench._trial import Trial

__all__ = ["WORKLOADS", "Comparison", "Measurement", "Trial", "check", "machine", "measure"]
