from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _options, _resampling
from gpustat._cli._resampling import Table, say


@click.command()
@_resampling.options
@click.option(
    "--alternative",
    type=click.Choice(["two-sided", "less", "greater", "absolute"]),
    default="two-sided",
)
@click.option(
    "--max-t", is_flag=True, help="Test every column by its t, and adjust for their number."
)
@click.option("--predictor", metavar="COLUMN", help="For max-T: test the slope on this column.")
@click.option(
    "--covariate", "covariates", multiple=True, metavar="COLUMN", help="For max-T: adjust for it."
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
    covariates: tuple[str, ...],
    **roles: str | None,
) -> None:
    """Run a permutation test.

    COLUMNS are by default all the numeric ones. With --group, rows change groups. Otherwise columns
    are shuffled for a correlation, swapped within rows for a difference, and one changes its signs.
    Several columns and two groups or a predictor get max-T, unless a statistic is named. If no
    column is named at all, a group or predictor is looked for. A difference between models, such as
    auc_difference, takes the true labels and then the columns of two models.
    """
    table = Table.read(data, columns, covariates, **roles)
    max_t = max_t or bool(roles["predictor"] or covariates)
    if max_t and statistic:
        raise gpustat.InputError("max-T has its own statistic, so leave out --statistic")
    chosen = statistic and _resampling.parse_statistic(statistic)
    compares = not chosen or not (chosen.is_rowwise or chosen.samples == (1, 1))
    if compares and not (columns or roles["group"] or max_t):
        _find_contrast(table, may_predict=not chosen)
    table.require_complete(omit_missing, *covariates)
    groups = len(table.groups(first)) if "group" in table.roles else 0
    options: dict[str, Any] = {
        "n_resamples": resamples,
        "nan_policy": "omit" if omit_missing else "raise",
        "rng": seed,
    }

    is_scan = groups == 2 and len(table.columns) > 1 and not (chosen or roles["event"])
    if max_t or is_scan or "predictor" in table.roles:
        result = gpustat.resample.max_t(
            table.numbers(),
            _tested(table, first),
            table.frame[list(covariates)] if covariates else None,
            alternative="two-sided" if alternative == "absolute" else alternative,
            scheme=table.scheme(),
            **options,
        )
        return _resampling.report(result, out, plot)

    chosen = chosen or _default_statistic(table, groups)
    samples = table.samples(chosen, first)
    by_rows = chosen.is_rowwise or (chosen.name == "chi_square" and not groups)
    by_rows = by_rows and not _resampling.compares_models(chosen)
    kind = "independent" if groups else "pairings" if by_rows else "samples"
    say(f"Permutation type: {kind}")
    test = gpustat.resample.permutation_test(
        samples,
        chosen,
        permutation_type=kind,
        alternative=alternative,
        scheme=table.scheme(),
        keep_replicates=bool(plot),
        **options,
    )
    return _resampling.report(test, out, plot)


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


def _tested(table: Table, first: str | None) -> Any:
    """The `groups` argument of max-T."""
    if "group" not in table.roles:
        tested = table.roles.get("predictor", "the mean")
        say(f"Max-T of {tested} in {len(table.columns):,} column(s)")
        return table.labels("predictor")
    if len(labels := table.groups(first)) != 2 or "predictor" in table.roles:
        raise gpustat.InputError("max-T takes either a --group of two labels or a --predictor")
    say(f"Max-T of {labels[0]} less {labels[1]} in {len(table.columns):,} column(s)")
    return table.labels("group") == labels[0]
