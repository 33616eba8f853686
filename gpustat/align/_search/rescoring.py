"""Aligns the candidate hits of proteins again, without what low complexity and bias give them."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU, Device
from gpustat._backend.jit import kernel
from gpustat.align._kernels.plan import LOCAL, Job, Rules
from gpustat.align._pairwise import solve
from gpustat.align._search.adjustment import adjusted_scores
from gpustat.align._search.repeats import is_repeat
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.queries import Queries

SCALE = 8  # Adjusted scores are rounded to eighths.
NEAR_COPY = 0.75  # Of the query's best possible score. Repeats that are unrelated stay below it.
_BATCH_BYTES = 2**24
_BYTES_PER_PAIR = 2**14  # For its matrix, as it is fitted and as a table.


class Background(NamedTuple):
    """The scores of some queries against unambiguous letters that are drawn at random."""

    places: Integers  # Of those letters in the alphabet of the scoring.
    frequencies: Floats
    scores: Integers  # By such a letter or by position of a profile, then by such a letter.
    mean: float
    lam: float  # Without gaps.


class Rescorer:
    """For the protein queries `members`: all the sequences, or one profile.

    Attributes:
        texts: These queries as they are, and then again with one more code for masked letters.
    """

    def __init__(self, queries: Queries, members: range, background: Background) -> None:
        self.queries, self.first, self.background = queries, members.start, background
        given = queries.given._part(members.start, members.stop)
        masked = np.where(is_repeat(given), np.int32(len(given.alphabet)), given._codes)
        codes, lengths = np.append(given._codes, masked), np.tile(given.lengths, 2)
        self.texts = Sequences._of_codes(codes, lengths, range(len(given.alphabet) + 1), None)
        best_so_far = np.append(0, queries.scores.max(axis=1)[given._codes].cumsum())
        self.best_scores = np.diff(best_so_far[given._starts])

    def scores(
        self, job: Job, pairs: tuple[Integers, Integers], raw: Integers, device: Device
    ) -> Floats:
        """The local scores of these queries and targets of the job, which score `raw` in it."""
        queries, targets = pairs[0] - self.first, pairs[1]
        is_masked = raw < NEAR_COPY * self.best_scores[queries]
        texts = queries + is_masked * len(self.best_scores)
        # The last row pads. A copy of it serves masked letters, which score as random ones do.
        table = SCALE * np.vstack([job.table, job.table[-1]])
        table[-2, : len(job.targets.alphabet)] = np.floor(SCALE * self.background.mean)
        rules = Rules(LOCAL, SCALE * job.rules.gap_open, SCALE * job.rules.gap_extend)
        kinds = np.append(job.query_kinds, -1)
        job = job._replace(queries=self.texts, table=table, rules=rules, query_kinds=kinds)
        if self.queries.are_profiles:
            return _local_scores(job, texts, targets, device)

        spent = np.cumsum(_BYTES_PER_PAIR + 4 * self.texts.lengths[texts])
        batches = spent // min(_BATCH_BYTES, device.budget(), CPU.budget())
        scores = np.empty(len(texts))
        for batch in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(batches)) + 1):
            adjusted = self._adjusted(job, texts[batch], targets[batch])
            scores[batch] = _local_scores(adjusted, np.arange(len(batch)), targets[batch], device)
        return scores

    def _adjusted(self, job: Job, texts: Integers, targets: Integers) -> Job:
        """A job with a query for each pair, whose codes lead to that pair's own rows of scores."""
        usual, spelling = self.background, self.queries.spelling
        # By code, which of the amino acids it is. Ambiguous and masked letters are none of them.
        query_letters, target_letters = (
            places[:, None] == usual.places
            for places in (
                np.append(spelling.places(self.queries.given.alphabet), -1),
                spelling.places(job.targets.alphabet),
            )
        )
        matrices = adjusted_scores(
            *(usual.scores, usual.frequencies, usual.lam),
            job.queries._counts(texts) @ query_letters,
            job.targets._counts(targets) @ target_letters,
        )
        height = len(job.table) - 1
        table = np.zeros((len(texts) * height + 1, job.table.shape[1]), np.int32)
        tables = table[:-1].reshape(len(texts), height, -1)
        tables[:] = job.table[:-1]
        (rows, i), (columns, j) = np.nonzero(query_letters), np.nonzero(target_letters)
        tables[:, rows[:, None], columns] = np.rint(SCALE * matrices)[:, i[:, None], j]

        lengths = job.queries.lengths[texts]
        codes = np.empty(lengths.sum(), np.int32)
        _renumber(job.queries._codes, job.queries._starts, texts, height, codes)
        queries = Sequences._of_codes(codes, lengths, range(len(table) - 1), None)
        kinds = np.tile(job.query_kinds, len(texts))
        return job._replace(queries=queries, table=table, query_kinds=kinds)


def _local_scores(job: Job, queries: Integers, targets: Integers, device: Device) -> Floats:
    solve.score(job, tasks := job.tasks(queries, targets), None, device)
    return tasks["score"] / SCALE


@kernel
def _renumber(
    codes: Integers, starts: Integers, numbers: Integers, height: int, copies: Integers
) -> None:
    """Copy the numbered sequences, each with codes that are `height` above those of the last."""
    size = 0
    for rank, number in enumerate(numbers):
        for code in codes[starts[number] : starts[number + 1]]:
            copies[size] = rank * height + code
            size += 1
