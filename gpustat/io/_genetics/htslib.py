"""The dosages of a VCF file, and all of BCF, through htslib."""

from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.lines import naming, reading
from gpustat.io._genetics.dosages import Row, collect, library
from gpustat.io._genetics.packed import Read, marker_map
from gpustat.mixed._relations.dosages import is_no_dosage

_MISSING, _NO_SUCH_COPY = -1, -2


def read(path: FilePath, dosages: bool | None) -> Read:
    """With `dosages` None they are read only if the file has no GT."""
    cyvcf2, sites = library("cyvcf2", "reading BCF or a VCF's dosages"), list[tuple[str, ...]]()
    # An absolute path is never taken for an address on the network.
    with reading(path), closing(cyvcf2.VCF(str(Path(path).resolve()))) as file, naming(path):
        formats = {
            entry["ID"]: entry["Type"] for entry in file.header_iter() if entry.type == "FORMAT"
        }
        dosages = "GT" not in formats if dosages is None else dosages
        if dosages and formats.get("DS") != "Float":
            raise InputError("dosages need a FORMAT field DS of the type Float in the header")
        if not (ids := list(file.samples)):
            raise InputError("the #CHROM line names no samples")
        words, values = collect(_rows(file, ids, dosages, sites), path)
        return Read(words, ids, marker_map(*zip(*sites, strict=True)), None, values)


def _rows(file: Any, ids: list[str], dosages: bool, sites: list[tuple[str, ...]]) -> Iterator[Row]:
    """Each alternative allele of a site is a marker. Where DS is missing, GT stands in."""
    for site in filter(attrgetter("CHROM"), file):  # htslib makes a site of an empty line.
        alternatives, where = site.ALT or ["."], f"{site.CHROM}:{site.POS}"
        values, copies = _calls(site, len(ids), len(alternatives), where)
        if dosages and "DS" in site.FORMAT:
            given = site.format("DS")
            if given.shape[1] != len(alternatives) and not np.isnan(given).all():
                raise InputError(f"the site {where} must have one DS for each of its ALT alleles")
            values = np.where(np.isnan(given), values, given * (2 / copies))
        elif "GT" not in site.FORMAT:
            raise InputError(f"the site {where} has no GT{' or DS' * dosages}")
        if dosages and (bad := is_no_dosage(values)).any():
            sample, number = np.argwhere(bad)[0].tolist()
            ploidy = copies[sample, 0]
            raise InputError(
                f"{ids[sample]} has the DS {values[sample, number] * ploidy / 2:g} at {where}, "
                f"which is not from 0 to {ploidy}"
            )
        for alternative, column in zip(alternatives, values.T, strict=True):
            sites.append((site.ID or ".", site.CHROM, str(site.POS), alternative, site.REF))
            yield column


def _calls(site: Any, samples: int, alternatives: int, where: str) -> tuple[Any, Any]:
    """Each sample's copies of each alternative allele, and its ploidy. A haploid counts twice."""
    if "GT" not in site.FORMAT:
        return np.full((samples, alternatives), np.nan), np.full((samples, 1), 2)
    alleles = site.genotype.array()[:, :-1]  # The last column is the phase.
    if alleles.shape[1] > 2 or alleles.max() > alternatives:
        raise InputError(f"the site {where} has a polyploid GT, or calls an allele that ALT lacks")
    first, last = np.ascontiguousarray(alleles.T)[[0, -1], :, None]
    is_haploid = (last == _NO_SUCH_COPY) | (alleles.shape[1] == 1)
    last, numbers = np.where(is_haploid, first, last), np.arange(1, alternatives + 1, dtype="i2")
    is_missing = np.minimum(first, last) == _MISSING
    counts = (first == numbers).astype(np.float32) + (last == numbers)
    return np.where(is_missing, np.nan, counts), 2 - (is_haploid & ~is_missing)
