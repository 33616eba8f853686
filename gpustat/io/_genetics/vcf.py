"""The GT field of a VCF file."""

import re
from itertools import islice, takewhile

import numpy as np
from numpy.typing import NDArray

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.limits import VCF
from gpustat.io._files.lines import naming, read_lines
from gpustat.io._genetics.packed import Calls, Read, marker_map, pack_rows
from gpustat.mixed._kernels.packing import NO_CALL

_FIXED_FIELDS, _CALLS_AT_ONCE = 9, 2**16
_MISSING, _UNUSUAL = -1, -2
_ALLELES = np.full(256, _UNUSUAL, np.int16)
_ALLELES[list(b"0123456789.")] = *range(10), _MISSING
_FIELD = re.compile("##FORMAT=<ID=(GT|DS),")
_GENOTYPE = re.compile(r"[/|]?([0-9]{1,4}|\.)(?:[/|]([0-9]{1,4}|\.))?")


def has_only_dosages(path: FilePath) -> bool:
    """Whether the header declares the field DS, and not GT."""
    lines = takewhile(lambda text: text[:2] in ("##", ""), (t for _, t in read_lines(path, VCF)))
    return {match[1] for text in lines if (match := _FIELD.match(text))} == {"DS"}


def read(path: FilePath) -> Read:
    """Each alternative allele of a site is a marker. A haploid call counts twice."""
    lines = ((line, text) for line, text in read_lines(path, VCF) if text and text[:2] != "##")
    header = next(lines, (0, ""))[1].split("\t")
    if header[0].upper() != "#CHROM" or len(header) <= _FIXED_FIELDS:
        raise InputError(f"{path} needs a #CHROM line that names its samples, separated by tabs")
    ids, sites = header[_FIXED_FIELDS:], [list[str]() for _ in range(5)]
    count = max(_CALLS_AT_ONCE // max(len(ids), 64), 1)
    batches = iter(lambda: list(islice(lines, count)), [])
    words = pack_rows((_calls(path, batch, ids, sites) for batch in batches), path)
    chromosomes, positions, names, references, others = sites
    with naming(path):
        return Read(words, ids, marker_map(names, chromosomes, positions, others, references))


def _calls(
    path: FilePath, batch: list[tuple[int, str]], ids: list[str], sites: list[list[str]]
) -> Calls:
    """A row for each marker of these lines. Their first five fields are added to `sites`."""
    for line, text in batch:
        if (count := text.count("\t") + 1) != _FIXED_FIELDS + len(ids):
            raise InputError(
                f"{path}: line {line} has {count:,} fields, not {_FIXED_FIELDS + len(ids):,}"
            )
    *fixed, formats, samples = zip(
        *(text.split("\t", _FIXED_FIELDS) for _, text in batch), strict=True
    )
    for format in dict.fromkeys(formats):
        if format.partition(":")[0] != "GT":
            line = batch[formats.index(format)][0]
            hint = "; pass dosages=True (--dosages) to read its DS" * ("DS" in format.split(":"))
            raise InputError(f"{path}: the FORMAT of line {line} does not start with GT{hint}")
    alleles = _usual_alleles("\t".join(samples)).reshape(2, len(batch), -1)
    for row in np.flatnonzero((alleles[0] == _UNUSUAL).any(axis=1)):
        cells, unusual = samples[row].split("\t"), np.flatnonzero(alleles[0, row] == _UNUSUAL)
        alleles[:, row].T[unusual] = [
            _alleles(cells[k], f"{path}, line {batch[row][0]}: {ids[k]}") for k in unusual.tolist()
        ]
    counts = np.array([alternatives.count(",") + 1 for alternatives in fixed[4]])
    if (is_beyond := (highest := alleles.max(axis=(0, 2))) > counts).any():
        line, allele = batch[is_beyond.argmax()][0], highest[is_beyond.argmax()]
        raise InputError(f"{path}: line {line} calls the allele {allele}, which its ALT lacks")
    rows = np.repeat(np.arange(len(batch)), counts)
    for column, fields in zip(sites[:4], fixed, strict=False):
        column += map(fields.__getitem__, rows.tolist())
    sites[4] += ",".join(fixed[4]).split(",")
    numbers = (1 + np.arange(len(rows)) - np.searchsorted(rows, rows)).astype(np.int16)[:, None]
    first, second = alleles[:, rows]
    copies = (first == numbers).astype(np.uint8) + (second == numbers)
    return copies | np.uint8(NO_CALL) * ((first == _MISSING) | (second == _MISSING))


def _usual_alleles(samples: str) -> NDArray[np.int16]:
    """The two alleles of all calls of one or three characters, such as 0/1, as two rows."""
    text = np.frombuffer(f"\t{samples}\t...".encode(), np.uint8)
    starts = np.flatnonzero(text == ord("\t"))[:-1]
    first, between, second, after = (text[offset:].take(starts) for offset in range(1, 5))
    is_single = (between == ord("\t")) | (between == ord(":"))
    is_pair = (between == ord("/")) | (between == ord("|"))
    is_pair &= (after == ord("\t")) | (after == ord(":"))
    alleles = _ALLELES.take([first, np.where(is_single, first, second)])
    alleles[0, ~(is_single | is_pair) | (alleles[1] == _UNUSUAL)] = _UNUSUAL
    return alleles


def _alleles(cell: str, location: str) -> list[int]:
    if not (match := _GENOTYPE.fullmatch(genotype := cell.partition(":")[0])):
        raise InputError(
            f"{location} has the GT {genotype[:20]!r}, which is not haploid or diploid"
        )
    return [_MISSING if text == "." else int(text) for text in (match[1], match[2] or match[1])]
