"""Formats an alignment as blocks of three lines."""

import re

import numpy as np

from gpustat._core.checks import whole_number
from gpustat.align._kernels.plan import AlignmentPlan


def three_lines(
    plan: AlignmentPlan,
    query: tuple[int, int, int, bool],
    target: tuple[int, int],
    cigar: str,
    width: int,
) -> str:
    """`query` is its number, start, end and whether it is reversed; `target`, number and start."""
    width = whole_number(width, "width", 1, 10**9)
    (query_number, start, end, is_minus), (target_number, target_start) = query, target
    runs = re.findall(r"(\d+)(.)", cigar)
    moves = np.repeat(np.array([move for _, move in runs], str), [int(n) for n, _ in runs])
    in_query, in_target = moves != "D", moves != "I"
    query_codes = plan.queries._codes_of(query_number)
    upper_codes, lower_codes = np.full((2, len(moves)), -1)
    upper_codes[in_query] = query_codes[len(query_codes) - end if is_minus else start :][
        : end - start
    ]
    lower_codes[in_target] = plan.targets._codes_of(target_number)[target_start:][: in_target.sum()]

    marks = np.where(plan.table[upper_codes, lower_codes] > 0, "+", " ")
    marks[(plan.query_kinds[upper_codes] == plan.target_kinds[lower_codes]) & (moves == "M")] = "|"
    upper = np.array([*map(str, plan.queries.alphabet), "-"])[upper_codes]
    lower = np.array([*map(str, plan.targets.alphabet), "-"])[lower_codes]
    size = max(map(len, [*upper, *lower]), default=1)
    digits = len(str(max(end, target_start + in_target.sum())))
    per_line, space = (width, "") if size == 1 else (max(width // (size + 1), 1), " ")

    def line(label: str, symbols: list[str], first: int | str, last: int | str) -> str:
        text = space.join(symbol.ljust(size) for symbol in symbols)
        return f"{label:<7}{first:>{digits}} {text} {last}".rstrip()

    blocks, step = [], -1 if is_minus else 1
    i, j = end + 1 if is_minus else start, target_start  # The last positions that were shown.
    for part in (slice(k, k + per_line) for k in range(0, len(moves), per_line)):
        rows, columns = int(in_query[part].sum()), int(in_target[part].sum())
        lines = (
            line("query", upper[part].tolist(), i + step * bool(rows), i + step * rows),
            line("", marks[part].tolist(), "", ""),
            line("target", lower[part].tolist(), j + bool(columns), j + columns),
        )
        blocks.append("\n".join(lines))
        i, j = i + step * rows, j + columns
    return "\n\n".join(blocks)
