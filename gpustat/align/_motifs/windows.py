"""Lays out sequences, their reverse strands and their shuffles as the sampler's windows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._backend.jit import kernel
from gpustat._core.streams import philox
from gpustat.align._kernels.motifs.tables import SHUFFLE_STREAM

UNKNOWN = 255  # In place of a letter that no site may hold.
_MAX_WORDS = 64  # More would not leave the tables in the fastest cache.


class Windows(NamedTuple):
    """Only the sequences that have a window are laid out, each with its reverse strand after it."""

    members: Integers  # Their numbers.
    lengths: Integers
    strands: int
    letters: NDArray[np.uint8]  # By position.
    positions: NDArray[np.int32]  # Of the windows.
    bounds: NDArray[np.int32]  # Where each member's windows start, and where the last one's end.

    @classmethod
    def of(
        cls, letters: NDArray[np.uint8], lengths: Integers, width: int, strands: int
    ) -> "Windows":
        """`letters` are those of all the sequences, as their numbers in the alphabet."""
        owners = np.repeat(np.arange(len(lengths)), lengths)
        has_window = np.bincount(owners[_starts(letters, owners, width)], None, len(lengths)) > 0
        letters, lengths = letters[has_window[owners]], lengths[has_window]
        pieces = np.repeat(np.arange(strands * len(lengths)), np.repeat(lengths, strands))
        if strands == 2:
            # Reversing everything gives the reverse strands, but in the opposite order.
            both = np.append(letters, np.where(letters == UNKNOWN, letters, 3 - letters)[::-1])
            forward = 2 * np.repeat(np.arange(len(lengths)), lengths)
            letters = both[np.argsort(np.append(forward, forward[::-1] + 1), kind="stable")]
        positions = _starts(letters, pieces, width).astype(np.int32)
        bounds = np.searchsorted(positions, np.append(0, strands * lengths.cumsum()))
        members = np.flatnonzero(has_window)
        return cls(members, lengths, strands, letters, positions, bounds.astype(np.int32))

    def background(self, size: int) -> Floats:
        """The frequency of each letter, on the strands that are searched."""
        counts = np.bincount(self.letters, minlength=size)[:size] + 1
        return counts / counts.sum()

    def word_length(self, width: int, size: int) -> int:
        """The one at which filling a sequence's tables and reading them take least together."""
        windows = len(self.positions) / len(self.members)
        lengths = [length for length in (1, 2, 3) if size**length <= _MAX_WORDS]
        return min(lengths, key=lambda length: -(-width // length) * (2 * size**length + windows))

    def words(self, data_sets: int, size: int, word_length: int, key: int) -> NDArray[np.uint8]:
        """By data set and position. In every set but the first, each sequence is shuffled."""
        CPU.require(data_sets * len(self.letters), "the shuffled sequences", "lower n_resamples")
        words = np.tile(self.letters, (data_sets, 1))
        known = np.flatnonzero(self.letters != UNKNOWN)
        limits = np.searchsorted(known, np.append(0, self.strands * self.lengths.cumsum()))
        _shuffle_and_spell(
            words, known.astype(np.uint32), limits, self.strands, size, word_length, key
        )
        return words

    def located(self, windows: Integers, width: int) -> tuple[Integers, Integers]:
        """For a window of each member: its first letter on the given strand, and 1 or -1."""
        offsets = self.positions[windows] - self.strands * (self.lengths.cumsum() - self.lengths)
        is_reverse = offsets >= self.lengths
        return np.where(is_reverse, 2 * self.lengths - offsets - width, offsets), 1 - 2 * is_reverse


def _starts(letters: NDArray[np.uint8], pieces: Integers, width: int) -> Integers:
    """The positions from which `width` known letters lie within one piece."""
    unknown = np.append(0, np.cumsum(letters == UNKNOWN))
    count = max(len(letters) - width + 1, 0)
    return np.flatnonzero(
        (unknown[width:] == unknown[:count]) & (pieces[width - 1 :] == pieces[:count])
    )


@kernel
def _shuffle_and_spell(
    words: Any,
    known: Integers,
    limits: Integers,
    strands: int,
    size: int,
    word_length: int,
    key: int,
) -> None:
    """Shuffle each sequence's known letters among their positions, and turn letters into words."""
    for data_set in range(len(words)):
        letters = words[data_set]
        for sequence in range(len(limits) - 1 if data_set else 0):
            places = known[limits[sequence] : limits[sequence + 1]]
            count, stream = len(places) // strands, 2 * data_set + SHUFFLE_STREAM
            for first in range(0, count, 4):
                random = philox(first // 4, sequence, 0, stream, key)
                for k in range(first, min(first + 4, count)):
                    here, there = places[np.uintp(k)], places[np.uintp(random[0] * (k + 1) >> 32)]
                    letters[here], letters[there] = letters[there], letters[here]
                    random = random[1], random[2], random[3], random[0]
            for k in range(len(places) - count):
                letters[places[np.uintp(2 * count - 1 - k)]] = 3 - letters[places[np.uintp(k)]]
        # Only four letters make words of several, so a mask can drop the last one.
        word, mask = 0, size ** (word_length - 1) - 1
        for position in range(len(letters) - 1, -1, -1):
            word = (word & mask) * size + min(letters[np.uintp(position)], size - 1)
            letters[np.uintp(position)] = word
