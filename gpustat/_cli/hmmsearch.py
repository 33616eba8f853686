from itertools import chain
from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _alignment, _options, _outputs
from gpustat.io._files.limits import SEQUENCES
from gpustat.io._files.lines import describe, naming, read_lines, size_of, stem
from gpustat.io._files.write import write_text
from gpustat.io._sequences.hmm import models_in
from gpustat.io._sequences.msa import msa_rows

_PVALUE = click.FloatRange(0, 1)


@click.command()
@click.argument("models", type=_alignment.FILE)
@click.argument("database", type=_alignment.FILE)
@_outputs.file("--tblout", "A file for the table of hits.", ".tbl", ".tab")
@_outputs.file("--domtblout", "A file for the table of domains.", ".domtbl", ".tab")
@_outputs.file("--save-hmm", "A file for the models of the search, or of its last round.", ".hmm")
@click.option(
    "-N", "--iterations", type=int, help="Search up to this many times, as jackhmmer does."
)
@click.option(
    "--inclusion-evalue",
    "--incE",
    type=float,
    default=1e-3,
    help="With --iterations, the limit for a hit to enter the next round's model.",
)
@click.option("-E", "--max-evalue", type=float, default=10, help="Leave out the hits above it.")
@click.option(
    "--max-domain-evalue",
    "--domE",
    type=float,
    default=10,
    help="Leave out the domains above this conditional E-value.",
)
@click.option("--cut_ga", "gathering", is_flag=True, help="Use the models' gathering thresholds.")
@click.option("--cut_tc", "trusted", is_flag=True, help="Use their trusted cutoffs.")
@click.option("--cut_nc", "noise", is_flag=True, help="Use their noise cutoffs.")
@click.option("--max", "unfiltered", is_flag=True, help="Switch off all the filters.")
@click.option("--F1", "msv", type=_PVALUE, help="The MSV filter's P-value; by default 0.02.")
@click.option("--F2", "viterbi", type=_PVALUE, help="The Viterbi filter's; by default 0.001.")
@click.option("--F3", "forward", type=_PVALUE, help="The Forward filter's; by default 1e-05.")
@click.option("--nobias", is_flag=True, help="Switch off the bias filter.")
@click.option("--nonull2", is_flag=True, help="Do not correct scores for biased composition.")
@click.option("-Z", "--database-size", type=float, help="The sequences that E-values refer to.")
@click.option(
    "--check-alphabet/--no-check-alphabet",
    default=True,
    help="Refuse what looks like DNA under a protein model, and the reverse.",
)
@_options.scheduler
@_options.settings
def hmmsearch(
    models: str,
    database: str,
    tblout: Path | None,
    domtblout: Path | None,
    save_hmm: Path | None,
    iterations: int | None,
    inclusion_evalue: float,
    max_evalue: float,
    max_domain_evalue: float,
    unfiltered: bool,
    msv: float | None,
    viterbi: float | None,
    forward: float | None,
    nobias: bool,
    nonull2: bool,
    database_size: float | None,
    check_alphabet: bool,
    **cutoffs: bool,
) -> None:
    """Search a database with profile HMMs.

    MODELS is a HMMER3 text file of one model or many. It can also be a multiple alignment or a
    single sequence, from which a model is built. DATABASE is FASTA, FASTQ or packed, and is
    streamed. Text may be compressed, or "-" for standard input. Unless a table goes to a file, the
    table of hits is printed.
    """
    if models == database == "-":
        raise gpustat.InputError("only one of the two files can be standard input")
    if len(chosen := [name for name, is_given in cutoffs.items() if is_given]) > 1:
        raise gpustat.InputError("give only one of --cut_ga, --cut_tc and --cut_nc")
    pvalues = {"msv": msv, "viterbi": viterbi, "forward": forward}
    filters = {stage: not unfiltered if p is None else p for stage, p in pvalues.items()}
    options: dict[str, Any] = {
        "max_evalue": max_evalue,
        "max_domain_evalue": max_domain_evalue,
        "filters": filters | {"bias": not (nobias or unfiltered)},
        "null2": not nonull2,
        "database_size": database_size,
        "check_alphabet": check_alphabet,
    }
    (queries, rows), targets = _queries(models), gpustat.io.stream_sequences(database)
    if iterations is None:
        options["cutoff"] = chosen[0] if chosen else None
        hits = gpustat.align.hmm_search(queries, targets, **options)
    elif chosen or len(queries) > 1:
        raise gpustat.InputError("--iterations takes one query, and E-values in place of cutoffs")
    else:
        hits = gpustat.align.iterated_search(
            rows if len(rows) == 1 else queries[0],
            targets if size_of(database) else iter(targets),  # A pipe can be read only once.
            iterations=iterations,
            inclusion_evalue=inclusion_evalue,
            **options,
        )
    if save_hmm:
        gpustat.io.write_hmm(hits.models, save_hmm)
    click.echo(f"{hits._heading()}; passed the filters: {hits._filter_totals()}", err=True)
    for format, path in ("tblout", tblout), ("domtblout", domtblout):
        if path:
            write_text(gpustat.io.format_hmm_hits(hits, format), path)
    if not (tblout or domtblout):
        click.echo(gpustat.io.format_hmm_hits(hits), nl=False)


def _queries(path: str) -> tuple[list["gpustat.align.ProfileHMM"], dict[str, str]]:
    """The models, and the rows of an alignment. The file may be a pipe, so it is read once."""
    rest = read_lines(path, SEQUENCES)
    first = next((row for row in rest if row[1]), None)
    if first is None:
        raise gpustat.InputError(f"{describe(path)} holds no model and no alignment")
    if first[1].startswith("HMMER") or "\ufffd" in first[1]:
        return list(models_in(path, chain([first], rest))), {}
    rows = msa_rows(path, chain([first], rest))
    name = next(iter(rows)) if len(rows) == 1 else stem(path)
    with naming(path):
        return [gpustat.align.ProfileHMM.from_msa(rows, name)], rows
