"""What a run keeps on its device. kernels/mixed/gibbs_state.cuh is the twin of the tables."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.jit import inline

# The entries of the clock. Sweeps count from 1, and the variances are held until SETTLING is past.
SWEEP, SETTLING, BURN_IN, THIN = range(4)
# The small steps of a sweep, which `cpu_parameters.update` describes.
BEGIN, PUBLISH, COMPLETE, DRAW_VARIANCES, DRAW_MOVES = range(5)
HELD, INVERSE_WISHART, HALF_T = range(3)

COMPONENT = np.dtype(
    [
        ("k", "i8"),  # Its number of effects.
        ("prior", "i8"),  # HELD, INVERSE_WISHART or HALF_T.
        ("matrix_at", "i8"),  # Where its matrix starts in `values` and `prior_squares`.
        ("first_effect", "i8"),
        ("squares_at", "i8"),  # Where a term's block starts in `priors` and `sums`,
        ("stride", "i8"),  # and how far apart its rows are.
        ("totals_at", "i8"),  # Where a term's 1'QU starts in `sums`.
        ("first_pattern", "i8"),  # The range of a residual class's patterns.
        ("end_pattern", "i8"),
        ("weight", "f8"),  # A term's 1'Q1.
        ("dispersion", "f8"),  # The standard deviation of the log of its start, between chains.
    ],
    align=True,
)
EFFECT = np.dtype(
    [
        ("trait", "i8"),
        ("block", "i8"),  # Effects of different blocks are held uncorrelated.
        ("is_shifted", "i8"),  # Whether fixed effects or cut points can offset a shift of it.
        ("groups", "f8"),  # Its levels that have a flat prior.
        ("prior_df", "f8"),  # Of its block's inverse Wishart.
        ("bartlett_df", "f8"),  # Of its chi-square in the draw of the precision matrix.
        ("rate", "f8"),  # Of a half-t's auxiliary gamma.
        ("cut_shift", "f8"),  # The shift of the cut points that offsets a shift of 1.
    ],
    align=True,
)
PATTERN = np.dtype([("records", "i8"), ("component", "i8"), ("observed", "i8")], align=True)


class Parameters(NamedTuple):
    """All that is small: the variances and cut points, and the sums that they are drawn from.

    Attributes:
        components, effects: The terms come first, and then the residual classes and their traits.
        orders: Each pattern's traits, with the observed ones first.
        prior_squares: The inverse Wisharts' matrices, laid out as one chain's `values` are.
        values: For each chain, every component's precision matrix and then the cut points.
        priors, sums: For each stage, (effects + 1) * effects rows of chains. They hold the
            precision of a site's effects, and U'QU (but for symmetry) above 1'QU.
        weights: (patterns, traits, traits, chains): the precision of the observed traits.
        products: (patterns, size, size, chains): cross-products of regressors and then residuals.
        completed: (patterns, chains, traits, traits): the squares of all residuals, seen or not.
        factors, shifts: (terms' effects, chains): this sweep's moves of whole terms.
    """

    clock: Array
    components: Array
    effects: Array
    patterns: Array
    orders: Array
    prior_squares: Array
    values: Array
    priors: Array
    sums: Array
    weights: Array
    products: Array
    completed: Array
    factors: Array
    shifts: Array
    terms: int
    cuts: int
    first_free_cut: int
    key: int

    def tasks(self, step: int) -> int:
        """A small step's independent tasks. The chain changes fastest among them."""
        patterns, components = len(self.patterns), len(self.components)
        each = {PUBLISH: patterns + self.terms, COMPLETE: patterns, DRAW_VARIANCES: components}
        return 1 if step == BEGIN else len(self.values) * each.get(step, 1)


class State(NamedTuple):
    """The chain is the last axis of `x` and `errors`.

    Attributes:
        y, errors: (records, traits): the responses, and each chain's residuals.
        x: A row for each of the layout's slots.
        moments: The sums of each reported effect and of its square, over the kept draws.
        trace: (draws, chains, columns): the kept `values`, and then the `traced` reported effects.
    """

    parameters: Parameters
    y: Array
    x: Array
    errors: Array
    moments: Array
    traced: Array
    trace: Array


@inline
def is_settled(clock: Any) -> bool:
    return bool(clock[SWEEP] > clock[SETTLING])


@inline
def kept_draw(clock: Any) -> int:
    """The number of the draw that this sweep gives, or a negative number if it is not kept."""
    past = clock[SWEEP] - clock[BURN_IN]
    return int(past // clock[THIN] - 1 if past % clock[THIN] == 0 else -1)
