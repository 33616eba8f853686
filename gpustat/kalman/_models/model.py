"""What the filters need of any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from gpustat._backend.arrays import Integers
from gpustat._backend.resident import Resident
from gpustat.kalman._kernels.system import Structure
from gpustat.kalman._models.matrices import Matrices
from gpustat.kalman._series.batch import Rows


class Source(NamedTuple):
    """A model for one batch. It makes the arrays for a chunk of series when that is run."""

    structure: Structure
    matrices: Callable[[Rows], Matrices]
    series_bytes: int
    names: Sequence[str] | None = None  # Of the states.
    resident: Resident | None = None  # Where a model that outlives the call keeps its arrays.
    version: Hashable = None  # It differs whenever those would.

    def only(self, rows: Integers) -> "Source":
        matrices = self.matrices
        return self._replace(matrices=lambda chosen: matrices(rows[chosen]), resident=None)


class Model(ABC):
    observed: int

    @abstractmethod
    def _source(self, series: int, steps: range) -> Source:
        """Refuses a batch that the model's arrays do not cover."""
