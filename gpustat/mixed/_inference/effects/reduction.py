"""The Wald test of a term with too many effects to solve for one by one."""

import numpy as np
from scipy.special import chdtrc

from gpustat._backend.device import use
from gpustat._errors import ConvergenceWarning, warn
from gpustat.mixed._design.fixed import FixedEffects
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import System
from gpustat.mixed._inference.effects.errors import MAX_ITER, TOL, Errors
from gpustat.mixed._inference.effects.statistics import FTest
from gpustat.mixed._solvers.effort import solve_effort
from gpustat.mixed._solvers.iterative import Iterative


def wald_by_reduction(errors: Errors, trait: int, formula: str) -> FTest:
    """Test the model against one in which the trait has only the fixed terms of `formula`.

    The chi-square is m' P m, for the fitted fixed part m and the smaller model's P: one solve.
    """
    equations, variances = errors.solution.equations, errors.solution.variances
    records, fixed = equations.records, list(equations.fixed)
    design = Design(formula, records.missing)
    fixed[trait] = FixedEffects(design, records.of_trait(trait), fixed[trait].weights)
    smaller = Equations(records, fixed, equations.terms, equations.classes, warns=False)
    if not (count := int(equations.ranks.sum() - smaller.ranks.sum())):
        return FTest(0, np.nan, np.nan, np.nan)
    mean = equations.design[:, : equations.fixed_size] @ errors.effects[: equations.fixed_size]
    mean = variances.standardise(smaller.response([mean]).residuals)
    with use(None, effort=solve_effort(smaller)) as device:
        solver = Iterative(System(smaller, variances), device)
        projected, (outcome,) = solver.project(mean, TOL, MAX_ITER)
    if not outcome.converged:
        warn("conjugate gradients did not reach the test of a large term", ConvergenceWarning)
    chi_square = (mean * projected).sum() if outcome.converged else np.nan
    return FTest(count, np.inf, chi_square / count, chdtrc(count, chi_square))
