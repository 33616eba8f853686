"""The particle kernels on the CPU."""

import numpy as np

from gpustat._backend import programs
from gpustat._backend.arrays import Array
from gpustat._backend.batch import SHORT_JOB
from gpustat._backend.chunks import Chunk
from gpustat._backend.programs import Step
from gpustat._backend.progress import progress
from gpustat._backend.settings import thread_count
from gpustat._backend.trace import Program, sweep_address
from gpustat.kalman._kernels.particles import cloud
from gpustat.kalman._kernels.particles.cloud import Chains, Functions, Problem, Settings
from gpustat.kalman._kernels.particles.cpu.chains import decide
from gpustat.kalman._kernels.particles.cpu.simulation import simulate_lanes
from gpustat.kalman._kernels.particles.cpu.steps import Model, Workspace, run_phase
from gpustat.kalman._kernels.particles.cpu.tiles import TILE

_Arguments = tuple[Model, Problem, Workspace, Settings, int | None]
_KNOWN = 2  # The position of `known` among a program's inputs.
_PROGRESS_UPDATES = 100


def filter_particles(
    functions: Functions, problem: Problem, settings: Settings, workers: int, chunk: Chunk
) -> None:
    arguments, cost = _arguments(functions, problem, settings), functions.cost * settings.particles
    count, steps = len(problem.totals), problem.y.shape[1] * (1 + settings.smooths) + 1
    if workers > 1:
        programs.Program(_phases(arguments, cost), workers).repeat(steps)
        return
    at_once = min(max(int(SHORT_JOB / (cost * count)), 1), steps)
    whole = Step(run_phase, range(count), (cloud.WHOLE, at_once, *arguments), cost * at_once)
    program = programs.Program([whole], 1)
    for _ in range(0, steps, at_once):
        if not chunk.cancelled[0]:
            program.repeat(1)


def sample_chains(
    functions: Functions,
    prior: Program,
    problem: Problem,
    settings: Settings,
    chains: Chains,
    burn_in: int,
) -> None:
    count, steps, iterations = len(chains.draws), problem.y.shape[1], chains.draws.shape[1] - 1
    arguments = sweep_address(prior.text), burn_in, settings.key, chains
    choice = Step(decide, range(count), (*arguments, problem.constants, problem.totals), 300, True)
    cost = functions.cost * settings.particles * steps
    whole = cloud.WHOLE, steps, *_arguments(functions, problem, settings)
    programs.Program([choice], 1).repeat(1)
    program = programs.Program(
        [Step(run_phase, range(count), whole, cost), choice], min(thread_count(), count)
    )
    at_once = -(-iterations // _PROGRESS_UPDATES)
    with progress("Particle MCMC", iterations) as advance:
        for done in range(0, iterations, at_once):
            program.repeat(times := min(at_once, iterations - done))
            advance(times)


def simulate_series(
    functions: Functions,
    constants: Array,
    inputs: Array,
    key: int,
    states: Array,
    y: Array,
    chunk: Chunk,
) -> None:
    model = Model(functions.noises, *(sweep_address(f.text) for f in functions))
    simulate_lanes(model, constants, inputs, key, chunk.start, states, y, chunk.cancelled)


def _arguments(functions: Functions, problem: Problem, settings: Settings) -> _Arguments:
    count, states, padded = len(problem.totals), functions.states, settings.padded
    slots = settings.slots(problem.y.shape[1])
    work = Workspace(
        np.zeros((count, slots, states + 1, padded)),
        np.zeros((count, 4 if settings.is_auxiliary else 1, padded)),
        np.zeros((count, slots if settings.smooths else 1, settings.particles), np.int32),
        np.zeros((count, cloud.MOMENTS + 2 * states, -(-padded // TILE))),
    )
    model = Model(functions.noises, *(sweep_address(f.text, _KNOWN) for f in functions))
    # A read-only array is another type, for which the kernel would be compiled again.
    problem = Problem._make(np.require(array, None, ["C", "W"]) for array in problem)
    has_extras = settings.is_auxiliary or settings.smooths or len(problem.options) > 1
    return model, problem, work, settings, 1 if has_extras else None


def _phases(arguments: _Arguments, cost: float) -> list[Step]:
    count, _, tiles = arguments[2].sums.shape
    return [
        Step(run_phase, range(count * tiles), (cloud.ADVANCE, 1, *arguments), cost / tiles),
        Step(run_phase, range(count), (cloud.COMBINE, 1, *arguments), 20 * tiles),
        Step(run_phase, range(count * tiles), (cloud.SELECT, 1, *arguments), TILE),
    ]
