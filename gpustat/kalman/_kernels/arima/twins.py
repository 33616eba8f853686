"""What the CPU's and the GPU's ARIMA kernels have in common. All arrays are on their device."""

from typing import Any, Protocol

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat._backend.twins import Twins
from gpustat._core.optimize import Optima, Plan
from gpustat.kalman._kernels.arima import cpu, cuda
from gpustat.kalman._kernels.arima.sample import Sample, Sizes


class Kernels(Protocol):
    def prepare(self, y: Array, x: Array, forms: Array, period: int, sample: Sample) -> None:
        """Fill the sample. A row that needs more columns than the table has gets only its facts.

        `forms` has d, D and whether there is a mean, for each row or for all.
        """

    def maximize(
        self,
        plan: Plan,
        device: Device,
        count: int,
        sample: Sample,
        orders: Array,
        sizes: Sizes,
        **options: Any,
    ) -> Optima:
        """Problem k is for series `k % sizes.series`. The options are those of `Plan.search`."""

    def choose_differences(
        self, levels: Sample, period: int, orders: Array, work: Array, forms: Array, kinds: Array
    ) -> None:
        """From a sample that has a mean and no differences, with `work` of (series, 3, steps).

        Fills `forms` for the variants without and with a mean, and `kinds` for the search of each
        candidate and series. A candidate that does not suit a series is skipped.
        """

    def choose_orders(
        self,
        optima: Optima,
        orders: Array,
        sizes: Sizes,
        regressors: int,
        kinds: Array,
        warm: Array,
    ) -> None:
        """Fill in each series' candidate with the least AICc, and its point."""


KERNELS = Twins[Kernels](cpu, cuda)
