"""What the kernels of both devices take."""

from typing import NamedTuple

from gpustat._backend.arrays import Array

LOGIT, PROBIT, CLOGLOG, LOG = range(4)
MIN_WEIGHT = 1e-12
# Since |l'''| <= |l''| for the canonical links, a Newton move of d gains if it is shorter than
# FULL_MOVE, and a longer one does once it is cut to log(1 + d) (Bach 2010).
FULL_MOVE = 1.5
MAX_EXPONENT = 200.0


class Counts(NamedTuple):
    """A record's log-likelihood is successes * A + failures * B, at eta + offset.

    For the binomial links A = log(p) and B = log(1 - p). For the log link, which is Poisson's,
    A = log(mean) and B = -mean.
    """

    link: int
    successes: Array
    failures: Array
    offset: Array


class Change(NamedTuple):
    """The longest Newton move of a linear predictor, plain and times the root of its weight.

    Weights above 1 count as 1.
    """

    longest: float
    weighted: float
