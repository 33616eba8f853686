"""The correlation K of AR1 residuals: a product over the axes, each with a tridiagonal inverse."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._core.checks import real_array
from gpustat._errors import InputError
from gpustat.mixed._design.field import AR1, Axis, Grid
from gpustat.mixed._design.matrix import refuse_rows
from gpustat.mixed._design.records import Records
from gpustat.mixed._equations.components import Residual
from gpustat.mixed._relations.relation import Relation

NAME = "autocorrelation"  # Its key among given variances, and its name on a boundary.
# A guess, and the least distance from 1 with one axis and with two, all at a typical gap. Nearer
# to 1 rounding swamps the likelihood.
START, CLOSEST = 0.4, {1: 1e-5, 2: 1e-3}


class Field(Grid):
    """A grid whose cells have residual classes. A set of classes shares its correlations.

    Attributes:
        labels: Of the correlations, axis by axis and then set by set.
        limits: For each, the least and the greatest atanh of its value at a step of the axis.
    """

    def __init__(self, spec: AR1, records: Records, classes: list[Residual], by: Any) -> None:
        if len(records.traits) > 1:
            raise InputError("AR1 residuals take one trait; fit the traits one at a time")
        super().__init__(spec, records)
        of_record, of_series = np.empty(len(records), int), np.empty(self.series[-1] + 1, int)
        for number, residual in enumerate(classes):
            of_record[residual.members] = of_series[self.series[self.cells[residual.members]]] = (
                number
            )
        self.classes: Integers = of_series[self.series]
        hint = f", or add {by} to AR1's by="
        is_mixed = self.classes[self.cells] != of_record
        refuse_rows(records.frame, is_mixed, f"{by} varies among correlated residuals", hint)
        is_shared = by is None or (by not in spec.by if spec.shared is None else spec.shared)
        self.sets, self.labels = self.classes * (not is_shared), pd.Index(spec.columns)
        if not is_shared:
            levels = [residual.name.removeprefix("residual[")[:-1] for residual in classes]
            self.labels = pd.MultiIndex.from_product([spec.columns, levels], names=[None, by])
        self.shape = len(self.axes), len(self.labels) // len(self.axes)
        self.deviations = np.ones(len(self.series))
        self.deviations[self.cells] = records.weights**-0.5
        self.typical = self._by_label([np.median(a.steps[a.steps > 0]) for a in self.axes])
        greatest = np.arctanh((1 - CLOSEST[len(self.axes)]) ** (1 / self.typical.clip(max=1e6)))
        self.is_signed = self._by_label([axis.is_signed for axis in self.axes])
        self.units = self._by_label([axis.unit for axis in self.axes])
        self.limits = np.array([-greatest * self.is_signed, greatest])

    def read(self, given: Any, argument: str, partly: bool = False) -> Floats:
        """The correlations at a step of each axis, from the user's. If `partly`, NaN is free."""
        name, labels = f"{argument}[{NAME!r}]", self.labels
        if isinstance(given, dict | pd.Series):
            given = pd.Series(given)
            keys = labels if given.index.nlevels > 1 else labels.get_level_values(0)
            if not given.index.is_unique or not given.index.isin(keys).any():
                raise InputError(f"{name} must be labelled {list(labels)}")
            if given.index.nlevels == 1 and not given.index.isin(keys).all():
                raise InputError(f"{name} must be labelled {list(keys.unique())}")
            given = given.reindex(keys)
        values = to_host(real_array(np.nan if given is None else given, name)).ravel()
        if len(values) not in (1, len(self.axes), len(labels)):
            raise InputError(f"{name} must have a number for each of {list(labels)}")
        values = np.repeat(values, len(labels) // len(values))
        if (abs(values) >= 1).any() or (np.isnan(values).any() and not partly):
            raise InputError(f"{name} must have a number between -1 and 1 for {list(labels)}")
        if ((values < 0) & ~self.is_signed).any():
            raise InputError(f"{name} can be negative only for whole steps, of which some are odd")
        return np.sign(values) * abs(values) ** self.units

    def guess(self, held: Any, start: Any) -> "Autoregression":
        """Where a search starts. A set with no neighbours on an axis is held at 0 there."""
        values, wished = self.read(held, "fixed", True), self.read(start, "start", True)
        has_pairs = np.ravel([np.bincount(self.sets, axis.steps) > 0 for axis in self.axes])
        is_free = np.isnan(values) & has_pairs
        guess = np.where(np.isnan(wished), START ** (1 / self.typical), wished)
        guess = guess.clip(*np.tanh(self.limits + np.array([[0.01], [-0.01]])))
        return Autoregression(self, np.where(is_free, guess, np.nan_to_num(values)), is_free)

    def _by_label(self, of_axes: list[Any]) -> Any:
        return np.repeat(of_axes, self.shape[1])


@dataclass(frozen=True, eq=False)
class Autoregression:
    """A field's correlations at a step of each axis. The parameters are atanh of the free ones."""

    field: Field
    values: Floats
    is_free: np.ndarray

    @classmethod
    def given(cls, field: Field, given: Any) -> "Autoregression":
        if given is None:
            raise InputError(f"with AR1 residuals, variances needs the key {NAME!r} too")
        return cls(field, values := field.read(given, "variances"), np.zeros(len(values), bool))

    @property
    def per_unit(self) -> Floats:
        """The correlations at a distance of 1 in the data's own coordinates."""
        return np.sign(self.values) * abs(self.values) ** (1 / self.field.units)

    @property
    def is_on_boundary(self) -> np.ndarray:
        distances = abs(np.arctanh(self.values) - self.field.limits)
        return np.asarray(self.is_free & ((distances[1] < 0.1) | (distances[0] < 1e-4)))

    def moved(self, step: Floats) -> "Autoregression":
        values = self.values.copy()
        values[self.is_free] = np.tanh(np.arctanh(values[self.is_free]) + step)
        return replace(self, values=values)

    def log_determinant(self) -> float:
        """Of the correlations of all cells, divided by the records' weights."""
        of_axes = sum(np.log1p(-(chain.before**2)).sum() for chain in self._chains)
        return float(of_axes + 2 * np.log(self.field.deviations).sum())

    def precisions(self, changed: int | None = None) -> Floats:
        """inverse(K) between each cell and its `neighbours`, or its derivative on one axis."""
        stencils = [c.change if a == changed else c.stencil for a, c in enumerate(self._chains)]
        if len(stencils) == 1:
            return stencils[0]
        return (stencils[0][:, :, None] * stencils[1][:, None]).reshape(-1, 9)

    def log_determinant_changes(self, axis: int) -> Floats:
        """Each cell's share in the derivative of `log_determinant`."""
        chain = self._chains[axis]
        return -2 * chain.before * chain.gradient / (1 - chain.before**2)

    def times(self, columns: Floats, changed: int | None = None) -> Floats:
        """The records' covariance at a variance of 1, or its derivative, times the columns."""
        cells, deviations = self.field.cells, self.field.deviations[:, None]
        values = np.zeros((len(self.field.series), columns.shape[1]))
        values[cells] = columns
        values *= deviations
        for axis, chain in enumerate(self._chains):
            values = chain.change_times(values) if axis == changed else chain.times(values)
        return (deviations * values)[cells]

    def changes_times(self, columns: Floats, parameters: Integers, variances: Floats) -> Floats:
        """dV @ columns, (parameters, records, columns), given each residual class's variance."""
        field, products = self.field, np.zeros((len(parameters), *columns.shape))
        axes, sets = np.divmod(np.flatnonzero(self.is_free)[parameters], field.shape[1])
        scaled = columns * variances[field.classes[field.cells], None]
        for axis in np.unique(axes).tolist():
            is_member = sets[axes == axis, None] == field.sets[field.cells]
            products[axes == axis] = is_member[:, :, None] * self.times(scaled, axis)
        return products

    def draw(self, noise: Floats, variances: Floats) -> Floats:
        """The records' residuals, from columns of noise for all cells."""
        for chain in self._chains:
            noise = chain.relation.root(noise)
        deviations = self.field.deviations * np.sqrt(variances[self.field.classes])
        return (deviations[:, None] * noise)[self.field.cells]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chains"}

    @cached_property
    def _chains(self) -> list["_Chain"]:
        by_axis = self.values.reshape(self.field.shape)[:, self.field.sets]
        return list(map(_Chain, self.field.axes, by_axis))


class _Chain:
    """One axis, on which each cell is a regression on the previous one.

    Attributes:
        before: Each cell's correlation with the previous one, and `gradient` its derivative.
        stencil: inverse(K) between each cell and the previous one, itself and the following one.
    """

    def __init__(self, axis: Axis, values: Floats) -> None:
        self._axis, steps = axis, axis.steps
        is_odd = (steps * axis.unit).round() % 2 == 1
        signs = np.where((values < 0) & is_odd & axis.is_signed, -1.0, 1.0) * (steps > 0)
        lower = signs * abs(values) ** (steps - 1).clip(0)
        self.before = lower * abs(values)
        self.gradient = steps * lower * np.where(values < 0, -1, 1) * (1 - values**2)
        self._precisions = 1 / (1 - self.before**2)
        self.stencil = self._around(-self.before * self._precisions, self._precisions - 1)
        self.stencil[:, 1] += 1

    @cached_property
    def change(self) -> Floats:
        """The derivative of the stencil."""
        scaled = self.gradient * self._precisions**2
        return self._around(-(1 + self.before**2) * scaled, 2 * self.before * scaled)

    @cached_property
    def relation(self) -> Relation:
        cells = np.arange(len(self.before))
        entries = np.column_stack([-self.before, np.ones(len(cells))]).ravel()
        columns = np.column_stack([self._axis.previous.clip(0), cells]).astype(np.int32).ravel()
        starts = np.arange(0, len(entries) + 1, 2, dtype=np.int32)
        contrasts = sparse.csr_array((entries, columns, starts), (len(cells),) * 2)
        return Relation(self._precisions, np.ones(len(cells)), contrasts, cells)

    def times(self, columns: Floats) -> Floats:
        return self.relation.root(self.relation.root_transposed(columns))

    def change_times(self, columns: Floats) -> Floats:
        """dK = -K d inverse(K) K."""
        related, axis = self.times(columns), self._axis
        before, itself, after = self.change.T[:, :, None]
        return -self.times(
            before * related[axis.previous] + itself * related + after * related[axis.following]
        )

    def _around(self, between: Floats, within: Floats) -> Floats:
        """A stencil from what each link to a previous cell adds off the diagonal, and on it."""
        after = np.append([between, within], [[0], [0]], axis=1)[:, self._axis.following]
        return np.column_stack([between, within + after[1], after[0]])
