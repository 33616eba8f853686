"""Tells whether a read that `pairs` aligned with a reference belongs there.

An optimal alignment exists for any two sequences, and only local scores have a known distribution.
So whatever the mode and the scoring were, a pair is judged by its local score under blastn's.
"""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import use
from gpustat.align._kernels.plan import LOCAL, Rules
from gpustat.align._pairwise import solve
from gpustat.align._pairwise.effort import pairs_effort
from gpustat.align._pairwise.pairs import PairsResult
from gpustat.align._search.statistics import BLASTN
from gpustat.align._sequences.letters import LETTERS, is_nucleotide

MIN_LENGTH = 25  # A primer or an adapter is shorter, and even its exact match may be chance.
MIN_REFERENCE_RATIO = 2  # To the query's length. Below it, a global alignment compares equals.
_MATCH, _MISMATCH, _RULES = 2, -3, Rules(LOCAL, 5, 2)


def mapping_evalues(result: PairsResult) -> Floats:
    """Each pair's E-value among all its read's targets, or NaN if it does not map a read."""
    plan, (queries, targets) = result._plan, result._numbers
    rows, columns = plan.queries.lengths[queries], plan.targets.lengths[targets]
    evalues = np.full(len(result), np.nan)
    is_read = np.minimum(rows, columns) >= MIN_LENGTH
    if result.mode == "global":
        is_read &= columns >= MIN_REFERENCE_RATIO * rows
    if result.queries.alphabet != LETTERS or not is_nucleotide(result.scoring.matrix.letters):
        return evalues  # These are profiles or proteins.

    table = np.zeros_like(plan.table)
    scores = np.where(plan.query_kinds[:, None] == plan.target_kinds, _MATCH, _MISMATCH)
    table[: len(scores), : scores.shape[1]] = scores
    plan = plan._replace(table=table, rules=_RULES)
    letters = np.bincount(result.query_index, columns)[result.query_index]
    rows, columns, letters = rows[is_read], columns[is_read], letters[is_read]
    reads = plan.pairs(queries[is_read], targets[is_read])
    requested = "cpu" if result.device == "cpu" else None
    with use(requested, effort=pairs_effort(plan, reads, None, False)) as device:
        scores = solve.score_pairs(plan, reads, device)
    expected = BLASTN.expected(scores - scores % BLASTN.step, rows, columns)
    evalues[is_read] = expected * (1 + result._is_stranded) * letters / columns
    return evalues
