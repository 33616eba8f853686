"""Statistics for a scheme or profile without a table, from its scores on random letters."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._backend.settings import config
from gpustat.align._kernels.plan import LOCAL, SHUFFLE_CODES, AlignmentPlan, Rules
from gpustat.align._pairwise import solve
from gpustat.align._search.statistics import Line, Statistics
from gpustat.align._sequences.composition import ungapped_lambda
from gpustat.align._sequences.packed import Sequences

LENGTH = 512  # Of a random sequence.
QUERIES, TARGETS, TRACED = 64, 256, 600
PROFILE_TARGETS = 4096
MIN_LAMBDA_SHARE = 0.6  # Of the ungapped one. Cheaper gaps make scores grow with the length.
MAX_SPAN_SHARE = 0.25  # Of LENGTH, for a chance alignment.
_WORKING_BYTES = 2**27


def calibrate(
    scores: Integers, frequencies: Floats, gaps: tuple[int, int], is_profile: bool
) -> Statistics | None:
    """None if the scores do not follow the theory. The seed is fixed, so a search repeats.

    Args:
        scores: By letter of a query or position of a profile, then by letter of a target.
        frequencies: Of the letters.
    """
    weights = np.ones(len(scores)) if is_profile else frequencies
    if not (ungapped := ungapped_lambda(scores, np.outer(weights, frequencies))):
        return None
    rng, plan = np.random.default_rng(0), _random_plan(scores, frequencies, gaps, is_profile)
    with config(memory=_WORKING_BYTES, progress=False):
        maxima = solve.score_table(plan, CPU).ravel()
        traced = np.divmod(rng.choice(len(maxima), TRACED, replace=False), len(plan.targets))
        paths = solve.align_pairs(plan, plan.pairs(*traced), CPU, traceback=True)
    if paths.lengths_and_gaps()[0].mean() > MAX_SPAN_SHARE * LENGTH or len(np.unique(maxima)) < 4:
        return None
    step = int(np.gcd.reduce(np.append(scores, gaps)))
    lines = _spans(paths.records, scores, frequencies, weights, ungapped, gaps)
    start = Statistics(ungapped, 0.1, *lines)
    fitted = _fit(start._replace(source="simulated"), maxima, int(plan.queries.lengths[0]), step)
    return fitted if fitted.lam >= MIN_LAMBDA_SHARE * ungapped else None


def _random_plan(
    scores: Integers, frequencies: Floats, gaps: tuple[int, int], is_profile: bool
) -> AlignmentPlan:
    rng, rows = np.random.default_rng(1), len(scores)

    def drawn(count: int) -> Sequences:
        codes = rng.choice(len(frequencies), count * LENGTH, p=frequencies / frequencies.sum())
        return Sequences._of_codes(codes, np.full(count, LENGTH), range(len(frequencies)), None)

    if is_profile:
        queries = Sequences._of_codes(np.arange(rows), np.array([rows]), range(rows), None)
        targets = drawn(PROFILE_TARGETS)
    else:
        queries, targets = drawn(QUERIES), drawn(TARGETS)
    table = np.zeros((rows + 1, SHUFFLE_CODES), np.int32)
    table[:rows, : len(frequencies)] = scores
    kinds = np.arange(rows), np.arange(len(frequencies))
    return AlignmentPlan(queries, targets, table, Rules(LOCAL, *gaps), *kinds)


def _spans(
    paths: Any, scores: Integers, frequencies: Floats, weights: Floats, lam: float, gaps: Any
) -> tuple[Line, Line, Line]:
    """The lines of `Statistics`. Each equals its ungapped value at the cost of two short gaps."""
    tilted = np.outer(weights, frequencies) * np.exp(lam * scores)
    mean = np.average(scores, weights=tilted)
    variance = np.average((scores - mean) ** 2, weights=tilted)
    onset, reached = 2 * sum(gaps), paths["score"].mean()

    def line(ungapped_slope: float, observed: float) -> Line:
        extra = max(observed - ungapped_slope * reached, 0) / max(reached - onset, reached / 4)
        return Line(ungapped_slope + extra, -extra * onset)

    spans = (paths["end_row"] - paths["row"] + paths["end_column"] - paths["column"]) / 2
    span = line(1 / mean, spans.mean())
    spread = line(variance / mean**3, np.var(spans - span.slope * paths["score"]))
    return span, spread, spread


def _fit(start: Statistics, scores: Integers, rows: int, step: int) -> Statistics:
    """Maximum likelihood under P(score < s) = exp(-expected(s)). Scores below the median are
    censored, since the law holds only in the tail.
    """
    from scipy.optimize import minimize

    values, counts = np.unique(scores, return_counts=True)
    is_high = values > np.median(scores)
    lower_half, values, counts = counts[~is_high].sum(), values[is_high], counts[is_high]
    threshold = np.median(scores) // step * step + step

    def at(x: Floats) -> Statistics:
        lam = start.lam * x[0]
        k = np.exp(x[1] + lam * threshold) / start.area(threshold, rows, LENGTH)
        return start._replace(lam=float(lam), k=float(k))

    def negative_loglik(x: Floats) -> float:
        reaching, passing = (at(x).expected(values + k, rows, LENGTH) for k in (0, step))
        chances = np.exp(-passing) * -np.expm1(passing - reaching)
        return lower_half * np.exp(x[1]) - counts @ np.log(np.maximum(chances, 1e-300))

    bounds = (0.01, 1), (-10, 3)  # Gaps can only lower lambda.
    return at(minimize(negative_loglik, [0.8, -0.4], method="Powell", bounds=bounds).x)
