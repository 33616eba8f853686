"""The small steps of a sweep on the CPU. kernels/mixed/gibbs_parameters.cu is the twin.

A task is one chain of one pattern or component, and has a source of draws to itself.
"""

import math

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline
from gpustat._core.variates import normal, source_of
from gpustat.mixed._kernels.gibbs.cpu_moves import draw_cuts, draw_shifts, regression, rescale
from gpustat.mixed._kernels.gibbs.cpu_variances import (
    complete_squares,
    draw_precision,
    eliminate_missing,
)
from gpustat.mixed._kernels.gibbs.state import (
    BEGIN,
    COMPLETE,
    DRAW_MOVES,
    DRAW_VARIANCES,
    HELD,
    PUBLISH,
    SWEEP,
    Parameters,
    is_settled,
)


def update(start: int, stop: int, step: int, size: int, small: Parameters) -> None:
    """Take tasks of one step. No component has as many effects as `size`.

    - BEGIN counts the sweep. Before the first, it gives each chain its own start.
    - PUBLISH turns the precision matrices into the `weights` and `priors` that the passes read.
    - COMPLETE draws the squares of the missing traits' residuals.
    - DRAW_VARIANCES draws the precision matrices.
    - DRAW_MOVES draws the `factors`, the cut points and the `shifts`.
    """
    first, second = np.empty((size, size)), np.empty((size, size))
    chains, patterns = len(small.values), len(small.patterns)
    for task in range(start, stop):
        number, chain = task // chains, task % chains
        source = source_of(number, chain, small.clock[SWEEP], small.key + step)
        if step == BEGIN:
            _begin(small, source)
        elif step == DRAW_MOVES:
            _draw_moves(small, chain, first, second, source)
        elif step == PUBLISH and number >= patterns:
            _publish_prior(small, number - patterns, chain)
        elif step == PUBLISH or (step == COMPLETE and is_settled(small.clock)):
            _update_pattern(small, step, number, chain, first, second, source)
        elif step == DRAW_VARIANCES and is_settled(small.clock):
            _draw_variances(small, number, chain, first, second, source)


@inline
def _begin(small: Parameters, source: Integers) -> None:
    clock, values = small.clock, small.values
    for chain in range(len(values) if clock[SWEEP] == 0 else 0):
        for component in small.components:
            factor = math.exp(component.dispersion * normal(source))
            for entry in range(component.k * component.k):
                values[chain, component.matrix_at + entry] *= factor
    clock[SWEEP] += 1


@inline
def _publish_prior(small: Parameters, number: int, chain: int) -> None:
    term, priors, values = small.components[number], small.priors, small.values
    for a in range(term.k):
        for b in range(term.k):
            entry = values[chain, term.matrix_at + a * term.k + b]
            priors[term.squares_at + a * term.stride + b, chain] = entry


@inline
def _update_pattern(
    small: Parameters,
    step: int,
    number: int,
    chain: int,
    rows: Floats,
    factor: Floats,
    source: Integers,
) -> None:
    pattern, order = small.patterns[number], small.orders[number]
    weights, products = small.weights, small.products
    precision = small.values[chain, small.components[pattern.component].matrix_at :]
    eliminate_missing(precision, order, pattern.observed, rows)
    regressors = products.shape[1] - len(order)
    for a in range(len(order)):
        for b in range(len(order)):
            if step == PUBLISH:
                is_observed = max(a, b) < pattern.observed
                weights[number, order[a], order[b], chain] = rows[a, b] if is_observed else 0.0
            else:
                product = products[number, regressors + order[a], regressors + order[b], chain]
                factor[a, b] = product if b <= a < pattern.observed else 0.0
    if step == COMPLETE:
        complete_squares(pattern, order, rows, factor, small.completed[number, chain], source)


@inline
def _draw_variances(
    small: Parameters, number: int, chain: int, total: Floats, root: Floats, source: Integers
) -> None:
    component, sums, completed = small.components[number], small.sums, small.completed
    if component.prior == HELD:
        return
    for a in range(component.k):
        for b in range(a + 1):
            total[a, b] = small.prior_squares[component.matrix_at + a * component.k + b]
            if number < small.terms:
                at, stride = component.squares_at, component.stride
                pair = sums[at + a * stride + b, chain] + sums[at + b * stride + a, chain]
                total[a, b] += pair / 2
            for pattern in range(component.first_pattern, component.end_pattern):
                total[a, b] += completed[pattern, chain, a, b]
    effects = small.effects[component.first_effect :]
    precision = small.values[chain, component.matrix_at :]
    draw_precision(component, effects, precision, total, root, source)


@inline
def _draw_moves(
    small: Parameters, chain: int, lower: Floats, sides: Floats, source: Integers
) -> None:
    products, weights = small.products[:, :, :, chain], small.weights[:, :, :, chain]
    values, factors, effects = small.values[chain], small.factors[:, chain], small.effects
    cuts, settled = values[len(values) - small.cuts :], is_settled(small.clock)
    for term in small.components[: small.terms]:
        prior_squares, precision = small.prior_squares[term.matrix_at :], values[term.matrix_at :]
        for a in range(term.k):
            effect, factor = term.first_effect + a, 1.0
            if settled and term.prior != HELD:
                gradient, curvature = regression(effect, effects, products, weights, factors)
                if curvature > 0:
                    factor += (gradient + normal(source) * math.sqrt(curvature)) / curvature
                    factor = rescale(
                        term, effects[effect], a, factor, prior_squares, precision, source
                    )
            factors[effect] = factor
    if settled:
        draw_cuts(cuts, small.first_free_cut, products, factors, source)
    for term in small.components[: small.terms]:
        for a in range(term.k):
            sides[a, 1] = small.sums[term.totals_at + a, chain] * factors[term.first_effect + a]
        precision = values[term.matrix_at :]
        draw_shifts(term, effects[term.first_effect :], precision, lower, sides, source)
        for a in range(term.k):
            small.shifts[term.first_effect + a, chain] = sides[a, 0]
            for j in range(len(cuts)):
                cuts[j] += sides[a, 0] * effects[term.first_effect + a].cut_shift
