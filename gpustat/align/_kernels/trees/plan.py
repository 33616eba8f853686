"""Programs that evaluate trees, and the other arguments of the kernels that run them.

A *message* is the probability of the letters behind a branch, for each state at its near end and
each rate category. Messages lie in numbered slots, each with a power of two that it was scaled by.

A step is the row (operation, first, second, argument, target). Its operand x is the product of the
slots `first` and `second`, or the slot `first` alone if `second` is NONE, or the letters of the
taxon ~first if that is negative.

- PROPAGATE puts matrix number `argument` times x in the slot `target`.
- SCORE takes the inner product of x and the slot `argument`, weighted by the states' frequencies.
  That is the likelihood of a site. Output `target` gets the sum of its logarithms over the sites.
- DIFFERENTIATE divides the same product by the last SCORE's. Output `target` gets the sum of
  these ratios, and the sum of their squares.
"""

from typing import NamedTuple

from gpustat._backend.arrays import Array

PROPAGATE, SCORE, DIFFERENTIATE = range(3)
NONE = -1
RATE_MATRIX = -1.0  # In place of a length, it asks for the matrix that differentiates a message.


class Programs(NamedTuple):
    """A program for each tree, in segments. Each array of starts ends with the total.

    A program's first segment fills the shared slots. Its others only read those, so they can run
    at the same time, each with a copy of the remaining slots.
    """

    steps: Array
    segment_starts: Array  # By segment, into the steps.
    program_starts: Array  # By program, into the segments.
    lengths: Array  # One for each matrix.
    length_starts: Array  # By program.
    shared_slots: int
    slots: int
    outputs: int


class Spectra(NamedTuple):
    """Rate matrices as vectors @ diag(eigenvalues) @ inverses: one in all, or one a program."""

    eigenvalues: Array  # (models, categories, states), times each category's rate.
    vectors: Array
    inverses: Array
    frequencies: Array


class Sites(NamedTuple):
    """Site patterns in tiles, whose last is filled up with gaps of weight 0."""

    letters: (
        Array  # (tiles, taxa, sites of a tile), with a bit for each state that a letter allows.
    )
    weights: Array  # (samples, tiles times sites of a tile).


class Results(NamedTuple):
    """A task is one program on one group of the tiles, and adds to that group's sums."""

    sums: Array  # (groups, outputs, 2).
    sites: Array  # Each program's last SCORE by pattern, or no rows.
