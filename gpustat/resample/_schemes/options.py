"""The values of `scheme`: what is resampled, and how."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._core.checks import choice, finite_array, whole_number
from gpustat._core.types import Data
from gpustat._errors import InputError
from gpustat.resample._samples.codes import codes_of, require_nested
from gpustat.resample._samples.types import Labels

WEIGHTS = "rademacher", "mammen", "webb", "normal"
MODELS = "normal", "exponential"


@dataclass(frozen=True, eq=False)
class Scheme:
    """The base of all schemes. Used as it is, it resamples single observations."""

    is_sequential: ClassVar[bool] = False  # Whether it takes the rows to be in time order.
    cost_per_value: ClassVar[float] = 1  # Nanoseconds on one core to resample a value, roughly.

    @property
    def _inputs(self) -> dict[str, Any]:
        """The fields that hold a label for each observation, by name."""
        fields = {name: getattr(self, name, None) for name in ("labels", "clusters", "strata")}
        return {name: value for name, value in fields.items() if value is not None}

    def _with_inputs(self, values: dict[str, Any]) -> Self:
        """A copy whose `_inputs` are taken from `values`."""
        changes = {name: values[name] for name in self._inputs}
        return replace(self, **changes) if changes else self

    def _codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
        """The stratum and the cluster of each observation, where there are any."""
        return None, None

    def _describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        """The resampling unit in words, given the codes."""
        unit = "observations" if clusters is None else f"{len(np.unique(clusters)):,} clusters"
        return unit if strata is None else f"{unit} within {len(np.unique(strata)):,} strata"


@dataclass(frozen=True, eq=False)
class Strata(Scheme):
    """A scheme that resamples or permutes only among observations with the same label.

    Parameters
    ----------
    labels : array_like
        A label for each observation. For unpaired samples, the labels run over the samples joined
        in order. A Series is matched to labelled data by its index.

    Examples
    --------
    >>> from gpustat import resample
    >>> values = [3, 5, 4, 8, 10, 9, 1, 2]
    >>> scheme = resample.Strata(list("aaabbbcc"))
    >>> resample.bootstrap((values,), "mean", scheme=scheme, method="basic", rng=1).unit
    'observations within 3 strata'
    """

    labels: Labels

    def _codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
        return codes_of(self.labels, "Strata", observations), None


@dataclass(frozen=True, eq=False)
class Clusters(Scheme):
    """A scheme that resamples or permutes the observations with the same label as one.

    A label that occurs in several samples is one cluster, such as a clinic with patients in both
    arms of a trial. It is drawn or left out in all of them at once.

    Parameters
    ----------
    labels : array_like
        A label for each observation. For unpaired samples, the labels run over the samples joined
        in order. A Series is matched to labelled data by its index.
    strata : array_like, optional
        A stratum for each observation. Clusters are then drawn or permuted within their strata.

    Examples
    --------
    >>> from gpustat import resample
    >>> values = [3, 5, 4, 8, 10, 9, 1, 2]
    >>> scheme = resample.Clusters(list("aabbccdd"))
    >>> resample.bootstrap((values,), "mean", scheme=scheme, method="basic", rng=1).unit
    '4 clusters'
    """

    labels: Labels
    _: KW_ONLY
    strata: Labels | None = None

    def _codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
        clusters = codes_of(self.labels, "Clusters", observations)
        if clusters.max() == 0:
            raise InputError("all observations are in one cluster, but at least two are needed")
        if self.strata is None:
            return None, clusters
        strata = codes_of(self.strata, "strata", observations)
        require_nested(
            clusters, strata, "stratum", "give clusters in different strata different labels"
        )
        return strata, clusters


@dataclass(frozen=True)
class Blocks(Scheme):
    """A scheme that resamples runs of consecutive observations, for a time series.

    The runs follow the order of the rows, and the last one is cut to fit. An index of dates or
    years that is out of order is refused.

    Parameters
    ----------
    length : float
        The length of a run, which must be a whole number unless `kind` is "stationary".
    kind : {"circular", "moving", "stationary"}
        Circular runs wrap around the end of the series, and moving ones do not. Stationary runs
        wrap, and have geometric lengths with the mean `length`.

    References
    ----------
    Politis, D. N. and Romano, J. P. (1994). The stationary bootstrap. Journal of the American
    Statistical Association 89, 1303-1313.

    Examples
    --------
    >>> from gpustat import resample
    >>> values = [3, 5, 4, 8, 10, 9, 1, 2]
    >>> scheme = resample.Blocks(2)
    >>> resample.bootstrap((values,), "mean", scheme=scheme, method="basic", rng=1).unit
    'circular blocks of 2'
    """

    length: float
    kind: str = "circular"
    is_sequential: ClassVar[bool] = True

    def __post_init__(self) -> None:
        kind = choice(self.kind, "kind", ("circular", "moving", "stationary"))
        object.__setattr__(self, "kind", kind)
        if kind != "stationary":
            whole_number(self.length, "length", 1, 2**31 - 1)
        elif np.ndim(self.length) or finite_array(self.length, "length") < 1:
            raise InputError(f"length must be one number of at least 1, not {self.length!r}")

    def _describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        return f"{self.kind} blocks of {self.length:g}"


@dataclass(frozen=True, eq=False)
class Wild(Scheme):
    """A scheme that keeps the fitted values, and gives each residual a random weight.

    With paired samples, the first is regressed on the others, which stay as they are. Otherwise
    each sample is fitted by its mean. It suits "least_squares", "mean", "mean_difference" and your
    own functions.

    Parameters
    ----------
    clusters : array_like, optional
        A label for each observation. The residuals of a cluster share their weight.
    weights : {"rademacher", "mammen", "webb", "normal"}
        Rademacher's weights are random signs. Mammen's keep the skewness of the residuals. Webb's
        take six values, which helps if there are few clusters.

    References
    ----------
    Mammen, E. (1993). Bootstrap and wild bootstrap for high dimensional linear models. Annals of
    Statistics 21, 255-285.

    Examples
    --------
    >>> from gpustat import resample
    >>> values = [3, 5, 4, 8, 10, 9, 1, 2]
    >>> scheme = resample.Wild(weights="webb")
    >>> resample.bootstrap((values,), "mean", scheme=scheme, method="basic", rng=1).unit
    'Webb weights on observations'
    """

    clusters: Labels | None = None
    _: KW_ONLY
    weights: str = "rademacher"
    cost_per_value: ClassVar[float] = 3

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", choice(self.weights, "weights", WEIGHTS))

    def _codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
        return (
            (None, None) if self.clusters is None else Clusters(self.clusters)._codes(observations)
        )

    def _describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        return f"{self.weights.title()} weights on {super()._describe(strata, clusters)}"


@dataclass(frozen=True)
class Parametric(Scheme):
    """A scheme that simulates from a model that is fitted to the data.

    Parameters
    ----------
    model : {"normal", "exponential"} or callable
        A named model is fitted by maximum likelihood, and "normal" is multivariate for paired
        samples. A function ``model(rng, *samples)`` fits one data set, and returns a simulated
        sample for each of its samples, drawn with the NumPy Generator `rng`.

    Examples
    --------
    >>> from gpustat import resample
    >>> values = [3, 5, 4, 8, 10, 9, 1, 2]
    >>> scheme = resample.Parametric("exponential")
    >>> resample.bootstrap((values,), "mean", scheme=scheme, method="basic", rng=1).unit
    'draws from the model exponential'
    """

    model: str | Callable[..., Data | Sequence[Data]] = "normal"
    cost_per_value: ClassVar[float] = 20

    def __post_init__(self) -> None:
        if not callable(self.model):
            name = choice(self.model, "model, unless it is a function,", MODELS)
            object.__setattr__(self, "model", name)

    def _describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        return f"draws from the model {getattr(self.model, '__name__', self.model)}"


def check_scheme(scheme: Any, *allowed: type[Scheme]) -> Scheme:
    if scheme is not None and not isinstance(scheme, allowed):
        names = ", ".join(f"resample.{kind.__name__}" for kind in allowed)
        raise InputError(f"scheme must be None or one of {names} here, not {type(scheme).__name__}")
    return scheme or Scheme()
