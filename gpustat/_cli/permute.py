from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _features, _options, _outputs, _resampling
from gpustat._cli._resampling import FILE, Table, say
from gpustat.io._files.write import write_table


@click.command()
@_resampling.options
@click.option(
    "--alternative",
    type=click.Choice(["two-sided", "less", "greater", "absolute"]),
    default="two-sided",
)
@click.option(
    "--max-t", is_flag=True, help="Test every column by its t or F, and adjust for their number."
)
@click.option("--pooled-fdr", is_flag=True, help="For max-T: pool all columns' null statistics.")
@click.option("--tfce", is_flag=True, help="Test the columns as a series or image, by TFCE.")
@click.option(
    "--cluster-mass", type=float, metavar="T", help="Likewise, by clusters beyond this |t| or F."
)
@click.option("--grid", metavar="SHAPE", help="The columns are an image, such as 8x12, by rows.")
@click.option("--neighbours", type=FILE, help="A table of the pairs of columns that touch.")
@_outputs.table("--out-clusters", "A CSV or TSV file for the clusters that were found.")
@click.option("--values", type=FILE, help="A .npy file whose samples are the rows of DATA.")
@click.option("--predictor", metavar="COLUMN", help="Test each column's slope on this one.")
@click.option(
    "--covariate", "covariates", multiple=True, metavar="COLUMN", help="Adjust each t or F for it."
)
@_options.scheduler
@_options.settings
def permute(
    data: Path,
    columns: tuple[str, ...],
    statistic: str | None,
    first: str | None,
    resamples: int,
    omit_missing: bool,
    seed: int,
    out: Path | None,
    plot: Path | None,
    alternative: str,
    max_t: bool,
    pooled_fdr: bool,
    tfce: bool,
    cluster_mass: float | None,
    grid: str | None,
    neighbours: Path | None,
    out_clusters: Path | None,
    values: Path | None,
    covariates: tuple[str, ...],
    **roles: str | None,
) -> None:
    """Run a permutation test.

    COLUMNS are by default all the numeric ones. With --group, rows change groups. Otherwise columns
    are shuffled for a correlation, swapped within rows for a difference, and one changes its signs.
    Several columns and two groups or a predictor get max-T, unless a statistic is named. If no
    column is named at all, a group or predictor is looked for. A difference between models, such as
    auc_difference, takes the true labels and then the columns of two models.

    With --tfce or --cluster-mass, the columns are a series, or as --grid or --neighbours says.
    These tests and max-T also take an array as --values, or as DATA to test for a mean of 0.
    """
    is_spatial = tfce or cluster_mass is not None
    if tfce + (cluster_mass is not None) + (max_t or pooled_fdr) > 1:
        raise gpustat.InputError("choose one of max-T, --tfce and --cluster-mass")
    if (grid or neighbours or out_clusters) and not is_spatial:
        raise gpustat.InputError(
            "--grid, --neighbours and --out-clusters need --tfce or --cluster-mass"
        )
    table, array = _read(data, values, columns, covariates, roles)
    is_scan = bool(max_t or pooled_fdr or is_spatial or roles["predictor"] or covariates)
    is_scan = is_scan or array is not None
    test = "TFCE" if tfce else "Cluster mass" if is_spatial else "Max-T"
    if is_scan and (statistic or roles["event"]):
        raise gpustat.InputError(
            f"{test} has its own statistic, so leave out --{'statistic' if statistic else 'event'}"
        )
    chosen = statistic and _resampling.parse_statistic(statistic)
    compares = not chosen or not (chosen.is_rowwise or chosen.samples == (1, 1))
    if compares and not (columns or roles["group"] or is_scan):
        _find_contrast(table, may_predict=not chosen)
    lines = table.frame.index
    table.require_complete(omit_missing, *covariates)
    groups = len(table.groups(first)) if "group" in table.roles else 0
    options: dict[str, Any] = {
        "n_resamples": resamples,
        "nan_policy": "omit" if omit_missing else "raise",
        "rng": seed,
    }

    is_scan |= groups == 2 and len(table.columns) > 1 and not (chosen or roles["event"])
    if is_scan or "predictor" in table.roles:
        if array is None:
            array = table.numbers()
        elif len(table.frame) < len(array):
            array = array[lines.isin(table.frame.index)]
        where = f"{' x '.join(f'{length:,}' for length in array.shape[1:]) or 1} column(s)"
        options |= {
            "groups": _features.tested(table, first, test, where),
            "covariates": table.frame[list(covariates)] if covariates else None,
            "alternative": "two-sided" if alternative == "absolute" else alternative,
            "scheme": table.scheme(),
        }
        if not is_spatial:
            array = array.reshape(len(array), -1) if array.ndim > 2 else array
            fdr = "pooled" if pooled_fdr else "separate"
            return _resampling.report(gpustat.resample.max_t(array, fdr=fdr, **options), out, plot)
        array = _features.on_grid(array, grid) if grid else array
        adjacency = _features.read_neighbours(neighbours, array) if neighbours else None
        found = gpustat.resample.cluster_test(
            array, adjacency=adjacency, threshold=cluster_mass, **options
        )
        if out_clusters:
            write_table(found.clusters.reset_index(), out_clusters)
        return _resampling.report(found, out, plot)

    chosen = chosen or _default_statistic(table, groups)
    samples = table.samples(chosen, first)
    by_rows = chosen.is_rowwise or (chosen.name == "chi_square" and not groups)
    by_rows = by_rows and not _resampling.compares_models(chosen)
    kind = "independent" if groups else "pairings" if by_rows else "samples"
    say(f"Permutation type: {kind}")
    result = gpustat.resample.permutation_test(
        samples,
        chosen,
        permutation_type=kind,
        alternative=alternative,
        scheme=table.scheme(),
        keep_replicates=bool(plot),
        **options,
    )
    return _resampling.report(result, out, plot)


def _read(
    data: Path,
    values: Path | None,
    columns: tuple[str, ...],
    covariates: tuple[str, ...],
    roles: dict[str, str | None],
) -> tuple[Table, Any]:
    """The table, and any array that stands in for its columns."""
    import pandas as pd

    if not values and data.suffix.lower() != ".npy":
        return Table.read(data, columns, covariates, **roles), None
    array = _features.read_array(values or data)
    named = (
        *covariates,
        *(x for role, x in roles.items() if x and role not in ("sheet", "decimal")),
    )
    if columns or bool(named) != bool(values) or not array.ndim:
        raise gpustat.InputError(
            "an array of samples takes no COLUMNS; pass it as DATA to test for a mean of 0, or as "
            "--values with a table as DATA and that table's --group, --predictor or --covariate"
        )
    if not values:
        return Table(data, pd.DataFrame(index=range(len(array))), [], {}), array
    table = Table.read(data, named, (), **roles)
    if len(table.frame) != len(array):
        raise gpustat.InputError(
            f"{data} has {len(table.frame):,} rows, but {values} has {len(array):,} samples"
        )
    return table, array


def _find_contrast(table: Table, may_predict: bool) -> None:
    """A column of few labels is the group; failing that, the first of many is a predictor."""
    others = table.frame.drop(columns=list(table.roles.values()))
    counts, is_text = others.nunique(), others.dtypes.map(lambda kind: kind.kind != "f")
    candidates = counts.index[is_text & counts.between(2, len(others) // 2)]
    if not len(candidates) and 1 < len(table.columns) <= 3:
        candidates = counts.index[counts == 2]
    if len(candidates) > 1:
        raise gpustat.InputError(
            f"{', '.join(candidates[:10])} could each be the group; name one with --group"
        )
    if len(candidates):
        table.roles["group"] = candidates[0]
        say(f"Group: {candidates[0]}; choose another with --group")
    elif may_predict and len(table.columns) > 2:
        table.roles["predictor"] = table.columns[0]
        say(f"Predictor: {table.columns[0]}; choose another with --predictor")
    table.columns = [name for name in table.columns if name not in table.roles.values()]


def _default_statistic(table: Table, groups: int) -> Any:
    if "event" in table.roles:
        name = "log_rank"
    elif groups:
        name = "mean_difference" if groups == 2 else "f_oneway"
    else:
        name = "pearson" if len(table.columns) == 2 else "mean"
    say(f"Statistic: {name}; choose another with --statistic")
    return _resampling.parse_statistic(name)
