from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _distances, _outputs, _resampling
from gpustat._cli._resampling import FILE


@click.command()
@click.argument("first", type=FILE)
@click.argument("second", type=FILE)
@click.option("--control", type=FILE, help="A third matrix, for the partial test.")
@click.option("--method", type=click.Choice(["pearson", "spearman"], False), default="pearson")
@click.option(
    "--alternative",
    type=click.Choice(["two-sided", "less", "greater", "absolute"]),
    default="greater",
)
@click.option("--data", type=FILE, help="A table of samples, for --strata or --cluster.")
@_outputs.table("--out", "A CSV or TSV file for the result.")
@_outputs.plot("A PNG, SVG or PDF file for the distribution.")
@_distances.options
def mantel(
    first: Path,
    second: Path,
    control: Path | None,
    method: str,
    alternative: str,
    data: Path | None,
    out: Path | None,
    plot: Path | None,
    **given: Any,
) -> None:
    """Correlate two matrices of distances.

    Each is a labelled square or lower triangle, and they are matched by their labels. --sheet names
    a sheet of --data.
    """
    if bool(data) != bool(given["strata"] or given["cluster"]):
        raise gpustat.InputError("--data goes with --strata or --cluster, which name its columns")
    paths = [path for path in (first, second, control) if path]
    matrices = [gpustat.io.read_distances(path, decimal=given["decimal"]) for path in paths]
    if len({matrix.index.dtype.kind == "i" for matrix in matrices}) > 1:
        raise gpustat.InputError("either all the matrices must have labels, or none of them")
    result = gpustat.resample.mantel(
        matrices[0],
        matrices[1],
        method,
        control=matrices[2] if control else None,
        alternative=alternative,
        n_resamples=given["resamples"],
        scheme=_distances.read_samples(data, matrices[0], None, given)[1] if data else None,
        keep_replicates=bool(plot),
        rng=given["seed"],
    )
    _resampling.report(result, out, plot)
