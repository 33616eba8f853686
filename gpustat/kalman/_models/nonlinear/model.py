"""The nonlinear state-space model, and its checks."""

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend import trace
from gpustat._backend.arrays import Floats
from gpustat._core.checks import finite_array, real_array, whole_number
from gpustat._core.labels import labels_of, match_labels
from gpustat._errors import InputError
from gpustat.kalman._models.nonlinear import moments
from gpustat.kalman._models.nonlinear.functions import require_output, traced, traced_density

if TYPE_CHECKING:
    import pandas as pd

MAX_VARIABLES = 10_000

Moment: TypeAlias = ArrayLike | Callable[..., ArrayLike]  # A function takes the parameters.


class Nonlinear:
    """A state-space model that is written as Python functions.

    The state follows `x[t+1] = transition(x[t], noise, t, p)`, and y[t] has a density that depends
    on x[t].

    The functions are plain NumPy for one state of one series. They are traced when the model is
    made, and then run compiled on either device, so they must use `np.where` in place of `if`.
    `t` counts the steps from 0, and `p` is a dict of the parameters and of the inputs at step t.

    Parameters
    ----------
    transition : callable
        `transition(x, noise, t, p)` gives the next state. `noise` holds independent N(0, 1) draws.
    log_density : callable, optional
        `log_density(y, x, t, p)` gives the log-density of one step's observations.
    observe : callable, optional
        In place of `log_density`: y is `observe(x, t, p)` plus errors that are N(0, `obs_cov`).
    obs_cov : array_like or callable, optional
        (observed, observed). It may take any of the forms of `initial_cov`.
    initial_mean : array_like or callable
        Of the first observed state: (states,), (series, states), or a function of `p`.
    initial_cov : array_like or callable
        (states, states), (series, states, states), a number that multiplies the identity, or a
        function of `p`.
    params : dict, optional
        Each is a number, or one for each series. A pandas Series is matched by the series' names.
    inputs : dict or DataFrame, optional
        Known values that change with time, each (time,) or (series, time). A pandas Series is
        matched by date.
    noises : int, optional
        The length of `noise`. The default is the number of states.
    observed : int, optional
        The length of `y` in `log_density`. The default is the shortest with which it works.
    sample : callable, optional
        For `simulate` with a `log_density`: `sample(rng, x, t, p)` draws the observations with a
        NumPy Generator. It is called once, and each `x[i]` is (series, time).

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> kalman.Nonlinear(
    ...     transition=lambda x, noise, t, p: [np.sin(x[0]) + p["sigma"] * noise[0]],
    ...     observe=lambda x, t, p: [x[0] ** 2], obs_cov=0.1,
    ...     initial_mean=[1.0], initial_cov=[[1.0]], params={"sigma": [0.1, 0.3]})
    Nonlinear(1 states, 1 observed, 2 series, params ['sigma'])
    """

    def __init__(
        self,
        *,
        transition: Callable[..., ArrayLike],
        initial_mean: Moment,
        initial_cov: Moment,
        log_density: Callable[..., ArrayLike] | None = None,
        observe: Callable[..., ArrayLike] | None = None,
        obs_cov: Moment | None = None,
        params: Mapping[str, ArrayLike] | None = None,
        inputs: "Mapping[str, ArrayLike] | pd.DataFrame | None" = None,
        noises: int | None = None,
        observed: int | None = None,
        sample: Callable[..., ArrayLike] | None = None,
    ) -> None:
        if (log_density is None) == (observe is None) or (observe is None) != (obs_cov is None):
            raise InputError("give either log_density, or both observe and obs_cov")
        given, self._sample = _as_dict(params, "params"), sample
        self._inputs = {k: _as_input(k, v) for k, v in _as_dict(inputs, "inputs").items()}
        if shared := given.keys() & self._inputs.keys():
            raise InputError(f"{shared.pop()!r} is in both params and inputs; rename one of them")
        self._param_names = tuple(given)
        names = *given, *self._inputs
        self._moments = {"initial_mean": moments.as_mean(initial_mean, self._param_names)}
        mean = self._moments["initial_mean"]
        m = self.states = (mean.outputs[0] if isinstance(mean, trace.Program) else mean.shape)[-1]
        self.noises = m if noises is None else whole_number(noises, "noises", 0, MAX_VARIABLES)
        self._transition = traced(transition, "transition", names, m, self.noises, ())
        require_output(self._transition, "transition", (m,), f"the {m} state(s) of initial_mean")
        covariances: dict[str, Any] = {"initial_cov": (initial_cov, m)}
        self._observe: trace.Program | None = None
        self._log_density: trace.Program | None = None
        if observed is not None:
            observed = whole_number(observed, "observed", 1, MAX_VARIABLES)
        if observe is not None:
            self._observe = traced(observe, "observe", names, m, ())
            self.observed = observed or self._observe.outputs[0][0]
            require_output(self._observe, "observe", (self.observed,), "a list of the variables")
            covariances["obs_cov"] = obs_cov, self.observed
        elif log_density is not None:
            self._log_density = traced_density(log_density, names, m, observed)
            self.observed = self._log_density.inputs[0][0]
        for role, (cov, size) in covariances.items():
            self._moments[role] = moments.as_covariance(cov, role, self._param_names, size)
        self._set_params(given)

    @property
    def params(self) -> dict[str, ArrayLike]:
        """The parameters by name: each a number, or one for each series."""
        return copy.deepcopy(self._given)

    def with_params(self, params: Mapping[str, ArrayLike]) -> Self:
        """The same model with other values of some parameters. Nothing is compiled again.

        Parameters
        ----------
        params : dict
            Each is a number, or one for each series.

        Returns
        -------
        Nonlinear

        Examples
        --------
        >>> from gpustat import kalman
        >>> kalman.StochasticVolatility().with_params({"rho": 0.9}).params["rho"]
        0.9
        """
        changes = _as_dict(params, "params")
        self._require_params(changes)
        model = copy.copy(self)
        model._set_params(self._given | changes)
        return model

    def __repr__(self) -> str:
        series = f"{self._series_count:,} series" if self._series_count else "shared"
        return (
            f"{type(self).__name__}({self.states} states, {self.observed} observed, {series}, "
            f"params {list(self._param_names)})"
        )

    def _require_params(self, names: Any) -> None:
        if unknown := [name for name in names if name not in self._param_names]:
            raise InputError(
                f"the model has no parameter {unknown[0]!r}, only {list(self._param_names)}"
            )

    def _set_params(self, given: dict[str, Any]) -> None:
        """`_params` is (series or 1, parameters), in the order of `_series_names` if it has any."""
        first = next((name for name in given if labels_of(given[name]) is not None), None)
        self._series_names = None if first is None else labels_of(given[first])
        columns: dict[str, Floats] = {}
        for name, value in given.items():
            role = f"params[{name!r}]"
            value = match_labels(value, self._series_names, role, f"params[{first!r}]")
            columns[role] = finite_array(value, role)
            if columns[role].ndim > 1 or columns[role].size == 0:
                raise InputError(
                    f"{role} has shape {columns[role].shape}, but must be a number, or one for "
                    "each series; a function can use an array of constants directly"
                )
        counts = {role: column.size for role, column in columns.items()}
        counts |= {role: len(a) for role, a in self._moments.items() if isinstance(a, np.ndarray)}
        counts |= {f"inputs[{k!r}]": len(a) for k, a in self._inputs.items() if a.ndim == 3}
        counts = {role: count for role, count in counts.items() if count > 1}
        if len(set(counts.values())) > 1:
            sizes = ", ".join(f"{role} for {count:,}" for role, count in counts.items())
            raise InputError(f"the model's arrays are for different numbers of series: {sizes}")
        self._series_count = max(counts.values(), default=None)
        self._params = np.empty((max(map(np.size, columns.values()), default=1), len(columns)))
        for position, column in enumerate(columns.values()):
            self._params[:, position] = column
        self._given = copy.deepcopy(given)
        for role, moment in self._moments.items():
            moments.require_valid(moment, role, self._params)


def _as_dict(given: Any, role: str) -> dict[str, Any]:
    if given is not None and not hasattr(given, "items"):
        raise InputError(f"{role} must be a dict of names and values, not {type(given).__name__}")
    return {} if given is None else dict(given.items())


def _as_input(name: str, given: Any) -> Any:
    """A labelled Series as it is, and anything else as (series or 1, time, 1)."""
    role = f"inputs[{name!r}]"
    values = real_array(given, role)
    if labels_of(given) is not None and values.ndim == 1:
        return given.copy()
    if values.ndim not in (1, 2) or values.size == 0 or labels_of(given) is not None:
        raise InputError(f"{role} must be a Series, or an array of (time,) or (series, time)")
    return np.array(finite_array(values, role), ndmin=2)[..., None]
