"""Genotypes from PLINK 1 and 2, VCF, BCF, BLUPF90 and tables."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.limits import VCF
from gpustat.io._files.lines import naming, read_lines

if TYPE_CHECKING:
    from gpustat.io._genetics.packed import Read
    from gpustat.mixed import Genotypes


def read_genotypes(
    path: FilePath,
    *,
    maf: float = 0,
    call_rate: float = 0,
    animal_call_rate: float = 0,
    drop_monomorphic: bool = False,
    family_ids: bool | None = None,
    ungenotyped: str = "refuse",
    dosages: bool | None = None,
) -> "Genotypes":
    r"""Read genotypes from PLINK's .bed or .pgen, VCF, BCF, BLUPF90's format, or a table of calls.

    The format is told from the content, and text may be compressed. No animal or marker is dropped
    unless you ask. PGEN, BCF and the dosages of a VCF need the extra "dosages".

    Parameters
    ----------
    path : str or path
        The file. For PLINK it is any of the three files, or their name without its ending.
    maf : float
        The lowest frequency of a marker's minor allele.
    call_rate : float
        The lowest share of the animals that a marker must be called in.
    animal_call_rate : float
        The lowest share of the markers that an animal must have calls for.
    drop_monomorphic : bool
        Whether to drop the markers that do not vary.
    family_ids : bool, optional
        If True, PLINK's ids become FID_IID. If False, they are the IID alone. By default they are
        the IID, and one that occurs in two families is refused.
    ungenotyped : {"refuse", "unrelated"}
        Whether a model refuses a recorded animal that is not in the file, or takes it as unrelated
        to all others.
    dosages : bool, optional
        Whether to read a PGEN file's dosages, or a VCF's DS field, in place of the calls. By
        default a PGEN's are read, and a VCF's only if it has no GT field.

    Returns
    -------
    gpustat.mixed.Genotypes
        It is a `gpustat.mixed.Dosages` if any dosage is a fraction.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import io
    >>> _ = Path("calls.csv").write_text("id,snp1,snp2,snp3\na,0,1,2\nb,2,NA,2\nc,1,0,2\n")
    >>> io.read_genotypes("calls.csv", drop_monomorphic=True).to_frame().to_dict("list")
    {'snp1': [0.0, 2.0, 1.0], 'snp2': [1.0, nan, 0.0]}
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


def _read(path: FilePath, dosages: bool | None) -> "Read":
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
