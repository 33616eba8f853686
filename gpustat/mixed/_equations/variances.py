"""Variance components, between the user's units and the solvers'."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import real_array
from gpustat._errors import InputError
from gpustat.mixed._equations.autoregression import NAME, Autoregression
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.equations import Equations


@dataclass(frozen=True)
class Variances:
    """Each component's G, for orthonormal covariates and traits divided by their `scales`.

    Attributes:
        loadings: L of each G that is known to be L L' plus a diagonal.
        autoregression: The correlations of AR1 residuals.
    """

    scales: Floats
    matrices: dict[str, Floats]
    loadings: dict[str, Floats] = field(default_factory=dict)
    autoregression: Autoregression | None = None

    def common(self, name: str) -> Floats | float:
        """The part of G that is due to common factors."""
        return self.loadings[name] @ self.loadings[name].T if name in self.loadings else 0.0

    def specific(self, name: str) -> Floats:
        """G less its `common` part."""
        return self.matrices[name] - self.common(name)

    def of_classes(self, equations: Equations) -> Floats:
        """For one trait, each residual class's variance."""
        return np.array([self.matrices[residual.name].item() for residual in equations.classes])

    def basis(self, component: Component) -> Floats:
        """The matrix that gives the user's effects from the solvers'."""
        return self.scales[component.traits, None] * component.basis

    def to_user_units(self, component: Component, matrices: Floats) -> Floats:
        basis = self.basis(component)
        return basis @ matrices @ basis.T

    def to_solver_units(self, component: Component, matrices: Floats) -> Floats:
        inverse = np.linalg.inv(component.basis) / self.scales[component.traits]
        return inverse @ matrices @ inverse.T

    def standardise(self, values: Floats) -> Floats:
        """Divide rows that go trait by trait, as observations and fixed effects do."""
        return values / np.tile(self.scales, len(values) // len(self.scales))[:, None]


def read_variances(
    equations: Equations, given: Any, argument: str, partly: bool = False
) -> dict[str, Floats]:
    """The user's matrices by component. If `partly`, components may be absent and entries NaN."""

    def key(name: Any) -> str:
        return str(name).replace(" ", "")

    by_key = {key(component.name): component for component in equations.components}
    if equations.field and isinstance(given, Mapping):  # `autocorrelation_in` reads that entry.
        given = {name: value for name, value in given.items() if name != NAME}
    keys = set(map(key, given)) if isinstance(given, Mapping) else {""}
    if not (keys <= set(by_key) if partly else keys == set(by_key)):
        names = [c.name for c in equations.components] + [NAME] * bool(equations.field)
        shown = list(given) if isinstance(given, Mapping) else given
        raise InputError(
            f"{argument} must be a dict with {'some of ' * partly}the keys {names}, not {shown!r}"
        )
    return {
        by_key[key(name)].name: _matrix(by_key[key(name)], value, f"{argument}[{name!r}]", partly)
        for name, value in given.items()
    }


def autocorrelation_in(given: Any) -> Any:
    return given.get(NAME) if isinstance(given, Mapping) else None


def complete_variances(equations: Equations, given: Any) -> tuple[Variances, dict[str, Floats]]:
    """Variances from a value for every component, and those values as matrices."""
    matrices = read_variances(equations, given, "variances")
    units = Variances(np.sqrt(matrices[equations.classes[0].name].diagonal()), {})
    scaled = {c.name: units.to_solver_units(c, matrices[c.name]) for c in equations.components}
    correlated = None
    if equations.field:
        correlated = Autoregression.given(equations.field, autocorrelation_in(given))
    return Variances(units.scales, scaled, {}, correlated), matrices


def in_order_of(effects: pd.Index, value: Any, name: str) -> Any:
    """A value for each effect, from a Series that has them in any order."""
    order = isinstance(value, pd.Series) and _positions(value.index, effects, name)
    return value.iloc[order] if order else value


def _positions(labels: pd.Index, effects: pd.Index, name: str) -> list[int]:
    """Each effect's position among the labels; empty if they are 0, 1, ... or a single label."""
    if len(labels) == 1 or list(labels) == list(range(len(labels))):
        return []
    if len(labels) != len(effects) or set(labels) != set(effects):
        raise InputError(
            f"{name} is labelled {list(labels)}, but the effects are {list(effects)}; label it "
            "with those, or use .to_numpy() to match them by position"
        )
    return list(labels.get_indexer(effects))


def _matrix(component: Component, value: Any, name: str, partly: bool) -> Floats:
    effects, k = component.effects, component.k
    if isinstance(value, pd.DataFrame) and value.shape == (k, k):
        # A symmetric matrix needs labels on one side only.
        rows, columns = (_positions(axis, effects, name) for axis in value.axes)
        if order := rows or columns:
            value = value.iloc[order, columns or order]
    is_diagonal = isinstance(component, RandomTerm) and component.spec.factors == 0
    matrix = to_host(real_array(in_order_of(effects, value, name) if is_diagonal else value, name))
    if is_diagonal and matrix.shape == (k,):
        matrix = np.diag(matrix)
    if matrix.size == 1 and (k == 1 or matrix.item() == 0):
        matrix = np.full((k, k), matrix.item())
    if np.isinf(matrix).any() or (np.isnan(matrix).any() and not partly):
        raise InputError(f"{name} must be finite")
    is_residual = isinstance(component, Residual)
    if matrix.shape == (k, k) and not (matrix.diagonal() < 0).any():
        scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        correlation = matrix / np.outer(scale, scale)
        lowest = np.inf if np.isnan(matrix).any() else np.linalg.eigvalsh(correlation)[0]
        if np.allclose(correlation, correlation.T, equal_nan=True) and lowest > (
            1e-10 if is_residual else -1e-7
        ):
            return (matrix + matrix.T) / 2
    if k == 1:
        raise InputError(
            f"{name} must be one number {'above 0' if is_residual else 'that is not negative'}"
        )
    kind = "definite" if is_residual else "semidefinite"
    raise InputError(
        f"{name} must be a symmetric positive {kind} {k} x {k} matrix for {list(effects)}"
    )
