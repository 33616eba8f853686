from typing import TYPE_CHECKING

import click

import gpustat
from gpustat._cli import _alignment
from gpustat.io._sequences.alignments import MAPPED_EVALUE

if TYPE_CHECKING:
    from gpustat.align._pairwise.pairs import Mode
    from gpustat.align._sequences.queries import Strand


@click.command()
@click.argument("queries", type=_alignment.FILE)
@click.argument("targets", type=_alignment.FILE)
@click.option(
    "--mode", type=click.Choice(["global", "local", "infix", "overlap"]), default="global"
)
@click.option("--strand", type=click.Choice(["plus", "minus", "both"]), default="plus")
@click.option("--band", type=int, help="The diagonals that a path may stray from the corners'.")
@click.option("--all", "crossed", is_flag=True, help="Align every query with every target.")
@click.option(
    "--max-evalue",
    type=float,
    help=f"In SAM, a read above it is unmapped; by default {MAPPED_EVALUE}, and inf for none.",
)
@_alignment.options
def align(
    queries: str,
    targets: str,
    mode: "Mode",
    strand: "Strand",
    band: int | None,
    crossed: bool,
    max_evalue: float | None,
    choices: _alignment.Choices,
) -> None:
    """Align pairs of sequences.

    The i-th query meets the i-th target, or a lone one all of the other file. QUERIES and TARGETS
    are FASTA or FASTQ, compressed or not; "-" is standard input. The default format is the view.
    """
    import numpy as np

    from gpustat._backend.device import CPU

    if max_evalue is not None and choices.format != "sam":
        raise gpustat.InputError("--max-evalue applies only to SAM; use search for E-values")
    target_set = gpustat.io.read_sequences(targets)
    query_set, scoring = choices.read_queries(queries, target_set)
    counts = len(query_set) if choices.query_type == "sequences" else 1, len(target_set)
    which = None
    if crossed or 1 in counts:
        CPU.require(1000 * counts[0] * counts[1], "so many alignments", "use the search command")
        which = np.indices(counts).reshape(2, -1).T
    elif counts[0] != counts[1]:
        raise gpustat.InputError(
            f"there are {counts[0]} queries but {counts[1]} targets; add --all to align every "
            "query with every target"
        )
    result = gpustat.align.pairs(
        query_set,
        target_set,
        scoring,
        mode=mode,
        traceback=True,
        strand=strand,
        band=band,
        which=which,
    )
    click.echo(f"{scoring}, mode {mode}, strand {strand}", err=True)
    choices.write(result, "view", max_evalue)
