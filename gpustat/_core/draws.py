"""What the result of any Markov chain sampler offers: its draws, their summary and diagnostics."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.checks import fraction
from gpustat._core.plotting import load_pyplot
from gpustat._errors import ConvergenceWarning, InputError, warn

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MAX_RHAT, MIN_ESS = 1.05, 100
MAX_PANELS = 12


class Draws(ABC):
    @property
    @abstractmethod
    def _parameters(self) -> dict[str, Floats]:
        """The draws that are shown by default, each (chains, draws)."""

    @property
    def _quantities(self) -> dict[str, Floats]:
        """Those, and any others."""
        return self._parameters

    @cached_property
    def samples(self) -> "pd.DataFrame":
        """A row for each chain and draw, and a column for each quantity."""
        import pandas as pd

        columns = {name: draws.ravel() for name, draws in self._quantities.items()}
        return pd.DataFrame(columns, self._index)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Summarise the draws of each quantity.

        Parameters
        ----------
        level : float
            The probability of the intervals.

        Returns
        -------
        DataFrame
            It has a row for each column of `samples`, with the mean, the standard deviation, a
            central interval and the `diagnostics`.

        Examples
        --------
        >>> from gpustat import kalman
        >>> model, counts = kalman.PoissonLevel(), [2, 0, 3, 5, 4, 9, 7, 12, 8, 6]
        >>> posterior = kalman.particle_mcmc(model, counts, {"sigma": (0, 1)}, rng=1)
        >>> list(posterior.summary())
        ['mean', 'sd', 'low', 'high', 'rhat', 'ess', 'monte_carlo_error']
        """
        import pandas as pd

        low, high = self.samples.quantile(tails(level)).to_numpy()
        moments = {"mean": self.samples.mean(), "sd": self.samples.std(), "low": low, "high": high}
        return pd.DataFrame(moments).join(self.diagnostics)

    @cached_property
    def diagnostics(self) -> "pd.DataFrame":
        """Rank-normalised split `rhat`, bulk `ess` and the mean's `monte_carlo_error`.

        The first two are NaN for what is held.
        """
        import pandas as pd

        from gpustat._core import diagnostics

        quantities = self._quantities
        rows = diagnostics.table(list(quantities.values()))
        return pd.DataFrame(rows, list(quantities), ["rhat", "ess", "monte_carlo_error"])

    @property
    def unconverged(self) -> tuple[str, ...]:
        """The columns of `samples` with an R-hat above 1.05 or under 100 effective samples."""
        rhat, ess, _ = self.diagnostics.to_numpy().T
        order, is_poor = ess.argsort(), (rhat > MAX_RHAT) | (ess < MIN_ESS)
        return tuple(self.diagnostics.index[order[is_poor[order]]])

    @property
    def converged(self) -> bool:
        """Whether every quantity has an R-hat of at most 1.05 and 100 effective samples."""
        return not self.unconverged

    def plot_traces(self, columns: str | Sequence[str] | None = None) -> "Figure":
        """Draw each chain's path and histogram.

        Parameters
        ----------
        columns : str or sequence of str, optional
            Columns of `samples`. The default is the first 12 parameters that vary.

        Returns
        -------
        Figure
            It has a row of panels for each column.

        Examples
        --------
        >>> from gpustat import kalman
        >>> model, counts = kalman.PoissonLevel(), [2, 0, 3, 5, 4, 9, 7, 12, 8, 6]
        >>> posterior = kalman.particle_mcmc(model, counts, {"sigma": (0, 1)}, rng=1)
        >>> figure = posterior.plot_traces()
        """
        varying = self.diagnostics.dropna().index
        main = [name for name in varying if name in self._parameters] or list(varying)
        names = main[:MAX_PANELS] if columns is None else np.atleast_1d(columns).tolist()
        if not names or not set(names) <= set(self.samples):
            raise InputError(f"columns must be among {list(self.samples)}, not {columns!r}")
        size = 9, 0.5 + 1.5 * len(names)
        figure, axes = load_pyplot().subplots(
            len(names),
            2,
            figsize=size,
            width_ratios=[5, 1],
            sharey="row",
            squeeze=False,
            layout="constrained",
        )
        for name, (path, histogram) in zip(names, axes, strict=True):
            draws, (rhat, ess, _) = self.samples[name].unstack("chain"), self.diagnostics.loc[name]
            path.plot(draws.index, draws.to_numpy(), linewidth=0.4, alpha=0.8)
            title = f"{name}: R-hat {rhat:.3f}, {ess:,.0f} effective samples"
            path.set_title(title, loc="left", fontsize="medium", parse_math=False)
            for _, chain in draws.items():
                histogram.hist(chain, 30, histtype="step", orientation="horizontal")
            histogram.set_xticks([])
        axes[-1, 0].set_xlabel("draw")
        return figure

    @property
    def _index(self) -> "pd.MultiIndex":
        import pandas as pd

        chains, draws = next(iter(self._quantities.values())).shape
        return pd.MultiIndex.from_product([range(chains), range(draws)], names=["chain", "draw"])

    def _summary_text(self) -> str:
        shown = self.summary().loc[list(self._parameters)]
        shown = shown.rename(
            columns={"low": "2.5%", "high": "97.5%", "monte_carlo_error": "mc_error"}
        )
        formats = {"rhat": "{:.3f}".format, "ess": "{:.0f}".format}
        return str(shown.to_string(float_format="{:.5g}".format, formatters=formats, na_rep="held"))

    def _warn_if_unconverged(self) -> None:
        if names := list(self.unconverged):
            rhat, ess, _ = self.diagnostics.loc[names[0]]
            warn(
                f"the chains have not converged in {len(names)} of {len(self.diagnostics)} "
                f"quantities: {names[0]} has an R-hat of {rhat:.3f} and {ess:.0f} effective "
                f"samples, where at most {MAX_RHAT} and at least {MIN_ESS} are wanted; "
                "raise n_samples or burn_in",
                ConvergenceWarning,
            )


def tails(level: float) -> list[float]:
    return [(1 - fraction(level, "level")) / 2, (1 + level) / 2]
