"""The public function, which checks sequences and spells out their alignment."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Literal

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU, use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import choice
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError, warn
from gpustat.align._kernels.multiple.layout import Family
from gpustat.align._multiple.alignment import MultipleAlignment
from gpustat.align._multiple.models import model_of
from gpustat.align._multiple.progressive import Aligner, effort_of, require_width
from gpustat.align._multiple.signatures import other_strand
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.molecules import MIN_BASE_SHARE, MIN_RECORD_LETTERS
from gpustat.align._sequences.packed import Sequences, _items_and_labels
from gpustat.align._sequences.rows import are_nucleotides

_WITHOUT_GAPS = str.maketrans("", "", "-.~")


def multiple(
    sequences: Sequences | Mapping[str, str] | Iterable[str],
    *,
    molecule: Literal["auto", "protein", "dna", "rna"] = "auto",
    device: DeviceChoice = None,
) -> MultipleAlignment:
    """Align a family of proteins or nucleic acids.

    Groups of sequences are joined along a guide tree. Each join is scored by the two groups'
    profiles, and by how consistently a pair HMM aligns both with a sample of the sequences. The
    result does not depend on the order of the input, and identical sequences get identical rows.

    Parameters
    ----------
    sequences : Sequences, dict of str to str, or list of str
        The sequences, whose names must differ. Those of a list are named "0", "1" and so on. Texts
        keep their case, and gaps that they already have are removed. An empty sequence gets a row
        of gaps.
    molecule : {"auto", "protein", "dna", "rna"}
        By default it is judged from the letters. U is scored as T in nucleic acids, and an
        ambiguous letter scores the same against any other.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    MultipleAlignment

    References
    ----------
    Do, Mahabhashyam, Brudno and Batzoglou (2005). ProbCons: probabilistic consistency-based
    multiple sequence alignment. Genome Research 15, 330-340.

    Examples
    --------
    >>> from gpustat import align
    >>> family = {"a": "MKWVTFISLLFLFSSAYS", "b": "MKWVTFLLLLFVSGSAFS", "c": "MKWVISLLFLFSSAYS"}
    >>> for name, row in align.multiple(family).rows.items():
    ...     print(name, row)
    a MKWVTFISLLFLFSSAYS
    b MKWVTFLLLLFVSGSAFS
    c MKWV--ISLLFLFSSAYS
    """
    asked = choice(molecule, "molecule", ("auto", "protein", "dna", "rna"))
    packed, texts = _read(sequences)
    is_dna = _is_dna(packed) if asked == "auto" else asked != "protein"
    model = model_of("dna" if is_dna else "protein")
    require_width(packed.lengths.max())

    # Sequences that are scored alike are aligned once, and in an order of their own.
    joined, bounds = model.encode(packed._codes).tobytes(), packed._starts.tolist()
    coded = [joined[start:stop] for start, stop in pairwise(bounds)]
    distinct = sorted(set(coded) - {b""}, key=lambda codes: (len(codes), codes))
    lengths = np.array([len(codes) for codes in distinct], np.int64)
    family = Family(
        np.frombuffer(bytearray().join(distinct), np.uint8), np.append(0, lengths.cumsum())
    )
    if is_dna and len(distinct) > 1:
        typical, others = other_strand(family)
        if len(others):
            first, second = (
                packed._describe(coded.index(distinct[k])) for k in (others[0], typical)
            )
            warn(
                f"{first} seems to be on the other strand from {second}, so their rows will not "
                f"match; take the reverse complement of each such sequence ({len(others):,} in all)"
            )
    with use(device, effort=effort_of(lengths) if len(distinct) > 1 else Effort(0, 1)) as chosen:
        if len(distinct) > 1:
            columns = Aligner(family, model, chosen).columns() - 1
        else:
            columns = np.arange(lengths.sum())
    starts = dict(zip(distinct, family.starts.tolist(), strict=False))
    letters = np.repeat(
        [starts.get(codes, 0) for codes in coded] - packed._starts[:-1], packed.lengths
    )
    rows = _spell(texts, packed.lengths, columns[letters + np.arange(len(letters))])
    names = packed.names or list(map(str, range(len(packed))))
    return MultipleAlignment(
        rows=dict(zip(names, rows, strict=True)),
        molecule="dna" if is_dna else "protein",
        descriptions={
            n: text for n, text in zip(names, packed.descriptions or (), strict=False) if text
        },
        device=chosen.name,
    )


def _read(sequences: Sequences | Mapping[str, str] | Iterable[str]) -> tuple[Sequences, Integers]:
    """The checked sequences, and their characters end to end."""
    if isinstance(sequences, Sequences):
        packed, characters = sequences, None
    else:
        items, names = _items_and_labels(sequences)
        if hasattr(sequences, "keys"):  # A Series too.
            names = sequences.keys()
        items = [text.translate(_WITHOUT_GAPS) if isinstance(text, str) else text for text in items]
        packed = Sequences(items, names)
        characters = "".join(items) if packed.alphabet == LETTERS else None
    if not len(packed):
        raise InputError("there are no sequences to align")
    if packed.alphabet != LETTERS:
        raise InputError("sequences must be texts of letters, such as 'MKWV' or 'GATTACA'")
    for name, count in Counter(packed.names or ()).most_common(1):
        if count > 1:
            raise InputError(f"{count} sequences are named {name}; give each a name of its own")
    if characters is None:
        return packed, np.frombuffer(LETTERS.encode(), np.uint8)[packed._codes]
    return packed, np.frombuffer(characters.encode(), np.uint8)


def _is_dna(packed: Sequences) -> bool:
    """A mixture of the two kinds is refused. A short peptide can spell anything."""
    counts = packed._counts(packed._numbers())
    bases = counts[:, [LETTERS.index(base) for base in "ACGTUN"]]
    is_dna = bases.sum(axis=1) >= np.maximum(packed.lengths, MIN_RECORD_LETTERS)
    is_dna &= (bases > 0).sum(axis=1) >= 4  # Silk is nearly all G and A.
    never_bases = counts[:, [LETTERS.index(letter) for letter in "EFILPQ"]].sum(axis=1)
    is_protein = never_bases > (1 - MIN_BASE_SHARE) * packed.lengths
    if is_dna.any() and is_protein.any():
        raise InputError(
            f"{packed._describe(int(is_dna.argmax()))} looks like DNA or RNA, but "
            f"{packed._describe(int(is_protein.argmax()))} looks like a protein; remove one kind, "
            "or say which they are with molecule= (--molecule)"
        )
    return are_nucleotides(counts.sum(axis=0)) or bool(bases.sum() >= MIN_BASE_SHARE * counts.sum())


def _spell(characters: Integers, lengths: Integers, columns: Integers) -> list[str]:
    shape = len(lengths), int(columns.max(initial=-1)) + 1
    CPU.require(2 * shape[0] * shape[1], "the aligned rows", "pass fewer sequences")
    rows = np.full(shape, ord("-"), np.uint8)
    rows[np.repeat(np.arange(len(lengths)), lengths), columns] = characters
    return [row.tobytes().decode() for row in rows]
