"""The twin of `cpu` on a GPU. A colour takes up to three launches, and small ones share one."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._backend.transfers import Upload, upload
from gpustat.mixed._kernels.gibbs.stages import WORK_CLASSES, Sites, Stage, Sweep, cut
from gpustat.mixed._kernels.sparse.cuda import multiplier

THREADS = 256
TEAMS = 1, WARP, THREADS  # Threads for one site of one chain, by its class of work.
FEW = 2  # Up to this many sites are drawn one after another, which beats another launch.
TILE = 1024  # Rows that one thread sums.

_FILE = "mixed/gibbs.cu"


class _Launch(NamedTuple):
    """Sites `start` to `stop`: all at once, or `in_turn` by one team for each chain."""

    start: int
    stop: int
    team: int
    in_turn: bool


class Passes:
    def __init__(self, layout: Sweep, y: Floats, lanes: int) -> None:
        self._xp = xp = gpu.cupy()
        self._layout, self._y = layout, upload(y[:, :, None])
        self.x, self._errors = xp.empty((layout.size, lanes)), xp.empty((*y.shape, lanes))
        self._design, self._regressors = multiplier(layout.design), multiplier(layout.regressors)
        self._report = multiplier(layout.report)
        self._sites = [
            Sites._make([*_upload_all(*s.sites[:-1]), s.sites.related]) for s in layout.stages
        ]
        self._launches = [_launches(stage) for stage in layout.stages]
        self._tiles = [upload(cut(np.array([0, len(s.work)]), TILE)) for s in layout.stages]
        tiles, starts = cut(layout.pattern_starts, TILE), layout.pattern_starts
        self._record_tiles = upload(tiles)
        self._first_tiles = np.searchsorted(tiles, starts[:-1])
        self._patterns = upload(np.repeat(np.arange(len(starts) - 1), np.diff(starts)), np.uint32)

    def refresh(self) -> None:
        self._xp.subtract(
            self._y, self._design(self.x).reshape(self._errors.shape), out=self._errors
        )

    def draw_liabilities(self, cuts: Floats, key: int, sweep: int) -> None:
        count, lanes = self._errors.size, self.x.shape[1]
        args = count, lanes, self._patterns, upload(cuts), key, sweep, self._errors
        Kernel(_FILE, "draw_liabilities").launch(blocks_for(count, THREADS), THREADS, *args)

    def draw_stage(
        self, number: int, precisions: Floats, prior: Floats, key: int, sweep: int
    ) -> Floats:
        xp, x = self._xp, self._layout.stages[number].of(self.x)
        (count, effects, lanes), traits = x.shape, self._errors.shape[1]
        prior_sums, totals = xp.empty(x.shape), xp.empty(x.shape)
        given = *_upload_all(precisions, prior), key, sweep
        state = *given, x, self._errors, prior_sums, totals
        for start, stop, team, in_turn in self._launches[number]:
            teams, turns = (1, stop - start) if in_turn else (stop - start, 1)
            args = start, teams, turns, traits, lanes, *self._sites[number], *state
            blocks = blocks_for(teams * lanes * team, THREADS)
            Kernel(_FILE, "draw_sites", (effects, team)).launch(blocks, THREADS, *args)
        left = xp.concatenate([x, xp.ones((count, 1, lanes))], axis=1)
        sums = self._products(
            self._tiles[number], left, xp.concatenate([prior_sums, totals], axis=1)
        )
        sums = to_host(sums.sum(axis=0))
        return np.concatenate([sums[:-1, :effects], sums[-1:, effects:]])

    def cross_products(self) -> Floats:
        records, _, lanes = self._errors.shape
        count = self._layout.regressors.shape[0] // records
        regressors = self._regressors(self.x).reshape(records, count, lanes)
        columns = self._xp.concatenate([regressors, self._errors], axis=1)
        sums = self._products(self._record_tiles, columns, columns)
        return np.add.reduceat(to_host(sums), self._first_tiles)

    def move(self, number: int, factors: Floats, shifts: Floats) -> None:
        x = self._layout.stages[number].of(self.x)
        factors, shifts = _upload_all(factors, shifts)
        x *= factors
        x += self._sites[number].is_free[:, :, None] * shifts

    def add_moments(self, chains: int, moments: Array) -> None:
        values = self._report(self.x)[:, :chains]
        moments[:, 0] += values.sum(axis=1)
        moments[:, 1] += (values * values).sum(axis=1)

    def _products(self, tiles: Integers, left: Array, right: Array) -> Array:
        shape = len(tiles) - 1, left.shape[1], *right.shape[1:]
        sums = self._xp.empty(shape)
        args = *shape, tiles, left, right, sums
        Kernel(_FILE, "tile_products").launch(blocks_for(sums.size, THREADS), THREADS, *args)
        return sums


def _upload_all(*arrays: Array) -> list[Array]:
    """The small ones travel in one copy."""
    return Upload(arrays, [None] * len(arrays)).finish()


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
