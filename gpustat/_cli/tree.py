from dataclasses import replace
from pathlib import Path

import click

import gpustat
from gpustat._cli import _alignment, _options, _outputs
from gpustat.io._files.write import write_figure


@click.command()
@click.argument("alignment", type=_alignment.FILE)
@click.option(
    "-m",
    "--model",
    "models",
    metavar="MODEL",
    multiple=True,
    help="JC, HKY, GTR, LG or WAG, with +G for gamma rates and +F for empirical frequencies; by "
    "default GTR+G or LG+G. Give several to choose among them by AIC.",
)
@click.option(
    "--tree", "trees", type=_alignment.FILE, help="A Newick or NEXUS file of shapes to keep."
)
@click.option("--clock", is_flag=True, help="Put all leaves at one distance from the root.")
@click.option(
    "--outgroup", metavar="NAME", multiple=True, help="Put the root above these sequences."
)
@click.option(
    "--resamples",
    "--bootstrap",
    type=click.IntRange(0),
    default=0,
    help="The bootstrap samples for the branches' support.",
)
@_outputs.file("--out", "A file for the tree.", ".nwk", ".newick", ".tree", ".tre", ".treefile")
@_outputs.plot("A picture of the tree.")
@_options.seed
@_options.settings
def tree(
    alignment: str,
    models: tuple[str, ...],
    trees: str | None,
    clock: bool,
    outgroup: tuple[str, ...],
    resamples: int,
    out: Path | None,
    plot: Path | None,
    seed: int,
) -> None:
    """Estimate a tree from aligned sequences by maximum likelihood.

    ALIGNMENT is aligned FASTA, PHYLIP, Stockholm or Clustal, or "-" for standard input. The tree is
    printed as Newick unless it goes to a file. If --tree holds several trees, each gets its best
    branch lengths, they are tested against each other, and the most likely one is the result.
    """
    from gpustat.align._trees.patterns import usual_model

    if alignment == trees == "-":
        raise gpustat.InputError("only one of the two files can be standard input")
    if clock and outgroup:
        raise gpustat.InputError("--clock places the root itself; root the --tree instead")
    align, rows = gpustat.align, gpustat.io.read_msa(alignment)
    if unknown := [name for name in outgroup if name not in rows]:
        raise gpustat.InputError(f"--outgroup {unknown[0]} is not a row of the alignment")
    candidates = [align.Substitution(name) for name in models or [usual_model(rows)]]
    shapes = gpustat.io.read_trees(trees) if trees else []
    model, shape = candidates[0], shapes[0] if shapes else None
    if len(candidates) > 1:
        common = shape or align.neighbor_joining(rows, model)
        table = align.compare_models(
            [align.fit_tree(rows, each, common, clock) for each in candidates]
        )
        click.echo(
            table.astype(object).fillna("").to_string(float_format="{:.8g}".format), err=True
        )
        model = candidates[table["aic"].argmin()]
    if len(shapes) > 1:
        fits = [align.fit_tree(rows, model, each, clock) for each in shapes]
        result = align.tree_loglik(rows, [fit.tree for fit in fits], [fit.model for fit in fits])
        click.echo(result.test(rng=seed).rename(lambda k: k + 1).round(4).to_string(), err=True)
        shape = shapes[result.loglik.argmax()]
    fit = align.fit_tree(rows, model, shape, clock, resamples, seed)
    click.echo(f"{fit._heading()}\n{fit.model!r}", err=True)
    if outgroup:
        try:
            fit = replace(fit, tree=fit.tree.rooted(outgroup))
        except gpustat.InputError as error:  # The search is too costly to throw away.
            click.echo(f"The tree is left unrooted: {error}", err=True)
    if plot:
        write_figure(fit.plot().figure, plot)
    if out:
        gpustat.io.write_trees(fit.tree, out)
    else:
        click.echo(fit.tree)
