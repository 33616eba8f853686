"""The cells of a study, and the keys that identify them."""

import itertools
import json
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpustat._errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Condition: TypeAlias = float | str | bool | tuple["Condition", ...] | None
Grid: TypeAlias = (
    "Mapping[str, Iterable[Condition] | Condition] | Sequence[Mapping[str, Condition]] "
    "| pd.DataFrame | None"
)

MAX_CELLS = 10**6
RESERVED = "replicate", "replicates", "failed"  # Columns of the results.
_DIGITS = 14  # So that 0.1 + 0.2 is the cell 0.3.


@dataclass(frozen=True, eq=False)
class Cell:
    """One combination of conditions, which a trial gets as keyword arguments."""

    values: dict[str, Any]

    @classmethod
    def of(cls, values: Mapping[Any, Any]) -> "Cell":
        for name in values:
            if not isinstance(name, str) or name in RESERVED:
                raise InputError(
                    f"grid cannot have the name {name!r}: names are texts other than "
                    f"{', '.join(RESERVED)}"
                )
        return cls({name: _plain(value, name) for name, value in values.items()})

    @cached_property
    def key(self) -> str:
        """The same however the values are spelled or ordered. Stored seeds depend on it."""
        return json.dumps({n: _canonical(v) for n, v in self.values.items()}, sort_keys=True)

    def __str__(self) -> str:
        return ", ".join(f"{n}={v!r}" for n, v in self.values.items()) or "the only cell"


def cells_of(grid: Any) -> list[Cell]:
    """All combinations from a dict of lists, or the cells in a list of dicts or a frame's rows."""
    grid = grid.to_dict("records") if hasattr(grid, "columns") else {} if grid is None else grid
    if isinstance(grid, Mapping):
        levels = [_levels(values) for values in grid.values()]
        if (count := math.prod(map(len, levels))) > MAX_CELLS:
            raise InputError(f"grid has {count:,} cells, but the limit is {MAX_CELLS:,}")
        grid = [dict(zip(grid, values, strict=True)) for values in itertools.product(*levels)]
    if not isinstance(grid, list | tuple) or not all(isinstance(cell, Mapping) for cell in grid):
        raise InputError("grid must be a dict of lists, as in {'n': [20, 50]}, or a list of dicts")
    if not grid:
        raise InputError("grid has no cells: each of its names needs at least one value")
    cells: dict[str, Cell] = {}
    for cell in map(Cell.of, grid):
        if cells.setdefault(cell.key, cell) is not cell:
            raise InputError(f"grid has the cell {cell} twice")
    return list(cells.values())


def _levels(values: Any) -> list[Any]:
    if isinstance(values, Set):
        return sorted(values, key=repr)
    is_single = isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable)
    return [values] if is_single else list(itertools.islice(values, MAX_CELLS + 1))


def _plain(value: Any, name: str) -> Any:
    """The value as one of Python's built-in types."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(_plain(part, name) for part in value)
    if value is None or isinstance(value, bool | np.bool_):
        return None if value is None else bool(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, float | np.floating) and not math.isnan(value):
        return float(np.format_float_scientific(value))  # A float32 keeps the digits it shows.
    raise InputError(
        f"grid[{name!r}] holds {value!r:.60}, but values must be numbers, texts, bools, None or "
        "tuples of them; give anything else a name, and look it up in the trial"
    )


def _canonical(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_canonical, value))
    if not isinstance(value, float):
        return value
    value = value if value.is_integer() else float(f"{value:.{_DIGITS}g}")
    return int(value) if value.is_integer() else value
