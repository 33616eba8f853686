"""What the site sampler's kernels read. kernels/align/motif.cu has the twins of the constants.

A *window* is a place where a site can start. A sequence's reverse strand follows it as more
windows, so the kernels know nothing of strands. A *word* is the letter at a position and the next
few as one number, with the first as its lowest digit, so that one look-up scores them all.

Scores are whole numbers, and so are the weights that windows are drawn by. Every device and every
order of summation therefore gives the same chain. A weight is linear in the score between powers of
2, which errs no more than rounding the scores does.
"""

from typing import NamedTuple

from gpustat._backend.arrays import Array

UNIT_BITS = 4
UNITS = 1 << UNIT_BITS  # Of a score, in a bit.
MAX_WIDTH, MAX_GAIN = 100, 20 * UNITS  # A window's score then fits 16 bits.
MAX_DEFICIT = 31 * UNITS  # An option that is this far below the best is never drawn.
NO_SITE, IMPOSSIBLE = -1, -MAX_DEFICIT
MAX_SHIFT = 3
SITE_STREAM, SHUFFLE_STREAM = 0, 1


class Tables(NamedTuple):
    words: Array  # By data set and position. The first set is real, and the others are shuffled.
    initials: Array  # The first letter of each word.
    windows: Array  # The position of each.
    bounds: Array  # Where each sequence's windows start, and where the last one's end.
    penalties: Array  # By sequence: the score of picking one of its windows.
    gains: Array  # By letter and count: what a column's score gains when the count goes up by 1.
    absences: Array  # By phase and the number of other sites: the score of having no site.


class Settings(NamedTuple):
    width: int
    letters: int
    word_length: int
    word_count: int  # Letters to the power of the word length.
    max_windows: int  # Of one sequence.
    chains: int  # Of each data set.
    opening: int  # The sweeps before the second row of `absences` takes over.
    sampling: int  # The sweeps before each sequence takes its best window in place of a draw.
    sweeps: int
    key: int
