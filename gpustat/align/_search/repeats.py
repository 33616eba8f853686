"""Finds regions of low complexity and short tandem repeats (Frith 2011).

In a hidden Markov model, each letter is either random or an inexact copy of the letter a fixed
period before it. A region of low complexity is a repeat of period 1. Unlike a window's entropy,
the model also sees collagen and coiled coils, whose reversals align with them by period alone.
"""

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import kernel
from gpustat.align._sequences.letters import AMINO_ACIDS
from gpustat.align._sequences.matrix import named
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.queries import Queries

MAX_PERIOD = 20  # Longer units, such as zinc fingers, are domains whose matches mean homology.
START, END = 0.005, 0.05  # The chances, at each letter, that a repeat does so.
DECAY = 0.9  # Each period is this much rarer than the one before.
_BLOSUM62_LAMBDA = 0.3176
_BASE_MATCH_ODDS = 3  # With 1/3 for a mismatch, these are the odds of the scores +1 and -1.
_LETTER_COST = 100  # Rough nanoseconds.


def repeat_marks(queries: Queries) -> NDArray[np.bool_]:
    """`is_repeat` for the packed queries. The minus strand has the marks of the plus strand."""
    given, is_nucleotide = queries.given, queries.encoder.is_nucleotide
    marks = given._resident.get(
        CPU, ("repeats", is_nucleotide), lambda: is_repeat(given, is_nucleotide=is_nucleotide)
    )
    return marks if queries.packed is given else np.append(marks, marks[::-1])


def is_repeat(sequences: Sequences, *, is_nucleotide: bool = False) -> NDArray[np.bool_]:
    """For every letter in turn, whether it is more likely in a repeat than not."""
    letters = [str(symbol).upper() for symbol in sequences.alphabet]
    if is_nucleotide:
        rows = ["ACGT".find(letter.replace("U", "T")) % 5 for letter in letters]  # The fifth is N.
        odds = np.where(np.diag([True] * 4 + [False]), _BASE_MATCH_ODDS, 1 / _BASE_MATCH_ODDS)
    else:
        matrix = named("BLOSUM62")
        rows = [matrix.letters.index(a if a in AMINO_ACIDS else "X") for a in letters]
        odds = np.exp(_BLOSUM62_LAMBDA * matrix.scores)
    codes, entries = np.array(rows, np.uint8)[sequences._codes], DECAY ** np.arange(MAX_PERIOD)
    entries *= START / entries.sum()
    marks = np.empty(len(codes), bool)

    def work(chunk: Chunk) -> None:
        _mark(codes, sequences._starts[chunk.start : chunk.stop + 1], odds, entries, marks)

    cost = _LETTER_COST * sequences.lengths.astype(float)
    batch.run(work, len(sequences), CPU, cost=cost, label="masking")
    return marks


@kernel
def _mark(
    codes: Integers, starts: Integers, odds: Floats, entries: Floats, marks: NDArray[np.bool_]
) -> None:
    """The forward-backward algorithm, scaled so that the random state's forward value is 1."""
    repeats = np.empty(MAX_PERIOD)
    for number in range(len(starts) - 1):
        text = codes[starts[number] : starts[number + 1]]
        scales, repeats[:] = np.empty(len(text)), 0
        for i in range(len(text)):
            scales[i] = scale = 1 / (1 - START + END * repeats.sum())
            for k in range(min(MAX_PERIOD, i)):
                arriving = entries[k] + (1 - END) * repeats[k]
                repeats[k] = arriving * odds[text[i], text[i - 1 - k]] * scale

        total = 1 - START + END * repeats.sum()
        random, repeats[:] = 1 - START, END
        for i in range(len(text) - 1, -1, -1):
            marks[starts[number] + i] = random < total / 2
            entering = 0.0
            for k in range(min(MAX_PERIOD, i)):
                copying = repeats[k] * odds[text[i], text[i - 1 - k]]
                entering += entries[k] * copying
                repeats[k] = (END * random + (1 - END) * copying) * scales[i]
            random = ((1 - START) * random + entering) * scales[i]
