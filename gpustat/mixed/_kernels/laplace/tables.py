"""The arrays that both devices' kernels take. kernels/mixed/laplace.cu has the same constants.

A point holds the fixed effects, and then the lower triangle F of each term's G = F F'. The random
effects are F v, where v has the precision P of the relations, so that a record's linear predictor
has the `loadings` a = F' z on some of v. At the mode of v, with H = A'WA + P, the approximation is

    sum(l) - v' P v / 2 - log det(H) / 2.

Its gradient needs inverse(H) only on the pattern of the factor, and one more solve.
"""

from typing import NamedTuple

from gpustat._backend.arrays import Array

MAX_ITERATIONS = 40  # Of the search for a mode.
TOLERANCE = 3e-5  # After so short a move of the linear predictors, their error is its square.


class Structure(NamedTuple):
    """What all responses share. The unknowns v are in the order of their elimination.

    Attributes:
        design: (records, fixed effects).
        covariates, unknowns: (records, loadings), the values z and the unknown of each loading.
        pairs: For each record, the entry of H that each pair j >= k of its loadings adds to.
        links: Rows (j, c, f), each of which adds covariate c times coordinate f to loading j.
        starts, rows: The factor's columns, each of which starts with its pivot.
        prior: The value of P in each of those entries.
        targets: The entry that each pair of a column's entries below the pivot updates, in order.
    """

    design: Array
    offset: Array
    covariates: Array
    unknowns: Array
    pairs: Array
    links: Array
    starts: Array
    rows: Array
    prior: Array
    targets: Array


class Trials(NamedTuple):
    """Points at which to evaluate some responses, whose records are as in `Counts`.

    Attributes:
        successes, failures: (records, responses).
        modes: (responses, unknowns), where each search for a mode starts.
        responses: That of each point.
        keeps_modes: Whether to store the modes that are found. No response may then occur twice.
    """

    successes: Array
    failures: Array
    modes: Array
    responses: Array
    points: Array
    link: int
    keeps_modes: int


class Layout(NamedTuple):
    """Where the arrays of one evaluation start in its memory, after the point."""

    gradient: int
    loadings: int
    solved: int  # inverse(H) times the loadings.
    mode: int
    step: int
    factor: int  # Each column has the inverse of its pivot, and then its multipliers.
    inverse: int
    eta: int
    score: int
    weight: int
    spare: int  # For each record: its move, then the derivative of its weight, and then its pull.
    size: int
