"""The columns and codes that the ETS kernels share. The twin of kalman/ets/tables.cuh."""

from typing import NamedTuple

from gpustat._backend.arrays import Array

# The kinds of error and of season. A SEASONAL error is in proportion to the seasonal index.
NONE, ADDITIVE, MULTIPLICATIVE, SEASONAL = range(4)

# A model's row is these, the first seasonal states, and then the columns counted from the end.
ALPHA, BETA, GAMMA, PHI, LEVEL, SLOPE, SEASONS = range(7)
SIGMA2, ERROR, SEASON, TRAITS, CANDIDATE = range(-5, 0)
AICC = -1  # A search reports this in place of CANDIDATE.

# A candidate's row starts with the coordinate of each of ALPHA to SEASONS, or -1 if it has none.
ERROR_KIND, SEASON_KIND, MIN_ALPHA, MAX_ALPHA, MAX_BETA_SHARE, DRIFT = range(7, 13)
PARAMETERS, NEEDS, EXCLUDES, MIN_OBSERVATIONS = range(13, 17)

# The facts of a series. Its values are divided by the unit, and span first to last observation.
SPAN, COUNT, UNIT, SPREAD, FLAGS = range(5)
FACTS = 5
# The guesses of a series for a kind of season are these, and then the seasonal indices.
HEAD_MEAN, HEAD_INTERCEPT, HEAD_SLOPE, WHOLE_SLOPE, INDICES = range(5)

# A series' traits. One that is TINY or CONSTANT can only be repeated, so it is also NAIVE.
INFINITE, POSITIVE, CONSTANT, TINY, NAIVE = 1, 2, 4, 8, 16
INTERMITTENT, GAPS, FEW_CYCLES, HAS_SEASON = 32, 64, 128, 256
UNSEEN_SEASON = 512  # Some step of the cycle is missing in every cycle.

MAX_TINY = 6  # Observations.
MIN_PHI, MAX_PHI = 0.8, 0.98
MIN_DEMAND_INTERVAL = 1.32  # Of an intermittent series (Syntetos, Boylan and Croston 2005).
SEASON_SCORE, STRONG_SEASON_SCORE = 1.645, 3.0  # Of the autocorrelation at the period.
# A multiplicative error with a larger variance would often make y negative, so it ranks last.
MAX_RELATIVE_VARIANCE, LAST_AICC = 1.0, 1e300
VARIANCE_FLOOR = 1e-24  # In the series' unit, so that an exact fit has a likelihood.


class Prepared(NamedTuple):
    values: Array  # (series, steps)
    facts: Array  # (series, FACTS)
    guesses: Array  # (series, 3 kinds of season, INDICES + period)
    kinds: Array  # (series, candidates): the candidate's number, or -1 if it does not suit.


class Tracks(NamedTuple):
    """What is not wanted has a second axis of length 0."""

    totals: Array  # (series, 3): the log-likelihood, the mean squared error and the observations.
    states: Array  # (series, steps, 4): the level, slope and season after a step; its prediction.
    mean: Array  # (series, horizon)
    var: Array
