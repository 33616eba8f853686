"""Genotypes of many animals at many markers, which stay packed."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpustat._backend.arrays import Array, Integers, to_host
from gpustat._backend.device import CPU, use
from gpustat._backend.resident import Resident
from gpustat._core.checks import choice, proportion, real_array
from gpustat._core.types import Data, ResultArray
from gpustat._errors import InputError
from gpustat.mixed._design.ids import (
    as_ids,
    as_text,
    factorize,
    refuse_near_misses,
)
from gpustat.mixed._design.labelled import rows_by_id, rows_named
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.packing import MISSING, NO_CALL, Words
from gpustat.mixed._relations.packed import PackedCalls

MAP_COLUMNS = ["chromosome", "position", "allele", "other"]


class Genotypes(PackedCalls):
    """Each animal's copies of one allele at each marker, packed at two bits a call.

    As a relation they give G = Z Z' / sum(2 p (1 - p)). Z is the calls less twice the observed
    frequencies p, and is 0 for a missing call. `io.read_genotypes` reads them from a file.

    Parameters
    ----------
    calls : array_like or pandas.DataFrame
        A row for each animal and a column for each marker, with the values 0, 1, 2 or NaN. A
        DataFrame's labels are the default names. If they are the given names in another order, the
        calls are matched to them, and if only some of them are, it is refused.
    ids : array_like, optional
        The animals. An array of calls needs them.
    markers : array_like or pandas.DataFrame, optional
        The names of the markers, or a table that is indexed by name and has any of the columns
        `chromosome`, `position`, `allele` (the one that is counted) and `other`.
    ungenotyped : {"refuse", "unrelated"}
        Whether a model refuses a recorded animal that is not among these, or takes it as unrelated
        to all others.

    Attributes
    ----------
    dropped : pandas.DataFrame
        What `filter` took out, in the columns `kind`, `name` and `reason`.

    References
    ----------
    VanRaden, P. M. (2008). Efficient methods to compute genomic predictions. Journal of Dairy
    Science 91, 4414-4423.

    Examples
    --------
    >>> from gpustat import mixed
    >>> calls = [[0, 2, 1], [1, 2, 1], [2, 2, 0], [1, 2, float("nan")]]
    >>> genotypes = mixed.Genotypes(calls, ids=list("abcd"), markers=["rs1", "rs2", "rs3"])
    >>> genotypes
    Genotypes(4 animals, 3 markers, 1 monomorphic, 8.33% of calls missing)
    """

    def __init__(
        self,
        calls: Data,
        ids: ArrayLike | None = None,
        markers: ArrayLike | pd.DataFrame | None = None,
        *,
        ungenotyped: str = "refuse",
    ) -> None:
        matrix, ids, markers = _labelled_calls(calls, ids, markers)
        self._initialise(self._pack(matrix), ids, markers, ungenotyped)

    def _pack(self, matrix: Array) -> Words:
        words = np.empty((matrix.shape[1], packing.words_for(len(matrix))), np.uint64)
        for piece, block in blocks_of(matrix):
            copies = np.fmin(abs(block), NO_CALL).astype(np.uint8)
            is_bad = (block > 2) | (block < copies) | (block > copies)
            refuse_calls(
                piece, block, is_bad, "call must be 0, 1, 2 or NaN; fractions need Dosages"
            )
            words[piece] = packing.pack(copies.T)
        return words

    @classmethod
    def _packed(
        cls, words: Words, ids: Any, markers: Any = None, ungenotyped: str = "refuse"
    ) -> "Genotypes":
        genotypes = cls.__new__(cls)
        genotypes._initialise(words, ids, markers, ungenotyped)
        return genotypes

    def _initialise(self, words: Words, ids: Any, markers: Any, ungenotyped: str) -> None:
        self.ungenotyped = choice(ungenotyped, "ungenotyped", ("refuse", "unrelated"))
        codes, self._ids = factorize(ids, "ids")
        if (odd := codes != np.arange(len(codes))).any():
            if (code := codes[odd.argmax()]) < 0:
                raise InputError(f"genotyped animal number {odd.argmax() + 1} has no id")
            raise InputError(
                f"the id {self.ids[code]!r} is genotyped twice, as animals number {code + 1} and "
                f"{odd.argmax() + 1}; keep one, or give them different ids"
            )
        # Markers without names are numbered up to this, and keep their numbers in a selection.
        self._numbered = len(words) if markers is None else 0
        if not isinstance(markers, pd.DataFrame):
            markers = pd.DataFrame(index=range(1, len(words) + 1) if markers is None else markers)
        if len(markers) != len(words):
            raise InputError(f"there are {len(words):,} markers, but {len(markers):,} names")
        self._map = markers.filter(MAP_COLUMNS).set_axis(markers.index.astype(str).rename("marker"))
        self._words, self._counts = words, packing.count(words, len(codes))
        self._resident = Resident()
        self.dropped = pd.DataFrame(columns=["kind", "name", "reason"])

    def __repr__(self) -> str:
        animals, markers = self.shape
        dropped = self.dropped.groupby(["kind", "reason"], sort=False).size()
        notes = [f"; dropped {n:,} {kind}(s): {reason}" for (kind, reason), n in dropped.items()]
        return (
            f"{type(self).__name__}({animals:,} animals, {markers:,} markers, "
            f"{np.count_nonzero(~(self._minor > 0)):,} monomorphic, "
            f"{self._counts[:, NO_CALL].sum() / animals / markers:.2%} of calls missing"
            f"{''.join(notes)})"
        )

    @property
    def nbytes(self) -> int:
        """The memory of the packed calls."""
        return self._words.nbytes

    @cached_property
    def ids(self) -> pd.Index:
        """The ids of the animals, as text."""
        return as_text(self._ids).rename("id")

    @property
    def markers(self) -> pd.DataFrame:
        """What is known of each marker, with the counted allele's frequency and the call rate."""
        called = 1 - self._counts[:, NO_CALL] / len(self)
        return self._map.assign(frequency=self._frequencies, call_rate=called)

    @property
    def call_rate(self) -> pd.Series:
        """Each animal's share of markers that were called."""
        gaps = self._on(CPU).by_animal(MISSING, np.ones((self.shape[1], 1)))[:, 0]
        return pd.Series(1 - gaps / self.shape[1], self.ids, name="call_rate")

    def to_frame(self) -> pd.DataFrame:
        """Unpack the calls into a table, which takes 32 times their memory.

        Returns
        -------
        pandas.DataFrame
            A row for each animal and a column for each marker, with NaN for a missing call.

        Examples
        --------
        >>> from gpustat import mixed
        >>> mixed.Genotypes([[0], [2]], ids=[7, 8]).to_frame()["1"].to_dict()
        {'7': 0.0, '8': 2.0}
        """
        CPU.require(64 * self.nbytes, "the unpacked genotypes", "select fewer")
        return pd.DataFrame(
            packing.copies(self._words, len(self)).T, self.ids, self._map.index, copy=False
        )

    def has(self, ids: ArrayLike) -> NDArray[np.bool_]:
        """Tell which of some animals are genotyped, for example to pick their records.

        Parameters
        ----------
        ids : array_like
            The animals to look for.

        Returns
        -------
        ndarray of bool
            An entry for each id.

        Examples
        --------
        >>> from gpustat import mixed
        >>> mixed.Genotypes([[0], [2]], ids=[7, 8]).has([8, 9, 7]).tolist()
        [True, False, True]
        """
        codes, distinct = factorize(ids, "ids")
        refuse_near_misses(self._ids, distinct, getattr(ids, "name", None) or "ids")
        return np.append(self.ids.get_indexer(as_text(distinct)) >= 0, False)[codes]

    def select(self, ids: ArrayLike | None = None, markers: ArrayLike | None = None) -> "Genotypes":
        """Take some of the animals or markers.

        Parameters
        ----------
        ids, markers : array_like, optional
            The names to keep, or a boolean mask. By default all are kept.

        Returns
        -------
        Genotypes
            The part, whose frequencies are those among its own animals.

        Examples
        --------
        >>> from gpustat import mixed
        >>> calls = [[0, 2, 1], [1, 2, 1], [2, 2, 0], [1, 2, float("nan")]]
        >>> genotypes = mixed.Genotypes(calls, ids=list("abcd"), markers=["rs1", "rs2", "rs3"])
        >>> genotypes.select(["a", "b"], ["rs1"]).markers["frequency"].to_dict()
        {'rs1': 0.25}
        """
        if ids is not None and np.asarray(ids).dtype != bool:
            ids = as_ids(ids, "ids")
        return self._take(
            _positions(self.ids, ids, "ids"), _positions(self._map.index, markers, "markers")
        )

    def filter(
        self,
        *,
        maf: float = 0,
        call_rate: float = 0,
        animal_call_rate: float = 0,
        drop_monomorphic: bool = False,
    ) -> "Genotypes":
        """Drop the animals with too few calls, and then the poor markers among the rest.

        Parameters
        ----------
        maf : float
            The lowest frequency of a marker's minor allele.
        call_rate : float
            The lowest share of the animals that a marker must be called in.
        animal_call_rate : float
            The lowest share of the markers that an animal must have calls for.
        drop_monomorphic : bool
            Whether to drop the markers that do not vary. Any `maf` above 0 does so too.

        Returns
        -------
        Genotypes
            What remains. Its `dropped` lists what went, and why.

        Examples
        --------
        >>> from gpustat import mixed
        >>> calls = [[0, 2, 1], [1, 2, 1], [2, 2, 0], [1, 2, float("nan")]]
        >>> genotypes = mixed.Genotypes(calls, ids=list("abcd"), markers=["rs1", "rs2", "rs3"])
        >>> genotypes.filter(maf=0.05, call_rate=0.9).dropped
             kind name               reason
        0  marker  rs2          monomorphic
        1  marker  rs3  call rate under 0.9
        """
        maf, call_rate = proportion(maf, "maf", 0.5), proportion(call_rate, "call_rate")
        rounding, remaining = 1e-12, self
        if proportion(animal_call_rate, "animal_call_rate"):
            is_low = self.call_rate.to_numpy() < animal_call_rate - rounding
            remaining = remaining._without(
                "animal", is_low, f"call rate under {animal_call_rate:g}"
            )
        frequency, called = remaining.markers[["frequency", "call_rate"]].to_numpy().T
        is_low, minor = called < call_rate - rounding, np.minimum(frequency, 1 - frequency)
        reasons = {
            f"call rate under {call_rate:g}": is_low,
            "monomorphic": ~(minor > 0) & (drop_monomorphic or maf > 0),
            f"minor allele frequency under {maf:g}": minor < maf - rounding,
        }
        reason = np.select(list(reasons.values()), list(reasons), "")
        return remaining._without("marker", reason != "", reason[reason != ""])

    def matvec(self, effects: Data, *, device: str | None = None) -> ResultArray:
        """Multiply the centred calls Z by marker effects, without unpacking them.

        Most products are summed exactly in integers, after each vector is rounded to at least 14
        digits of its largest entry. On a CPU they take twice as long if any call is missing.

        Parameters
        ----------
        effects : array_like
            A vector or matrix with a row for each marker. Labelled rows are matched by name.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        ndarray
            ``Z @ effects``, with a row for each animal. It is on a GPU if the effects are.

        Examples
        --------
        >>> from gpustat import mixed
        >>> calls = [[0, 2, 1], [1, 2, 1], [2, 2, 0], [1, 2, float("nan")]]
        >>> genotypes = mixed.Genotypes(calls, ids=list("abcd"), markers=["rs1", "rs2", "rs3"])
        >>> genotypes.matvec([1, 0, 0]).tolist()
        [-1.0, 0.0, 1.0, 0.0]
        """
        with use(device, effects, effort=self._effort(_column_count(effects))) as chosen:
            times = self._on(chosen).times
            return chosen.deliver(_product(times, effects, self._map.index, "effects", "marker"))

    def rmatvec(self, values: Data, *, device: str | None = None) -> ResultArray:
        """Multiply the transposed centred calls Z' by values of the animals, as `matvec` does.

        Parameters
        ----------
        values : array_like
            A vector or matrix with a row for each animal. Labelled rows are matched by id.
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        ndarray
            ``Z.T @ values``, with a row for each marker. It is on a GPU if the values are.

        Examples
        --------
        >>> from gpustat import mixed
        >>> calls = [[0, 2, 1], [1, 2, 1], [2, 2, 0], [1, 2, float("nan")]]
        >>> genotypes = mixed.Genotypes(calls, ids=list("abcd"), markers=["rs1", "rs2", "rs3"])
        >>> genotypes.rmatvec([3, 0, 0, 0]).round(6).tolist()
        [-3.0, 0.0, 1.0]
        """
        with use(device, values, effort=self._effort(_column_count(values))) as chosen:
            times = self._on(chosen).transposed_times
            return chosen.deliver(_product(times, values, self.ids, "values", "animal"))

    def relationships(self, *, device: str | None = None) -> pd.DataFrame:
        """Form the genomic relationship matrix G. A model does not need this.

        Parameters
        ----------
        device : str, optional
            Where to run: "cpu", "cuda", "cuda:N" or "auto". The default is the configured device.

        Returns
        -------
        pandas.DataFrame
            G, labelled by id on both sides.

        Examples
        --------
        >>> from gpustat import mixed
        >>> calls = [[0, 2, 1], [1, 2, 1], [2, 2, 0], [1, 2, float("nan")]]
        >>> genotypes = mixed.Genotypes(calls, ids=list("abcd"), markers=["rs1", "rs2", "rs3"])
        >>> genotypes.relationships().loc["a", "c"].round(2).item()
        -1.29
        """
        CPU.require(16 * len(self) ** 2, "G", "select fewer animals; models do not need it")
        with use(device, effort=self._effort(len(self))) as chosen:
            products = self._products(np.arange(len(self)), np.arange(len(self)), chosen)
        products /= self._scale
        return pd.DataFrame(products, self.ids, self.ids, copy=False)

    def _require_all(self, fact: str, column: str) -> None:
        """Refuse records of animals without genotypes, unless they are allowed.

        `fact` opens the message, and says how many there are.
        """
        if self.ungenotyped == "refuse":
            filtered = (self.dropped["kind"] == "animal").any()
            raise InputError(
                f"{fact}{' (a filter has dropped some animals)' * bool(filtered)}. Leave them out "
                f"with data[genotypes.has(data[{column!r}])] (--ungenotyped drop), use them "
                "through a pedigree with SingleStep, or give the genotypes ungenotyped='unrelated' "
                "(--ungenotyped unrelated)"
            )

    def _take(self, animals: Integers | None, markers: Integers | None) -> "Genotypes":
        markers = np.arange(self.shape[1]) if markers is None else markers
        if animals is None:
            words, ids = self._words[markers], self._ids
        else:
            words, ids = packing.take(self._words, markers, animals), self._ids[animals]
        taken = Genotypes._packed(words, ids, self._map.iloc[markers], self.ungenotyped)
        taken.dropped, taken._numbered = self.dropped, self._numbered
        return taken

    def _without(self, kind: str, is_dropped: Any, reason: Any) -> "Genotypes":
        if not is_dropped.any():
            return self
        if is_dropped.all():
            raise InputError(f"the filter leaves no {kind}; lower its limits")
        names = self.ids if kind == "animal" else self._map.index
        remaining = np.flatnonzero(~is_dropped)
        taken = self._take(remaining, None) if kind == "animal" else self._take(None, remaining)
        more = pd.DataFrame({"kind": kind, "name": names[is_dropped], "reason": reason})
        taken.dropped = pd.concat([self.dropped, more], ignore_index=True)
        return taken


def _labelled_calls(calls: Any, ids: Any, markers: Any) -> tuple[Any, Any, Any]:
    """The calls as a matrix in the order of the ids and markers, which a DataFrame may supply."""
    if isinstance(calls, pd.DataFrame):
        if ids is not None:
            calls = rows_named(calls, ids, "calls", "ids")
        if markers is not None:
            names = markers.index if isinstance(markers, pd.DataFrame) else np.asarray(markers)
            columns = pd.Series(range(calls.shape[1]), calls.columns)
            calls = calls.iloc[:, rows_named(columns, names, "calls.T", "markers").to_numpy()]
        ids = calls.index if ids is None else ids
        markers = calls.columns if markers is None else markers
    calls = calls if isinstance(calls, np.ndarray) else real_array(calls, "calls")
    if calls.ndim != 2 or ids is None or np.shape(ids) != calls.shape[:1] or not calls.size:
        raise InputError("calls must be a matrix of animals by markers, with an id for each row")
    return calls, ids, markers


def blocks_of(matrix: Array) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of markers, and their columns on the host. Integers are spared a conversion."""
    is_integer = type(matrix) is np.ndarray and matrix.dtype.kind in "iu"
    for piece in packing.pieces(matrix.shape[1], len(matrix), grain=packing.PER_WORD):
        block = matrix[:, piece]
        yield piece, block if is_integer else to_host(real_array(block, "calls"))


def refuse_calls(piece: slice, block: np.ndarray, is_bad: np.ndarray, rule: str) -> None:
    if is_bad.any():
        marker, animal = np.argwhere(is_bad.T)[0].tolist()
        value = block[animal, marker]
        raise InputError(f"calls[{animal}, {piece.start + marker}] is {value:g}, but a {rule}")


def _positions(names: pd.Index, selection: Any, argument: str) -> Integers | None:
    if selection is None:
        return None
    if np.asarray(selection).dtype == bool:
        selection = rows_by_id(selection, names, argument, "the genotypes")
    selection = np.asarray(selection)
    if selection.dtype == bool and selection.shape == names.shape:
        positions = np.flatnonzero(selection)
    else:
        positions, absent = names.get_indexer_non_unique(pd.Index(selection.ravel()).astype(str))
        if len(absent):
            raise InputError(
                f"{argument} has {str(selection.flat[absent[0]])!r}, which the genotypes lack"
            )
    if not len(positions):
        raise InputError(f"{argument} selects nothing")
    return positions


def _column_count(values: Any) -> int:
    return math.prod(getattr(values, "shape", ())[1:])


def _product(
    times: Callable[[Array], Array], values: Any, labels: pd.Index, name: str, row: str
) -> Array:
    values = real_array(rows_by_id(values, labels, name, "the genotypes"), name)
    if values.ndim not in (1, 2) or len(values) != len(labels) or not values.size:
        raise InputError(
            f"{name} must have a row per {row}, {len(labels):,} in all, not shape {values.shape}"
        )
    return times(values.reshape(len(labels), -1)).reshape(-1, *values.shape[1:])
