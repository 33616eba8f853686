"""Chooses how to test a fit's markers, and goes through the chromosomes."""

from dataclasses import replace
from typing import NamedTuple

from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU, use
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference import reml
from gpustat.mixed._inference.association import binary, chromosomes, exact, sampled
from gpustat.mixed._inference.association.carriers import Carriers
from gpustat.mixed._inference.association.scores import Scores
from gpustat.mixed._inference.glmm.modes import ModeSolution
from gpustat.mixed._inference.solution import FACTOR_LIMITS, Solution
from gpustat.mixed._relations.genomic import CALLS_PER_FLOP
from gpustat.mixed._solvers.effort import solve_effort, total_effort
from gpustat.mixed._solvers.plan import factorising_device

TOLERANCE, MAX_ITERATIONS = 1e-3, 100  # Of the variances without a chromosome, in standard errors.


class MarkerTests(NamedTuple):
    """The scores of all markers, in the user's units, and how they were found."""

    scores: Scores
    method: str
    loco: bool
    device: str


class Estimation(NamedTuple):
    """A fit's variances in the user's units, and the same with NaN for each that it estimated."""

    values: dict[str, Floats]
    held: dict[str, Floats]


def scan_markers(
    solution: Solution,
    estimation: Estimation | None,
    carriers: Carriers,
    loco: bool | None,
    method: str,
    resamples: int | None,
    seed: int,
) -> MarkerTests:
    """With an `estimation`, an exact linear scan repeats it for each chromosome left out."""
    genotypes, has_threshold = carriers.genotypes, resamples != 0
    parts = chromosomes.split(solution.equations, genotypes, loco)
    if isinstance(solution, ModeSolution):  # A score needs the mode of all effects together.
        solution = _at_mode(solution, solution.equations)
    is_exact = _is_exact(solution, carriers, method)
    if is_exact:
        resamples = exact.RESAMPLES if resamples is None else resamples
        effort = genotypes._effort((len(genotypes) + resamples) * carriers.traits)
    else:
        resamples = resamples or sampled.RESAMPLES  # Its errors need them even so.
        solves = solve_effort(solution.equations, resamples)
        effort = total_effort([genotypes._effort(resamples), solves])

    def model_for(part: chromosomes.Part) -> Solution:
        if not part.left_out:
            return solution
        equations = part.equations(solution.equations)
        if isinstance(solution, ModeSolution):
            return _at_mode(solution, equations)
        model = replace(solution, equations=equations)
        return _reestimated(model, estimation) if estimation and is_exact else model

    def test(part: chromosomes.Part) -> Scores:
        scores = tests.test(model := model_for(part), part.markers)
        if isinstance(model, ModeSolution) and model.family.name == "binomial":
            return binary.corrected(scores, model, carriers, part.markers, device)
        return scores

    with use(None, effort=effort) as device, blas_threads():
        given = carriers, resamples, seed, device
        tests = exact.Exact(*given) if is_exact else sampled.Sampled(*given, solution)
        scores = chromosomes.in_turn(parts, test)
    scores = scores if has_threshold else scores._replace(maxima=scores.maxima[:, :0])
    method = "exact" if is_exact else "sampled"
    return MarkerTests(scores, method, chromosomes.is_loco(parts), device.name)


def _at_mode(solution: ModeSolution, equations: Equations) -> ModeSolution:
    with use(None, effort=solve_effort(equations)) as device:
        return solution.refitted(equations, device)


def _reestimated(model: Solution, estimation: Estimation) -> Solution:
    """What the chromosome explained must go to the other variances, or its tests are too bold."""
    equations, response = model.equations, model.response()
    parameters = reml.Parameters(equations, response, estimation.held, estimation.values)
    y = parameters.start.standardise(response.residuals)
    with factorising_device(equations) as device:
        likelihood = reml.Exact(equations, y, parameters, model.restricted, device)
        likelihood.tolerance = TOLERANCE
        estimate = reml.maximize(likelihood, parameters, MAX_ITERATIONS)
        factored = likelihood.factored_at(estimate.variances)
    if not estimate.converged:
        warn("the variances did not converge with a chromosome left out", ConvergenceWarning)
    refitted = replace(model, variances=estimate.variances, y=y)
    refitted.factored = factored
    return refitted


def _is_exact(solution: Solution, carriers: Carriers, method: str) -> bool:
    animals, markers = carriers.genotypes.shape
    is_small = (animals * carriers.traits) ** 2 * markers / CALLS_PER_FLOP <= FACTOR_LIMITS[1]
    is_small &= exact.dense_bytes(carriers) <= CPU.budget()
    if (is_small or method != "auto") and solution.factor_for(method):
        return True
    if carriers.traits > 1:
        raise InputError(
            "a joint scan of several traits needs method='exact', which takes a factorisation; "
            "beyond its reach, fit and scan the traits one at a time"
        )
    return False
