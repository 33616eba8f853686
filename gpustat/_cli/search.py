from itertools import chain

import click

import gpustat
from gpustat._cli import _alignment
from gpustat.io._sequences.alignments import MAPPED_EVALUE


@click.command()
@click.argument("queries", type=_alignment.FILE)
@click.argument("database", type=_alignment.FILE)
@click.option("--top", type=int, default=25, help="The most hits of a query.")
@click.option(
    "--max-evalue",
    type=float,
    help=f"Leave out the hits above it; by default 10, and {MAPPED_EVALUE} for SAM.",
)
@click.option(
    "--composition/--no-composition",
    default=True,
    help="Correct E-values for biased letters. Without, they are blastp's -comp_based_stats 0.",
)
@click.option("--strand", type=click.Choice(["plus", "minus", "both"]), help="For DNA, both.")
@_alignment.options
def search(
    queries: str,
    database: str,
    top: int,
    max_evalue: float | None,
    composition: bool,
    strand: str | None,
    choices: _alignment.Choices,
) -> None:
    """Search a database for each query's best local alignments.

    QUERIES and DATABASE are FASTA or FASTQ, compressed or not; "-" is standard input. The database
    is streamed. The default format is BLAST tabular.
    """
    if max_evalue is None:
        max_evalue = MAPPED_EVALUE if choices.format == "sam" else 10
    parts = iter(gpustat.io.stream_sequences(database))
    first = next(parts)
    query_set, scoring = choices.read_queries(queries, first)
    hits = gpustat.align.search(
        query_set,
        chain([first], parts),
        scoring,
        top=top,
        max_evalue=max_evalue,
        composition=composition,
        strand=strand,
    )
    strand = strand or ("both" if hits._is_stranded else "plus")
    click.echo(
        f"{hits._heading()}, strand {strand}, top {top}, E-value at most {max_evalue:g}, "
        f"composition {'corrected' if composition else 'ignored'}",
        err=True,
    )
    choices.write(hits, "blast", max_evalue)
