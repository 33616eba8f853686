"""What the CPU's and the GPU's Kalman kernels have in common. All arrays are on their device."""

from typing import Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.twins import Twins
from gpustat.kalman._kernels import cpu, cuda
from gpustat.kalman._kernels.system import Inputs, Mode, Moments, Outputs, Structure, System


class Kernels(Protocol):
    def record_length(self, structure: Structure) -> int:
        """The values that one step of one series leaves on the smoother's tape."""

    def workspace_bytes(self, structure: Structure) -> int:
        """The most that a kernel allocates for one series, apart from the tape."""

    def filter_series(
        self,
        structure: Structure,
        mode: Mode,
        inputs: Inputs,
        totals: Array,
        out: Outputs,
        end: Moments | None,
        chunk: Chunk,
    ) -> None:
        """Fill a row of `totals` for each series, and the mode's part of `out` and `end`."""

    def smooth_series(
        self,
        structure: Structure,
        inputs: Inputs,
        totals: Array,
        out: Outputs,
        end: Moments | None,
        cumulants: Moments | None,
        chunk: Chunk,
    ) -> None:
        """Filter some steps, and then smooth them unless `out` has no columns.

        For a segment of the series, `end` takes the state after it. `cumulants` holds the backward
        recursion's values at its end and the start's final equations, and is updated to its start.
        """

    def segment_elements(
        self,
        structure: Structure,
        system: System,
        y: Array,
        references: Array,
        elements: Moments,
        chunk: Chunk,
    ) -> None:
        """Sum up each row of y for a scan over time, as `cpu.elements` explains."""

    def simulate_series(
        self, system: System, start: Moments, key: int, states: Array, y: Array, chunk: Chunk
    ) -> None:
        """Draw `states` and `y`. The noise and the starting covariance are square roots."""

    def shrink_series(
        self,
        arrays: tuple[Array, ...],
        y: Array,
        means: Array,
        plain: Array,
        weights: Array,
        chunk: Chunk,
    ) -> None:
        """The James-Stein filter. `shrink_lanes` names the `arrays`."""


KERNELS = Twins[Kernels](cpu, cuda)
