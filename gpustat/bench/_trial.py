"""What a family's suite is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Trial:
    """A workload that is ready to run. One run does `amount` of `unit`; peers take the `inputs`."""

    description: str
    run: Callable[[], Any]
    is_right: Callable[[Any], Any]
    amount: float
    unit: str
    inputs: Any


Workload: TypeAlias = Callable[[bool], Trial]  # It takes `quick`, which asks for a small size.
Case: TypeAlias = tuple[str, Callable[[], list[Any]]]  # A name, and a job that returns arrays.
