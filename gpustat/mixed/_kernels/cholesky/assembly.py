"""Kernels that add the mixed-model equations into a factor's panels, and read its inverse there.

They go through the factor column by column, and note where each row of the present panel is. So
they need no table with an entry for every product, which could outgrow the factor itself.
"""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel
from gpustat.mixed._kernels.cholesky.symbolic import Symbolic


class Incidence(NamedTuple):
    """Which unknowns each record has, by their positions in the factor, and the reverse.

    Record r has the entries from `starts[r]`. The column at position j has the `entries` from
    `column_starts[j]`, which belong to the `records` beside them.
    """

    starts: Integers
    positions: Integers
    column_starts: Integers
    entries: Integers
    records: Integers


class Prior(NamedTuple):
    """A term's inverse(K) by rows, and where its unknowns are in the factor.

    Attributes:
        kinds: 1 for each level that is a genetic group, and else 0.
        positions: (levels, k).
        in_order: The term's unknowns, in the order of their positions.
    """

    starts: Integers
    levels: Integers
    values: Floats
    kinds: Integers
    positions: Integers
    in_order: Integers


@inline
def _visit(symbolic: Symbolic, column: int, visited: int, offsets: Integers) -> int:
    """Make offsets[row] + column the place of each entry of the column. Returns its supernode."""
    node: int = symbolic.supernode_of[column]
    if node != visited:
        first, start = symbolic.firsts[node], symbolic.row_starts[node]
        width = symbolic.firsts[node + 1] - first
        for i in range(symbolic.row_starts[node + 1] - start):
            offsets[symbolic.rows[start + i]] = symbolic.panel_starts[node] + i * width - first
    return node


@kernel
def add_records(
    symbolic: Symbolic, incidence: Incidence, design: Floats, precisions: Floats, panels: Floats
) -> None:
    """Add W' inverse(R) W. `design` is (entries, traits), and each record has its precision."""
    size, traits = len(symbolic.positions), design.shape[1]
    offsets, weighted, node = np.empty(size, np.int64), np.empty(traits), -1
    for column in range(size):
        node = _visit(symbolic, column, node, offsets)
        for index in range(incidence.column_starts[column], incidence.column_starts[column + 1]):
            record, entry = incidence.records[index], incidence.entries[index]
            for a in range(traits):
                weighted[a] = 0.0
                for b in range(traits):
                    weighted[a] += precisions[record, a, b] * design[entry, b]
            for other in range(incidence.starts[record], incidence.starts[record + 1]):
                row = incidence.positions[other]
                if row >= column:
                    product = 0.0
                    for a in range(traits):
                        product += weighted[a] * design[other, a]
                    panels[offsets[row] + column] += product


@kernel
def add_fitted_variances(
    symbolic: Symbolic, incidence: Incidence, design: Floats, inverse: Floats, halves: Floats
) -> None:
    """Add to each record's block a matrix H, for which H + H' is its W inverse(C) W'."""
    size, traits = len(symbolic.positions), design.shape[1]
    offsets, node = np.empty(size, np.int64), -1
    for column in range(size):
        node = _visit(symbolic, column, node, offsets)
        for index in range(incidence.column_starts[column], incidence.column_starts[column + 1]):
            record, entry = incidence.records[index], incidence.entries[index]
            for a in range(traits):
                total = -0.5 * inverse[offsets[column] + column] * design[entry, a]
                for other in range(incidence.starts[record], incidence.starts[record + 1]):
                    row = incidence.positions[other]
                    if row >= column:
                        total += inverse[offsets[row] + column] * design[other, a]
                for b in range(traits):
                    halves[record, a, b] += total * design[entry, b]


@kernel
def exchange_prior(
    symbolic: Symbolic, prior: Prior, blocks: Floats, panels: Floats, is_reading: bool
) -> None:
    """Add inverse(K)[l, m] * blocks[kinds[l], kinds[m]] to the block of each pair of levels.

    If `is_reading`, do the transpose: add the panels' blocks, so weighted, to `blocks`. That reads
    one triangle, and half the diagonal.
    """
    offsets, node, k = np.empty(len(symbolic.positions), np.int64), -1, blocks.shape[2]
    for unknown in prior.in_order:
        level, a = unknown // k, unknown % k
        column, kind = prior.positions[level, a], prior.kinds[level]
        node = _visit(symbolic, column, node, offsets)
        for index in range(prior.starts[level], prior.starts[level + 1]):
            other, weight = prior.levels[index], prior.values[index]
            other_kind = prior.kinds[other]
            for b in range(k):
                row = prior.positions[other, b]
                if row < column:
                    continue
                at = offsets[row] + column
                if is_reading:
                    share = 0.5 if row == column else 1.0
                    blocks[kind, other_kind, a, b] += share * weight * panels[at]
                else:
                    panels[at] += weight * blocks[kind, other_kind, a, b]


@kernel
def exchange_links(
    symbolic: Symbolic,
    incidence: Incidence,
    links: tuple[Integers, Floats],
    design: Floats,
    panels: Floats,
    gradients: tuple[Floats, Floats],
) -> None:
    """Add W' Q W, where `links` has each record's neighbours, or -1, and its entries of Q for them.

    Given `gradients` that are not empty, the panels hold a symmetric S instead. Then add to those
    the derivatives of trace(S W' Q W) / 2 by the entries of Q and of the design.
    """
    (neighbours, precisions), (by_link, by_entry) = links, gradients
    size, starts, positions = len(symbolic.positions), incidence.starts, incidence.positions
    offsets, node = np.empty(size, np.int64), -1
    for column in range(size):
        node = _visit(symbolic, column, node, offsets)
        for index in range(incidence.column_starts[column], incidence.column_starts[column + 1]):
            record, entry = incidence.records[index], incidence.entries[index]
            for link in range(neighbours.shape[1]):
                neighbour = neighbours[record, link]
                if neighbour < 0:
                    continue
                weighted, total = precisions[record, link] * design[entry], 0.0
                for other in range(starts[neighbour], starts[neighbour + 1]):
                    row = positions[other]
                    if row < column:
                        continue
                    if len(by_link):
                        value = panels[offsets[row] + column] * (0.5 if row == column else 1.0)
                        total += value * design[other]
                        by_entry[other] += value * weighted
                    else:
                        panels[offsets[row] + column] += weighted * design[other]
                if len(by_link):
                    by_link[record, link] += total * design[entry]
                    by_entry[entry] += total * precisions[record, link]
