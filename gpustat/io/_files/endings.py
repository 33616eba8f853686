"""What the ending of an output file's name promises: a format, and perhaps a compression."""

from collections.abc import Sequence
from pathlib import Path

from gpustat._errors import InputError

COMPRESSIONS = ".gz", ".bz2", ".xz", ".zst"
SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}

# Other programs take these to mean one format. Any other ending, such as .txt, promises nothing.
_FORMATS = {
    *COMPRESSIONS,
    *SEPARATORS,
    *(".7z", ".bgz", ".br", ".gzip", ".lz4", ".lzma", ".rar", ".tar", ".tgz", ".zip", ".zstd"),
    *(".doc", ".docx", ".ods", ".xls", ".xlsb", ".xlsm", ".xlsx"),
    *(".arrow", ".avro", ".db", ".feather", ".orc", ".parquet", ".pq", ".sqlite"),
    *(".h5", ".hdf", ".hdf5", ".mat", ".nc", ".npy", ".npz", ".pickle", ".pkl"),
    *(".dta", ".rda", ".rdata", ".rds", ".sas7bdat", ".sav"),
    *(".htm", ".html", ".json", ".jsonl", ".md", ".tex", ".toml", ".xml", ".yaml", ".yml"),
    *(".eps", ".gif", ".jpeg", ".jpg", ".pdf", ".png", ".svg", ".tif", ".tiff"),
    *(".bam", ".cram", ".gff", ".gff3", ".maf", ".paf", ".psl", ".sam"),
    *(".fa", ".faa", ".fasta", ".fastq", ".fna", ".fq"),
    *(".hmm", ".meme", ".msf", ".newick", ".nex", ".nexus", ".nwk", ".sto"),
    *(".bcf", ".bed", ".bim", ".fam", ".pgen", ".vcf"),
    *(".ipynb", ".py", ".r"),
}


def compression_of(path: Path) -> str:
    """Such as ".gz", or "" for none."""
    return ending if (ending := path.suffix.lower()) in COMPRESSIONS else ""


def ending_of(path: Path) -> str:
    """In lower case, and before any compression: ".sam" for reads.SAM.gz."""
    return (Path(path.stem) if compression_of(path) else path).suffix.lower()


def require_ending(path: Path, honoured: Sequence[str], *, is_text: bool = True) -> None:
    """Refuse a name that promises a format other than those honoured. Text may be compressed."""
    ending = ending_of(path) if is_text else path.suffix.lower()
    if ending in _FORMATS and ending not in honoured:
        raise InputError(
            f"{path} cannot be written as {ending}; end its name in {' or '.join(honoured)}"
        )
