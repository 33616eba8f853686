from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _distances, _outputs
from gpustat._cli._resampling import FILE, say
from gpustat.io._files.write import write_figure, write_table


@click.command()
@click.argument("distances", type=FILE)
@click.argument("formula")
@click.argument("data", type=FILE)
@click.option("--marginal", is_flag=True, help="Adjust each term for all the others.")
@click.option("--pairwise", metavar="TERM", help="Also compare each two of this term's groups.")
@click.option("--omit-missing", is_flag=True, help="Leave out samples with missing values.")
@_outputs.folder("terms", "dispersion", "pairwise")
@_outputs.plot("A PNG, SVG or PDF file for the last term's null distribution.")
@_distances.options
def permanova(
    distances: Path,
    formula: str,
    data: Path,
    marginal: bool,
    pairwise: str | None,
    omit_missing: bool,
    out: Path | None,
    plot: Path | None,
    **given: Any,
) -> None:
    """Test terms on a matrix of distances.

    DISTANCES is a labelled square or lower triangle. FORMULA, such as "depth + site * season",
    names columns of DATA, which has a row for each sample. Each categorical factor also gets a test
    of dispersion. --sheet names a sheet of DATA.
    """
    import pandas as pd

    matrix = gpustat.io.read_distances(distances, decimal=given["decimal"])
    frame, scheme = _distances.read_samples(data, matrix, formula, given)
    if not omit_missing and (missing := frame.isna()).to_numpy().any():
        sample = missing.any(axis=1).idxmax()
        raise gpustat.InputError(
            f"{data}: {missing.loc[sample].idxmax()} is missing for the sample {sample}; "
            "correct it, or pass --omit-missing"
        )
    result = gpustat.resample.permanova(
        matrix,
        formula,
        frame,
        by="marginal" if marginal else "sequential",
        pairwise=pairwise or False,
        n_resamples=given["resamples"],
        scheme=scheme,
        nan_policy="omit",
        keep_replicates=bool(plot),
        rng=given["seed"],
    )
    for name in frame.select_dtypes("number"):
        if name in result.labels and 2 < frame[name].nunique() <= len(frame) / 2:
            say(f"{name} is taken as a number; write C({name}) if it labels groups")
    click.echo(result)
    if out:
        tables = {"terms": result.to_frame().rename_axis("term"), "pairwise": result.pairwise}
        if result.dispersion:
            tests = [test.to_frame() for test in result.dispersion.values()]
            tables["dispersion"] = pd.concat(tests).rename_axis("term")
        for name, table in tables.items():
            if table is not None:
                write_table(table.reset_index(), out / f"{name}.csv")
    if plot:
        write_figure(result.plot(-1).figure, plot)
