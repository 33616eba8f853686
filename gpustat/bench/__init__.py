"""Workloads that measure a machine, and a comparison of its GPU with its CPU."""

from gpustat.bench._check import Comparison, check
from gpustat.bench._machine import machine
from gpustat.bench._timing import Measurement, measure
from gpustat.bench._workloads import WORKLOADS, Trial

__all__ = ["WORKLOADS", "Comparison", "Measurement", "Trial", "check", "machine", "measure"]
