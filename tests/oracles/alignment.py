from math import inf


def score(query, target, substitute, gap_open, gap_extend, mode):
    """Gotoh's recurrences, cell by cell."""

    def border(length, is_free):
        return 0 if is_free or not length else -gap_open - length * gap_extend

    rows = [[border(j, mode != "global") for j in range(len(target) + 1)]]
    down = [-inf] * (len(target) + 1)
    for i, a in enumerate(query, 1):
        above, row, right = rows[-1], [border(i, mode in ("local", "overlap"))], -inf
        for j, b in enumerate(target, 1):
            right = max(right, row[-1] - gap_open) - gap_extend
            down[j] = max(down[j], above[j] - gap_open) - gap_extend
            floor = 0 if mode == "local" else -inf
            row.append(max(above[j - 1] + substitute(a, b), right, down[j], floor))
        rows.append(row)
    return {
        "global": rows[-1][-1],
        "infix": max(rows[-1]),
        "overlap": max(*rows[-1], *(row[-1] for row in rows)),
        "local": max(map(max, rows)),
    }[mode]
