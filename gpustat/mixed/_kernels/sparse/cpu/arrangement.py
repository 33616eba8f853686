"""The records laid out for `Normal`: in groups, in rows of one length, and in parts for threads."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import kernel
from gpustat.mixed._kernels.sparse.arguments import Grouping
from gpustat.mixed._kernels.sparse.cpu.rows import NO_INTEGERS, TILE

MIN_ENTRIES_PER_PART = 25_000
MIN_ENTRIES_PER_GHOST = 12
MAX_PADDED_LENGTH, MAX_PADDING = 8, 1.35


class Groups(NamedTuple):
    """The order of the records, where each group starts in it, and each group's absorbed level."""

    order: Integers
    starts: Integers
    levels: Integers


class Rows(NamedTuple):
    """CSR arrays. Rows of one `length` are padded with the column -1, and may share `values`."""

    starts: Integers
    columns: Integers
    values: Any
    length: int | None = None
    shares_values: bool = False


class Parts(NamedTuple):
    """The parts' bounds among the groups and among the ghosts, and each ghost's column or -1."""

    bounds: Integers
    ghost_starts: Integers
    ghosts: Integers


def groups_of(design: sparse.csr_array, traits: int, grouping: Grouping | None) -> Groups:
    """Groups that end in one tile of columns come together, while that is in the cache, and then
    those of one size, so that branches are regular. A record without a level is a group.
    """
    rows = design.indptr[::traits].astype(np.int32), design.indices.astype(np.int32, copy=False)
    tiles = _last_columns(*rows) // TILE
    if grouping is None:
        order = np.argsort(tiles, kind="stable").astype(np.int32)
        return Groups(order, np.arange(len(order) + 1, dtype=np.int32), NO_INTEGERS)
    count, is_alone = grouping.design.shape[1] // len(grouping.traits), grouping.levels < 0
    groups = np.where(is_alone, count - 1 + np.cumsum(is_alone), grouping.levels)
    sizes = np.bincount(groups, minlength=count)
    keys = np.zeros(len(sizes), np.int64)
    keys[groups] = tiles
    by_key = np.argsort(keys * 32 + sizes.clip(max=31), kind="stable")
    ranks = np.empty_like(by_key)
    ranks[by_key] = np.arange(len(by_key))
    arrays = (
        np.argsort(ranks[groups], kind="stable"),
        np.append(0, np.cumsum(sizes[by_key])),
        np.where(by_key < count, by_key, -1),
    )
    return Groups._make(array.astype(np.int32) for array in arrays)


def padded(rows: Rows) -> Rows:
    """Short rows get one length, which unrolls. Most then have the same values, such as ones."""
    lengths = np.diff(rows.starts)
    length = int(lengths.max(initial=0))
    if not 0 < length <= MAX_PADDED_LENGTH or length > MAX_PADDING * lengths.mean():
        return rows._replace(values=narrowed(rows.values))
    columns, values = (
        np.full((len(lengths), length), -1, np.int32),
        np.zeros((len(lengths), length)),
    )
    _pad(*rows[:3], columns, values)
    usual, starts = values[lengths.argmax()].copy(), np.arange(len(lengths) + 1) * length
    if ((values == usual) | (columns < 0)).all():
        return Rows(starts, columns.ravel(), usual, length, True)
    return Rows(starts, columns.ravel(), narrowed(values.ravel()), length)


def narrowed(values: Floats) -> Any:
    """Counts and halves are exact in half the bytes."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values


def parts_of(group_entries: Integers, columns: Integers, height: int) -> tuple[Parts, Integers]:
    """As many parts as need few ghosts, and the columns with those ghosts in their place."""
    for most in (16, 8, 4, 2):
        count = int(np.clip(len(columns) // MIN_ENTRIES_PER_PART, 1, most))
        bounds = np.searchsorted(group_entries, np.linspace(0, len(columns), count + 1))
        bounds[-1], renamed = len(group_entries) - 1, columns.copy()
        starts, ghosts = np.zeros(count + 1, np.int64), np.empty(len(columns), np.int32)
        slots = np.full((height + 1, 2), -1, np.int32)
        _make_ghosts(group_entries[bounds].astype(np.int64), renamed, slots, starts, ghosts)
        if starts[-1] * MIN_ENTRIES_PER_GHOST <= len(columns) or count <= 2:
            break
    return Parts(bounds, starts, ghosts[: starts[-1]].copy()), renamed


@kernel
def _last_columns(starts: Integers, columns: Integers) -> Integers:
    last = np.zeros(len(starts) - 1, np.int64)
    for row in range(len(last)):
        for entry in range(starts[row], starts[row + 1]):
            last[row] = max(last[row], columns[entry])
    return last


@kernel
def _pad(
    starts: Integers, columns: Integers, values: Floats, new_columns: Integers, new_values: Floats
) -> None:
    """Each row's entries go to its end, sorted by value, so that an animal follows its parents."""
    length = new_columns.shape[1]
    for row in range(len(new_columns)):
        first = length - (starts[row + 1] - starts[row])
        for entry in range(starts[row], starts[row + 1]):
            at = first + entry - starts[row]
            while at > first and new_values[row, at - 1] > values[entry]:
                new_columns[row, at] = new_columns[row, at - 1]
                new_values[row, at] = new_values[row, at - 1]
                at -= 1
            new_columns[row, at], new_values[row, at] = columns[entry], values[entry]


@kernel
def _make_ghosts(
    bounds: Integers, columns: Integers, slots: Integers, starts: Integers, ghosts: Integers
) -> None:
    """A column's slot holds the last part that used it, and its name in that part."""
    count, height = 0, len(slots) - 1
    for part in range(len(bounds) - 1):
        for entry in range(bounds[part], bounds[part + 1]):
            column = columns[entry]
            if slots[column, 0] < 0 <= column:
                slots[column, 1] = column
            elif slots[column, 0] != part:
                slots[column, 1], ghosts[count] = height + count, column
                count += 1
            slots[column, 0], columns[entry] = part, slots[column, 1]
        starts[part + 1] = count
