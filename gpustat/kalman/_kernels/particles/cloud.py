"""What the particle kernels take. kernels/kalman/particles/cloud.cuh has the same fields.

A step has three phases. ADVANCE moves and weighs a tile of particles, and sums it up. COMBINE
joins a series' tiles into its estimates, and decides whether to resample. SELECT prepares the
resampling, and finds the quantiles. With the phase WHOLE, one thread or block repeats all three.

Tiles have a fixed size and are joined in order, so no result depends on the number of threads.
"""

from typing import NamedTuple

from gpustat._backend.arrays import Array
from gpustat._backend.trace import Program

ADVANCE, COMBINE, SELECT, WHOLE = range(4)

# A series' row of `totals`. STEP counts the forward steps and then the smoother's backward ones,
# and is -1 before a saved state is taken in. ROUND makes a Markov chain's filters independent.
FIRST, LENGTH, STEP, ROUND, LOGLIK, MIN_ESS = range(6)
# What COMBINE leaves for the other phases: the logs of the sums of the weights, without and with
# the look ahead; systematic resampling's uniform draw, or -1 for none; and the row of `out` it set.
LOG_TOTAL, LOG_AHEAD, SHIFT, ROW = range(6, 10)
TOTALS = 10
FAILED = 2**40  # As a STEP, it is past every end.

# The rows of the tiles' sums. A tile's weights are relative to its PEAK, and SCALE normalises them.
# The auxiliary filter has those four again from AHEAD. START is the weight of the earlier tiles.
PEAK, TOTAL, SQUARES, SCALE, AHEAD, START, MOMENTS = 0, 1, 2, 3, 4, 8, 9

# Particle 128 g + 32 j + i takes word j of the block 32 g + i, and noise k has the stream k.
GROUP, QUARTER = 128, 32
SHIFT_STREAM, BACKWARD_STREAM, CHAIN_STREAM = 2**32 - 1, 2**32 - 2, 2**32 - 3
MIN_LOG_WEIGHT = -300.0  # Below its tile's peak. Less counts as 0, so no square is subnormal.
KEY_BITS = 24  # A quantile is found to within this many halvings of Cantelli's bounds on it.


class Functions(NamedTuple):
    """A model's programs. Each takes two arrays of one particle, and `known`.

    That is the time, the series' constants, the step's inputs and its observations.

    Attributes:
        start: From standard normal noise, the first state.
        move: From a state and noise, the next state.
        observe: From a state, the log-density of the observations. For simulation, from a state
            and noise, the observations themselves.
        link: From a state and the next, the log-density of that move, or NaN if it has none.
    """

    start: Program
    move: Program
    observe: Program
    link: Program

    @property
    def states(self) -> int:
        return self.move.inputs[0][0]

    @property
    def noises(self) -> int:
        return self.move.inputs[1][0]

    @property
    def cost(self) -> float:
        """Nanoseconds for one step of one particle on one core."""
        lines = self.move.text.count("\n") + self.observe.text.count("\n")
        return 1.5 + 1.5 * self.noises + 0.4 * self.states + 0.06 * lines


class Problem(NamedTuple):
    """Some series on the device. The first three arrays may have one row that all share.

    Attributes:
        y: (series, time, observed).
        inputs: (series, 1 + time, inputs), which start with the step before y.
        constants: (series, constants).
        options: The share of effective particles below which to resample, then quantiles' levels.
        saved: (series or 0, states + 1, particles): the states and log-weights to resume from.
        totals: (series, TOTALS).
        out: (series, rows, 1 + states * (2 + levels)): the effective size, means, variances and
            quantiles. It has a row for each step, as many again for the smoother, or no rows.
        end: Like `saved`, to take the last particles.
    """

    y: Array
    inputs: Array
    constants: Array
    options: Array
    saved: Array
    totals: Array
    out: Array
    end: Array


class Settings(NamedTuple):
    """Integers only. `first_series` numbers the random streams."""

    particles: int
    is_auxiliary: int
    smooths: int
    key: int
    first_series: int = 0

    @property
    def padded(self) -> int:
        return -(-self.particles // GROUP) * GROUP

    def slots(self, steps: int) -> int:
        """The generations of particles that are kept. Step t has the slot (t + 1) % slots."""
        return steps + 1 if self.smooths else 2

    def series_bytes(self, states: int, steps: int) -> int:
        return self.padded * (self.slots(steps) * (8 * states + 12) + 44)


class Chains(NamedTuple):
    """Markov chains over some of the constants, on an unbounded scale. A chain is a series.

    Attributes:
        columns: Which constants they are.
        points: (chains, 3, size + 1): the current point, the proposal and the running mean. The
            last entry is the log-posterior of the first, and the log-prior of the second.
        roots: (chains, size, size): Cholesky factors of the running covariances.
        draws: (chains, iterations + 1, size + 2): the values, the log-likelihood, and whether the
            proposal was accepted. Row 0 is the start.
    """

    columns: Array
    points: Array
    roots: Array
    draws: Array


CURRENT, PROPOSED, CENTRE = range(3)
