from pathlib import Path

import click

import gpustat
from gpustat._cli import _alignment, _outputs
from gpustat.io._sequences.packed import ENDING


@click.command()
@click.argument("sequences", type=_alignment.FILE)
@_outputs.file("--out", "The packed database.", ENDING, is_text=False)
def pack(sequences: str, out: Path | None) -> None:
    """Pack a database once, so that searches need not parse it.

    SEQUENCES is FASTA or FASTQ of any size, compressed or not; "-" is standard input. The commands
    search and hmmsearch take the packed file in its place.
    """
    if out is None:
        raise gpustat.InputError(f"name the packed database, as in --out proteins{ENDING}")
    gpustat.io.pack_sequences(sequences, out)
