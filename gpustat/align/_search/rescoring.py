"""Aligns candidate hits again, without the score that low complexity and bias give them."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU, Device
from gpustat.align._kernels.plan import LOCAL, AlignmentPlan, Rules
from gpustat.align._pairwise.regions import align_regions
from gpustat.align._search.adjustment import adjusted_scores
from gpustat.align._search.repeats import repeat_marks
from gpustat.align._sequences.packed import Sequences, code_type
from gpustat.align._sequences.queries import Queries

SCALE = 8  # Adjusted scores are rounded to eighths.
NEAR_COPY = 0.75  # Of the query's best possible score. Repeats that are unrelated stay below it.
_BATCH_BYTES = 2**24
_BYTES_PER_PAIR = 2**14  # For its matrix, as it is fitted and as a table.


class Background(NamedTuple):
    """The scores of some queries against unambiguous letters that are drawn at random."""

    indices: Integers  # Of those letters in the alphabet of the scoring.
    frequencies: Floats
    scores: Integers  # By such a letter or by position of a profile, then by such a letter.
    mean: float
    lam: float  # Without gaps.


class Rescorer:
    """Masks all the queries of a search once, and then scores any of their hits.

    Attributes:
        adjusts: Whether each pair gets its own matrix. Profiles and nucleotides do not.
        texts: The packed queries, and then the same again with one more code for masked letters.
    """

    def __init__(self, queries: Queries) -> None:
        self.queries, packed, is_nucleotide = queries, queries.packed, queries.encoder.is_nucleotide
        self.adjusts = not (queries.are_profiles or is_nucleotide)
        marks, mask = repeat_marks(queries), len(packed.alphabet)
        codes = np.tile(packed._codes.astype(code_type(mask + 1), copy=False), 2)
        codes[len(marks) :][marks] = mask
        self.texts = Sequences._of_codes(codes, np.tile(packed.lengths, 2), range(mask + 1), None)
        self.has_repeat = self.texts._tally(np.arange(mask + 1) == mask)[len(packed) :] > 0
        self.best_scores = packed._tally(queries.scores.max(axis=1))

    def scores(
        self,
        plan: AlignmentPlan,
        pairs: tuple[Integers, Integers],
        regions: Integers | None,
        raw: Integers,
        background: Background,
        device: Device,
    ) -> Floats:
        """The local scores of these queries and targets of the plan, which score `raw` in it.

        Only nucleotides may have `regions`.
        """
        queries, targets = pairs
        is_masked = self.has_repeat[queries] & (raw < NEAR_COPY * self.best_scores[queries])
        texts, scores = queries + is_masked * len(self.best_scores), raw.astype(float)
        # The last row pads. A copy of it serves masked letters, which score as random ones do.
        table = SCALE * np.vstack([plan.table, plan.table[-1]])
        table[-2, : len(plan.targets.alphabet)] = np.floor(SCALE * background.mean)
        rules = Rules(LOCAL, SCALE * plan.rules.gap_open, SCALE * plan.rules.gap_extend)
        kinds = np.append(plan.query_kinds, -1)
        plan = plan._replace(queries=self.texts, table=table, rules=rules, query_kinds=kinds)
        if not self.adjusts:
            masked = texts[is_masked], targets[is_masked]
            regions = None if regions is None else regions[is_masked]
            scores[is_masked] = _local_scores(plan, masked, regions, device)
            return scores

        cumulative_bytes = np.cumsum(_BYTES_PER_PAIR + 24 * self.texts.lengths[texts])
        batches = cumulative_bytes // min(_BATCH_BYTES, device.budget(), CPU.budget())
        for batch in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(batches)) + 1):
            adjusted = self._adjusted(plan, texts[batch], targets[batch], background)
            listed = np.arange(len(batch)), targets[batch]
            scores[batch] = _local_scores(adjusted, listed, None, device)
        return scores

    def _adjusted(
        self, plan: AlignmentPlan, texts: Integers, targets: Integers, background: Background
    ) -> AlignmentPlan:
        """A plan with a query for each pair, whose codes lead to that pair's rows of scores."""
        encoder = self.queries.encoder
        # By code, which of the amino acids it is. Ambiguous and masked letters are none of them.
        query_letters, target_letters = (
            indices[:, None] == background.indices
            for indices in (
                np.append(encoder.indices(self.queries.given.alphabet), -1),
                encoder.indices(plan.targets.alphabet),
            )
        )
        matrices = adjusted_scores(
            *(background.scores, background.frequencies, background.lam),
            plan.queries._counts(texts) @ query_letters,
            plan.targets._counts(targets) @ target_letters,
        )
        height = len(plan.table) - 1
        table = np.zeros((len(texts) * height + 1, plan.table.shape[1]), np.int32)
        tables = table[:-1].reshape(len(texts), height, -1)
        tables[:] = plan.table[:-1]
        (rows, i), (columns, j) = np.nonzero(query_letters), np.nonzero(target_letters)
        tables[:, rows[:, None], columns] = np.rint(SCALE * matrices)[:, i[:, None], j]

        picked = plan.queries._picked(texts)
        codes = picked._codes + np.repeat(height * np.arange(len(texts)), picked.lengths)
        queries = Sequences._of_codes(codes, picked.lengths, range(len(table) - 1), None)
        kinds = np.tile(plan.query_kinds, len(texts))
        return plan._replace(queries=queries, table=table, query_kinds=kinds)


def _local_scores(
    plan: AlignmentPlan, pairs: tuple[Integers, Integers], regions: Integers | None, device: Device
) -> Floats:
    return align_regions(plan, pairs, regions, device).records["score"] / SCALE
