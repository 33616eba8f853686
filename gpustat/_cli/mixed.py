import re
from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _options
from gpustat.io._write import write_table

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("formula")
@click.argument("data", type=_FILE)
@click.option("--pedigree", type=_FILE, help="Animals, sires and dams. It is A in the formula.")
@click.option("--group", "groups", multiple=True, help="A parent that is a genetic group.")
@click.option("--inbreeding/--no-inbreeding", default=True, help="Whether A accounts for it.")
@click.option(
    "--variance",
    "variances",
    multiple=True,
    metavar="TERM=VALUE",
    help="A number, or rows as 1,0.5;0.5,2. It is held.",
)
@click.option("--weights", metavar="COLUMN", help="Divides each record's residual variance.")
@click.option("--residual-by", metavar="COLUMN", help="Its values each get a residual variance.")
@click.option("--missing", type=float, multiple=True, help="A code for a missing trait.")
@click.option("--method", type=click.Choice(["auto", "exact", "stochastic"]), default="auto")
@click.option("--seed", type=int, default=0, help="For stochastic REML and sampled reliabilities.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for CSV files."
)
@_options.device_and_threads
def mixed(
    formula: str,
    data: Path,
    pedigree: Path | None,
    groups: tuple[str, ...],
    inbreeding: bool,
    variances: tuple[str, ...],
    weights: str | None,
    residual_by: str | None,
    missing: tuple[float, ...],
    method: str,
    seed: int,
    out: Path | None,
) -> int:
    """Fit a mixed model: BLUP if every variance is given, and otherwise REML.

    FORMULA is such as "milk ~ C(herd) + (1 | A(id))"; separate the formulas of several traits with
    semicolons. The exit status is 1 if the fit did not converge.
    """
    from gpustat.mixed._formula import columns_of

    formulas, given = [part.strip() for part in formula.split(";")], dict(map(_variance, variances))
    labels, others = columns_of(formulas)
    if not pedigree and re.search(r"\|\s*A\(", formula):
        raise gpustat.InputError("the formula has a term in A(...), so give --pedigree FILE")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    labels |= {residual_by} if residual_by else set()
    table = gpustat.io.read_table(
        data, columns=sorted(labels | others | ({weights} if weights else set())), labels=labels
    )
    relations = {}
    if pedigree:
        relations["A"] = gpustat.io.read_pedigree(
            pedigree, groups=groups, use_inbreeding=inbreeding
        )
        inbred = relations["A"].inbreeding
        use = "used" if inbreeding else "ignored"
        click.echo(
            f"{relations['A']}; inbreeding is {use}: "
            f"mean {inbred.mean():.4g}, highest {inbred.max():.4g}"
        )
    model = gpustat.mixed.Model(
        formulas,
        table,
        relations=relations,
        weights=weights,
        residual_by=residual_by,
        missing=missing or None,
    )
    click.echo(f"{model.records:,} records of {len(table):,} rows, {model.n_equations:,} equations")
    click.echo(model.describe().to_string(float_format="{:.6g}".format) + "\n")

    is_given = len(given) == len(model.components) and "nan" not in "".join(variances).lower()
    fit = model.blup(given) if is_given else model.reml(method=method, fixed=given, rng=seed)
    click.echo(fit)
    if fit.method == "REML":
        click.echo(f"Log-likelihood {fit.loglik:.6f}, AIC {fit.aic:.4f}")
    _echo_heritabilities(fit, model.traits)
    if out:
        _write(fit, out, seed)
    return int(not fit.converged)


def _variance(text: str) -> tuple[str, Any]:
    term, _, value = text.rpartition("=")
    try:
        return term, [[float(cell) for cell in row.split(",")] for row in value.split(";")]
    except ValueError:
        raise gpustat.InputError(
            f"--variance must read like herd=0.5 or 'A(id)=1,0.5;0.5,2', not {text!r}"
        ) from None


def _echo_heritabilities(fit: Any, traits: tuple[str, ...]) -> None:
    import numpy as np

    for term in (term for term in fit.random if term.startswith("A(")):
        try:
            values, errors = np.atleast_1d(fit.heritability(term), fit.heritability_se(term))
        except gpustat.InputError:  # With random slopes there is no single heritability.
            return
        for trait, value, error in zip(traits, values, errors, strict=True):
            click.echo(
                f"Heritability of {trait}: {value:#.4g}" + f" (se {error:#.4g})" * bool(error > 0)
            )


def _write(fit: Any, out: Path, seed: int) -> None:
    import pandas as pd

    fixed = fit.fixed.rename_axis("effect") if fit.fixed.index.nlevels == 1 else fit.fixed
    tables = {"variances": fit.variance_table().reset_index(), "fixed": fixed.reset_index()}
    parts = []
    for term, frame in fit.random.items():
        pev, reliability = fit.pev(term, rng=seed), fit.reliability(term, rng=seed)
        for effect in frame:
            values = {
                "estimate": frame[effect],
                "pev": pev[effect],
                "reliability": reliability[effect],
            }
            part = pd.DataFrame({"term": term, "effect": effect, "id": frame.index, **values})
            parts.append(
                part.sort_values("estimate", ascending=False).assign(pev_method=pev.attrs["method"])
            )
    if parts:
        tables["random"] = pd.concat(parts)
    for name, table in tables.items():
        write_table(table, out / f"{name}.csv")
    click.echo(f"Wrote {', '.join(f'{name}.csv' for name in tables)} to {out}", err=True)
