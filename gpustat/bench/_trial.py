"""What a family's suite is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from gpustat._core.checks import choice

SIZES = "quick", "standard", "large"
Size: TypeAlias = Literal["quick", "standard", "large"]
Answer = TypeVar("Answer", default=Any)
Inputs = TypeVar("Inputs", default=Any)
Shape = TypeVar("Shape", default=Any)

Demand: TypeAlias = dict[str, float]  # Bytes or operations, by the name of the ceiling they meet.
Case: TypeAlias = tuple[str, Callable[[], list[Any]]]  # A name, and a job that returns arrays.


@dataclass(frozen=True)
class Trial(Generic[Answer, Inputs]):
    """A workload with its data made, ready to be timed.

    Attributes
    ----------
    description : str
        The job and its size.
    run : callable
        Makes the public call, and returns its answer.
    is_right : callable
        Verifies an answer against plain NumPy or theory.
    amount : float
        The work that one call does.
    unit : str
        What `amount` counts.
    inputs
        The data, so that another program can be given the same job.
    demand : callable
        Given an answer, counts the essential bytes or operations behind it, by ceiling.

    Examples
    --------
    >>> from gpustat import bench
    >>> trial = bench.WORKLOADS["bootstrap-mean"]("quick")
    >>> bool(trial.is_right(trial.run()))
    True
    """

    description: str
    run: Callable[[], Answer]
    is_right: Callable[[Answer], bool | np.bool_]
    amount: float
    unit: str
    inputs: Inputs
    demand: Callable[[Answer], Demand] = field(default_factory=lambda: lambda _: {})


@dataclass(frozen=True)
class Workload(Generic[Shape]):
    """A job at three sizes. Call it with "quick", "standard" or "large" to get a `Trial`.

    Attributes
    ----------
    prepare : callable
        Makes the trial of a given shape.
    quick, standard, large
        The shape at each size, such as a number of series. The large size fills an H100.
    large_gigabytes : float
        Roughly how much of the host's memory the large size takes.

    Examples
    --------
    >>> from gpustat import bench
    >>> bench.WORKLOADS["bootstrap-mean"]("standard").description
    'BCa of mean, n = 1,000, B = 100,000'
    """

    prepare: Callable[[Shape], Trial]
    quick: Shape
    standard: Shape
    large: Shape
    large_gigabytes: float = 2

    def __call__(self, size: str = "standard") -> Trial:
        return self.prepare(getattr(self, choice(size, "size", SIZES)))
