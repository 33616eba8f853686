"""The traceback. It reads only the cells, so no sweep has to record where they came from.

From the end backwards it prefers a match, then a deletion, then an insertion, and the shortest gap
that explains a cell. That puts gaps to the left. kernels/align/traceback.cu is the twin.
"""

from typing import Any

from gpustat._backend.jit import inline
from gpustat.align._kernels.cpu.borders import left_border
from gpustat.align._kernels.paths import DELETION, INSERTION, MATCH, add_run
from gpustat.align._kernels.plan import GLOBAL, INFIX, LOCAL, Inputs, Rules, Window


@inline
def _deletion(cells: Any, at: int, stride: int, longest: int, value: int, rules: Rules) -> int:
    """The length of the shortest deletion that gives the cell `at` its value, or 0."""
    for length in range(1, longest + 1):
        surplus = cells[at - length * stride] - length * rules.gap_extend - value
        if surplus == rules.gap_open:
            return length
        if surplus < 0:  # A longer gap would have lifted this cell as it passed.
            break
    return 0


@inline
def trace_back(
    inputs: Inputs, rules: Rules, task: Any, window: Window, stored: Any, ops: Any
) -> None:
    """Follow the task's path to its start, or to the top of the window.

    `stored` is the cells, the stride between their columns, and each row's offset in a column.
    """
    (queries, targets, table, query_kinds, target_kinds), (cells, stride, row_offsets) = (
        inputs,
        stored,
    )
    i, j, value, in_gap = task.row, task.column, task.value, task.in_gap != 0
    query, target, run, matches = task.query - 1, task.target - 1, 0, 0
    while i > window.top and j > 0:
        row, column = i - window.top, (j - window.left) * stride
        if in_gap and cells[column + row_offsets[row]] - rules.gap_open == value:
            in_gap, value = False, value + rules.gap_open
        if not in_gap:
            if value == 0 and rules.mode == LOCAL:
                break
            diagonal = cells[column - stride + row_offsets[row - 1]]
            query_code, target_code = queries[query + i], targets[target + j]
            if diagonal + table[query_code, target_code] == value:
                i, j, value, run = i - 1, j - 1, diagonal, run + 1
                matches += query_kinds[query_code] == target_kinds[target_code]
                continue
            add_run(ops, task, MATCH, run)
            run = 0
            longest = j - max(window.left, i + task.low)
            length = _deletion(cells, column + row_offsets[row], stride, longest, value, rules)
            if length:
                j, value = j - length, value + rules.gap_open + length * rules.gap_extend
                add_run(ops, task, DELETION, length)
                continue
        i, value, in_gap = i - 1, value + rules.gap_extend, True
        add_run(ops, task, INSERTION, 1)
    add_run(ops, task, MATCH, run)
    task.value, task.in_gap, task.matches = value, in_gap, task.matches + matches
    stop_at(ops, task, rules.mode, i, j)


@inline
def stop_at(ops: Any, path: Any, mode: int, row: int, column: int) -> None:
    """A traceback that stops on a border follows it to the corner, unless that end is free."""
    path.row, path.column = row, column
    if mode <= INFIX and column == 0:
        add_run(ops, path, INSERTION, row)
        path.row = 0
    elif mode == GLOBAL and row == 0:
        add_run(ops, path, DELETION, column)
        path.column = 0


@inline
def leftmost_crossing(
    rules: Rules, best_match: int, task: Any, top: int, left: int, edge: Any
) -> int:
    """Further left in row `top`, not even perfect matches would reach the path's score.

    The edge is that row's, from column `left` on.
    """
    rows, last = task.row - top, min(task.column, top + task.high)
    for column in range(max(left + (left > 0), top + task.low), last):
        span, cell = (
            task.column - column,
            edge[column - left, 0] if column else left_border(rules, top),
        )
        gain = best_match * min(span, rows) - rules.gap_extend * max(span - rows, 0)
        if cell + gain >= task.value:
            return column
    return last


@inline
def end_at(task: Any, score: int, row: int, column: int) -> None:
    task.score = task.value = score
    task.end_row = task.row = row
    task.end_column = task.column = column
