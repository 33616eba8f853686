"""FASTA and FASTQ, and the databases that are packed from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.device import CPU
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.limits import SEQUENCES, STREAM, Limits
from gpustat.io._files.lines import STANDARD_INPUT, describe, naming, read_text
from gpustat.io._sequences import packed
from gpustat.io._sequences.records import Records, read_records

if TYPE_CHECKING:
    from gpustat.align import Sequences

_MAX_CHARACTERS = 2**24  # That are parsed at once. More would be no faster.
_BYTES_PER_LETTER, _BYTES_PER_RECORD = 4, 500  # At the peak of reading a whole file.


def read_sequences(path: FilePath = STANDARD_INPUT) -> "Sequences":
    r"""Read all the records of a FASTA or FASTQ file, or of a packed database.

    A record's name is the first word of its header, and the rest is its description. Letters may
    be in either case. Spaces and a final "*" are dropped, and any other character is an error.

    Parameters
    ----------
    path : str or path
        FASTA or FASTQ, which may be compressed, or a packed database. The path "-" is standard
        input.

    Returns
    -------
    gpustat.align.Sequences

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("genes.fa").write_text(">a first gene\nACGT\nac\n>b\nGG\n")
    >>> genes = io.read_sequences("genes.fa")
    >>> genes.names, genes.descriptions, genes.lengths.tolist()
    (('a', 'b'), ('first gene', ''), [6, 2])
    """
    from gpustat.align import Sequences

    parts, size = [], 0
    for part in _parts(path, SEQUENCES):
        parts.append(part)
        size += _BYTES_PER_LETTER * len(part._codes) + _BYTES_PER_RECORD * len(part)
        CPU.require(size, f"reading {describe(path)}", "split it or use stream_sequences")
    return Sequences._joined(parts)


def stream_sequences(path: FilePath = STANDARD_INPUT) -> "SequenceStream":
    r"""Read sequences as `read_sequences` does, in parts that fit the memory budget.

    Pass the result to `align.search` or `align.hmm_search` to search a database of any size.

    Parameters
    ----------
    path : str or path
        FASTA or FASTQ, which may be compressed, or a packed database. The path "-" is standard
        input.

    Returns
    -------
    iterable of gpustat.align.Sequences
        Each loop over it reads the file afresh.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("genes.fa").write_text(">a\nACGTAC\n>b\nGG\n")
    >>> sum(len(part) for part in io.stream_sequences("genes.fa"))
    2
    """
    return SequenceStream(path)


def pack_sequences(sequences: "FilePath | Sequences | Iterable[Sequences]", path: FilePath) -> None:
    """Save a database in a form that is mapped into memory, with nothing left to parse.

    `read_sequences`, `stream_sequences` and the commands take the file wherever they take FASTA.

    Parameters
    ----------
    sequences : path, Sequences, or an iterable of Sequences
        A FASTA or FASTQ file of any size is streamed. Names and descriptions are kept, and
        qualities are not.
    path : path
        The file to write, whole or not at all. The usual ending is .seqdb.

    Examples
    --------
    >>> from gpustat import align, io
    >>> io.pack_sequences(align.Sequences({"a": "MKWV", "b": "GG"}), "proteins.seqdb")
    >>> io.read_sequences("proteins.seqdb").names
    ('a', 'b')
    """
    from gpustat.align._sequences import databases

    is_file = isinstance(sequences, str | PathLike)
    source = SequenceStream(sequences) if is_file else sequences  # type: ignore[arg-type]
    packed.write(
        databases.parts(databases.pieces(source, databases.ANY_LETTERS)[1], CPU), Path(path)
    )


@dataclass(frozen=True)
class SequenceStream:
    """Each loop over it reads the file afresh."""

    path: FilePath

    def __iter__(self) -> Iterator["Sequences"]:
        from gpustat.align._sequences import databases

        return (part for whole in _parts(self.path, STREAM) for part in databases.split(whole, CPU))


def _parts(path: FilePath, limits: Limits) -> Iterator["Sequences"]:
    from gpustat.align._sequences import databases

    if packed.is_packed(path):
        return packed.read(path)
    size = min(databases.part_bytes() // databases.BYTES_PER_LETTER, _MAX_CHARACTERS)
    return (
        _encoded(path, records) for records in read_records(path, read_text(path, limits), size)
    )


def _encoded(path: FilePath, records: Records) -> "Sequences":
    from gpustat.align import Sequences
    from gpustat.align._sequences.letters import INVALID, LETTERS

    table = bytes(LETTERS.find(chr(byte).upper()) % (INVALID + 1) for byte in range(128))
    codes = bytearray(records.letters.data).translate(table.ljust(256, bytes([INVALID])))
    if (offset := codes.find(INVALID)) >= 0:
        number = int(np.searchsorted(np.cumsum(records.lengths), offset, "right"))
        position = offset - records.lengths[:number].sum()
        raise InputError(
            f"{describe(path)}: position {position} of {records.names[number]} (the record at line "
            f"{records.lines[number]}) is {records.texts()[number][position]!r}; remove it, "
            "since a sequence may hold only letters and '*'"
        )
    with naming(path):
        names = tuple(records.names)
        part = Sequences._of_codes(np.frombuffer(codes, np.uint8), records.lengths, LETTERS, names)
    part.descriptions = tuple(records.descriptions)
    part.qualities = tuple(records.qualities) if records.qualities else None
    return part
