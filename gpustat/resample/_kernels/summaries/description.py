"""What the kernels find in each row of replicates. On a device, these are an array's columns."""

from typing import Any, NamedTuple

import numpy as np

EPS = float(np.finfo(float).eps)
BULK_PILOT = 32  # The first replicates, which show where the bulk of a row lies.
TIE_PILOT = 256  # Those that show the scale of a test's statistic.
MIN_TIE = 2e-10  # The share of the spread within which a replicate always ties with the estimate.
MAX_SPAN = 1e80  # Beyond this or its reciprocal, deviations are rescaled before they are cubed.
BINNED_WIDTHS = 3.0  # The bins of a selection cover this many widths of the bulk.


class Description(NamedTuple):
    """A row of replicates, without its NaN, which are `missing`.

    Attributes:
        bias: The mean less the estimate.
        cubes: The sum of the cubes of the standardised replicates.
        below: How many lie below the estimate. Ties count half.
        middle, width: The pilot's median, and the distance from its first decile to its last.
    """

    present: Any
    missing: Any
    lowest: Any
    highest: Any
    estimate: Any
    bias: Any
    std: Any
    cubes: Any
    below: Any
    middle: Any
    width: Any


class Tally(NamedTuple):
    """The replicates of a test that are at most and at least the observed value, and that are NaN.

    Attributes:
        rounding: How far rounding can move the statistic, as a share of its spread.
        tie: The distance within which a replicate equals the observed value.
    """

    observed: Any
    rounding: Any
    tie: Any
    at_most: Any
    at_least: Any
    missing: Any


DESCRIPTION_SIZE = len(Description._fields)
