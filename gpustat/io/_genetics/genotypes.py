"""Genotypes from PLINK 1 and 2, VCF, BCF, BLUPF90 and tables."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from gpustat._errors import InputError
from gpustat.io._files.limits import VCF
from gpustat.io._files.lines import File, naming, read_lines

if TYPE_CHECKING:
    from gpustat.io._genetics.packed import Read
    from gpustat.mixed import Genotypes


def read_genotypes(
    path: File,
    *,
    maf: float = 0,
    call_rate: float = 0,
    animal_call_rate: float = 0,
    drop_monomorphic: bool = False,
    family_ids: bool | None = None,
    ungenotyped: str = "refuse",
    dosages: bool | None = None,
) -> "Genotypes":
    """Read PLINK's .bed or .pgen; VCF or BCF; BLUPF90's digit strings; or a table of 0, 1 and 2.

    Text may be compressed, and its kind is told by its content. Nothing is dropped unless asked;
    the limits are those of `Genotypes.filter`.

    Args:
        path: For PLINK, any of the three files, or their name without its suffix.
        family_ids: If True, PLINK's ids become FID_IID. Otherwise they are the IID alone.
        ungenotyped: As in `Genotypes`.
        dosages: Whether to read a PGEN file's dosages, or a VCF's DS, in place of the calls. By
            default a PGEN's are read, and a VCF's only if it has no GT. The result is `Dosages`
            if any is a fraction. These and BCF need the extra "dosages".
    """
    import pandas as pd

    from gpustat.io._genetics.families import needs_families, require_joined, with_family
    from gpustat.mixed import Genotypes
    from gpustat.mixed._relations.dosages import Dosages

    read = _read(path, dosages)
    with naming(path):
        ids = pd.Series([animal or None for animal in read.ids])
        families = pd.Series(read.families, dtype=str)
        if read.families and needs_families(families, ids, family_ids):
            ids = with_family(families, ids)
        elif family_ids:
            require_joined(ids)
        genotypes = Genotypes._packed(read.words, ids, read.markers, ungenotyped)
    if read.dosages is not None:
        genotypes = Dosages._beside(genotypes, read.dosages)
    return genotypes.filter(
        maf=maf,
        call_rate=call_rate,
        animal_call_rate=animal_call_rate,
        drop_monomorphic=drop_monomorphic,
    )


def _read(path: File, dosages: bool | None) -> "Read":
    from gpustat.io._cells.rows import PARQUET, WORKBOOKS
    from gpustat.io._genetics import calls, htslib, pgen, plink, vcf

    bed, packed = plink.bed_of(Path(path)), pgen.pgen_of(Path(path))
    if packed and (dosages or not bed):
        return pgen.read(packed, dosages is not False)
    if bed:
        return plink.read(bed)
    if Path(path).suffix.lower() in (*PARQUET, *WORKBOOKS):
        return calls.read(path, [])
    sample = list(islice((text for _, text in read_lines(path, VCF) if text), 20))
    if not sample or sample[0].startswith("l\x1b"):
        what = (
            "a .bed or .pgen file that is compressed or renamed; undo that" if sample else "empty"
        )
        raise InputError(f"{path} is {what}")
    if sample[0].startswith("BCF\x02"):
        return htslib.read(path, dosages)
    if sample[0].lower().startswith(("##fileformat=vcf", "#chrom")):
        dosages = vcf.has_only_dosages(path) if dosages is None else dosages
        return htslib.read(path, dosages) if dosages else vcf.read(path)
    return calls.read(path, sample)
