"""The particle kernels on a GPU."""

from collections.abc import Callable
from functools import lru_cache, partial

from gpustat._backend import gpu, transfers
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.graphs import Graph
from gpustat._backend.trace import Program
from gpustat.kalman._kernels.particles import cloud
from gpustat.kalman._kernels.particles.cloud import GROUP, Chains, Functions, Problem, Settings

THREADS = 256
# A block takes a whole series of this many particles, or of more if enough series fill the card.
BLOCK_PARTICLES, MAX_BLOCK_PARTICLES, MANY_SERIES = 4096, 65536, 256
TILES, MAX_TILE = 2048, 1024  # A warp's tile grows once a series has this many.
GRAPH_LENGTH = 50  # Steps, or iterations of the chains.
QUEUED_WORK = 1e10  # Steps of particles that are queued before a wait lets Ctrl-C through.
SMALLEST_LAUNCH = 1e6  # A launch takes as long as that many, however few it has.


def _macros(functions: Functions) -> tuple[tuple[str, int | str], ...]:
    sizes = ("STATES", functions.states), ("NOISES", functions.noises)
    names = "first", "second", "known", "out"
    return *sizes, *((name.upper(), f.cuda(*names)) for name, f in functions._asdict().items())


@lru_cache(64)
def filter_kernel(functions: Functions, constants: int, inputs: int) -> Kernel:
    sizes = ("CONSTANTS", constants), ("INPUTS", inputs)
    return Kernel("kalman/particles/filter.cu", "filter_particles", (), _macros(functions) + sizes)


@lru_cache(64)
def simulation_kernel(functions: Functions, constants: int, inputs: int) -> Kernel:
    sizes = ("CONSTANTS", constants), ("INPUTS", inputs), ("ERRORS", functions.observe.inputs[1][0])
    return Kernel("kalman/particles/simulate.cu", "simulate_paths", (), _macros(functions) + sizes)


def chain_kernel(prior: Program) -> Kernel:
    macros = ("SIZE", prior.inputs[0][0]), ("PRIOR", prior.cuda("point", "point", "point", "out"))
    return Kernel("kalman/particles/chains.cu", "decide", (), macros)


def filter_particles(
    functions: Functions, problem: Problem, settings: Settings, workers: int, chunk: Chunk
) -> None:
    count, particles = len(problem.totals), settings.particles
    if particles <= (MAX_BLOCK_PARTICLES if count >= MANY_SERIES else BLOCK_PARTICLES):
        _launcher(functions, problem, settings, GROUP)(cloud.WHOLE)
        return
    tile = min(GROUP * blocks_for(count * particles, GROUP * TILES), MAX_TILE)
    launch = _launcher(functions, problem, settings, tile)
    steps = problem.y.shape[1] * (1 + settings.smooths) + len(problem.saved[:1])
    # A series counts its own steps, so a launch past its end does nothing.
    length = blocks_for(steps, replays := blocks_for(steps, GRAPH_LENGTH))
    phases = [cloud.ADVANCE, cloud.COMBINE, cloud.SELECT] * length
    work = length * max(count * particles, SMALLEST_LAUNCH)
    _replay(Graph(lambda: [launch(phase) for phase in phases]), replays, work)


def sample_chains(
    functions: Functions,
    prior: Program,
    problem: Problem,
    settings: Settings,
    chains: Chains,
    burn_in: int,
) -> None:
    count, iterations = len(chains.draws), chains.draws.shape[1] - 1
    launch = _launcher(functions, problem, settings, GROUP)
    sizes = count, problem.constants.shape[1], iterations, burn_in, settings.key
    arrays = *chains, problem.constants, problem.totals
    decide = partial(chain_kernel(prior).launch, blocks_for(count, WARP), WARP, *sizes, *arrays)
    decide()
    length = blocks_for(iterations, replays := blocks_for(iterations, GRAPH_LENGTH))
    graph = Graph(lambda: [(launch(cloud.WHOLE), decide()) for _ in range(length)])
    _replay(
        graph, replays, length * max(count, MANY_SERIES) * settings.particles * problem.y.shape[1]
    )


def simulate_series(
    functions: Functions,
    constants: Array,
    inputs: Array,
    key: int,
    states: Array,
    y: Array,
    chunk: Chunk,
) -> None:
    kernel = simulation_kernel(functions, constants.shape[1], inputs.shape[2])
    sizes = *states.shape[:2], len(constants), len(inputs), chunk.start, key
    kernel.launch(blocks_for(len(states), WARP), WARP, *sizes, constants, inputs, states, y)


def _launcher(
    functions: Functions, problem: Problem, settings: Settings, tile: int
) -> Callable[[int], None]:
    """Allocate the particles. The function that it returns launches one phase on them."""
    xp, count, states, padded = gpu.cupy(), len(problem.totals), functions.states, settings.padded
    slots, tiles = settings.slots(problem.y.shape[1]), blocks_for(padded, tile)
    work = (
        xp.empty((count, slots, states + 1, padded)),
        xp.empty((count, 5 if settings.is_auxiliary else 2, padded)),
        xp.empty((count, slots * settings.smooths, padded), "int32"),
        xp.empty((count, cloud.MOMENTS + 2 * states, tiles)),
    )
    kernel = filter_kernel(functions, problem.constants.shape[1], problem.inputs.shape[2])
    sizes = *settings, padded, slots, tile, tiles, *problem.y.shape, len(problem.inputs)
    sizes += (
        len(problem.constants),
        len(problem.options) - 1,
        problem.out.shape[1],
        len(problem.end),
    )
    threads = min(WARP * tiles, THREADS)

    def launch(phase: int) -> None:
        parts = blocks_for(WARP * tiles, threads) if phase in (cloud.ADVANCE, cloud.SELECT) else 1
        kernel.launch(count * parts, threads, phase, parts, sizes, *problem, *work)

    return launch


def _replay(graph: Graph, times: int, work: float) -> None:
    for done in range(1, times + 1):
        graph.replay()
        # The graph owns its arrays, so it must outlive its last launch.
        if done == times or done % max(int(QUEUED_WORK / work), 1) == 0:
            transfers.mark().synchronize()
