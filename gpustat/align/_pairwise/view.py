"""An alignment as people read it."""

import re

import numpy as np

from gpustat._core.checks import whole_number
from gpustat.align._kernels.plan import Job


def three_lines(
    job: Job, query: tuple[int, int, int, bool], target: tuple[int, int], cigar: str, width: int
) -> str:
    """`query` is its number, start, end and whether it is reversed; `target`, number and start."""
    width = whole_number(width, "width", 1, 10**9)
    (query_number, start, end, is_minus), (target_number, target_start) = query, target
    runs = re.findall(r"(\d+)(.)", cigar)
    moves = np.repeat(np.array([move for _, move in runs], str), [int(n) for n, _ in runs])
    in_query, in_target = moves != "D", moves != "I"
    query_codes = job.queries._codes_of(query_number)
    own, other = np.full((2, len(moves)), -1)
    own[in_query] = query_codes[len(query_codes) - end if is_minus else start :][: end - start]
    other[in_target] = job.targets._codes_of(target_number)[target_start:][: in_target.sum()]

    marks = np.where(job.table[own, other] > 0, "+", " ")
    marks[(job.query_kinds[own] == job.target_kinds[other]) & (moves == "M")] = "|"
    upper = np.array([*map(str, job.queries.alphabet), "-"])[own]
    lower = np.array([*map(str, job.targets.alphabet), "-"])[other]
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
