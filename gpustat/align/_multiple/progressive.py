"""Progressive alignment, with consistency through anchors.

An anchor is one of the sequences. A pair HMM links each of its letters to the letters of every
sequence that it may be homologous to. Two columns that are linked to the same letter of an anchor
probably belong together, so a join adds that support to the score of their profiles. If every
sequence is an anchor, this is the consistency transformation of ProbCons.

The first round's guide tree comes from shared words. In the second it comes from the first
alignment, and each anchor's letter stands for its whole column.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, picked, to_host
from gpustat._backend.device import Device
from gpustat._backend.prediction import Effort
from gpustat._backend.progress import progress
from gpustat._errors import InputError
from gpustat.align._kernels.multiple import KERNELS
from gpustat.align._kernels.multiple.layout import (
    FIRST,
    JOIN_COST,
    LEAD,
    LINK_COST,
    LINKS,
    MAX_COLUMNS,
    PADDING,
    STOP,
    WIDTH,
    Family,
    Groups,
    PairHMM,
)
from gpustat.align._multiple.guide import GuideTree, guide_tree
from gpustat.align._multiple.models import Model
from gpustat.align._multiple.signatures import Sketches, aligned_signatures

MIN_ANCHORS, MAX_ANCHORS, FIRST_ANCHORS = 5, 20, 8
_AFFORDABLE_CELLS = 7e8  # Of the pair HMMs of a round. Beyond it, there are fewer anchors.
MAX_PAIR_CELLS = 1e7  # Of one pair HMM, whose Forward matrix is kept.
MIN_SHARED_WORDS, BAND_MARGIN = 16, 256


def choose_anchors(lengths: Integers, is_first: bool) -> Integers:
    """Sequences of all lengths but the shortest, which may be fragments. `lengths` is sorted."""
    usable = lengths[lengths**2 <= MAX_PAIR_CELLS]
    if 2 * usable.sum() < lengths.sum():
        return np.empty(0, np.int64)
    affordable = _AFFORDABLE_CELLS / (usable.mean() * lengths.sum())
    count = int(np.clip(affordable, MIN_ANCHORS, MAX_ANCHORS))
    count = min(count // 2, FIRST_ANCHORS) if is_first else count
    if count >= len(usable):
        return np.arange(len(usable))
    ends = np.cumsum(usable)
    return np.unique(
        np.searchsorted(ends, ends[-1] * (0.1 + 0.9 * (np.arange(count) + 0.5) / count))
    )


def effort_of(lengths: Integers) -> Effort:
    anchors, letters = choose_anchors(lengths, is_first=False), float(lengths.sum())
    cost = letters * (1.5 * LINK_COST * lengths[anchors].sum() + 2 * JOIN_COST * lengths.mean())
    # Each level of the trees takes a launch that lasts as long as about a hundred short ones.
    launches = 400 * np.log2(len(lengths))
    return Effort(cost, 32 * len(lengths) * max(len(anchors), 1), 10 * letters, launches)


@dataclass(frozen=True)
class Aligner:
    """Aligns a family that is on the host."""

    family: Family
    model: Model
    device: Device

    @cached_property
    def lengths(self) -> Integers:
        return np.diff(self.family.starts)

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches.of(self.family, len(self.model.letters))

    @cached_property
    def placed(self) -> Family:
        return Family(*self.device.put_all(self.family))

    def columns(self) -> Integers:
        """The column of each letter, counted from 1."""
        codes, odds = self.family.codes, self.model.odds
        anchors = choose_anchors(self.lengths, is_first=True)
        tree = guide_tree(self.device.put(self.sketches.signatures()), self.device)
        columns = self._round(tree, anchors, odds[codes[self._letters(anchors)]])
        return self._realign(columns) if len(anchors) and len(self.lengths) > 2 else columns

    def _realign(self, columns: Integers) -> Integers:
        codes, count = self.family.codes, len(self.model.odds)
        tree = guide_tree(self.device.put(aligned_signatures(self.family, columns)), self.device)
        weights = np.repeat(tree.weights, self.lengths) / tree.weights.sum()
        profile = np.bincount(columns * count + codes, weights, (columns.max() + 1) * count)
        letters = self._letters(anchors := choose_anchors(self.lengths, is_first=False))
        of_letters = profile.reshape(-1, count)[columns[letters]].astype(float)
        return self._round(tree, anchors, self.model.column_odds(codes[letters], of_letters))

    def _letters(self, anchors: Integers) -> Integers:
        return np.flatnonzero(np.repeat(np.isin(range(len(self.lengths)), anchors), self.lengths))

    def _links(self, anchors: Integers, odds: Floats) -> Array:
        device, shape = self.device, (len(self.lengths), LINKS, -(-len(odds) // PADDING) * PADDING)
        device.require(
            4 * math.prod(shape), "the links between the sequences", "pass fewer of them"
        )
        links = device.xp.zeros(shape, np.int32)
        if len(anchors):
            # A sequence that is too long for the pair HMM gets no links, and goes by its letters.
            lengths = self.lengths[self.lengths * self.lengths[anchors[-1]] <= MAX_PAIR_CELLS]
            family = self.placed._replace(starts=self.placed.starts[: len(lengths) + 1])
            model = PairHMM(*device.put_all(self.model.pair_hmm(odds, lengths, anchors)))
            KERNELS.on(device).link(family, lengths, anchors, model, links, device)
        return links

    def _round(self, tree: GuideTree, anchors: Integers, odds: Floats) -> Integers:
        """`odds` has a row for each letter of the anchors."""
        device, lengths, starts = self.device, self.lengths, self.family.starts
        unaligned = np.arange(1, starts[-1] + 1) - np.repeat(starts[:-1], lengths)
        scores = self.model.scores(len(anchors), len(lengths))
        *state, pair_odds = device.put_all(
            [tree.order, tree.weights.astype(np.int32), unaligned.astype(np.int32), scores.odds]
        )
        groups = Groups._make([*state, self._links(anchors, odds)])
        scores, widths = scores._replace(odds=pair_odds), lengths[tree.order]
        totals = np.append(0, np.cumsum(tree.weights[tree.order]))
        with progress("joins", len(lengths) - 1) as advance:
            for bounds in tree.levels:
                first, stop = bounds[:, :2], bounds[:, 1:]
                weights = totals[stop] - totals[first]
                sides = np.stack([first, stop, widths[first], weights, widths[first]], axis=2)
                # The smaller group takes the rows, since its columns hold fewer kinds of letter.
                is_swapped = np.diff(stop - first)[:, 0] < 0
                sides[is_swapped] = sides[is_swapped, ::-1]
                if len(anchors) == 0:
                    self._narrow(sides, tree.order, groups.columns)
                joined = KERNELS.on(device).join(self.placed, groups, sides, scores, device)
                require_width(joined.max())
                widths[bounds[:, 0]] = joined
                advance(len(bounds))
        return to_host(groups.columns)

    def _narrow(self, sides: Integers, order: Integers, columns: Array) -> None:
        """Keep each join near the diagonals of its corners and of the words that its groups share.

        A word counts if the next one along has about the same diagonal, as chance ones do not. The
        margin grows with the longest stretch that has no such word.
        """
        is_left = sides[:, :, FIRST] < sides[:, ::-1, FIRST]
        neighbours = order[np.where(is_left, sides[:, :, STOP] - 1, sides[:, :, FIRST])]
        letters = np.stack(self.sketches.shared(*neighbours.T))
        i, j = np.where(letters < 0, MAX_COLUMNS, to_host(picked(columns, np.maximum(letters, 0))))
        along = np.argsort(i, axis=1)
        i, j = (np.take_along_axis(values, along, axis=1) for values in (i, j))
        counts = (abs(np.diff(j - i)) < BAND_MARGIN // 4) & (i[:, 1:] < MAX_COLUMNS)
        heights, widths = sides[:, :, WIDTH].T
        diagonals = np.column_stack([counts * (j - i)[:, 1:], widths - heights, 0 * widths])
        stops = np.sort(np.column_stack([counts * i[:, 1:], heights, 0 * heights]))
        leads = np.column_stack([-diagonals.min(axis=1), diagonals.max(axis=1)])
        leads += BAND_MARGIN + np.diff(stops).max(axis=1, keepdims=True) // 2
        is_sure = counts.sum(axis=1) >= MIN_SHARED_WORDS
        sides[is_sure, :, LEAD] = np.minimum(leads, sides[:, :, WIDTH])[is_sure]


def require_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"the alignment would have at least {width:,} columns, but the limit is "
            f"{MAX_COLUMNS:,}; align shorter regions, or use a whole-genome aligner"
        )
