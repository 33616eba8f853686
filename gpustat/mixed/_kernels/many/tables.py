"""The arrays that both devices' kernels take. kernels/mixed/many.cu has the same constants.

With each term's G = variance * F F' for a lower triangle F, the likelihood comes from eliminating

    | F'Z'WZF + inverse(K)  F'Z'WX  0  F'Z'Wy |
    | .                     X'WX    U' 0      |
    | .                     .       0  0      |
    | .                     .       .  y'Wy   |

through its first two blocks of columns (Bates et al. 2015), where y is what least squares leaves.
The pivots give the determinants. What remains holds the residual sum of squares and, negated, the
combinations U of the fixed effects and their covariance. All responses share the steps of that
sparse elimination, which are listed once.
"""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.jit import kernel

# The columns of a fit's row. Then come the entries of F, the fixed effects and their covariance.
STATUS, ITERATIONS, LOGLIK, VARIANCE, SHARE, FIGURES = range(6)
NOT_FINITE, CONSTANT = 2, 3  # Statuses, after the optimiser's two.
ROUNDING = 1e-28  # Of the sum of squares, below which the fixed effects leave no variation.
MIN_SHARE = 1e-6  # Of the variance, that a residual which could vanish keeps.


class Sizes(NamedTuple):
    """A fit's memory has the factors and a 1, then a column of up to `height`, then the slots."""

    factors: int  # The entries of all F.
    random: int  # The columns of Z, which are eliminated first.
    fixed: int
    height: int
    memory: int
    is_saturated: int  # Whether the residual variance cannot be profiled out.
    is_restricted: int
    freedom: int


class Elimination(NamedTuple):
    """Column j has the entries from `starts[j]`: first its pivot, and last that of the response.

    An entry is the sum of its slot, which gathers updates from earlier columns, and of its sources.
    A source is coefficient * factors[left] * factors[right]. In a column's last entry, `right`
    instead picks one of the response's products Z'Wy.

    Attributes:
        targets: The slot that each pair of a column's entries below the pivot updates, in order.
        remains: The slots of the uneliminated block, as a square.
    """

    starts: Array
    slots: Array
    source_starts: Array
    left: Array
    right: Array
    coefficients: Array
    targets: Array
    remains: Array


class Regressors(NamedTuple):
    """W Z by columns, the weights W, and X as a basis that is orthonormal under them.

    y @ `onto_basis` gives the coefficients of least squares. Those @ `basis` are its fit, and
    those @ `estimator` are the user's effects.
    """

    starts: Array
    records: Array
    values: Array
    weights: Array
    onto_basis: Array
    basis: Array
    estimator: Array


class Responses(NamedTuple):
    """For each response: Z'Wy / scale, the scale, the optimiser's kind, and its least squares.

    The scale makes y'Wy the degrees of freedom. It is 0 for a constant, and NaN if y is not finite.
    The kind is then -1, to skip it.

    Attributes:
        held: Shared by all, the entries of the lower roots of all G, and then the residual
            deviation. Those that are NaN are the coordinates of the search.
    """

    products: Array
    scales: Array
    kinds: Array
    least_squares: Array
    held: Array


@kernel
def assign_slots(
    starts: Integers, rows: Integers, eliminated: int, zero: int, slots: Integers, targets: Integers
) -> int:
    """Give each entry a slot from its first update until its elimination. Returns the last + 1.

    Slots are used again, so that nested terms need little memory however many levels they have.
    `slots` comes filled with `zero`, which is the slot of entries that get no update.
    """
    free, spare, end, update = np.empty(len(rows), np.int64), 0, zero + 1, 0
    for column in range(eliminated):
        stop = starts[column + 1]
        for entry in range(starts[column], stop):
            if slots[entry] != zero:
                free[spare] = slots[entry]
                spare += 1
        for first in range(starts[column] + 1, stop):
            target = starts[rows[first]]
            for second in range(first, stop):
                while rows[target] != rows[second]:
                    target += 1
                if slots[target] == zero and spare:
                    spare -= 1
                    slots[target] = free[spare]
                elif slots[target] == zero:
                    slots[target] = end
                    end += 1
                targets[update] = slots[target]
                update += 1
    return end
