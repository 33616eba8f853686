"""The types that public signatures share."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import matplotlib.axes


class DeviceArray(Protocol):
    """An array of CuPy, PyTorch, JAX or another library that speaks DLPack."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


Data: TypeAlias = ArrayLike | DeviceArray
# A result holds NumPy arrays, or CuPy arrays, which act alike, if the input was on a GPU.
ResultArray: TypeAlias = NDArray[Any]
Seed: TypeAlias = (
    int | np.integer[Any] | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
)
DeviceChoice: TypeAlias = str | None
FilePath: TypeAlias = str | PathLike[str]
Axes: TypeAlias = "matplotlib.axes.Axes"
