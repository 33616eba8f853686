"""A sweep on the CPU, as a program for threads. Sums go by tiles, whatever the threads."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.batch import SHORT_JOB
from gpustat._backend.device import Device
from gpustat._backend.programs import Program, Step
from gpustat.mixed._kernels.gibbs import cpu_parameters, cpu_passes
from gpustat.mixed._kernels.gibbs.cpu_sites import TILE, WIDTH, sites_kernel
from gpustat.mixed._kernels.gibbs.stages import Stage, Sweep, cut
from gpustat.mixed._kernels.gibbs.state import State

# Nanoseconds for one vector of chains: an entry of a matrix, a site's effect, and a liability.
ENTRY_COST, EFFECT_COST, LIABILITY_COST = 3.0, 20.0, 300.0
TILE_WORK = 8192  # A tile ends after about this many entries, so that heavy sites can be shared.
MIN_SHARED_COST = 30e3  # Colours that cost less are joined, and one thread draws them in order.


class Passes:
    """Each pass adds its steps to the sweep."""

    def __init__(self, layout: Sweep, state: State, device: Device) -> None:
        self._layout, self._state, self._small = layout, state, state.parameters
        self._lanes, self._steps = state.x.shape[1], list[Step]()
        self._width = min(self._lanes, WIDTH)
        self._vectors = self._lanes // self._width

    def update(self, step: int) -> None:
        """One of the small steps, which `cpu_parameters.update` describes."""
        size, tasks = int(self._small.components["k"].max()) + 1, self._small.tasks(step)
        cost = tasks * (100 + size**3) / self._vectors
        self._add(cpu_parameters.update, tasks, cost, step, size, self._small)

    def refresh(self) -> None:
        """Set the residuals to y - W x."""
        state, design = self._state, self._layout.design
        arguments = design, state.y.reshape(-1), state.x, state.errors
        subtract = cpu_passes.residual_kernel(self._width)
        self._add(subtract, design.height, ENTRY_COST * len(design.values), *arguments)

    def draw_liabilities(self, key: int) -> None:
        """Replace residuals from 0 by those of liabilities between each pattern's cut points."""
        small, errors = self._small, self._state.errors
        arguments = self._layout.pattern_starts, small.values, key, small.clock, errors
        self._add(
            cpu_passes.draw_liabilities, len(errors), LIABILITY_COST * len(errors), *arguments
        )

    def draw_stage(self, number: int, key: int) -> None:
        """Draw each site given all others, and leave the stage's `sums`."""
        stage, state, small = self._layout.stages[number], self._state, self._small
        effects, (tiles, costs) = len(stage.sites.traits), _tiles(stage)
        sizes = (effects, 1) if effects <= 2 and state.y.shape[1] == 1 else (None, None)
        sums = np.empty((len(costs), (effects + 1) * effects * self._lanes))
        given = stage.sites, tiles, small.weights, small.priors[stage.sums], key, small.clock
        arguments = *given, stage.of(state.x), state.errors, sums
        costs *= self._vectors
        for first, last, in_order in _rounds(np.searchsorted(tiles, stage.colours), costs):
            draw = sites_kernel(self._width, *sizes)
            self._steps.append(
                Step(draw, range(first, last), arguments, costs[first:last], in_order)
            )
        if stage.terms:
            self._add_tiles(np.array([0, len(sums)]), sums, small.sums[stage.sums])

    def cross_products(self) -> None:
        """Set the `products` of the regressors and then the residuals, within each pattern."""
        layout, state, products = self._layout, self._state, self._small.products
        tiles = cut(layout.pattern_starts, TILE)
        sums = np.zeros((len(tiles) - 1, *products.shape[1:]))
        arguments = self._small.clock, tiles, layout.regressors, state.x, state.errors, sums
        cost = ENTRY_COST * (len(layout.regressors.values) + state.y.size)
        self._add(cpu_passes.cross_kernel(self._width), len(sums), cost, *arguments)
        self._add_tiles(np.searchsorted(tiles, layout.pattern_starts), sums, products)

    def move(self, number: int) -> None:
        """Scale and shift each effect of a stage."""
        stage, small = self._layout.stages[number], self._small
        is_free, x = stage.sites.is_free, stage.of(self._state.x)
        arguments = is_free, stage.numbers, small.factors, small.shifts, x
        self._add(
            cpu_passes.move_kernel(self._width), len(x), ENTRY_COST * is_free.size, *arguments
        )

    def offset_shifts(self) -> None:
        """Change the fixed effects so that the shifts leave every record's predictor as it was."""
        offsets = self._layout.offsets
        arguments = offsets, self._small.shifts, self._state.x
        self._add(cpu_passes.offset_shifts, len(offsets), ENTRY_COST * offsets.size, *arguments)

    def store_draw(self) -> None:
        """If the sweep is kept, add to the `moments` and write its row of the `trace`."""
        state, report, chains = self._state, self._layout.report, self._state.trace.shape[1]
        given, cost = (self._small.clock, report, state.x), ENTRY_COST * len(report.values)
        add_moments = cpu_passes.moments_kernel(self._width)
        self._add(add_moments, report.height, cost, *given, chains, state.moments)
        arguments = *given, self._small.values, state.traced, state.trace
        self._add(cpu_passes.store_draw, chains, 0, *arguments)

    def block_length(self) -> int:
        """The sweeps to take between looks at the clock, the progress bar and Ctrl-C."""
        return max(int(SHORT_JOB / self._program.cost), 1)

    def repeat(self, sweeps: int) -> None:
        """Take that many sweeps. No pass can be added afterwards."""
        self._program.repeat(sweeps)

    @cached_property
    def _program(self) -> Program:
        return Program(self._steps)

    def _add(self, function: Callable[..., None], count: int, cost: float, *arguments: Any) -> None:
        """`cost` is of all `count` items, for one vector of chains."""
        each = cost * self._vectors / max(count, 1)
        self._steps.append(Step(function, range(count), arguments, each))

    def _add_tiles(self, groups: Integers, sums: Floats, out: Floats) -> None:
        sums, out = sums.reshape(len(sums), -1), out.reshape(len(groups) - 1, -1)
        self._add(cpu_passes.add_tiles, len(out), sums.size / WIDTH, groups, sums, out)


def _tiles(stage: Stage) -> tuple[Integers, Floats]:
    """The bounds of tiles of sites, each within a colour, and their costs."""
    spent = np.append(0, np.cumsum(stage.work))
    heavy = np.searchsorted(spent, np.arange(0, spent[-1], TILE_WORK))
    tiles = np.union1d(cut(stage.colours, TILE), heavy)
    costs = ENTRY_COST * np.diff(spent[tiles]) + EFFECT_COST * np.diff(tiles)
    return tiles, costs * len(stage.sites.traits)


def _rounds(colours: Integers, costs: Floats) -> list[tuple[int, int, bool]]:
    """Ranges of tiles to draw in turn: a large colour, or small ones that must go in order."""
    rounds: list[tuple[int, int, bool]] = []
    is_small = (np.add.reduceat(costs, colours[:-1]) < MIN_SHARED_COST) | (np.diff(colours) == 1)
    for (first, last), in_order in zip(pairwise(colours.tolist()), is_small.tolist(), strict=True):
        is_joined = in_order and rounds and rounds[-1][2]
        rounds.append((rounds.pop()[0] if is_joined else first, last, in_order))
    return rounds
