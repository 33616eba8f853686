"""What the filters need of any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from gpustat._backend.arrays import Integers
from gpustat._backend.resident import Resident
from gpustat.kalman._kernels.system import Structure
from gpustat.kalman._models.matrices import Matrices
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.layout import Layout


class Source(NamedTuple):
    """A model for one batch. It makes the arrays for a chunk of series when that is run.

    Attributes:
        series_bytes: What the arrays take for each series.
        names: Those of the states, if they have any.
        resident: The cache on the device, if the model outlives the call.
        version: The cached arrays are made again when this changes.
    """

    structure: Structure
    matrices: Callable[[Rows], Matrices]
    series_bytes: int
    names: Sequence[str] | None = None
    resident: Resident | None = None
    version: Hashable = None

    def only(self, rows: Integers) -> "Source":
        matrices = self.matrices
        return self._replace(matrices=lambda chosen: matrices(rows[chosen]), resident=None)


class Model(ABC):
    """A `StateSpace`, or a specification at its fitted parameters.

    Attributes:
        _series_count: The number of series that it has arrays for, unless they share them all.
        _time_axis: The steps that its arrays cover, if they vary and go with the rows of y.
        _layout: The names and dates by which it is matched to labelled data, if it has any.
    """

    observed: int
    _series_count: int | None = None
    _time_axis: int | None = None
    _layout: Layout | None = None

    @abstractmethod
    def _source(self, series: int, steps: range) -> Source:
        """The model for this many series. Raises InputError if its arrays do not cover them."""
