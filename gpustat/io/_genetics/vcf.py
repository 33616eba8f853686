"""The GT field of a VCF file."""

import re
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from gpustat._errors import InputError
from gpustat.io._files.limits import VCF
from gpustat.io._files.lines import File, Lines, naming, read_lines
from gpustat.io._genetics.packed import Calls, Read, marker_map, pack_rows
from gpustat.mixed._kernels.packing import NO_CALL

_FIXED_FIELDS = 9
_MISSING, _UNUSUAL = -1, -2
_ALLELES = np.full(256, _UNUSUAL, np.int16)
_ALLELES[list(b"0123456789.")] = *range(10), _MISSING
_FIELD = re.compile("##FORMAT=<ID=(GT|DS),")
_GENOTYPE = re.compile(r"[/|]?([0-9]{1,4}|\.)(?:[/|]([0-9]{1,4}|\.))?")


def has_only_dosages(path: File) -> bool:
    """Whether the header declares the field DS, and not GT."""
    lines = takewhile(lambda text: text[:2] in ("##", ""), (t for _, t in read_lines(path, VCF)))
    return {match[1] for text in lines if (match := _FIELD.match(text))} == {"DS"}


def read(path: File) -> Read:
    """Each alternative allele of a site is a marker. A haploid call counts twice."""
    lines = ((line, text) for line, text in read_lines(path, VCF) if text and text[:2] != "##")
    header = next(lines, (0, ""))[1].split("\t")
    if header[0].upper() != "#CHROM" or len(header) <= _FIXED_FIELDS:
        raise InputError(f"{path} needs a #CHROM line that names its samples, separated by tabs")
    ids, sites = header[_FIXED_FIELDS:], list[list[str]]()
    words = pack_rows(_records(path, lines, ids, sites), path)
    chromosomes, positions, names, references, others = zip(*sites, strict=True)
    with naming(path):
        return Read(words, ids, marker_map(names, chromosomes, positions, others, references))


def _records(path: File, lines: Lines, ids: list[str], sites: list[list[str]]) -> Iterator[Calls]:
    for line, text in lines:
        *fixed, samples = text.split("\t", _FIXED_FIELDS)
        if (fields := text.count("\t") + 1) != _FIXED_FIELDS + len(ids):
            raise InputError(
                f"{path}: line {line} has {fields:,} fields, not {_FIXED_FIELDS + len(ids):,}"
            )
        if fixed[-1].partition(":")[0] != "GT":
            hint = "; pass dosages=True (--dosages) to read its DS" * ("DS" in fixed[-1].split(":"))
            raise InputError(f"{path}: the FORMAT of line {line} does not start with GT{hint}")
        alleles, alternatives = _usual_alleles(samples), fixed[4].split(",")
        if len(unusual := np.flatnonzero(alleles[0] == _UNUSUAL)):
            cells = samples.split("\t")
            alleles.T[unusual] = [
                _alleles(cells[sample], f"{path}, line {line}: {ids[sample]}")
                for sample in unusual.tolist()
            ]
        if (highest := alleles.max()) > len(alternatives):
            raise InputError(f"{path}: line {line} calls the allele {highest}, which its ALT lacks")
        missing = np.uint8(NO_CALL) * (alleles == _MISSING).any(axis=0)
        for number, alternative in enumerate(alternatives, 1):
            sites.append([*fixed[:4], alternative])
            yield (alleles == number).sum(axis=0, dtype=np.uint8) | missing


def _usual_alleles(samples: str) -> NDArray[np.int16]:
    """The two alleles of all calls of three characters, such as 0/1, as two rows."""
    text = np.frombuffer(f"\t{samples}\t...".encode(), np.uint8)
    starts = np.flatnonzero(text == ord("\t"))[:-1]
    first, between, second, after = (text[starts + offset] for offset in range(1, 5))
    alleles = _ALLELES.take([first, second])
    is_usual = ((between == ord("/")) | (between == ord("|"))) & (alleles[1] != _UNUSUAL)
    is_usual &= (after == ord("\t")) | (after == ord(":"))
    alleles[0, ~is_usual] = _UNUSUAL
    return alleles


def _alleles(cell: str, location: str) -> list[int]:
    if not (match := _GENOTYPE.fullmatch(genotype := cell.partition(":")[0])):
        raise InputError(
            f"{location} has the GT {genotype[:20]!r}, which is not haploid or diploid"
        )
    return [_MISSING if text == "." else int(text) for text in (match[1], match[2] or match[1])]
