"""Tables of estimated marginal means, and of their differences."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Integers
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.effects import statistics, tukey
from gpustat.mixed._inference.effects.errors import Errors, forms
from gpustat.mixed._inference.effects.grid import Grid
from gpustat.mixed._results.tables.effects import estimates_of, of_centred, t_table

ADJUSTMENTS = "tukey", "bonferroni", "none"


class Means:
    """The means of each combination of the `factors`, within each of those `by`."""

    def __init__(self, errors: Errors, factors: Any, by: Any, at: Any) -> None:
        equations, self._errors = errors.solution.equations, errors
        self._compared, self._by = _variables(equations, factors), _variables(equations, by)
        names = [*self._by, *self._compared]
        if not self._compared or len(set(names)) < len(names):
            raise InputError("name one factor at least, and each only once")
        if not isinstance(at, Mapping | None):
            raise InputError("at must be a dict, such as {'age': [2, 4]}")
        at = {_variable(equations, name): values for name, values in (at or {}).items()}
        cells, contrasts = {}, []
        for trait, fixed in enumerate(equations.fixed):
            if set(names) <= set(fixed.design.variables):
                grid = Grid(fixed.design, equations.records.of_trait(trait), at)
                cells[equations.records.traits[trait]], rows = grid.means(names)
                contrasts.append(of_centred(equations, trait, rows @ fixed.uncentring))
        if not cells:
            raise InputError(f"no trait's formula has all of {names}")
        self._cells, self._contrasts = pd.concat(cells.values()), sparse.vstack(contrasts, "csr")
        if equations.trait_count > 1:
            traits = np.repeat(list(cells), [len(table) for table in cells.values()])
            self._cells.insert(0, "trait", traits, allow_duplicates=True)

    def table(self, method: str, level: float) -> pd.DataFrame:
        estimates = estimates_of(self._errors, self._contrasts, "means")
        table = t_table(estimates, self._errors.separate(self._contrasts, method), level)
        return table.drop(columns=["statistic", "pvalue"]).set_axis(_index(self._cells))

    def differences(self, adjust: str, method: str, level: float) -> pd.DataFrame:
        """All pairs within each family: a trait, and a combination of the variables `by`."""
        families = self._cells.iloc[:, : -len(self._compared)]
        is_first = ~families.duplicated() if families.size else np.arange(len(self._cells)) == 0
        members = np.split(np.arange(len(self._cells)), np.flatnonzero(is_first)[1:])
        size = sum(len(rows) ** 2 for rows in members) * 300.0
        CPU.require(size, "these comparisons", "choose fewer levels with at=")
        pairs = [rows[np.array(np.triu_indices(len(rows), 1))] for rows in members]
        first, second = np.hstack(pairs)
        if not len(first):
            raise InputError(
                f"there is only one mean of {':'.join(self._compared)} to compare; give a "
                "covariate's values with at="
            )
        identity = sparse.eye_array(len(self._cells), format="csr")
        differences = identity[first] - identity[second]
        estimates = estimates_of(self._errors, differences @ self._contrasts, "differences")
        moments = self._errors.joint(self._contrasts, method).map(lambda m: forms(differences, m))
        table = t_table(estimates, moments, level)
        if adjust != "none":
            sizes = np.repeat([len(rows) for rows in members], [rows.shape[1] for rows in pairs])
            _adjust(table, sizes, adjust, level)
        labels = self._cells.iloc[:, -len(self._compared) :].astype(str).to_numpy()
        labels = np.array([":".join(parts) for parts in labels], object)
        index = families.iloc[first].assign(contrast=labels[first] + " - " + labels[second])
        return table.set_axis(_index(index))


def _adjust(table: pd.DataFrame, sizes: Integers, adjust: str, level: float) -> None:
    """Widen each pair's p-value and interval, for the number of means in its family."""
    estimates, errors, df, ratios, pvalues, low, high = table.to_numpy(copy=True).T
    is_known = np.isfinite(ratios) & (df > 0)
    for size in np.unique(sizes[is_known]).tolist():
        rows = is_known & (sizes == size)
        if adjust == "tukey":
            pvalues[rows] = tukey.exceedance(2**0.5 * abs(ratios[rows]), size, df[rows])
            margins = errors[rows] * tukey.critical(1 - level, size, df[rows]) / 2**0.5
        else:
            pairs = size * (size - 1) / 2
            pvalues[rows] = (pairs * pvalues[rows]).clip(0, 1)
            margins = errors[rows] * statistics.t_critical((1 - level) / pairs, df[rows])
        low[rows], high[rows] = estimates[rows] - margins, estimates[rows] + margins
    table["pvalue"], table["low"], table["high"] = pvalues, low, high


def _index(table: pd.DataFrame) -> pd.Index:
    return pd.MultiIndex.from_frame(table) if table.shape[1] > 1 else pd.Index(table.iloc[:, 0])


def _variables(equations: Equations, given: Any) -> list[str]:
    """Columns of the data, from a list of names, or from a term such as "a:C(b)"."""
    if isinstance(given, str):
        is_column = any(given in fixed.design.variables for fixed in equations.fixed)
        given = [given] if is_column else re.split(r"[:*](?=[^`]*(?:`[^`]*`[^`]*)*$)", given)
    if not pd.api.types.is_list_like(given) and given is not None:
        raise InputError(f"give the name of a column, or a list of them, not {given!r}")
    return [] if given is None else [_variable(equations, name) for name in given]


def _variable(equations: Equations, name: Any) -> str:
    known = sorted({column for fixed in equations.fixed for column in fixed.design.variables})
    bare = re.sub(
        r"^(?:C|factor)\(\s*(`[^`]+`|[^,]+?)\s*(,.*)?\)$", r"\1", str(name).strip()
    ).strip("`")
    if name not in known and bare not in known:
        raise InputError(f"{name!r} is not in the fixed part of the formula, which reads {known}")
    return name if name in known else bare
