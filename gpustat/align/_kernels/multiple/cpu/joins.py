"""Aligns two groups of aligned sequences, with neighbouring columns of the second in the lanes.

Columns are passed over either as one gap, which costs an opening whatever they hold, or singly, at
a cost that shrinks with the column's occupancy. So a few sequences' insertions are cheap to pass,
but give no cheap start to a gap against full columns. Along a row, both are running maxima.
"""

from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers
from gpustat._backend.device import Device
from gpustat._backend.hot_loops import borrowed, keep_loop_rolled
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    convert,
    gather,
    is_set,
    load,
    select,
    shift_up,
    splat,
    stack,
    store,
    view,
    vmax,
)
from gpustat._backend.simd.registers import lane_at
from gpustat.align._kernels.multiple.cpu.posteriors import LANES, insert
from gpustat.align._kernels.multiple.layout import (
    BIT,
    COLUMN_BITS,
    FIRST,
    FREE_EXCESS,
    LEAD,
    LINKS,
    MAX_COLUMNS,
    SHARE_BITS,
    STOP,
    WEIGHT,
    WHOLE,
    WIDTH,
    Family,
    Groups,
    Scores,
    join_cells,
    join_cost,
)

_NEVER = -(2**30)
# The bits of a cell's move. The first two say how it is best reached from the row above, and the
# next two whether its own row does better. The others say where gaps begin.
_GAP_UP, _SKIP_UP, _GAP_LEFT, _SKIP_LEFT, _OPENS_UP, _OPENS_LEFT = 1, 2, 4, 8, 16, 32
# The bits of a float, shifted by this, are its logarithm in units of `BIT`, plus a constant.
_LOG_SHIFT, _LOG_OF_EVEN_ODDS = 15, (127 + 20) * BIT


def join(
    family: Family, groups: Groups, sides: Integers, scores: Scores, device: Device
) -> Integers:
    widths = np.empty(len(sides), np.int64)
    batch.run(
        lambda chunk, some, filled: _join(family, groups, some, scores, chunk.cancelled, filled),
        len(sides),
        device,
        cost=join_cost(sides, groups),
        label=None,
        inputs=[sides],
        outputs=[widths],
        scratch=(5 if groups.links.size else 1) * float(join_cells(sides).max()),
    )
    return widths


@inline
def _profile(family: Any, groups: Any, side: Any, codes: int, size: int) -> Any:
    """By column, a row for each code's share of the letters; one for the occupancy; and one that is
    -1 where a sequence goes on after the column, so that a gap there is not at the group's end.

    The occupancy is the share that have a letter of the sequences that span the column.
    """
    profile = np.zeros((codes + 2, size), np.int32)
    for leaf in range(side[FIRST], side[STOP]):
        sequence = groups.order[leaf]
        start, stop = family.starts[sequence], family.starts[sequence + 1]
        weight = groups.weights[sequence]
        for letter in range(start, stop):
            keep_loop_rolled()
            profile[family.codes[letter], groups.columns[letter]] += weight
        profile[codes, groups.columns[start]] += weight
        profile[codes + 1, groups.columns[stop - 1]] += weight
    spanning = 0
    for j in range(1, side[WIDTH] + 1):
        total = 0
        for code in range(codes):
            keep_loop_rolled()
            total += profile[code, j]
        for code in range(codes):
            keep_loop_rolled()
            if profile[code, j]:
                profile[code, j] = profile[code, j] * WHOLE // total
        spanning += profile[codes, j]
        profile[codes, j] = total * WHOLE // spanning
        spanning -= profile[codes + 1, j]
        profile[codes + 1, j] = -(spanning > 0)
    return profile


@inline
def _add_support(first: Any, second: Any, support: Any) -> None:
    """Two columns are supported by each letter of an anchor that is linked to both."""
    for letter in range(first.shape[1]):
        for rank in range(LINKS):
            keep_loop_rolled()
            one = first[rank, letter]
            if one <= MAX_COLUMNS:
                break
            for other_rank in range(LINKS):
                other = second[other_rank, letter]
                product = (one >> COLUMN_BITS) * (other >> COLUMN_BITS) >> SHARE_BITS
                support[one & MAX_COLUMNS, other & MAX_COLUMNS] += product


@inline
def _running_max(values: Any, earlier: Any) -> Any:
    """Each lane's maximum with those before it, and with the last lane of `earlier`."""
    values = vmax(values, shift_up(values, 1, _NEVER))
    values = vmax(values, shift_up(values, 2, _NEVER))
    values = vmax(values, shift_up(values, 4, _NEVER))
    values = vmax(values, shift_up(values, 8, _NEVER))
    return vmax(values, lane_at(earlier, LANES - 1))


@inline
def _mix(shares: Any, table: Any, start: int, stop: int, sums: Any) -> None:
    """The sum of the rows of a table, each times its share. Most shares are 0."""
    keep = 0
    for code in range(len(table)):
        share = shares[code]
        if share:
            for j in range(start, stop, LANES):
                keep_loop_rolled()
                term = load(table, code * table.shape[1] + j, LANES) * share
                store(sums, j, term + (load(sums, j, LANES) & keep))
            keep = -1


@inline
def _sweep(
    first: Any, second: Any, band: Any, scores: Any, support: Any, moves: Any, cancelled: Any
) -> None:
    codes, stride, never = len(scores.odds), second.shape[1], splat(np.int32(_NEVER), LANES)
    skip, zero = scores.gap_open + scores.gap_extend, never & 0
    occupancy, inside = second[codes], second[codes + 1]
    odds, work = np.zeros((codes, stride), np.int32), np.zeros((5, stride), np.int32)
    sums, extended, skipped, gaps, above = work[0], work[1], work[2], work[3], work[4]
    for code in range(codes):
        _mix(scores.odds[:, code], second[:codes], np.int64(0), stride, sums)
        for j in range(0, stride, LANES):
            keep_loop_rolled()
            store(odds, code * stride + j, load(sums, j, LANES) >> SHARE_BITS)
    above[0] = _NEVER  # gaps[0] stays 0, which is where every path starts.
    for j in range(1, stride):
        keep_loop_rolled()
        extended[j] = extended[j - 1] + (scores.gap_extend * occupancy[j] >> SHARE_BITS)
        skipped[j] = skipped[j - 1] + (skip * occupancy[j] >> SHARE_BITS)
        gaps[j] = above[j] = _NEVER
    behind, ahead, pitch = band
    for i in range(first.shape[1]):
        if is_set(cancelled):
            return
        start, stop = max(i - behind, 0) // LANES * LANES, min(i + ahead + 1, stride)
        _mix(first[:, i], odds, start, stop, sums)
        share, is_inside = first[codes, i], first[codes + 1, i]
        extend_up, skip_up = scores.gap_extend * share >> SHARE_BITS, skip * share >> SHARE_BITS
        gap_left = skip_left = earlier = never
        for j in range(start, stop, LANES):
            shares, are_inside = load(occupancy, j, LANES), load(inside, j, LANES)
            logarithm = view(convert(load(sums, j, LANES), np.float32), np.int32) >> _LOG_SHIFT
            both = shares * share >> SHARE_BITS
            excess = vmax(shares - share, share - shares) - FREE_EXCESS
            match = (logarithm - _LOG_OF_EVEN_ODDS) * both
            match -= vmax(excess, 0) * scores.gap_column
            if support.size:
                match += load(support, i * stride + j, LANES) * scores.support
            up, gap_up = load(above, j, LANES), load(gaps, j, LANES)
            match = (match >> SHARE_BITS) + shift_up(up, 1, lane_at(earlier, LANES - 1))
            earlier, opened = up, up - (are_inside & scores.gap_open)
            move = select(opened > gap_up, _OPENS_UP, zero)
            gap_up = vmax(opened, gap_up) - (are_inside & extend_up)
            store(gaps, j, gap_up)
            best, move = _better(match, move, gap_up, _GAP_UP)
            best, move = _better(best, move, up - skip_up, _SKIP_UP)
            extensions, skips = load(extended, j, LANES) & is_inside, load(skipped, j, LANES)
            gap_left = _running_max(best + extensions, gap_left)
            skip_left = _running_max(best + skips, skip_left)
            move = select(gap_left == best + extensions, move | _OPENS_LEFT, move)
            best, move = _better(
                best, move, gap_left - extensions - (scores.gap_open & is_inside), _GAP_LEFT
            )
            best, move = _better(best, move, skip_left - skips, _SKIP_LEFT)
            store(above, j, best)
            store(moves, i * pitch + j, convert(move, np.uint8))


@inline
def _better(best: Any, move: Any, score: Any, bit: Any) -> Any:
    return vmax(best, score), select(score > best, move | bit, move)


@inline
def _trace(moves: Any, pitch: int, i: int, j: int, places: Any) -> int:
    """Give each column of either group its distance from the path's end, and return its length."""
    length, gap, allowed = 0, 0, -1
    while i or j:
        move = gap or moves[i * pitch + j] & allowed
        is_left = move & (_SKIP_LEFT | _GAP_LEFT) != 0
        is_up = not is_left and move & (_SKIP_UP | _GAP_UP) != 0
        gap, allowed = 0, -1
        if is_left and not move & _SKIP_LEFT:
            gap = 0 if moves[i * pitch + j - 1] & _OPENS_LEFT else _GAP_LEFT
            allowed = _GAP_UP | _SKIP_UP  # A gap starts from what reached its cell from above.
        elif is_up and not move & _SKIP_UP:
            gap = 0 if moves[i * pitch + j] & _OPENS_UP else _GAP_UP
        if not is_left:
            places[0, i] = length
            i -= 1
        if not is_up:
            places[1, j] = length
            j -= 1
        length += 1
    return length


@inline
def _moved(links: Any, at: int, places: Any, width: int, share: int) -> Any:
    old = load(links, at, LANES)
    probability = (old >> COLUMN_BITS) * share + WHOLE // 2 >> SHARE_BITS
    column = width - gather(places, 0, old & MAX_COLUMNS)
    return select(probability > 0, probability << COLUMN_BITS | column, 0)


@inline
def _merge_links(first: Any, second: Any, places: Any, width: int, share: int, merged: Any) -> None:
    """The weighted mean of the groups' links, in the new columns."""
    zero, letters = splat(np.int32(0), LANES), first.shape[1]
    best, others = stack(zero, LINKS), stack(zero, LINKS)
    for letter in range(0, letters, LANES):
        for rank in range(LINKS):
            keep_loop_rolled()
            best[rank] = zero
            others[rank] = _moved(second, rank * letters + letter, places[1], width, WHOLE - share)
        for rank in range(LINKS):
            keep_loop_rolled()
            links = _moved(first, rank * letters + letter, places[0], width, share)
            for other in range(LINKS):
                is_same = (links ^ others[other]) & MAX_COLUMNS == 0
                links += select(is_same, others[other] & ~MAX_COLUMNS, 0)
                others[other] = select(is_same, 0, others[other])
            insert(best, links)
        for rank in range(LINKS):
            insert(best, others[rank])
        for rank in range(LINKS):
            store(merged, rank * letters + letter, best[rank])


@kernel
def _join(
    family: Family,
    groups: Groups,
    sides: Integers,
    scores: Scores,
    cancelled: Array,
    widths: Integers,
) -> None:
    family, groups, scores = borrowed((family, groups, scores))
    codes, links = len(scores.odds), groups.links
    for number in range(len(sides)):
        one, other = sides[number, 0], sides[number, 1]
        height, stride = one[WIDTH] + 1, (other[WIDTH] // LANES + 1) * LANES
        first = _profile(family, groups, one, codes, height)
        second = _profile(family, groups, other, codes, stride)
        first_links = links[groups.order[one[FIRST]]]
        second_links = links[groups.order[other[FIRST]]]
        support = np.zeros((height if links.size else 0, stride), np.int32)
        _add_support(first_links, second_links, support)
        # Cell (i, j) is at i * pitch + j, so a narrow band takes little memory.
        pitch = min(stride, one[LEAD] + other[LEAD] + 2 * LANES)
        moves = np.empty(height * pitch + stride, np.uint8)
        _sweep(first, second, (one[LEAD], other[LEAD], pitch), scores, support, moves, cancelled)
        if is_set(cancelled):
            return
        places = np.zeros((2, max(height, stride)), np.int32)
        widths[number] = width = _trace(moves, pitch, one[WIDTH], other[WIDTH], places)
        for side in range(2):
            for leaf in range(sides[number, side, FIRST], sides[number, side, STOP]):
                sequence = groups.order[leaf]
                for letter in range(family.starts[sequence], family.starts[sequence + 1]):
                    keep_loop_rolled()
                    groups.columns[letter] = width - places[side, groups.columns[letter]]
        share = one[WEIGHT] * WHOLE // (one[WEIGHT] + other[WEIGHT])
        merged = links[groups.order[min(one[FIRST], other[FIRST])]]
        _merge_links(first_links, second_links, places, width, share, merged)
