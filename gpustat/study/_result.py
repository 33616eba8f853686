"""The replicates of a study, and their summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._core.checks import fraction
from gpustat._core.result import Result
from gpustat.study import _plot
from gpustat.study._blocks import Columns, Failure, Finished, Outcome
from gpustat.study._grid import Cell
from gpustat.study._manifest import Manifest
from gpustat.study._summary import ERROR, MISSING, measures

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Truth: TypeAlias = float | str | Callable[..., float] | None


class _Replicates(NamedTuple):
    """The finished replicates of one cell."""

    cell: Cell
    numbers: Integers
    columns: Columns
    failed: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StudyResult(Result):
    """What a trial returned in each cell of a study.

    Attributes
    ----------
    name : str
        The name of the trial.
    seed, block : int
        Passing them as `rng` and `block` repeats the study.
    failures : tuple of Failure
        The blocks that raised an exception. Their replicates are absent.
    pending : int
        The number of replicates that an unfinished folder still lacks.

    Examples
    --------
    >>> from gpustat import study
    >>> def trial(rng, size, n):
    ...     return {"estimate": rng.normal(size=(size, n)).mean(axis=1)}
    >>> result = study.run(trial, {"n": [4, 100]}, rng=1)
    >>> result.seed, result.block, result.failures
    (1, 100, ())
    """

    name: str
    seed: int
    block: int
    failures: tuple[Failure, ...]
    pending: int
    _cells: tuple[_Replicates, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Return the replicates as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each replicate, with its cell, its number in that cell and the trial's
            outputs.

        Examples
        --------
        >>> from gpustat import study
        >>> def trial(rng, size, n):
        ...     return {"estimate": rng.normal(size=(size, n)).mean(axis=1)}
        >>> result = study.run(trial, {"n": [4, 100]}, rng=1)
        >>> result.to_frame().columns.tolist()
        ['n', 'replicate', 'estimate']
        """
        import pandas as pd

        counts = [len(group.numbers) for group in self._cells]
        cells = self._grid().take(np.repeat(range(len(counts)), counts)).reset_index(drop=True)
        numbers = np.concatenate([group.numbers for group in self._cells])
        columns = _joined([group.columns for group in self._cells], counts)
        return pd.concat([cells, pd.DataFrame({"replicate": numbers} | columns)], axis=1)

    def summary(self, truth: Truth = None, *, alpha: float = 0.05) -> "pd.DataFrame":
        """Measure how well the method does in each cell.

        Besides the mean of each output, an `estimate` gives `bias` and `rmse`, `low` and `high`
        give `coverage` and `width`, and a `pvalue` gives `power`. A prefix carries over, so
        `bca_low` and `bca_high` give `bca_coverage`. A measure whose name is already that of an
        output or a condition gets a final underscore.

        Parameters
        ----------
        truth : float or str or callable, optional
            The true value, as a number, the name of an output or a condition, or a function
            ``truth(**cell)``. The default is whichever is called `truth`, with the method's prefix
            or else without.
        alpha : float
            A p-value up to this is a rejection.

        Returns
        -------
        pandas.DataFrame
            A row for each cell, with the number of `replicates`, the number that `failed`, and
            each measure. A measure's Monte Carlo error is in a column that ends in ``_mc_error``.
            NaN is left out, and counted in one that ends in ``_missing``.

        References
        ----------
        Morris, T. P., White, I. R. and Crowther, M. J. (2019). Using simulation studies to evaluate
        statistical methods. Statistics in Medicine 38, 2074-2102.

        Examples
        --------
        >>> from gpustat import study
        >>> def trial(rng, size, n):
        ...     return {"estimate": rng.normal(size=(size, n)).mean(axis=1)}
        >>> result = study.run(trial, {"n": [4, 100]}, rng=1)
        >>> result.summary(truth=0)[["n", "rmse"]].round(1)
             n  rmse
        0    4   0.5
        1  100   0.1
        """
        import pandas as pd

        alpha = fraction(alpha, "alpha")
        by_cell = [
            measures(group.columns, group.cell.values, truth, alpha) for group in self._cells
        ]
        table: dict[str, Any] = {
            "replicates": [len(group.numbers) for group in self._cells],
            "failed": [group.failed for group in self._cells],
        }
        for name in dict.fromkeys(name for row in by_cell for name in row):
            rows = (row.get(name, (np.nan, np.nan, 0)) for row in by_cell)
            table[name], table[name + ERROR], missing = zip(*rows, strict=True)
            table |= {name + MISSING: missing} if any(missing) else {}
        return pd.concat([self._grid(), pd.DataFrame(table)], axis=1)

    def plot(
        self,
        measures: str | Sequence[str] | None = None,
        *,
        x: str | None = None,
        truth: Truth = None,
        alpha: float = 0.05,
    ) -> "Figure":
        """Draw the summary across the grid, with bars of two Monte Carlo errors on each side.

        Parameters
        ----------
        measures : str or sequence of str, optional
            Columns of `summary`, or their endings: "coverage" stands for that of every method.
            Each gets a row of panels. The default is bias, RMSE, coverage and power, or else
            the means.
        x : str, optional
            The condition on the horizontal axis. The default is the one with the most values.
        truth, alpha
            As in `summary`.

        Returns
        -------
        matplotlib.figure.Figure
            A figure of at most 36 panels.

        Examples
        --------
        >>> from gpustat import study
        >>> def trial(rng, size, n):
        ...     return {"estimate": rng.normal(size=(size, n)).mean(axis=1)}
        >>> result = study.run(trial, {"n": [4, 100]}, rng=1)
        >>> figure = result.plot("rmse", truth=0)
        """
        conditions = list(self._grid().columns)
        return _plot.draw(self.summary(truth, alpha=alpha), conditions, measures, x)

    def _grid(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([group.cell.values for group in self._cells], range(len(self._cells)))

    def _heading(self) -> str:
        replicates = sum(len(group.numbers) for group in self._cells)
        failed = f", {len(self.failures):,} of which failed" if self.failures else ""
        pending = f", {self.pending:,} replicates still to run" if self.pending else ""
        return (
            f"Study of {self.name}: {replicates:,} replicates "
            f"in {len(self._cells):,} cell(s), blocks of {self.block:,}{failed}{pending}, "
            f"seed {self.seed}"
        )

    def _summary(self) -> "pd.DataFrame":
        return self.summary()


def assemble(design: Manifest, outcomes: Mapping[tuple[str, int], Outcome]) -> StudyResult:
    cells, failures, devices, pending = [], [], set(), 0
    for cell, replicates in design.cells.values():
        numbers, parts, failed = [np.arange(0)], [Columns()], 0
        for block in design.blocks(cell, replicates):
            first, outcome = block.number * block.size, outcomes.get(block.key)
            count = min(block.size, replicates - first)
            if isinstance(outcome, Finished):
                numbers.append(first + np.arange(count))
                parts.append({name: values[:count] for name, values in outcome.columns.items()})
                devices.add(outcome.device)
            elif outcome:
                failures.append(outcome)
                failed += count
            else:
                pending += count
        columns = _joined(parts, list(map(len, numbers)))
        cells.append(_Replicates(cell, np.concatenate(numbers), columns, failed))
    return StudyResult(
        name=design.trial,
        seed=design.seed,
        block=design.block,
        failures=tuple(failures),
        pending=pending,
        device=", ".join(sorted(devices)) or "cpu",
        _cells=tuple(cells),
    )


def _joined(parts: list[Columns], counts: list[int]) -> Columns:
    """Concatenate the parts. A part gets NaN in any column that it lacks."""
    filled = [(part, count) for part, count in zip(parts, counts, strict=True) if count]
    return {
        name: np.concatenate(
            [part[name] if name in part else np.full(count, np.nan) for part, count in filled]
        )
        for name in dict.fromkeys(name for part in parts for name in part)
    }
