from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _options, _resampling
from gpustat._cli._resampling import Table, say

_METHODS = "bca", "percentile", "basic", "studentized", "double"


@click.command()
@_resampling.options
@click.option("--method", type=click.Choice(_METHODS, case_sensitive=False), default="bca")
@click.option("--level", type=float, default=0.95, help="Of the interval.")
@click.option(
    "--alternative", type=click.Choice(["two-sided", "less", "greater"]), default="two-sided"
)
@click.option("--block-length", type=float, help="Resample runs of consecutive rows.")
@click.option(
    "--block-kind", type=click.Choice(["circular", "moving", "stationary"]), default="circular"
)
@click.option(
    "--wild",
    type=click.Choice(["rademacher", "mammen", "webb", "normal"]),
    help="Weights for the residuals.",
)
@click.option(
    "--parametric", type=click.Choice(["normal", "exponential"]), help="A model to simulate from."
)
@_options.scheduler
@_options.settings
def bootstrap(
    data: Path,
    columns: tuple[str, ...],
    statistic: str | None,
    first: str | None,
    resamples: int,
    omit_missing: bool,
    seed: int,
    out: Path | None,
    plot: Path | None,
    method: str,
    level: float,
    alternative: str,
    block_length: float | None,
    block_kind: str,
    wild: str | None,
    parametric: str | None,
    **roles: str | None,
) -> None:
    """Find a confidence interval by the bootstrap.

    COLUMNS are by default all the numeric ones. With --group, or for a statistic of one sample,
    each is analysed by itself. Otherwise they are paired; least_squares takes the response first,
    and auc_difference, average_precision_difference and accuracy_difference the true labels.
    """
    table = Table.read(data, columns, (), **roles)
    table.require_complete(omit_missing)
    if statistic is None:
        statistic = (
            "log_rank" if roles["event"] else "mean_difference" if roles["group"] else "mean"
        )
        say(f"Statistic: {statistic}; choose another with --statistic")
    chosen = _resampling.parse_statistic(statistic)
    samples = table.samples(chosen, first)
    result = gpustat.resample.bootstrap(
        samples,
        chosen,
        paired=not roles["group"],
        scheme=_scheme(table, block_length, block_kind, wild, parametric),
        method=method,
        confidence_level=level,
        alternative=alternative,
        n_resamples=resamples,
        nan_policy="omit" if omit_missing else "raise",
        keep_replicates=bool(plot),
        rng=seed,
    )
    _resampling.report(result, out, plot)


def _scheme(
    table: Table, length: float | None, kind: str, wild: str | None, parametric: str | None
) -> Any:
    asked = {
        "--block-length": length is not None,
        "--wild": wild,
        "--parametric": parametric,
        "--strata": "strata" in table.roles,
        "--cluster": "cluster" in table.roles,
    }
    given = [name for name, value in asked.items() if value]
    if len(given) > 1 and given not in (["--wild", "--cluster"], ["--strata", "--cluster"]):
        raise gpustat.InputError(f"{' and '.join(given)} cannot be combined")
    if length is not None:
        return gpustat.resample.Blocks(length, kind)
    if wild:
        return gpustat.resample.Wild(table.labels("cluster"), weights=wild)
    return gpustat.resample.Parametric(parametric) if parametric else table.scheme()
