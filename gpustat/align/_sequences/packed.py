"""Sequences packed into one array of codes."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch, text
from gpustat._backend.arrays import Integers, gpu_of, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import kernel
from gpustat._backend.resident import Resident
from gpustat._core.types import Data
from gpustat._errors import InputError
from gpustat.align._sequences import letters
from gpustat.align._sequences.letters import INVALID, LETTERS, Alphabet

MAX_LETTERS = 2**30 - 2**16  # In one sequence, so that a row plus a column fits 32 bits.
MAX_SYMBOLS = 4096
_LETTER_COST = 0.3  # Rough nanoseconds to pack one.
# Each has a text for every sequence, or is None.
_ANNOTATIONS = "names", "descriptions", "qualities"

# Texts, or lists of any symbols, with or without names; or the rows of an array or frame.
Unpacked: TypeAlias = Iterable[Sequence[Hashable]] | Mapping[Any, Sequence[Hashable]] | Data


class Sequences:
    """Sequences that are packed once, for any number of calls.

    Every function that takes `Sequences` also takes what they are made from, but then packs it on
    each call. Packed sequences also stay on a GPU once they have been used there. Indexing gives
    one sequence back, as a text in capitals or as a list of symbols.

    Parameters
    ----------
    texts : list, dict, array or DataFrame
        Texts of the letters A to Z and "*", in either case. A sequence may also be a list of any
        symbols, or a row of an array or frame, with up to 4,096 distinct symbols in all. Missing
        values at the end of a frame's row shorten that sequence.
    names : iterable, optional
        A name for each sequence. By default they are a dict's keys or a frame's index.
    literal : bool, default False
        Take each character of a text as a symbol, whatever it is and in its own case.
    qualities : iterable of str, optional
        A FASTQ quality text for each sequence, which SAM output carries on.
    descriptions : iterable of str, optional
        A text for each sequence, such as what follows its name in a FASTA header.

    Attributes
    ----------
    names, qualities, descriptions : tuple of str or None
        As they were given.
    lengths : ndarray of int
        The number of letters in each sequence.
    alphabet : str or tuple
        The symbols that the sequences may hold.

    Examples
    --------
    >>> from gpustat import align
    >>> reads = align.Sequences({"first": "gattaca", "second": "ACGT"})
    >>> reads.names, reads.lengths.tolist(), reads[0]
    (('first', 'second'), [7, 4], 'GATTACA')
    """

    alphabet: Alphabet
    descriptions: tuple[str, ...] | None = None

    def __init__(
        self,
        texts: Unpacked,
        names: Iterable[Hashable] | None = None,
        *,
        literal: bool = False,
        qualities: Iterable[str] | None = None,
        descriptions: Iterable[str] | None = None,
    ) -> None:
        items, labels = _items_and_labels(texts)
        names = labels if names is None else names
        self.names = None if names is None else tuple(map(str, names))
        if self.names is not None and len(self.names) != len(items):
            raise InputError(f"there are {len(items)} sequences, but {len(self.names)} names")
        if not literal and (not items or isinstance(items[0], str)):
            self._pack_letters(items)
        else:
            self._pack_symbols(items)
        self.qualities = None if qualities is None else tuple(qualities)
        if self.qualities is not None and list(map(len, self.qualities)) != self.lengths.tolist():
            raise InputError("qualities must hold a text for each sequence, of the same length")
        self.descriptions = None if descriptions is None else tuple(map(str, descriptions))
        if self.descriptions is not None and len(self.descriptions) != len(items):
            raise InputError("descriptions must hold a text for each sequence")

    def _pack_letters(self, texts: list[Any]) -> None:
        addresses, lengths = text.locate(texts)
        if len(lengths) < len(texts):
            raise self._not_letters(texts, len(lengths))
        self._set_lengths(lengths)
        self.alphabet, self._codes = LETTERS, np.empty(self._starts[-1], np.uint8)
        is_seen = np.zeros(32, np.uint8)  # Threads only ever set its entries.

        def work(chunk: Chunk) -> None:
            starts = self._starts[chunk.start : chunk.stop + 1]
            letters.encode_texts(addresses[chunk.rows], starts, self._codes, is_seen)

        cost = _LETTER_COST * len(self._codes) / max(len(texts), 1)
        batch.run(work, len(texts), CPU, cost=cost, label=None)
        if is_seen[INVALID]:
            index = np.searchsorted(self._starts, self._codes.argmax(), "right") - 1
            raise self._not_letters(texts, int(index))
        self._used = is_seen[:INVALID].astype(bool)

    def _not_letters(self, texts: list[Any], index: int) -> InputError:
        if not isinstance(texts[index], str):
            return self._wrong_type(texts, str, "text")
        position = len(texts[index]) - len(texts[index].lstrip(LETTERS + LETTERS.lower()))
        return InputError(
            f"position {position} of {self._describe(index)} is {texts[index][position]!r}; "
            "remove it, since a sequence may hold only letters and '*'"
        )

    def _pack_symbols(self, items: list[Any]) -> None:
        import pandas as pd

        try:
            self._set_lengths(np.fromiter(map(len, items), np.int64, len(items)))
            if set(map(type, items)) == {str}:
                points = "".join(items).encode("utf-32-le", "surrogatepass")
                codes, distinct = pd.factorize(np.frombuffer(points, "<u4"))
                symbols = list(map(chr, distinct))
            else:
                codes, symbols = pd.factorize(np.fromiter(chain.from_iterable(items), object))
        except TypeError:
            raise self._wrong_type(items, Sized, "text or a flat list of symbols") from None
        if (codes < 0).any():
            raise InputError(
                f"{self._locate(int(codes.argmin()))} is missing; give missing values a symbol of "
                "their own"
            )
        if len(symbols) > MAX_SYMBOLS:
            raise InputError(
                f"the sequences hold {len(symbols):,} distinct symbols; the limit is "
                f"{MAX_SYMBOLS:,}"
            )
        self.alphabet = tuple(s.item() if isinstance(s, np.generic) else s for s in symbols)
        self._codes = codes.astype(code_type(len(symbols)))
        self._used = np.ones(len(symbols), bool)

    def _wrong_type(self, items: list[Any], kind: type, wanted: str) -> InputError:
        index = next((i for i, item in enumerate(items) if not isinstance(item, kind)), 0)
        actual = type(items[index]).__name__
        return InputError(f"{self._describe(index)} must be {wanted}, not {actual}")

    def _set_lengths(self, lengths: Integers) -> None:
        if lengths.max(initial=0) > MAX_LETTERS:
            which = self._describe(int(lengths.argmax()))
            raise InputError(f"{which} is longer than the limit of {MAX_LETTERS:,} letters")
        self.lengths, self._starts = lengths, np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=self._starts[1:])
        self.lengths.flags.writeable = False
        self._resident = Resident()  # The codes are a private copy, so it cannot go stale.

    @classmethod
    def _of_codes(
        cls,
        codes: Integers,
        lengths: Integers,
        alphabet: Alphabet,
        names: tuple[str, ...] | None,
    ) -> "Sequences":
        packed = cls.__new__(cls)
        packed.alphabet, packed.names, packed.qualities = alphabet, names, None
        packed._set_lengths(lengths)
        packed._codes = codes.astype(code_type(len(alphabet)), copy=False)
        packed._used = np.zeros(len(alphabet), bool)
        _mark_used(packed._codes, packed._used)
        return packed

    @classmethod
    def _joined(cls, parts: Sequence["Sequences"]) -> "Sequences":
        """One after another. They keep the names, or other texts, that all of them have."""
        first, *others = filled = [part for part in parts if len(part)] or parts[-1:]
        if not others:
            return first
        if all(part.alphabet == first.alphabet for part in others):
            codes = np.concatenate([part._codes for part in filled])
            lengths = np.concatenate([part.lengths for part in filled])
            joined = cls._of_codes(codes, lengths, first.alphabet, None)
        else:
            joined = cls([part[k] for part in filled for k in range(len(part))], literal=True)
        for name in _ANNOTATIONS:
            if all(texts := [getattr(part, name) for part in filled]):
                setattr(joined, name, tuple(chain.from_iterable(texts)))
        return joined

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Any:
        """One sequence: a text in capitals, or a list of symbols."""
        codes = self._codes_of(range(len(self))[index])
        if isinstance(self.alphabet, str):
            return np.frombuffer(self.alphabet.encode(), np.uint8)[codes].tobytes().decode()
        return [self.alphabet[code] for code in codes.tolist()]

    def __repr__(self) -> str:
        return f"Sequences({len(self):,} sequences, {len(self._codes):,} letters)"

    def _codes_of(self, index: int) -> Integers:
        return self._codes[self._starts[index] : self._starts[index + 1]]

    def _part(self, start: int, stop: int) -> "Sequences":
        """Consecutive sequences, which share the memory of these."""
        if start == 0 and stop >= len(self):
            return self
        lengths = self.lengths[start:stop]
        codes = self._codes[self._starts[start] :][: lengths.sum()]
        part = self._of_codes(codes, lengths, self.alphabet, None)
        for name in _ANNOTATIONS:
            setattr(part, name, (texts := getattr(self, name)) and texts[start:stop])
        return part

    def _picked(self, numbers: Integers) -> "Sequences":
        """A copy of these sequences."""
        picked = self._pieces(numbers, np.zeros_like(numbers), self.lengths[numbers])
        for name in _ANNOTATIONS:
            if texts := getattr(self, name):
                setattr(picked, name, tuple(map(texts.__getitem__, numbers.tolist())))
        return picked

    def _pieces(self, numbers: Integers, starts: Integers, stops: Integers) -> "Sequences":
        """A copy of a stretch of each of these sequences, without names."""
        lengths = stops - starts
        codes = np.empty(lengths.sum(), self._codes.dtype)
        _copy_pieces(self._codes, self._starts[numbers] + starts, lengths, codes)
        return self._of_codes(codes, lengths, self.alphabet, None)

    def _counts(self, numbers: Integers) -> Integers:
        """How often each of these sequences holds each symbol."""
        counts = np.zeros((len(numbers), len(self.alphabet)), np.int64)
        letters.count(self._codes, self._starts, numbers, counts)
        return counts

    def _tally(self, weights: NDArray[Any]) -> Integers:
        """For each sequence, the sum of its codes' weights. Booleans count the chosen codes."""

        def count() -> Integers:
            letters.tally(self._codes, self._starts, weights, sums := np.empty(len(self), int))
            return sums

        return self._resident.get(CPU, ("tally", weights.dtype, weights.tobytes()), count)

    def _describe(self, index: int) -> str:
        return f"sequence {index}" + (f" ({self.names[index]})" if self.names else "")

    def _locate(self, offset: int) -> str:
        index = int(np.searchsorted(self._starts, offset, "right")) - 1
        return f"position {offset - self._starts[index]} of {self._describe(index)}"

    def _numbers(self) -> Integers:
        """0, 1, 2 and so on, which nobody may write to."""
        return self._resident.get(CPU, "numbers", lambda: np.arange(len(self)))

    def _longest_first(self) -> Integers:
        """The numbers of the sequences that are not empty, in order of falling length."""
        return self._resident.get(
            CPU,
            "order",
            lambda: np.argsort(-self.lengths, kind="stable")[: np.count_nonzero(self.lengths)],
        )


SequenceData: TypeAlias = Sequences | Unpacked


@dataclass(frozen=True)
class Shards:
    """Lets `batch.run` slice sequences, so that a cluster's worker is sent only its share."""

    sequences: Sequences

    def __getitem__(self, numbers: slice) -> "Shards":
        return Shards(self.sequences._part(numbers.start, numbers.stop))


@kernel
def _mark_used(codes: Integers, used: NDArray[np.bool_]) -> None:
    for code in codes:
        used[code] = True


@kernel
def _copy_pieces(codes: Integers, starts: Integers, lengths: Integers, copies: Integers) -> None:
    size = 0
    for number, start in enumerate(starts):
        for code in codes[start : start + lengths[number]]:
            copies[size] = code
            size += 1


def code_type(symbols: int) -> Any:
    """The integer type for this many symbols and one more code, which is the padding."""
    return np.uint8 if symbols < 256 else np.int32


def _items_and_labels(texts: Any) -> tuple[list[Any], Iterable[Any] | None]:
    if isinstance(texts, str):
        return [texts], None
    if isinstance(texts, Mapping):
        return list(texts.values()), list(texts)
    if isinstance(texts, os.PathLike):
        raise InputError(
            f"{texts} is a path; pass io.read_sequences(path), or io.stream_sequences(path) for "
            "the database of a search"
        )
    if hasattr(texts, "columns"):
        if len(texts.columns) == 1:
            raise InputError("a frame holds a symbol in each column; for texts, pass the column")
        # Missing values at the end of a row mean that its sequence is shorter.
        lengths = (texts.notna().to_numpy() * np.arange(1, len(texts.columns) + 1)).max(axis=1)
        return [
            row[:n] for row, n in zip(texts.to_numpy(object), lengths, strict=True)
        ], texts.index
    if gpu_of(texts) is not None:
        return list(to_host(texts)), None
    if not isinstance(texts, Iterable):
        raise InputError(f"sequences must be a list of texts, not {type(texts).__name__}")
    items = list(texts)
    if items and isinstance(items[0], Sequences):
        raise InputError("only a database can be a stream of parts; pass io.read_sequences(path)")
    return items, None
