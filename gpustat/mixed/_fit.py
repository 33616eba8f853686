"""A solved mixed model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._core.result import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """Estimates and predictions at given variances.

    Attributes:
        variances: A k x k frame for each term, and for "residual".
        random: For each term, a frame of predictions with a row per id and a column per effect.
        aliased: The fixed effects that depend on others, and so were set to 0.
        residual_norm: The relative residual of the equations, which `tol` bounds.
    """

    formula: str
    records: int
    variances: dict[str, pd.DataFrame]
    random: dict[str, pd.DataFrame]
    aliased: tuple[str, ...]
    converged: bool
    iterations: int
    residual_norm: float
    _estimates: pd.Series
    _standard_errors: Callable[[], Floats]

    @cached_property
    def fixed(self) -> pd.DataFrame:
        """`estimate` and `se`. Each `se` takes a solve, so it is NaN where all would take long."""
        return pd.DataFrame({"estimate": self._estimates, "se": self._standard_errors()})

    def to_frame(self) -> pd.DataFrame:
        """Every solution, in the columns term, effect, level and estimate."""
        parts = [self._estimates.rename_axis("effect").reset_index(name="estimate")]
        parts[0] = parts[0].assign(term="fixed", level="")
        for term, frame in self.random.items():
            for effect, values in frame.items():
                part = values.rename_axis("level").reset_index(name="estimate")
                parts.append(part.assign(term=term, effect=effect))
        return pd.concat(parts, ignore_index=True)[["term", "effect", "level", "estimate"]]

    def _heading(self) -> str:
        ending = "converged" if self.converged else "NOT converged"
        progress = f"{ending} after {self.iterations} iterations"
        return f"BLUP of {self.formula}: {self.records:,} records, {progress}"

    def _summary(self) -> pd.DataFrame:
        rows = {
            (term, effect): (
                len(values),
                self.variances[term].loc[effect, effect],
                values.min(),
                values.max(),
            )
            for term, frame in self.random.items()
            for effect, values in frame.items()
        }
        rows["residual", ""] = self.records, self.variances["residual"].iloc[0, 0], None, None
        index = pd.MultiIndex.from_tuples(rows)
        return pd.DataFrame(rows.values(), index, ["levels", "variance", "lowest", "highest"])

    def __repr__(self) -> str:
        fixed = self._estimates.to_string(max_rows=10, float_format="{:.6g}".format)
        return super().__repr__() + (f"\nFixed effects:\n{fixed}" if len(self._estimates) else "")
