"""Runs a user's function on host arrays if it cannot take a GPU's."""

from collections.abc import Callable
from typing import TypeVar

from gpustat._backend.arrays import Array, gpu_of, to_host

Value = TypeVar("Value")


class HostFallback:
    """Only a call can tell whether a function knows CuPy, so it gets GPU arrays until it fails."""

    def __init__(self) -> None:
        self._needs_host = self._got_gpu_arrays = self._has_worked_on_gpu = False

    def argument(self, array: Array) -> Array:
        """`array`, as the function is to get it."""
        if self._needs_host:
            return to_host(array)
        self._got_gpu_arrays |= gpu_of(array) is not None
        return array

    def run(self, attempt: Callable[[], Value]) -> Value:
        """`attempt` must make its arguments anew, since a failed call may have written to them."""
        try:
            value = attempt()
        except Exception as gpu_error:
            if self._needs_host or not self._got_gpu_arrays or isinstance(gpu_error, MemoryError):
                raise
            self._needs_host = True
            try:
                return attempt()
            except Exception as host_error:
                # A function that is written for CuPy fails on the host for the wrong reason.
                if self._has_worked_on_gpu:
                    raise gpu_error from None
                raise host_error
        self._has_worked_on_gpu = self._got_gpu_arrays
        return value
