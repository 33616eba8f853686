from itertools import chain
from typing import Any

import click

import gpustat
from gpustat._cli import _alignment
from gpustat.io._sequences.alignments import MAPPED_EVALUE

_SHARE = click.FloatRange(0, 1)


@click.command()
@click.argument("queries", type=_alignment.FILE)
@click.argument("database", type=_alignment.FILE)
@click.option("--top", type=int, default=25, help="The most targets of a query.")
@click.option(
    "--sensitivity",
    type=click.Choice(["exact", "fast"]),
    default="exact",
    help="fast misses some weak hits, and searches DNA as blastn does.",
)
@click.option("--hits-per-target", type=int, default=1, help="The most alignments with a target.")
@click.option("--translate", is_flag=True, help="Read DNA or RNA in six frames, as protein.")
@click.option("--genetic-code", type=int, default=1, help="NCBI's number of the code.")
@click.option("--database-genetic-code", type=int, help="If the database's is another.")
@click.option("--min-identity", type=_SHARE, default=0, help="The share of identical columns.")
@click.option("--min-query-coverage", type=_SHARE, default=0, help="The share that is aligned.")
@click.option("--min-target-coverage", type=_SHARE, default=0, help="The share that is aligned.")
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
    max_evalue: float | None,
    translate: bool,
    genetic_code: int,
    database_genetic_code: int | None,
    choices: _alignment.Choices,
    **options: Any,
) -> None:
    """Search a database for each query's best local alignments.

    QUERIES and DATABASE are FASTA or FASTQ, compressed or not; "-" is standard input. The database
    is streamed, and may be packed. The default format is BLAST tabular.
    """
    if translate and choices.format in ("paf", "sam"):
        raise gpustat.InputError(f"{choices.format} cannot hold translated hits")
    if max_evalue is None:
        max_evalue = MAPPED_EVALUE if choices.format == "sam" else 10
    parts = iter(gpustat.io.stream_sequences(database))
    first = next(parts)
    query_set, scoring = choices.read_queries(queries, first, translates=translate)
    hits = gpustat.align.search(
        query_set,
        chain([first], parts),
        scoring,
        max_evalue=max_evalue,
        translate=translate,
        genetic_code=(genetic_code, database_genetic_code or genetic_code),
        **options,
    )
    strand = options["strand"] or ("both" if hits._is_stranded or translate else "plus")
    composition = "corrected" if options["composition"] else "ignored"
    click.echo(
        f"{hits._heading()}, strand {strand}, top {options['top']}, "
        f"E-value at most {max_evalue:g}, composition {composition}, {options['sensitivity']}",
        err=True,
    )
    choices.write(hits, "blast", max_evalue)
