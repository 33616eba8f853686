"""Compares every GPU kernel with the CPU, on sizes that are small and awkward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustat._backend.device import use
from gpustat._backend.settings import config
from gpustat.bench._suites import cases

TOLERANCE = 1e-8  # Relative to the largest value. Any difference in integers exceeds it.


@dataclass(frozen=True)
class Comparison:
    """How a GPU's answers to one case of `check` differ from the CPU's.

    Attributes
    ----------
    name : str
        The case.
    difference : float
        The largest difference, relative to the largest value. It is infinite after an error.
    error : str
        The error that the GPU's call raised, if any.

    Examples
    --------
    >>> from gpustat import bench
    >>> bench.Comparison("a filter", 2e-15).agrees
    True
    """

    name: str
    difference: float
    error: str = ""

    @property
    def agrees(self) -> bool:
        """Whether the difference is at most 1e-8, so that any integers are equal."""
        return self.difference <= TOLERANCE

    def __str__(self) -> str:
        verdict = "ok" if self.agrees else "DIFFERENT"
        return f"{self.name:<55} {verdict:<10}{self.error or f'{self.difference:.1e}'}"


def check(device: str = "cuda") -> Iterator[Comparison]:
    """Compare a GPU with the CPU, on small cases that together launch every CUDA kernel.

    Parameters
    ----------
    device : str, default "cuda"
        The GPU to check.

    Yields
    ------
    Comparison
        One for each case, as soon as it has run.

    Raises
    ------
    DeviceError
        If the device is not usable.

    Examples
    --------
    >>> from gpustat import bench
    >>> [case.name for case in bench.check("cuda") if not case.agrees]  # doctest: +SKIP
    []
    """
    with use(device) as target:
        pass
    for name, case in cases():
        yield compare_case(name, case, target.name)


def compare_case(name: str, case: Callable[[], list[Any]], device: str) -> Comparison:
    with config(device="cpu"):
        expected = case()
    try:
        with config(device=device):
            actual = case()
    except Exception as error:  # One broken kernel should not hide the state of the others.
        return Comparison(name, np.inf, " ".join(f"{type(error).__name__}: {error}".split()))
    return Comparison(name, max(map(_difference, actual, expected)))


def _difference(actual: Any, expected: Any) -> float:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or (np.isnan(actual) != np.isnan(expected)).any():
        return np.inf
    scale = 1 if expected.dtype.kind in "biu" else np.nanmax(np.abs(expected))
    return float(np.nanmax(np.abs(np.subtract(actual, expected, dtype=float))) / (scale or 1))
