"""The arrays that ARIMA's kernels share. The twin of kernels/kalman/arima/sample.cuh.

A gap is filled with the value before it, so that a series has differences. The filter then treats
the error of that value as unknown. A gap among the values that differencing uses up comes before
the filter starts, so it gets a dummy regressor (Gomez, Maravall and Pena 1999).
"""

from typing import NamedTuple

from gpustat._backend.arrays import Array

# The columns of `Sample.facts`.
STATUS = 0
LENGTH = 1  # The number of differences, gaps included.
INFORMATIVE = 2
DUMMIES = 3
HAS_GAPS = 4
COLUMNS = 5  # Those in use: y, the dummies, any mean, and the regressors.
LOG_NORMS = 6  # The log-determinant that the dummies lost by being made orthonormal.
RESOLUTION = 7  # The variance of y's rounding errors.
DIFFERENCES, SEASONAL_DIFFERENCES = 8, 9
FACTS = 10

# A row of `orders` is p, q, P, Q, and the variant of the series that the model takes.
BLOCKS = VARIANT = 4

MAX_PARTIAL = 1 - 1e-8  # The likelihood can rise all the way to a unit root that another cancels.
MAX_VARIANCE = 1e11  # Of the process, over that of its shocks. Rounding swamps anything larger.
NEGLIGIBLE = 1e-9  # A change of the gain whose square is lost to rounding.
MIN_NORM = 1e-10  # Of a unit regressor, given the ones before it.
MIN_PIVOT = 1e-13  # The same for a sum of squares.


class Sample(NamedTuple):
    """Series that are ready for the filter. Row `variant * series + s` is a variant of series s.

    Attributes:
        table: (rows, columns, steps + coefficients). The first column is the residual of y's
            differences by least squares, and the others an orthonormal basis of the regression.
            After its steps, each has its weights on the mean and the regressors.
        gaps: (rows, steps), 1 where the latest value of a difference was filled in.
        facts: (rows, FACTS).
    """

    table: Array
    gaps: Array
    facts: Array


class Sizes(NamedTuple):
    """The largest of each among a search's problems.

    Attributes:
        states: The degree of the longer of the two polynomials.
        gap_states: The size of the covariance that gaps need, or 0 if there are none.
    """

    series: int
    period: int
    p: int
    q: int
    seasonal_p: int
    seasonal_q: int
    states: int
    gap_states: int
