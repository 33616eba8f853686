"""The twin of `cpu` on a GPU, where sweeps replay as a graph.

A colour takes up to three launches, and small ones share one.
"""

from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import transfers
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.batch import SHORT_JOB
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.device import Device
from gpustat._backend.graphs import Graph
from gpustat.mixed._kernels.gibbs.stages import WORK_CLASSES, Rows, Sites, Stage, Sweep, cut
from gpustat.mixed._kernels.gibbs.state import State

THREADS = 256
TEAMS = 1, WARP, THREADS  # Threads for one site of one chain, by its class of work.
FEW = 2  # Up to this many sites are drawn one after another, which beats another launch.
TILE = 1024  # Rows that one block sums.
SWEEPS_PER_GRAPH = 4  # More would take longer to capture than they save in a short run.
# Rough nanoseconds: a kernel in a graph, a site drawn in turn, and an entry for one chain.
KERNEL_COST, TURN_COST, ENTRY_COST = 5e3, 3e3, 0.05

_FILE = "mixed/gibbs.cu"


class _Launch(NamedTuple):
    """Sites `start` to `stop`: all at once, or `in_turn` by one team for each chain."""

    start: int
    stop: int
    team: int
    in_turn: bool


class _StageOnDevice(NamedTuple):
    sites: Sites
    numbers: Array
    tiles: Array
    all_tiles: Array  # The one group that they form.
    launches: list[_Launch]


class _Resident:
    """The layout, on the GPU for all runs of a model."""

    def __init__(self, layout: Sweep, device: Device) -> None:
        self.design, self.regressors, self.report = (
            Rows(*device.put_all(rows))
            for rows in (layout.design, layout.regressors, layout.report)
        )
        starts, tiles = layout.pattern_starts, cut(layout.pattern_starts, TILE)
        self.offsets, self.pattern_starts, self.tiles, self.pattern_tiles = device.put_all(
            [layout.offsets, starts, tiles, np.searchsorted(tiles, starts)]
        )
        self.stages = []
        for stage in layout.stages:
            sites = Sites._make([*device.put_all(stage.sites[:-1]), stage.sites.related])
            tiles = cut(np.array([0, len(stage.work)]), TILE)
            placed = device.put_all([stage.numbers, tiles, np.array([0, len(tiles) - 1])])
            self.stages.append(_StageOnDevice._make([sites, *placed, _launches(stage)]))


class Passes:
    def __init__(self, layout: Sweep, state: State, device: Device) -> None:
        self._layout, self._state, self._small, self._xp = (
            layout,
            state,
            state.parameters,
            device.xp,
        )
        self._resident = layout.resident.get(device, "sweep", partial(_Resident, layout, device))
        self._lanes, self._queued = state.x.shape[1], list[Any]()
        # It holds a stage's products with its prior, and later the regressors.
        self._scratch = self._xp.empty((max(layout.size, layout.regressors.height), self._lanes))
        self._largest = max(len(stage.sites.traits) for stage in layout.stages)

    def update(self, step: int) -> None:
        small, tasks = self._small, self._small.tasks(step)
        traits, size = small.weights.shape[1], small.products.shape[1]
        counts = len(small.components), len(small.patterns), small.values.shape[1]
        scratch = self._xp.empty((2, self._largest, self._largest, tasks))
        arguments = step, tasks, self._lanes, traits, size, self._largest, *counts, scratch, *small
        kernel = Kernel("mixed/gibbs_parameters.cu", "update_parameters")
        self._queued.append(partial(kernel.launch, blocks_for(tasks, WARP), WARP, *arguments))

    def refresh(self) -> None:
        self._multiply(self._resident.design, self._state.y, self._state.errors)

    def draw_liabilities(self, key: int) -> None:
        small, errors = self._small, self._state.errors
        sizes = errors.size, self._lanes, small.cuts, small.values.shape[1]
        arrays = small.clock, self._resident.pattern_starts, small.values, errors
        self._add("draw_liabilities", (), errors.size, *sizes, key, *arrays)

    def draw_stage(self, number: int, key: int) -> None:
        stage, placed = self._layout.stages[number], self._resident.stages[number]
        small, errors, x = self._small, self._state.errors, stage.of(self._state.x)
        (_, effects, lanes), sites = x.shape, placed.sites
        site_arrays = [value for name, value in sites._asdict().items() if name != "row_sums"]
        state = small.weights, small.priors[stage.sums], key, small.clock, x, errors, self._scratch
        for start, stop, team, in_turn in placed.launches:
            teams, turns = (1, stop - start) if in_turn else (stop - start, 1)
            arguments = start, teams, turns, errors.shape[1], lanes, *site_arrays, *state
            self._add("draw_sites", (effects, team), teams * lanes * team, *arguments)
        if stage.terms:
            sums = self._xp.empty((len(placed.tiles) - 1, effects + 1, effects, lanes))
            arrays = placed.tiles, sites.row_sums, x, self._scratch, sums
            self._add("stage_sums", (), len(sums) * THREADS, effects, sites.related, lanes, *arrays)
            self._add_tiles(placed.all_tiles, sums, small.sums[stage.sums])

    def cross_products(self) -> None:
        resident, small, errors = self._resident, self._small, self._state.errors
        self._multiply(resident.regressors, None, self._scratch)
        sums = self._xp.zeros((len(resident.tiles) - 1, *small.products.shape[1:]))
        sizes = sums.shape[1] - errors.shape[1], *errors.shape[1:]
        arrays = small.clock, resident.tiles, self._scratch, errors, sums
        self._add("tile_products", (), len(sums) * THREADS, *sizes, *arrays)
        self._add_tiles(resident.pattern_tiles, sums, small.products)

    def move(self, number: int) -> None:
        placed, x = self._resident.stages[number], self._layout.stages[number].of(self._state.x)
        arrays = placed.sites.is_free, placed.numbers, self._small.factors, self._small.shifts, x
        self._add("move_stage", (), x.size, x.size, *x.shape[1:], *arrays)

    def offset_shifts(self) -> None:
        offsets, shifts = self._resident.offsets, self._small.shifts
        count = len(offsets) * self._lanes
        self._add("offset_shifts", (), count, count, *shifts.shape, offsets, shifts, self._state.x)

    def store_draw(self) -> None:
        state, report, values = self._state, self._resident.report, self._small.values
        (_, kept, width), team = state.trace.shape, _team(report)
        given = self._lanes, self._small.clock, *report, state.x
        count = report.height
        self._add("add_moments", (team,), count * team, count, kept, *given, state.moments)
        arguments = kept, width, values.shape[1], *given, values, state.traced, state.trace
        self._add("store_draw", (), kept * width * WARP, *arguments)

    def block_length(self) -> int:
        launches = [launch for stage in self._resident.stages for launch in stage.launches]
        turns = sum(launch.stop - launch.start for launch in launches if launch.in_turn)
        cost = KERNEL_COST * len(self._queued) + TURN_COST * turns
        cost += ENTRY_COST * len(self._layout.design.values) * self._lanes
        sweeps = int(SHORT_JOB / cost)
        return sweeps - sweeps % SWEEPS_PER_GRAPH or max(sweeps, 1)

    def repeat(self, sweeps: int) -> None:
        for _ in range(sweeps // SWEEPS_PER_GRAPH):
            self._several_sweeps.replay()
        for _ in range(sweeps % SWEEPS_PER_GRAPH):
            self._one_sweep.replay()
        transfers.mark().synchronize()  # Queued work cannot be interrupted.

    @cached_property
    def _one_sweep(self) -> Graph:
        return _captured(self._queued)

    @cached_property
    def _several_sweeps(self) -> Graph:
        return _captured(self._queued * SWEEPS_PER_GRAPH)

    def _add(self, name: str, template: tuple[int, ...], threads: int, *arguments: Any) -> None:
        launch = Kernel(_FILE, name, template).launch
        self._queued.append(partial(launch, blocks_for(threads, THREADS), THREADS, *arguments))

    def _multiply(self, rows: Rows, y: Array | None, out: Array) -> None:
        count, team = rows.height * self._lanes, _team(rows)
        arguments = count, self._lanes, self._small.clock, *rows, self._state.x, y, out
        self._add("multiply", (team,), count * team, *arguments)

    def _add_tiles(self, groups: Integers, sums: Array, out: Array) -> None:
        width = sums.size // len(sums)
        self._add("add_tiles", (), out.size * WARP, out.size, width, groups, sums, out)


def _captured(launches: list[Any]) -> Graph:
    return Graph(lambda: [launch() for launch in launches])


def _team(rows: Rows) -> int:
    """The threads for one row."""
    return WARP if len(rows.values) > WARP * rows.height else 1


def _launches(stage: Stage) -> list[_Launch]:
    launches: list[_Launch] = []
    for start, stop in pairwise(stage.colours.tolist()):
        classes = np.searchsorted(WORK_CLASSES, stage.work[start:stop])
        if stop - start <= FEW:
            team = WARP if stage.work[start:stop].max() <= THREADS else THREADS
            if launches and launches[-1].in_turn:
                before = launches.pop()
                start, team = before.start, max(team, before.team)
            launches.append(_Launch(start, stop, team, True))
            continue
        bounds = (start + np.searchsorted(classes, range(len(TEAMS) + 1))).tolist()
        spans = zip(pairwise(bounds), TEAMS, strict=True)
        launches += [_Launch(*span, team, False) for span, team in spans if span[0] < span[1]]
    return launches
