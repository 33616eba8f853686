"""One call of a trial: its seed, and its outcome."""

import hashlib
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import to_host
from gpustat._backend.threads import stop_if_abandoned
from gpustat._core.types import Data
from gpustat._errors import InputError
from gpustat.study._grid import RESERVED, Cell, Condition

if TYPE_CHECKING:
    import pandas as pd

Outputs: TypeAlias = "Mapping[str, Data] | pd.DataFrame"
Trial: TypeAlias = Callable[..., Outputs]
Columns: TypeAlias = dict[str, NDArray[Any]]


class Block(NamedTuple):
    """The replicates of a cell from `number * size` on."""

    cell: Cell
    number: int
    size: int
    study_seed: int

    @property
    def key(self) -> tuple[str, int]:
        return self.cell.key, self.number

    @property
    def seed(self) -> int:
        text = f"{self.study_seed} {self.cell.key} {self.number}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16], "big")


class Finished(NamedTuple):
    columns: Columns
    device: str


@dataclass(frozen=True, repr=False)
class Failure:
    """A block of a study whose trial raised an exception.

    Attributes
    ----------
    cell : dict
        The conditions that the trial was called with.
    block : int
        The number of the block within its cell, from 0.
    size : int
        The number of replicates that were asked for.
    seed : int
        The trial's `rng` was ``numpy.random.default_rng(seed)``.
    error : str
        The type and the message of the exception.
    traceback : str
        Its traceback.

    Examples
    --------
    >>> import warnings
    >>> from gpustat import study
    >>> def trial(rng, size, n):
    ...     return {"estimate": rng.random(size) * (1 / n)}
    >>> with warnings.catch_warnings(action="ignore"):
    ...     failure = study.run(trial, {"n": [0, 1]}, replicates=10, rng=1).failures[0]
    >>> failure.cell, failure.error
    ({'n': 0}, 'ZeroDivisionError: division by zero')
    """

    cell: dict[str, Condition]
    block: int
    size: int
    seed: int
    error: str
    traceback: str

    def rerun(self, trial: Trial) -> Outputs:
        """Make the same call again in this process, where a debugger can catch its exception.

        Parameters
        ----------
        trial : callable
            The study's trial, or a corrected one.

        Returns
        -------
        dict of ndarray
            Whatever the trial returns, if it no longer raises.

        Examples
        --------
        >>> import warnings
        >>> from gpustat import study
        >>> def trial(rng, size, n):
        ...     return {"estimate": rng.random(size) * (1 / n)}
        >>> with warnings.catch_warnings(action="ignore"):
        ...     failure = study.run(trial, {"n": [0, 1]}, replicates=10, rng=1).failures[0]
        >>> failure.rerun(lambda rng, size, n: {"n and size": [n, size]})
        {'n and size': [0, 10]}
        """
        return trial(np.random.default_rng(self.seed), self.size, **self.cell)

    def __repr__(self) -> str:
        return f"block {self.block} of {Cell(self.cell)} (seed {self.seed}): {self.error}"


Outcome: TypeAlias = Finished | Failure


def attempt(trial: Trial, block: Block, device: str) -> Outcome:
    try:
        returned = trial(np.random.default_rng(block.seed), block.size, **block.cell.values)
    except Exception as error:
        stop_if_abandoned()
        message = f"{type(error).__name__}: {error}"
        return failure(block, message, "".join(traceback.format_exception(error)))
    return Finished(_columns(returned, block), device)


def failure(block: Block, error: str, trace: str) -> Failure:
    return Failure(block.cell.values, block.number, block.size, block.seed, error, trace)


def _columns(returned: Any, block: Block) -> Columns:
    if not (isinstance(returned, Mapping) or hasattr(returned, "columns")) or not len(returned):
        raise InputError(
            "the trial must return a dict of arrays, as in {'estimate': values}, but for "
            f"{block.cell} it returned {returned!r:.60}"
        )
    for name in returned:
        if not isinstance(name, str) or name in (*RESERVED, *block.cell.values):
            raise InputError(
                f"the trial cannot return the name {name!r}: names are texts other than those of "
                f"the grid and {', '.join(RESERVED)}"
            )
    return {name: _column(returned[name], name, block) for name in returned}


def _column(values: Any, name: str, block: Block) -> NDArray[Any]:
    """Check one output and copy it, since the trial may reuse its array."""
    try:
        array = to_host(values)
    except ValueError:  # It is ragged.
        array = np.empty(0, object)
    if array.shape != (block.size,):
        raise InputError(
            f"the trial's {name!r} has the shape {array.shape} for {block.cell}, but needs a value "
            f"for each replicate, as ({block.size},); give each column of a matrix its own name"
        )
    if array.dtype.kind in "OUT" and all(isinstance(value, str) for value in array):
        return array.astype(object)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"the trial's {name!r} must be real numbers, bools or texts, not {array.dtype}; "
            "use NaN where there is no value"
        )
    if np.ma.is_masked(values):
        return np.ma.filled(values.astype(np.float64), np.nan)
    return array.copy()
