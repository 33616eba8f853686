"""A fit's main tables, and how they print."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpustat._core.result import Result
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.effects.terms import terms_of
from gpustat.mixed._results.tables.effects import WIDE, is_aliased

NUMBER = "{:.6g}".format
_FORMATS = {"df": "{:.4g}", "den_df": "{:.4g}", "statistic": "{:.4g}", "pvalue": "{:.3g}"}
METHOD_NAMES = {
    "satterthwaite": "Satterthwaite's degrees of freedom",
    "kenward-roger": "Kenward and Roger's method",
    "wald": "Wald tests",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Summary(Result):
    """What `Fit.summary` returns. It prints as a report.

    Attributes
    ----------
    criteria : pandas.Series
        `loglik`, `aic` and `bic`. It is empty if the variances were given.
    variances : pandas.DataFrame
        The table of `Fit.variance_table`.
    fixed : pandas.DataFrame
        The table of `Fit.tests`, which `to_frame` returns too.
    device : str
        Where the fit ran.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
    >>> fit.summary().criteria.index.tolist()
    ['loglik', 'aic', 'bic']
    """

    criteria: pd.Series
    variances: pd.DataFrame
    fixed: pd.DataFrame
    _text: str

    def to_frame(self) -> pd.DataFrame:
        """Give the tests of the fixed effects.

        Returns
        -------
        pandas.DataFrame
            The table `fixed`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> fit = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0]).reml()
        >>> fit.summary().to_frame().columns.tolist()
        ['estimate', 'se', 'df', 'statistic', 'pvalue', 'low', 'high']
        """
        return self.fixed

    def _heading(self) -> str:
        return self._text.partition("\n")[0]

    def __repr__(self) -> str:
        return self._text


def as_text(table: pd.DataFrame, max_rows: int | None = None) -> str:
    """The table with as many digits as each column deserves."""
    formats = {name: _FORMATS[name].format for name in table if name in _FORMATS}
    either = table.columns.intersection(["sd", "correlation"])  # A row has only one of these.
    table = table.assign(**{name: table[name].map(NUMBER).replace("nan", "") for name in either})
    text = table.to_string(max_rows=max_rows, float_format=NUMBER, formatters=formats)
    return "\n".join(line.rstrip() for line in text.splitlines())


def fixed_lines(equations: Equations, table: pd.DataFrame) -> list[str]:
    """A table of the fixed effects as text. A term with very many gets one line."""
    lines, is_listed, start = [], np.ones(len(table), bool), 0
    for trait, fixed in zip(equations.records.traits, equations.fixed, strict=True):
        for name, _, columns in terms_of(fixed.design):
            rows = slice(start + columns.start, start + columns.stop)
            if (count := rows.stop - rows.start) > WIDE:
                is_listed[rows], values = False, table["estimate"].iloc[rows]
                lines.append(
                    f"{name}{f' of {trait}' * (equations.trait_count > 1)}: {count:,} effects "
                    f"from {NUMBER(values.min())} to {NUMBER(values.max())}, listed in fit.fixed"
                )
        start += len(fixed.labels)
    if (table["se"].isna().to_numpy() & is_listed & ~is_aliased(equations)).any():
        lines.append("The model is too large for all standard errors at once; see fit.tests().")
    if equations.aliased:
        shown = ", ".join(equations.aliased[:10]) + ", ..." * (len(equations.aliased) > 10)
        lines.append(f"Set to 0, as they depend on others: {shown}")
    return [as_text(table[is_listed])] * bool(is_listed.any()) + lines
