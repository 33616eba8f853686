from pathlib import Path

import click

import gpustat
from gpustat._cli import _alignment, _options, _outputs
from gpustat.io._files.write import write_text

_PVALUE = click.FloatRange(0, 1)


@click.command()
@click.argument("models", type=_alignment.FILE)
@click.argument("database", type=_alignment.FILE)
@_outputs.file("--tblout", "A file for the table of hits.", ".tbl", ".tab")
@_outputs.file("--domtblout", "A file for the table of domains.", ".domtbl", ".tab")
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

    MODELS is a HMMER3 text file of one model or many, and DATABASE is FASTA, FASTQ or packed, and
    is streamed. Text may be compressed, or "-" for standard input. Unless a table goes to a file,
    the table of hits is printed.
    """
    if models == database == "-":
        raise gpustat.InputError("only one of the two files can be standard input")
    if len(chosen := [name for name, is_given in cutoffs.items() if is_given]) > 1:
        raise gpustat.InputError("give only one of --cut_ga, --cut_tc and --cut_nc")
    pvalues = {"msv": msv, "viterbi": viterbi, "forward": forward}
    filters = {stage: not unfiltered if p is None else p for stage, p in pvalues.items()}
    hits = gpustat.align.hmm_search(
        gpustat.io.read_hmms(models),
        gpustat.io.stream_sequences(database),
        max_evalue,
        max_domain_evalue=max_domain_evalue,
        cutoff=chosen[0] if chosen else None,
        filters=filters | {"bias": not (nobias or unfiltered)},
        null2=not nonull2,
        database_size=database_size,
        check_alphabet=check_alphabet,
    )
    click.echo(f"{hits._heading()}; passed the filters: {hits._filter_totals()}", err=True)
    for format, path in ("tblout", tblout), ("domtblout", domtblout):
        if path:
            write_text(gpustat.io.format_hmm_hits(hits, format), path)
    if not (tblout or domtblout):
        click.echo(gpustat.io.format_hmm_hits(hits), nl=False)
