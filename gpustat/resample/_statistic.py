"""The shape that every statistic has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gpustat._backend import chunks
from gpustat._backend.arrays import Array, Floats, fill
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample import _cpu, _cuda
from gpustat.resample._plans import Draws, Subsets
from gpustat.resample._samples import Samples


def kernels(device: Device) -> ModuleType:
    return _cuda if device.is_gpu else _cpu


@dataclass(frozen=True)
class Replicates:
    """Computes a statistic for any chunk of replicates, which are the last axis of its result."""

    compute: Callable[[Chunk], Array]
    cost: float
    scratch: float
    in_order: bool = False
    grain: int = _cpu.LANES
    most: int | None = None

    def collect(self, shape: tuple[int, ...], count: int, device: Device, label: str) -> Floats:
        values = np.empty((*shape, count))

        def work(chunk: Chunk) -> None:
            with np.errstate(divide="ignore", invalid="ignore"):  # NaN is reported afterwards.
                fill(values[..., chunk.rows], self.compute(chunk).reshape(*shape, chunk.size))

        chunks.run(
            work,
            count,
            device,
            cost=self.cost,
            label=label,
            scratch=self.scratch,
            grain=self.grain,
            most=self.most,
            in_order=self.in_order,
        )
        return values


class Statistic(ABC):
    """Its value, its jackknife, and its replicates under each kind of resampling."""

    name: str

    @abstractmethod
    def value(self, samples: Samples) -> Floats:
        """The statistic of each data set."""

    @abstractmethod
    def jackknife(self, samples: Samples, group: list[int]) -> Floats:
        """Along the last axis, the values with each observation of `group` left out."""

    @abstractmethod
    def resampled(self, samples: Samples, draws: list[Draws], device: Device) -> Replicates:
        """Bootstrap replicates, given the draws for each group."""

    @abstractmethod
    def permuted(self, samples: Samples, subsets: Subsets, device: Device) -> Replicates:
        """Replicates in which a subset of the two pooled samples is taken as the first."""

    def require_samples(self, samples: Samples, count: int) -> None:
        if len(samples.arrays) != count:
            example = "(x,)" if count == 1 else "(x, y)"
            raise InputError(
                f"the statistic {self.name!r} takes {count} sample(s), as in data={example}, "
                f"but data holds {len(samples.arrays)}"
            )
