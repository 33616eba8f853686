"""What the solvers' jobs cost, for `device="auto"`. Times are nanoseconds beside an H100.

An effort counts only the work that a GPU would take over. It is that of one solve, since the device
that wins one also wins a fit that takes many.
"""

from collections.abc import Iterable

from gpustat._backend.prediction import Effort
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._relations.genomic import Genomic
from gpustat.mixed._solvers.iterative import WIDTH

USUAL_ITERATIONS, LAUNCHES_PER_ITERATION = 50, 12
ENTRY_COST, ENTRY_BYTES = 3.3, 20  # For each entry of W and each trait. The cost is an iteration's.
WIDE_COST = 2.5  # The cost of `WIDTH` right-hand sides, as a multiple of one's.


def solve_effort(equations: Equations, columns: int = 1) -> Effort:
    """The cost of conjugate gradients for so many right-hand sides."""
    parts = [
        term.relation.genotypes._effort(columns, products=2 * USUAL_ITERATIONS)
        for term in equations.terms
        if isinstance(term.relation, Genomic)
    ]
    entries, groups = equations.design.nnz * equations.trait_count, -(-columns // WIDTH)
    cost = USUAL_ITERATIONS * ENTRY_COST * entries * min(columns, WIDE_COST * groups)
    launches = USUAL_ITERATIONS * LAUNCHES_PER_ITERATION * groups
    parts.append(Effort(cost, entries, ENTRY_BYTES * entries, launches, scaling=0.4))
    return total_effort(parts)


def total_effort(parts: Iterable[Effort]) -> Effort:
    """The cost of several steps in turn, which are taken to scale as the longest of them does."""
    parts = [Effort(0, 0, launches=0), *parts]
    cost, _, traffic, launches, _ = map(sum, zip(*parts, strict=True))
    longest = max(parts, key=lambda part: part.cost)
    return longest._replace(cost=cost, traffic=traffic, launches=launches)
