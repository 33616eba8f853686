"""Prints and writes the results of the command `mixed`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat.io._files.write import write_table

_OF_FITS = "variances", "fixed", "random", "thresholds", "family", "summary", "samples"
_OF_TESTS = "criteria", "anova", "means", "pairs", "intervals", "residuals"
_OF_TRIALS = "autocorrelation", "loadings", "line_means"
TABLES = (
    *_OF_FITS,
    *_OF_TESTS,
    *_OF_TRIALS,
    "markers",
    "dropped",
    "predictions",
    "validation",
    "scan",
)
MAX_TESTED = 500  # Fixed effects, up to which the analysis of variance is made unasked.


@dataclass
class Report:
    """Each part is printed, and with --out also written as a table."""

    fit: Any
    out: Path | None
    with_pev: bool
    seed: int
    df: str

    def add_fit(self, traits: tuple[str, ...], genotypes: Any) -> None:
        fit = self.fit
        summary = fit if fit.method == "Gibbs" else fit.summary(self.df)
        click.echo(summary)
        self._echo_heritabilities(traits)
        if not self.out:
            return
        fixed = summary.fixed
        fixed = fixed.rename_axis("effect") if fixed.index.nlevels == 1 else fixed
        self._write("variances", fit.variance_table().reset_index())
        self._write("fixed", fixed.reset_index())
        if fit.random:
            self._write("random", self._ranked())
        if summary is not fit and len(summary.criteria):
            self._write("criteria", summary.criteria.to_frame().T)
        if isinstance(fit, gpustat.mixed.GeneralizedFit):
            self._write("family", _family_table(fit))
        if fit.thresholds is not None:
            self._write("thresholds", fit.thresholds.rename_axis("between").reset_index())
        if fit.method == "Gibbs":
            self._write("summary", fit.summary().rename_axis("quantity").reset_index())
            self._write("samples", fit.samples.reset_index(allow_duplicates=True))
        elif any(term.startswith(("G(", "H(")) and "):" not in term for term in fit.random):
            effects = fit.marker_effects().add_prefix("effect ")
            self._write("markers", genotypes.markers.assign(**effects).reset_index())
        if genotypes is not None and len(genotypes.dropped):
            self._write("dropped", genotypes.dropped)

    def add_structures(self) -> None:
        """The tables of AR1 residuals and of factor-analytic terms, which the summary printed."""
        import pandas as pd

        fit = self.fit
        if len(estimates := fit.autocorrelation):
            table = pd.DataFrame({"estimate": estimates, "se": fit.autocorrelation_se})
            names = ["axis", "class"][: table.index.nlevels]
            self._write("autocorrelation", table.rename_axis(names).reset_index())
        if fit.loadings:
            self._write("loadings", pd.concat(fit.loadings, names=["term", "effect"]).reset_index())

    def add_line_means(self, term: str) -> None:
        import pandas as pd

        selected = self.fit._equations.term(term)
        methods = ["standard", "cullis"][: 1 + (selected.k == len(set(selected.traits)))]
        values = {method: self.fit.line_mean_heritability(term, method) for method in methods}
        table = pd.DataFrame(values, pd.Index(self.fit._equations.records.traits, name="trait"))
        self._add_table("line_means", f"Heritability of the means of {selected.name}", table)

    def add_anova(self, kind: int) -> None:
        if len(table := self.fit.anova(kind, self.df)):
            self._add_table("anova", f"Analysis of variance, type {kind}", table)

    def add_means(self, factors: str, by: str | None) -> None:
        self._add_table(
            "means", "Estimated marginal means", self.fit.means(factors, self.df, by=by)
        )
        pairs = self.fit.means(factors, self.df, by=by, pairwise=True)
        self._add_table("pairs", "Their differences, with Tukey's adjustment", pairs)

    def add_intervals(self, method: str, n_resamples: int) -> None:
        table = self.fit.intervals(method, n_resamples=n_resamples, rng=self.seed)
        self._add_table("intervals", f"95% intervals, by {method}", table)

    def add_residuals(self, traits: tuple[str, ...]) -> None:
        """A row for each record and trait, under the label that the data's reader gave it."""
        import pandas as pd

        fit = self.fit
        columns = {"fitted": fit.fitted, "residual": fit.residuals}
        columns["pearson"] = fit.residuals_of("pearson")
        by_trait = [pd.DataFrame(values) for values in columns.values()]
        parts = {
            trait: pd.concat([table[trait] for table in by_trait], axis=1, keys=columns).dropna()
            for trait in traits
        }
        names = ["trait", fit.fitted.index.name or "row"]
        self._write("residuals", pd.concat(parts, names=names).reset_index())

    def add_predictions(self, values: Any) -> None:
        table = values.to_string(max_rows=10 if self.out else None, float_format="{:.6g}".format)
        click.echo(f"\nBreeding values of the new genotypes\n{table}")
        self._write("predictions", values.reset_index())

    def add(self, name: str, result: Any) -> Any:
        click.echo(f"\n{result}")
        table = result.to_frame()
        self._write(name, table.reset_index(drop=table.index.name is None))
        return result

    def _add_table(self, name: str, title: str, table: Any) -> None:
        from gpustat.mixed._results.tables.summary import as_text

        click.echo(f"\n{title}\n{as_text(table, max_rows=60 if self.out else None)}")
        self._write(name, table.reset_index(allow_duplicates=True))

    def _write(self, name: str, table: Any) -> None:
        if self.out:
            write_table(table, self.out / f"{name}.csv")

    def _echo_heritabilities(self, traits: tuple[str, ...]) -> None:
        from gpustat.mixed._results.heritability import UnknownRole

        terms = [term for term in self.fit.random if term.startswith(("A(", "G(", "H("))]
        for term in terms:
            labels = [trait + f" by {term}" * (len(terms) > 1) for trait in traits]
            try:
                for label, text in zip(labels, self._heritabilities(term), strict=True):
                    click.echo(f"Heritability of {label}: {text}")
            except UnknownRole:
                both = self._heritabilities(term, False), self._heritabilities(term, True)
                for trait, share, fourfold in zip(traits, *both, strict=True):
                    click.echo(
                        f"Share of {term} in the variance of {trait}: {share}; if these animals "
                        f"are the parents of the recorded ones, the heritability is {fourfold}"
                    )
            except gpustat.InputError:  # With random slopes there is no single heritability.
                return

    def _heritabilities(self, term: str, parent: bool | None = None) -> list[str]:
        import numpy as np

        values = np.atleast_1d(self.fit.heritability(term, parent=parent))
        errors = np.atleast_1d(self.fit.heritability_se(term, parent=parent))
        return [
            f"{value:#.4g}" + f" (se {error:#.4g})" * bool(error > 0)
            for value, error in zip(values, errors, strict=True)
        ]

    def _ranked(self) -> Any:
        import pandas as pd

        fit, parts = self.fit, []
        options = {} if fit.method == "Gibbs" else {"rng": self.seed}
        for term, frame in fit.random.items():
            columns, notes = {"estimate": frame}, {}
            if self.with_pev:
                pev, reliability = fit.pev(term, **options), fit.reliability(term, **options)
                columns |= {"pev": pev, "reliability": reliability}
                notes["pev_method"] = pev.attrs["method"]
            if fit.method == "Gibbs":
                columns |= {end: fit.interval(term)[end] for end in ("low", "high")}
            for effect in frame:
                values = {name: table[effect] for name, table in columns.items()}
                part = pd.DataFrame({"term": term, "effect": effect, "id": frame.index, **values})
                parts.append(part.sort_values("estimate", ascending=False).assign(**notes))
        return pd.concat(parts)


def _family_table(fit: Any) -> Any:
    import pandas as pd

    names = "family", "link", "method", "nodes", "theta", "theta_se", "dispersion"
    return pd.DataFrame([{name: getattr(fit, name) for name in names}]).dropna(axis=1)
