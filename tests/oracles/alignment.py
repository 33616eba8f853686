import re
from itertools import groupby
from math import inf, log


def align(query, target, substitute, gap_open, gap_extend, mode, band=inf):
    """Gotoh's three matrices, cell by cell. Gives the score, four coordinates and the CIGAR.

    Of equal ends it takes the first column, then the first row. Backwards from there it prefers a
    match, then a deletion, then an insertion, and closes a gap as soon as it can.
    """
    m, n = len(query), len(target)
    best, right, down = ([[-inf] * (n + 1) for _ in range(m + 1)] for _ in range(3))
    for i in range(m + 1):
        for j in range(n + 1):
            if not min(0, n - m) - band <= j - i <= max(0, n - m) + band:
                continue
            if i == 0 or j == 0:
                is_free = i == j or mode != "global" and (i == 0 or mode != "infix")  # noqa: RUF021
                best[i][j] = 0 if is_free else -gap_open - (i + j) * gap_extend
                continue
            right[i][j] = max(right[i][j - 1], best[i][j - 1] - gap_open) - gap_extend
            down[i][j] = max(down[i - 1][j], best[i - 1][j] - gap_open) - gap_extend
            matched = best[i - 1][j - 1] + substitute(query[i - 1], target[j - 1])
            best[i][j] = max(matched, right[i][j], down[i][j], 0 if mode == "local" else -inf)

    last_row = [(m, j) for j in range(min(m, n, 1), n + 1)]
    ends = {
        "global": [(m, n)],
        "infix": last_row,
        "overlap": [(0, 0), *last_row[:-1], *((i, n) for i in range(m + 1))],
        "local": ((i, j) for j in range(n + 1) for i in range(m + 1)),
    }[mode]
    i, j = end = max(ends, key=lambda cell: best[cell[0]][cell[1]])
    moves, state = "", "M"
    while i and j and not (state == "M" and mode == "local" and best[i][j] == 0):
        if state == "M" and best[i][j] != best[i - 1][j - 1] + substitute(
            query[i - 1], target[j - 1]
        ):
            state = "D" if best[i][j] == right[i][j] else "I"
        gap = {"M": inf, "D": right[i][j], "I": down[i][j]}[state]
        moves, i, j = state + moves, i - (state != "D"), j - (state != "I")
        state = "M" if best[i][j] - gap_open - gap_extend == gap else state
    if mode in ("global", "infix"):
        moves, i = "I" * i + moves, 0
    if mode == "global":
        moves, j = "D" * j + moves, 0
    cigar = "".join(f"{len(list(run))}{move}" for move, run in groupby(moves))
    return best[end[0]][end[1]], i, end[0], j, end[1], cigar


def rescore(query, target, cigar, substitute, gap_open, gap_extend):
    """The score and identical letters of a CIGAR, which has to cover both sequences."""
    i = j = score = matches = 0
    for count, move in re.findall(r"(\d+)([MID])", cigar):
        run = int(count)
        if move == "M":
            columns = list(zip(query[i : i + run], target[j : j + run], strict=True))
            score += sum(substitute(a, b) for a, b in columns)
            matches += sum(a == b for a, b in columns)
        else:
            score -= gap_open + run * gap_extend
        i, j = i + run * (move != "D"), j + run * (move != "I")
    assert (i, j) == (len(query), len(target))
    return score, matches


def hmm_bits(odds, transitions, target, join):
    """Plan 7 in multi-hit local mode, state by state. `join` is `sum` or `max`.

    `odds[k][letter]` is for node k + 1, and `transitions[k]` holds MM, MI, MD, IM, II, DM and DD.
    """
    nodes, length = len(odds), len(target)
    mm, mi, md, im, ii, dm, dd = zip(*transitions, strict=True)
    occupancy = [0, mm[0] + mi[0]]
    for k in range(1, nodes):
        occupancy.append(occupancy[k] * (mm[k] + mi[k]) + (1 - occupancy[k]) * dm[k])
    total = sum(share * (nodes - k + 1) for k, share in enumerate(occupancy))
    move = 3 / (length + 3)
    match = insert = delete = [0] * (nodes + 1)
    before, between, after, scale = 1, 0, 0, 0
    for letter in target:
        begin, old = join([before, between]) * move, (match, insert, delete)
        match, insert, delete = ([0] * (nodes + 1) for _ in range(3))
        for k in range(1, nodes + 1):
            ways = [
                state[k - 1] * step[k - 1] for state, step in zip(old, (mm, im, dm), strict=True)
            ]
            match[k] = odds[k - 1][letter] * join([*ways, begin * occupancy[k] / total])
            insert[k] = join([old[0][k] * mi[k], old[1][k] * ii[k]])
            delete[k] = join([match[k - 1] * md[k - 1], delete[k - 1] * dd[k - 1]])
        end = join(match + delete)
        between, after = (join([state * (1 - move), end / 2]) for state in (between, after))
        size = before + between
        before, between, after = before * (1 - move) / size, between / size, after / size
        match, insert, delete = ([x / size for x in row] for row in (match, insert, delete))
        scale += log(size)
    null = length * log(length / (length + 1)) - log(length + 1)
    return (log(after * move) + scale - null) / log(2)
