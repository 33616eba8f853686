"""A row of bytes for each sequence, in which relatives agree more often than strangers do."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat.align._kernels.multiple.layout import BLANK, MAX_ENTRIES, PADDING, Family

_BUCKET_BITS = 9
_EMPTY = 2**64 - 1
_MIN_REVERSED_WORDS = 20
_RARITY = 20  # A word occurs by chance in about one sequence of this many.


class Sketches(NamedTuple):
    """One-permutation MinHash: a sequence's words are dealt into buckets, which keep their least.

    Attributes:
        hashes: By sequence and bucket, that of the word, or 2^32 - 1 if there is none.
        letters: The family's letter at which the word starts.
    """

    hashes: Integers
    letters: Integers

    @classmethod
    def of(cls, family: Family, symbols: int) -> "Sketches":
        codes, lengths = family.codes, np.diff(family.starts)
        size = int(np.ceil(np.log(_RARITY * np.median(lengths)) / np.log(symbols)))
        words, padded = np.zeros(len(codes), np.uint32), np.pad(codes, (0, size))
        is_known = np.ones(len(codes), bool)
        for k in range(size):
            words = words * np.uint32(symbols) + padded[k : k + len(codes)]
            is_known &= padded[k : k + len(codes)] < symbols
        words *= np.uint32(0x9E3779B1)
        words = (words ^ words >> 15) * np.uint32(0x85EBCA6B)
        buckets = np.repeat(np.arange(len(lengths)) << _BUCKET_BITS, lengths)
        buckets += words >> 32 - _BUCKET_BITS
        keys = words.astype(np.uint64) << 32 | np.arange(len(codes), dtype=np.uint32)
        least = np.full(len(lengths) << _BUCKET_BITS, _EMPTY, np.uint64)
        np.minimum.at(least, buckets[is_known], keys[is_known])
        table = least.reshape(len(lengths), -1)
        return cls((table >> 32).astype(np.uint32), table.astype(np.uint32))

    def signatures(self) -> Integers:
        return np.where(self.hashes == _EMPTY >> 32, BLANK, self.hashes % 251).astype(np.uint8)

    def shared(self, first: Integers, second: Integers) -> tuple[Integers, Integers]:
        """For pairs of sequences, where each bucket's word starts in both, or -1 if it differs."""
        is_shared = (self.hashes[first] == self.hashes[second]) & (
            self.hashes[first] != _EMPTY >> 32
        )
        starts = np.where(is_shared, self.letters[[first, second]].astype(np.int64), -1)
        return starts[0], starts[1]


def other_strand(family: Family) -> tuple[int, Integers]:
    """A typical nucleotide sequence, and those that are far more like its reverse complement."""
    typical = (len(family.starts) - 1) // 2  # They are sorted by length.
    bases = family.codes[family.starts[typical] : family.starts[typical + 1]][::-1]
    codes = np.append(family.codes, np.where(bases < 4, 3 - bases, bases))
    hashes = Sketches.of(Family(codes, np.append(family.starts, len(codes))), 4).hashes
    forward, reverse = (
        np.count_nonzero((hashes[:-1] == words) & (words != _EMPTY >> 32), axis=1)
        for words in hashes[[typical, -1]]
    )
    return typical, np.flatnonzero(reverse > 2 * forward + _MIN_REVERSED_WORDS)


def aligned_signatures(family: Family, columns: Integers) -> Integers:
    """The codes in columns from all along an alignment. A fuller column is likelier to be taken."""
    lengths, ends = np.diff(family.starts), np.bincount(columns).cumsum()
    size = min(
        -(-max(2 * int(np.median(lengths)), lengths.max()) // PADDING) * PADDING, MAX_ENTRIES
    )
    entries = np.full(len(ends), size)
    entries[np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)] = np.arange(size)
    signatures = np.full((len(lengths), size + 1), BLANK, np.uint8)
    signatures[np.repeat(np.arange(len(lengths)), lengths), entries[columns]] = family.codes
    return signatures[:, :size]
