from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal

import click

import gpustat
from gpustat._cli import _alignment, _options, _outputs
from gpustat.io._files.limits import SEQUENCES
from gpustat.io._files.lines import naming, read_lines
from gpustat.io._files.write import write_figure
from gpustat.io._sequences.msa import ENDINGS, Format, format_for, msa_rows
from gpustat.io._sequences.packed import is_packed


@click.command()
@click.argument("sequences", type=_alignment.FILE)
@_outputs.file("--out", "A file for the alignment.", *chain(*ENDINGS.values()))
@click.option(
    "--format",
    type=click.Choice(list(ENDINGS), case_sensitive=False),
    help="By default, what the name of --out says, or else fasta.",
)
@click.option(
    "--molecule",
    type=click.Choice(["auto", "protein", "dna", "rna"], case_sensitive=False),
    default="auto",
    help="How to score the letters.",
)
@_outputs.plot("A file for a picture of the alignment.")
@_options.settings
def msa(
    sequences: str,
    out: Path | None,
    format: Format | None,
    molecule: Literal["auto", "protein", "dna", "rna"],
    plot: Path | None,
) -> None:
    """Align a family of proteins or nucleic acids.

    SEQUENCES is FASTA, FASTQ, or an alignment to make afresh. It may be compressed, or "-" for
    standard input. Without --out, the alignment is printed.
    """
    format = format_for(out, format) if out else format or "fasta"
    descriptions: dict[str, str] = {}
    family = (
        gpustat.io.read_sequences(sequences)
        if is_packed(sequences)
        else msa_rows(sequences, read_lines(sequences, SEQUENCES), descriptions)
    )
    with naming(sequences):
        result = gpustat.align.multiple(family, molecule=molecule)
    result = replace(result, descriptions=result.descriptions | descriptions)
    click.echo(result._heading(), err=True)
    if out:
        gpustat.io.write_msa(result, out, format)
    else:
        click.echo(gpustat.io.format_msa(result, format), nl=False)
    if plot:
        write_figure(result.plot().figure, plot)
