"""Replicates, with a row for each value. Only their summaries leave the device."""

import numpy as np

from gpustat._backend import transfers
from gpustat._backend.arrays import Array, Floats
from gpustat._backend.device import Device
from gpustat.resample._kernels.summaries import summaries
from gpustat.resample._kernels.summaries.description import Description


def download(device: Device, *arrays: Array) -> list[Array]:
    """Contiguous arrays on the host, after a single wait."""
    if not device.is_gpu:
        return list(arrays)
    copies = [np.empty(array.shape, array.dtype) for array in arrays]
    transfers.download(map(transfers.Pair, copies, arrays))
    return copies


class Distribution:
    """The replicates of some estimates, which are neither sorted nor changed. NaN is ignored.

    A replicate ties with its estimate within the share `rounding` of the spread.

    Attributes:
        table: The rows' descriptions, on the device.
    """

    def __init__(
        self, values: Array, estimate: Array, device: Device, rounding: Floats | None = None
    ) -> None:
        self.device, self._values = device, device.put(values, np.float64)
        roundings = None if rounding is None else device.put(rounding)
        self.table = summaries(device).describe(self._values, device.put(estimate), roundings)
        self._description: Description | None = None

    @property
    def description(self) -> Description:
        """On the host."""
        if self._description is None:
            self.download()
        assert self._description
        return self._description

    def quantiles(self, levels: Array) -> Array:
        """Linear interpolation at levels of the shape (kinds, rows, ends), on the device."""
        return summaries(self.device).quantiles(self._values, self.table, levels)

    def download(self, *arrays: Array) -> list[Floats]:
        """These arrays on the host. The description travels with them, so a GPU waits only once."""
        table, *copies = download(self.device, self.table, *arrays)
        self._description = Description(*table.T)
        return copies
