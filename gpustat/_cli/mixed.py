import re
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _breeding, _options, _outputs, _relations
from gpustat.io._files.write import write_figure

_BETWEEN_FORMULAS = re.compile(r";(?=[^`]*(?:`[^`]*`[^`]*)*$)")  # A semicolon outside backticks.

_GLMMS = "binomial", "poisson", "negative_binomial"


@click.command()
@click.argument("formula")
@click.argument("data", type=_relations.FILE)
@_options.sheet
@_options.decimal
@_relations.options
@click.option(
    "--variance",
    "variances",
    multiple=True,
    metavar="TERM=VALUE",
    help="A number, or rows as 1,0.5;0.5,2. It is held.",
)
@click.option("--weights", metavar="COLUMN", help="Divides each record's residual variance.")
@click.option("--ar1", metavar="COLUMNS", help="Correlated residuals: day, or row,column.")
@click.option("--ar1-by", metavar="COLUMNS", help="The subject or site within which they are.")
@click.option("--residual-by", metavar="COLUMN", help="Its values each get a residual variance.")
@click.option(
    "--missing",
    type=float,
    multiple=True,
    help="A code for a missing trait; nan if all else is real.",
)
@click.option("--drop-incomplete", is_flag=True, help="Leave out rows that lack a covariate or id.")
@click.option("--family", type=click.Choice(["gaussian", *_GLMMS, "threshold"]), default="gaussian")
@click.option("--link", metavar="LINK", help="Binomial: logit, probit or cloglog.")
@click.option("--nodes", default=1, help="GLMM: of the quadrature. 1 is Laplace's approximation.")
@click.option("--theta", type=float, help="Negative binomial: it is held.")
@click.option(
    "--method",
    type=click.Choice(["auto", "exact", "stochastic", "gibbs", "laplace", "pql"]),
    default="auto",
    help="Exact is for linear models, and laplace and pql are for GLMMs.",
)
@click.option(
    "--samples", "n_samples", type=int, help="Gibbs: draws of each chain; by default 2000."
)
@click.option("--burn-in", type=int, help="Gibbs: sweeps before those; by default 500.")
@click.option("--thin", type=int, help="Gibbs: sweeps for each draw; by default 1.")
@click.option("--chains", type=int, help="Gibbs: by default 4.")
@click.option(
    "--prior",
    "priors",
    type=(str, float),
    multiple=True,
    metavar="TERM=VALUE DF",
    help="Gibbs: an inverse Wishart in place of the half-t.",
)
@_outputs.file(
    "--checkpoint",
    "Gibbs: a file that keeps the run, and from which it goes on.",
    ".npz",
    is_text=False,
)
@click.option(
    "--df",
    type=click.Choice(["satterthwaite", "kenward-roger", "wald"], case_sensitive=False),
    help="For tests of fixed effects; by default satterthwaite, or wald after stochastic REML.",
)
@click.option(
    "--anova",
    type=click.IntRange(0, 3),
    metavar="TYPE",
    help="Of the tests of terms: 1 to 3, or 0 for none. By default 3 for exact REML and ML.",
)
@click.option("--means", metavar="FACTORS", help="Marginal means and their differences: a or a:b.")
@click.option("--means-by", metavar="FACTORS", help="Compare those within the levels of these.")
@click.option(
    "--intervals",
    type=click.Choice(["profile", "bootstrap"]),
    help="Intervals for the variances, correlations and heritabilities.",
)
@click.option(
    "--residuals/--no-residuals",
    default=None,
    help="Whether --out gets fitted values and residuals. By default it does for REML and ML.",
)
@click.option("--line-means", metavar="TERM", help="The heritability of the means of its lines.")
@click.option("--diagnostics", is_flag=True, help="Make --plot draw the residuals.")
@click.option("--predict", type=click.Path(path_type=Path), help="New genotypes to predict.")
@click.option("--min-overlap", default=0.8, help="The share of the fit's markers that they need.")
@click.option("--cross-validate", "folds", metavar="FOLDS", help="How many, or a column of them.")
@click.option("--scan", is_flag=True, help="Test each marker of --genotypes.")
@click.option(
    "--resamples",
    type=int,
    help="Data sets to simulate for the bootstrap, or for the scan's threshold, which 0 skips.",
)
@_outputs.plot("A picture of the scan, the chains' traces, or the predictions.")
@click.option("--pev/--no-pev", default=True, help="Whether --out gets PEV and reliabilities.")
@_options.seed
@_outputs.folder(*_breeding.TABLES)
@_options.settings
def mixed(
    formula: str,
    data: Path,
    sheet: str | None,
    decimal: str | None,
    sources: _relations.Sources,
    variances: tuple[str, ...],
    weights: str | None,
    ar1: str | None,
    ar1_by: str | None,
    residual_by: str | None,
    missing: tuple[float, ...],
    drop_incomplete: bool,
    family: str,
    link: str | None,
    nodes: int,
    theta: float | None,
    method: str,
    priors: tuple[tuple[str, float], ...],
    df: str | None,
    anova: int | None,
    means: str | None,
    means_by: str | None,
    intervals: str | None,
    residuals: bool | None,
    line_means: str | None,
    diagnostics: bool,
    predict: Path | None,
    min_overlap: float,
    folds: str | None,
    scan: bool,
    resamples: int | None,
    plot: Path | None,
    pev: bool,
    seed: int,
    out: Path | None,
    **sampling: Any,
) -> int:
    """Fit a mixed model by BLUP, REML or Gibbs sampling, or a GLMM by maximum likelihood.

    FORMULA is such as "milk ~ C(herd) + (1 | A(id))"; separate the formulas of several traits with
    semicolons. It is BLUP if every variance is given. The exit status is 1 if the fit did not
    converge.
    """
    from gpustat.mixed._design.formula import columns_of

    formulas = [part.strip() for part in _BETWEEN_FORMULAS.split(formula)]
    given = dict(_variance(text, "--variance") for text in variances)
    beliefs = dict(starmap(_prior, priors))
    sampling = {name: value for name, value in sampling.items() if value is not None}
    labels, others = columns_of(formulas)
    sources.require_for(formula)
    if (predict or scan) and not sources.genotypes:
        raise gpustat.InputError("--predict and --scan need --genotypes FILE")
    if means_by and not means:
        raise gpustat.InputError("--means-by needs --means")
    if theta is not None and family != "negative_binomial":
        raise gpustat.InputError("--theta needs --family negative_binomial")
    if nodes != 1 and family not in _GLMMS:
        raise gpustat.InputError(f"--nodes needs a --family among {', '.join(_GLMMS)}")
    if diagnostics and not plot:
        raise gpustat.InputError("--diagnostics needs --plot FILE")
    if ar1_by and not ar1:
        raise gpustat.InputError("--ar1-by needs --ar1")
    residual = gpustat.mixed.AR1(*_names(ar1), by=_names(ar1_by)) if ar1 else None
    labels, others = labels | {*_names(ar1_by)}, others | {*_names(ar1)}
    labels |= {name for name in (residual_by, folds) if name and not name.isdigit()}
    columns = sorted(labels | others | ({weights} if weights else set()))
    table = gpustat.io.read_table(
        data, columns=columns, labels=labels, sheet=sheet, decimal=decimal
    )
    relations = sources.read(formula)
    new = gpustat.io.read_genotypes(predict, family_ids=sources.family_ids) if predict else None
    model = gpustat.mixed.Model(
        formulas,
        sources.records(table, formulas, relations, is_scanned=scan),
        relations=relations,
        weights=weights,
        residual=residual,
        residual_by=residual_by,
        missing=missing or None,
        drop_incomplete=drop_incomplete,
        family=family,
        link=link,
    )
    components = [*model.components, *["autocorrelation"] * bool(ar1)]
    if unknown := [term for term in (*given, *beliefs) if term not in components]:
        terms = ", ".join(map(repr, components))
        raise gpustat.InputError(f"the model has no variance {unknown[0]!r}; its own are {terms}")
    sources.warn_if_unused(formula, is_scanned=scan)
    click.echo(f"{model.records:,} records of {len(table):,} rows, {model.n_equations:,} equations")
    click.echo(model.describe().to_string(float_format="{:.6g}".format) + "\n")

    known = given.keys() | ({"residual"} if family == "threshold" else set())
    is_given = len(known) == len(components) and "nan" not in "".join(variances).lower()
    if family == "negative_binomial":
        given, is_given = (
            (given | {"theta": theta}, is_given) if theta is not None else (given, False)
        )
    is_given &= family not in _GLMMS or bool(model.terms)
    is_sampled = method == "gibbs" or (method == "auto" and family == "threshold" and not is_given)
    if not is_sampled and (sampling or priors):
        raise gpustat.InputError("the options of Gibbs sampling need --method gibbs")
    if is_sampled and (predict or scan or folds):
        raise gpustat.InputError("--predict, --scan and --cross-validate need BLUP or REML")
    if is_sampled and (anova or means or intervals or residuals or diagnostics):
        raise gpustat.InputError(
            "--anova, --means, --intervals, --residuals and --diagnostics need BLUP or REML"
        )
    if is_sampled and line_means:
        raise gpustat.InputError("--line-means needs BLUP or REML")
    if is_sampled:
        fit: Any = model.gibbs(priors=beliefs, fixed=given, rng=seed, **sampling)
    elif is_given:
        fit = model.blup(given)
    elif family in _GLMMS:
        fit = model.ml(nodes=nodes, method=method, fixed=given, rng=seed)
    else:
        fit = model.reml(method=method, fixed=given, rng=seed)
    df = df or ("wald" if fit.method == "stochastic REML" else "satterthwaite")
    report = _breeding.Report(fit, out, pev, seed, df)
    report.add_fit(model.traits, relations.get("G"))
    if not is_sampled:
        report.add_structures()
    if line_means:
        report.add_line_means(line_means)
    if anova:
        report.add_anova(anova)
    elif anova is None and fit.method in ("REML", "ML") and len(fit.fixed) <= _breeding.MAX_TESTED:
        with suppress(gpustat.InputError):  # A model with custom contrasts may have none.
            report.add_anova(3)
    if means:
        report.add_means(means, means_by)
    if intervals:
        report.add_intervals(intervals, resamples or 999)
    if out and (residuals or (residuals is None and fit.method.endswith(("ML", "PQL")))):
        report.add_residuals(model.traits)
    if new is not None:
        report.add_predictions(fit.predict_genotypes(new, min_overlap=min_overlap))
    if folds:
        count = int(folds) if folds.isdigit() else folds
        report.add("validation", model.cross_validate(fit.variances, folds=count, rng=seed))
    shown = fit
    if scan:
        tests = fit.scan(relations["G"], loco=sources.loco, n_resamples=resamples, rng=seed)
        shown = report.add("scan", tests)
    if plot and diagnostics:
        write_figure(fit.plot_diagnostics(), plot)
    elif plot:
        write_figure(fit.plot_traces() if is_sampled else shown.plot().figure, plot)
    return int(not fit.converged)


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _variance(text: str, option: str) -> tuple[str, Any]:
    try:
        term, value = text.rsplit("=", 1)
        return term.strip(), [[float(cell) for cell in row.split(",")] for row in value.split(";")]
    except ValueError:
        raise gpustat.InputError(
            f"{option} must read like herd=0.5 or 'A(id)=1,0.5;0.5,2', not {text!r}"
        ) from None


def _prior(text: str, df: float) -> tuple[str, Any]:
    term, scale = _variance(text, "--prior")
    return term, gpustat.mixed.InverseWishart(scale, df)
