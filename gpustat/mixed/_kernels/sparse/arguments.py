"""What the sparse kernels of both devices take."""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.jit import kernel
from gpustat._errors import InputError

WIDTH = 8  # Right-hand sides solved together: a cache line of each unknown.
MAX_ENTRIES = 2**31 - 1  # Offsets have 32 bits.

# Of an animal's information, the part that each parent gets: 1/4 would be exact if the mate were
# known, and 1/2 if the mates erred alike.
PASSED_ON = 0.32

# Work that is bound to its arrays, for a `Program`. Any function without arguments is a step too.
Step: TypeAlias = Any


class Blocks(NamedTuple):
    """A k x k matrix for each row i: scales[i] * matrices[index[i]]. What is None is left out.

    Without an index there is one matrix for all rows, or one for each.
    """

    matrices: Array = None
    index: Array = None
    scales: Array = None


IDENTITY = Blocks()


class Grouping(NamedTuple):
    """A term that is absorbed, on the host: its design Z, and each of its effects' traits.

    Attributes:
        levels: Each record's level, or -1 if it has none.
        is_complete: Whether Z has an entry for each effect in every trait that is observed.
        twin: If another term has the same Z but for the levels' names, as animals and their
            permanent environment do: its columns of W, and the first of them for each level.
    """

    design: sparse.csr_array
    traits: Integers
    levels: Integers
    is_complete: bool
    twin: tuple[slice, Integers] | None


class Absorbed(NamedTuple):
    """An absorbed term's effects are its `inverses` times its sums, plus its `loads` if any."""

    inverses: Array = None
    loads: Array = None
    effects: Array = None


class Scalar(IntEnum):
    """The rows of the state of conjugate gradients. A norm is r' M r, and is thus squared."""

    FIRST_NORM = 0
    GOAL = 1
    NORM = 2
    TRUE_NORM = 3
    ITERATIONS = 4
    FACTOR = 5  # For the next operation on vectors.


class Use(IntEnum):
    """What conjugate gradients do with a dot product."""

    BEGIN = 0  # It is the norm of the right-hand side. The factor tells whether that is above 0.
    RESTART = 1
    STEP = 2  # It is minus the curvature. The factor is the step's length.
    TURN = 3  # It is the new norm. The factor is the old direction's share in the new one.
    CHECK = 4


def require_indexable(matrix: sparse.csr_array) -> None:
    if (entries := matrix.nnz + max(matrix.shape)) > MAX_ENTRIES:
        raise InputError(
            f"the equations have {entries:,} entries, but the limit is {MAX_ENTRIES:,}; fit a "
            "smaller model"
        )


def generations(links: sparse.csr_array, order: Integers) -> Integers:
    """A stage for each row that comes after those of its columns, given such an order of rows.

    Runs of the order are the kindest to caches, and serve unless they make many more stages.
    """
    stages = np.zeros((2, len(order)), np.int32)
    rows = links.indptr, links.indices, order
    _generations(*(array.astype(np.int32) for array in rows), stages)
    fewest, in_runs = stages
    return in_runs if in_runs.max(initial=0) <= 1.25 * fewest.max(initial=0) else fewest


@kernel
def _generations(starts: Integers, columns: Integers, order: Integers, stages: Integers) -> None:
    run = 0
    for row in order:
        for entry in range(starts[row], starts[row + 1]):
            stages[0, row] = max(stages[0, row], stages[0, columns[entry]] + 1)
            run = max(run, stages[1, columns[entry]] + 1)
        stages[1, row] = run
