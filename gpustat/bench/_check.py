"""Compares every GPU kernel with the CPU, on sizes that are small and awkward."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustat._backend.device import use
from gpustat._backend.settings import config
from gpustat.bench._suites import cases

TOLERANCE = 1e-8  # Relative to the largest value. Any difference in integers exceeds it.


@dataclass(frozen=True)
class Comparison:
    """The largest difference from the CPU, relative to the largest value; or the error raised."""

    name: str
    difference: float
    error: str = ""

    @property
    def agrees(self) -> bool:
        return self.difference <= TOLERANCE

    def __str__(self) -> str:
        verdict = "ok" if self.agrees else "DIFFERENT"
        return f"{self.name:<55} {verdict:<10}{self.error or f'{self.difference:.1e}'}"


def check(device: str = "cuda") -> Iterator[Comparison]:
    """Run each case on `device` and on the CPU. Raises DeviceError if the device is not usable."""
    with use(device) as target:
        pass
    for name, case in cases():
        with config(device="cpu"):
            expected = case()
        try:
            with config(device=target.name):
                actual = case()
        except Exception as error:  # One broken kernel should not hide the state of the others.
            yield Comparison(name, np.inf, " ".join(f"{type(error).__name__}: {error}".split()))
        else:
            yield Comparison(name, max(map(_difference, actual, expected)))


def _difference(actual: Any, expected: Any) -> float:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or (np.isnan(actual) != np.isnan(expected)).any():
        return np.inf
    scale = 1 if expected.dtype.kind in "biu" else np.nanmax(np.abs(expected))
    return float(np.nanmax(np.abs(np.subtract(actual, expected, dtype=float))) / (scale or 1))
