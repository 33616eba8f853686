"""PLINK 2 genotypes and dosages, through PLINK's own library."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gpustat._errors import InputError
from gpustat.io._files.limits import MARKERS
from gpustat.io._files.lines import naming, read_lines, reading
from gpustat.io._genetics.dosages import Row, collect, library
from gpustat.io._genetics.packed import Read, marker_map

_ENDINGS = ".pgen", ".pvar", ".pvar.zst", ".psam"
_MISSING = -9


def pgen_of(path: Path) -> Path | None:
    """The .pgen file that the path means, if any."""
    for ending in _ENDINGS:
        if path.name.endswith(ending):
            return path.with_name(path.name.removesuffix(ending) + ".pgen")
    pgen = Path(f"{path}.pgen")
    return pgen if pgen.is_file() and not path.is_file() else None


def read(pgen: Path, dosages: bool) -> Read:
    """Each alternative allele of a site is a marker."""
    pgenlib, sites = library("pgenlib", "reading PGEN"), list[tuple[str, ...]]()
    with reading(pgen):
        pgen.open("rb").close()
    pvar, psam = _beside(pgen, ".pvar", ".pvar.zst", ".bim"), _beside(pgen, ".psam", ".fam")
    ids, families = _samples(psam)
    with TemporaryDirectory() as folder:
        with (tidied := Path(folder, "markers")).open("w", encoding="utf-8") as file:
            file.writelines(_checked_sites(pvar))
        try:
            variants = pgenlib.PvarReader(os.fsencode(tidied))
        except RuntimeError as error:
            reason = _reason(error).replace(str(tidied), pvar.name) or "a line is cut short"
            raise InputError(f"cannot read {pvar}: {reason}") from None
    try:
        with variants, pgenlib.PgenReader(os.fsencode(pgen), len(ids), pvar=variants) as reader:
            words, values = collect(_rows(reader, variants, dosages, sites), pgen)
    except RuntimeError as error:
        raise InputError(
            f"cannot read {pgen}: it is damaged, or does not have the {len(ids):,} animals of "
            f"{psam.name} and the markers of {pvar.name} ({_reason(error)})"
        ) from None
    with naming(pvar):
        return Read(words, ids, marker_map(*zip(*sites, strict=True)), families, values)


def _checked_sites(pvar: Path) -> Iterator[str]:
    """The lines that are not empty. pgenlib would read 1,500 as 1, and split a name at a space."""
    header: list[str] = []
    for line, text in read_lines(pvar, MARKERS):
        if not text or text.startswith("##"):
            continue
        text = text.replace('"', "")
        cells = [cell.strip() for cell in text.split("\t")] if "\t" in text else text.split()
        if text.upper().startswith("#CHROM"):
            header = (text := text.upper()).split()
        else:
            # Without a header the columns are a .bim file's, which end with the two alleles.
            position = header.index("POS") if "POS" in header else None if header else -3
            if len(cells) < max(len(header), 4) or any(" " in cell for cell in cells[:5]):
                problem = "has too few fields, or a space within one"
                raise InputError(f"cannot read {pvar}: line {line} {problem}")
            if position is not None and not cells[position].removesuffix(".0").isdigit():
                raise InputError(
                    f"cannot read {pvar}: line {line} has the position {cells[position]!r}; "
                    "write it as a whole number without separators"
                )
        yield text + "\n"


def _reason(error: RuntimeError) -> str:
    """pgenlib gives some messages as bytes."""
    return os.fsdecode(error.args[0]).strip()


def _beside(pgen: Path, *endings: str) -> Path:
    for ending in endings:
        if (path := pgen.with_name(pgen.stem + ending)).is_file():
            return path
    raise InputError(f"{pgen} needs the file {pgen.stem}{endings[0]} beside it")


def _samples(psam: Path) -> tuple[list[str], list[str] | None]:
    """The IIDs, and any FIDs. Without a header the columns are those of a .fam file."""
    header, rows, has_header = ["FID", "IID"], list[list[str]](), False
    for line, text in read_lines(psam, MARKERS):
        cells = text.replace('"', "").split()
        if cells and not rows and cells[0].lstrip("#").upper() in ("FID", "IID"):
            header, has_header = [cell.lstrip("#").upper() for cell in cells], True
        elif cells and not cells[0].startswith("#"):
            if len(cells) < len(header) or (has_header and len(cells) > len(header)):
                raise InputError(
                    f"{psam}: line {line} has {len(cells)} field(s), not {len(header)}"
                )
            rows.append(cells)
    if not rows or "IID" not in header[:2]:
        raise InputError(f"{psam} must list the animals, with their IID in its first two columns")
    ids = [cells[header.index("IID")] for cells in rows]
    return ids, [cells[0] for cells in rows] if header[0] == "FID" else None


def _rows(reader: Any, variants: Any, dosages: bool, sites: list[tuple[str, ...]]) -> Iterator[Row]:
    count = reader.get_raw_sample_ct()
    for site in range(variants.get_variant_ct()):
        name, chromosome = variants.get_variant_id(site), variants.get_variant_chrom(site)
        place = name.decode(), chromosome.decode(), str(variants.get_variant_pos(site))
        alleles = [
            variants.get_allele_code(site, k).decode() for k in range(variants.get_allele_ct(site))
        ]
        # The format has no dosages yet for a site with several alternative alleles.
        has_dosages = dosages and len(alleles) == 2
        for number, alternative in enumerate(alleles[1:], 1):
            values = np.empty(count, np.float32 if has_dosages else np.int8)
            (reader.read_dosages if has_dosages else reader.read)(site, values, number)
            sites.append((*place, alternative, alleles[0]))
            yield np.where(values == _MISSING, np.float32("nan"), values)
