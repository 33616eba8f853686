"""What the kernels for many features take."""

from typing import NamedTuple

from gpustat._backend.arrays import Array

MIN_DIVISOR = 1e-14  # Of a score. Below it, the covariates explain all of a permuted feature.
MAX_SCORE = 1 - 1e-15  # It keeps the height of a perfect fit finite.
MAX_LEVELS = 2**14  # Of TFCE. A statistic beyond the last level counts as being on it.


class Score(NamedTuple):
    """A feature's score, which increases with |t| or F, from its products with a permuted design.

    It is sum(s^2) / (offset + sum(linear p + quadratic p^2)), where s runs over the first `effects`
    products and p over the others. If there are no others, the offset is 1. `side` is 0 for that
    score, and 1 or -1 to give it the sign of a lone s or of -s.
    """

    effects: int
    offset: float
    linear: float
    quadratic: float
    side: int


class Regression(NamedTuple):
    """The model that is fitted to every feature.

    Attributes:
        design: (columns, samples), orthonormal: the `effects` tested ones, then the covariates.
        weights: The squared residuals with these weights sum to an effect's variance.
        centred: Whether the model has an intercept.
        powers: 2 if the score needs the square of a feature too, and otherwise 1.
    """

    design: Array
    weights: Array
    effects: int
    centred: bool
    powers: int


class Summary(NamedTuple):
    """What `standardise` finds out about each feature, in the order of its rows.

    Attributes:
        largest: The largest magnitude. It is infinite or else NaN if any value is.
        spread: The root mean square of the residuals from the covariates; 0 if all values tie.
        effect: The standardised feature's product with the tested column, or the norm of several.
        variance: That of an effect.
        square_effect: The product of the standardised feature's square with the first column.
    """

    largest: Array
    spread: Array
    effect: Array
    variance: Array
    square_effect: Array


class Counts(NamedTuple):
    """Max-T's tallies for a block of features, which are in the order of their thresholds.

    Attributes:
        reached: (features, 2), uint32: the permutations that reach a feature's threshold by their
            score there, and by their highest score so far.
        pooled: Entry k counts the scores, of any feature, that reach just k of `all_thresholds`.
            It is None if they are not wanted.
    """

    thresholds: Array
    reached: Array
    all_thresholds: Array
    pooled: Array | None


class Clustering(NamedTuple):
    """How scores become heights, which are |t| or F, and heights become clusters.

    Attributes:
        scale: t^2 or F is scale s / (1 - s) for the score s.
        both_signs: Whether negative scores form clusters too.
        floor: The score that a feature must exceed to be in a cluster.
        levels_per_unit: A height times this is its level of TFCE. It is 0 for cluster mass.
        height_sums: For each level, the sum of height^H times the step, up to that level.
        extents: For each size of a cluster, size^E.
        starts, neighbours: The adjacency in CSR form. Cluster mass needs only its lower triangle.
    """

    score: Score
    scale: float
    both_signs: bool
    floor: float
    levels_per_unit: float
    height_sums: Array
    extents: Array
    starts: Array
    neighbours: Array
