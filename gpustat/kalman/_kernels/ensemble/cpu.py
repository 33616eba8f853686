"""The ensemble filter on the CPU: a series at a time, and a member to a lane."""

from functools import cache
from typing import Any

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import keep_loops_plain
from gpustat._backend.simd import (
    arena,
    carve,
    iota,
    is_set,
    load,
    scatter,
    splat,
    store,
    unroll_sparingly,
    vmin,
)
from gpustat._backend.trace import evaluate
from gpustat._core.normals import normal_pair
from gpustat.kalman._kernels.ensemble.analysis import Job, analyse, job_for
from gpustat.kalman._kernels.ensemble.model import (
    STATUS,
    TILE,
    Draws,
    Dynamics,
    Ensembles,
    Offsets,
    Taper,
)
from gpustat.kalman._kernels.totals import OK


def workspace_bytes(offsets: Offsets, is_local: bool) -> int:
    """The series of a chunk take turns with one workspace, so this is an upper limit."""
    return 8 * offsets.end


def draw(draws: Draws, first_blocks: Array, normals: Array) -> None:
    _draw(draws, first_blocks, normals)


def analyse_given(
    ensembles: Ensembles, taper: Taper, inflation: float, predicted: Array, t: int
) -> None:
    _analyse_given(job_for(ensembles, taper, inflation), predicted, t)


def filter_series(
    ensembles: Ensembles,
    taper: Taper,
    inflation: float,
    dynamics: Dynamics,
    params: Array,
    inputs: Array,
    draws: Draws,
    chunk: Chunk,
) -> None:
    (states,), (noises,), _, (named,) = dynamics.transition.inputs
    memory = arena(8 * TILE * (states + noises + 1 + named + ensembles.y.shape[2]))
    run = _filter_kernel(dynamics.transition.text, dynamics.observe.text, noises)
    job = job_for(ensembles, taper, inflation)
    run(job, params, inputs, draws, memory, chunk.cancelled)


@kernel
def _draw(draws: Draws, first_blocks: Integers, normals: Floats) -> None:
    """The last lanes may repeat the last member, and an odd count writes its last entry twice."""
    _, members, count = normals.shape
    for series in range(len(normals)):
        stream, start = draws.first_series + series, series * members * count
        for first in range(0, members, TILE):
            rows = vmin(iota(TILE) + first, members - 1)
            for k in range(0, count, 2):
                even, odd = normal_pair(first_blocks[series] + k // 2, rows, stream, draws.key)
                scatter(normals, start + min(k + 1, count - 1), rows * count, odd)
                scatter(normals, start + k, rows * count, even)


@inline
def _put(job: Job, at: int, by_member: Floats) -> None:
    for j in range(len(by_member)):
        for i in range(by_member.shape[1]):
            job.memory[at + i * job.width + j] = by_member[j, i]


@inline
def _take_members(job: Job, by_member: Floats) -> None:
    for j in range(len(by_member)):
        for i in range(by_member.shape[1]):
            by_member[j, i] = job.memory[job.at.anomalies + i * job.width + j]


@inline
def _load(job: Job, first: int, x: Any) -> None:
    for i in range(len(x)):
        x[i] = load(job.memory, job.at.anomalies + i * job.width + first, TILE)


@inline
def _store(job: Job, at: int, values: Any) -> None:
    for i in range(len(values)):
        store(job.memory, at + i * job.width, values[i])


@kernel
def _analyse_given(job: Job, predicted: Floats, t: int) -> None:
    keep_loops_plain()
    ensembles = job.ensembles
    for series in range(len(predicted)):
        if t < ensembles.lengths[series] and ensembles.totals[series, STATUS] == OK:
            _put(job, job.at.anomalies, ensembles.members[series])
            _put(job, job.at.predicted, predicted[series])
            analyse(job, series, t)
            _take_members(job, ensembles.members[series])


@cache
def _filter_kernel(transition: str, observe: str, noises: int) -> Any:
    pairs = (noises + 1) // 2

    @kernel
    def filter_members(
        job: Job, params: Floats, inputs: Floats, draws: Draws, arena: Any, cancelled: Any
    ) -> None:
        unroll_sparingly()
        job = borrowed(job)
        ensembles, zero, count = job.ensembles, splat(0.0, TILE), params.shape[1]
        x = carve(arena, zero, ensembles.members.shape[2])
        seen, noise = carve(arena, zero, ensembles.y.shape[2]), carve(arena, zero, 2 * pairs)
        named = carve(arena, zero, count + inputs.shape[2])
        for series in range(len(ensembles.y)):
            _put(job, job.at.anomalies, ensembles.members[series])
            for i in range(count):
                named[i] = splat(params[series % len(params), i], TILE)
            for t in range(ensembles.lengths[series]):
                if is_set(cancelled):
                    return
                step = ensembles.first_steps[series] + t
                for i in range(inputs.shape[2]):
                    named[count + i] = splat(inputs[series % len(inputs), t, i], TILE)
                for first in range(0, job.width, TILE):
                    _load(job, first, x)
                    evaluate(observe, x, zero + step, named, seen)
                    _store(job, job.at.predicted + first, seen)
                if not analyse(job, series, t):
                    break
                block, stream = (len(x) + 1) // 2 + step * pairs, draws.first_series + series
                for first in range(0, job.width, TILE):
                    _load(job, first, x)
                    for k in range(pairs):
                        pair = normal_pair(block + k, iota(TILE) + first, stream, draws.key)
                        noise[2 * k], noise[2 * k + 1] = pair
                    evaluate(transition, x, noise, zero + step, named, x)
                    _store(job, job.at.anomalies + first, x)
            _take_members(job, ensembles.members[series])

    return filter_members
