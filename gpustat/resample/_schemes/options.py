"""The values of `scheme`: what is resampled, and how."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._core.checks import choice, finite_array, whole_number
from gpustat._errors import InputError
from gpustat.resample._samples.codes import codes_of, require_nested

WEIGHTS = "rademacher", "mammen", "webb", "normal"
MODELS = "normal", "exponential"


@dataclass(frozen=True, eq=False)
class Scheme:
    """The base of all schemes. Used as it is, it resamples single observations."""

    is_sequential: ClassVar[bool] = False  # Whether it takes the rows to be in time order.
    cost_per_value: ClassVar[float] = 1  # Nanoseconds on one core to resample a value, roughly.

    @property
    def inputs(self) -> dict[str, Any]:
        """The fields that hold a label for each observation, by name."""
        fields = {name: getattr(self, name, None) for name in ("labels", "clusters", "strata")}
        return {name: value for name, value in fields.items() if value is not None}

    def with_inputs(self, values: dict[str, Any]) -> Self:
        """A copy whose `inputs` are taken from `values`."""
        changes = {name: values[name] for name in self.inputs}
        return replace(self, **changes) if changes else self

    def codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
        """The stratum and the cluster of each observation, where there are any."""
        return None, None

    def describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        """The resampling unit in words, given the codes."""
        unit = "observations" if clusters is None else f"{len(np.unique(clusters)):,} clusters"
        return unit if strata is None else f"{unit} within {len(np.unique(strata)):,} strata"


@dataclass(frozen=True, eq=False)
class Strata(Scheme):
    """Resample or permute only among observations with the same label."""

    labels: Any

    def codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
        return codes_of(self.labels, "Strata", observations), None


@dataclass(frozen=True, eq=False)
class Clusters(Scheme):
    """Resample or permute observations with the same label as one, optionally within `strata`.

    A label that occurs in several samples is one cluster.
    """

    labels: Any
    _: KW_ONLY
    strata: Any = None

    def codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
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
    """Resample runs of `length` consecutive observations; the last run is cut to fit.

    Attributes:
        kind: "circular" runs wrap around the end, and "moving" ones do not. "stationary" ones wrap,
            and have geometric lengths with the mean `length`.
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

    def describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        return f"{self.kind} blocks of {self.length:g}"


@dataclass(frozen=True, eq=False)
class Wild(Scheme):
    """Keep the fitted values, and give each residual, or a cluster's, a random weight.

    With paired samples the first is regressed on the others, which stay as they are. Otherwise each
    sample is fitted by its mean.

    Attributes:
        weights: "rademacher" (signs), "mammen", "webb" (six values, for few clusters) or "normal".
    """

    clusters: Any = None
    _: KW_ONLY
    weights: str = "rademacher"
    cost_per_value: ClassVar[float] = 3

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", choice(self.weights, "weights", WEIGHTS))

    def codes(self, observations: int) -> tuple[Integers | None, Integers | None]:
        return (
            (None, None) if self.clusters is None else Clusters(self.clusters).codes(observations)
        )

    def describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        return f"{self.weights.title()} weights on {super().describe(strata, clusters)}"


@dataclass(frozen=True)
class Parametric(Scheme):
    """Simulate from a model that is fitted to the data.

    Attributes:
        model: "normal" (multivariate for paired samples) or "exponential", fitted by maximum
            likelihood. Or a function `model(rng, *samples)` that fits one data set and returns a
            simulated sample for each, drawn with the NumPy Generator `rng`.
    """

    model: str | Callable[..., Any] = "normal"
    cost_per_value: ClassVar[float] = 20

    def __post_init__(self) -> None:
        if not callable(self.model):
            name = choice(self.model, "model, unless it is a function,", MODELS)
            object.__setattr__(self, "model", name)

    def describe(self, strata: Integers | None, clusters: Integers | None) -> str:
        return f"draws from the model {getattr(self.model, '__name__', self.model)}"


def check_scheme(scheme: Any, *allowed: type[Scheme]) -> Scheme:
    if scheme is not None and not isinstance(scheme, allowed):
        names = ", ".join(f"resample.{kind.__name__}" for kind in allowed)
        raise InputError(f"scheme must be None or one of {names} here, not {type(scheme).__name__}")
    return scheme or Scheme()
