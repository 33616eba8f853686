"""From a formula and data to a model's equations, and other responses for them."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats
from gpustat._core.checks import whole_number
from gpustat._core.streams import seed_and_key
from gpustat._core.types import Seed
from gpustat._errors import DataWarning, InputError
from gpustat.mixed._design.field import AR1
from gpustat.mixed._design.fixed import FixedEffects
from gpustat.mixed._design.formula import RandomSpec, parse_all
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._design.types import GivenVariances, Table
from gpustat.mixed._equations.autoregression import Field
from gpustat.mixed._equations.complete import drop_incomplete_records
from gpustat.mixed._equations.components import random_term, residuals
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.families import Counted, family_named
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.matrices import Covariance, Precision
from gpustat.mixed._relations.pedigree import Pedigree
from gpustat.mixed._relations.single_step import SingleStep
from gpustat.mixed._results.estimates import Estimates
from gpustat.mixed._results.fitting import Fitter
from gpustat.mixed._results.glmm.fitting import fitter_for
from gpustat.mixed._results.simulation import Simulation, Simulator

UserRelation: TypeAlias = Pedigree | Genotypes | SingleStep | Covariance | Precision


class Built:
    """The part of `Model` that fits nothing."""

    def __init__(
        self,
        formula: str | Sequence[str],
        data: Table,
        *,
        relations: Mapping[str, UserRelation] | None = None,
        weights: str | ArrayLike | None = None,
        residual: AR1 | None = None,
        residual_by: str | None = None,
        missing: ArrayLike | None = None,
        drop_incomplete: bool = False,
        family: str = "gaussian",
        link: str | None = None,
    ) -> None:
        kind = family_named(family)
        if not isinstance(relations, Mapping | None):
            raise InputError("relations must be a dict, such as {'A': pedigree}")
        if not isinstance(residual, AR1 | None):
            raise InputError(f"residual must be such as mixed.AR1('t', by='id'), not {residual!r}")
        if residual and not kind.has_residuals:
            raise InputError(f"AR1 residuals are for linear models, not the {family} family")
        by_trait = [(trait, parsed) for parsed in parse_all(formula) for trait in parsed.traits]
        options = {"weights": weights, "residual_by": residual_by}
        records = kind.read(data, [trait for trait, _ in by_trait], missing, options)
        if drop_incomplete:
            formulas = [parsed for _, parsed in by_trait]
            drop_incomplete_records(
                records, formulas, relations or {}, weights, residual_by, residual
            )
        records.weigh(data, weights)
        kind.leave_out(records, by_trait[0][1])
        records.add_offsets([parsed.offsets for _, parsed in by_trait])
        self._family = kind(records, link)
        self.family, self.link = kind.name, self._family.link
        fixed, specs = [], dict[str, dict[int, RandomSpec]]()
        for number, (_, parsed) in enumerate(by_trait):
            trait_weights = records.weights[records.observed[:, number]]
            fixed.append(
                FixedEffects(
                    Design(parsed.fixed, records.missing), records.of_trait(number), trait_weights
                )
            )
            for spec in parsed.random:
                specs.setdefault(spec.name, {})[number] = spec
        related = [spec for _, parsed in by_trait for spec in parsed.random if spec.relation]
        terms = [random_term(forms, records, relations or {}, related) for forms in specs.values()]
        classes = residuals(records, residual_by)
        field = Field(residual, records, classes, residual_by) if residual else None
        self._equations = Equations(records, fixed, terms, classes, field=field)
        self._response = self._family.response(self._equations)
        self._arguments: dict[str, Any] = {
            "formula": formula,
            "relations": dict(relations or {}),
            "residual_by": residual_by,
            "drop_incomplete": drop_incomplete,
            "missing": np.append(records.missing.declared, np.nan),
        }
        self.formula = formula if isinstance(formula, str) else "; ".join(formula)
        self.traits, self.records, self.terms = tuple(records.traits), len(records), tuple(specs)
        classes = self._equations.classes * (not isinstance(self._family, Counted))
        self.components = tuple(component.name for component in (*terms, *classes))

    @property
    def n_equations(self) -> int:
        """The number of unknowns: the fixed effects, and those of every level of every term."""
        equations = self._equations
        return sum(map(len, equations.fixed_unknowns)) + equations.size - equations.fixed_size

    def __repr__(self) -> str:
        return f"Model({self.formula!r}, {self.records:,} records, {self.n_equations:,} equations)"

    def describe(self) -> pd.DataFrame:
        """Summarise the records of each trait, which shows wrong units and stray codes at a glance.

        Returns
        -------
        pandas.DataFrame
            A row for each trait, with its `count`, `mean`, `std`, `min` and `max`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> model.describe()[["count", "min", "max"]].round(2)
                count   min   max
        tarsus    828 -3.86  4.62
        """
        records = self._equations.records
        traits = pd.DataFrame(np.where(records.observed, self._y, np.nan), columns=records.traits)
        return (
            traits.describe().loc[["count", "mean", "std", "min", "max"]].T.astype({"count": int})
        )

    def with_response(self, y: Simulation | Table | ArrayLike) -> Self:
        """Give the same model other values of the traits, without building its structure again.

        Parameters
        ----------
        y : Simulation, pandas.Series, pandas.DataFrame or array_like
            The values of the traits for each record. A Series or DataFrame is matched by label.
            Values that the model's own data lack are ignored. If the trait is `log(y)`, give
            logarithms; a column that is named `y` is refused.

        Returns
        -------
        Model
            A model that shares this one's equations, and what it keeps on a device.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> draw = model.simulate({"dam": 1, "residual": 1}, rng=1)
        >>> model.with_response(draw).reml().converged
        True
        """
        self._family.require("with_response")
        other = copy.copy(self)
        other._family = self._family.with_response(self._equations.records, self._other_response(y))
        other._response = other._family.response(self._equations)
        return other

    @overload
    def simulate(
        self, variances: GivenVariances | Estimates, *, rng: Seed = None
    ) -> Simulation: ...

    @overload
    def simulate(
        self, variances: GivenVariances | Estimates, *, count: int, rng: Seed = None
    ) -> Floats: ...

    def simulate(
        self, variances: GivenVariances | Estimates, *, count: int | None = None, rng: Seed = None
    ) -> Simulation | Floats:
        """Draw new random effects and residuals for the model's records.

        Parameters
        ----------
        variances : Fit, Posterior or dict
            A fit gives its variances, fixed effects and genetic groups. It may be of other data
            with the same formula, such as a pilot study. With a dict, as for `blup`, the fixed
            effects are 0.
        count : int, optional
            The number of responses to draw. They come without their random effects.
        rng : int or numpy.random.Generator, optional
            The seed.

        Returns
        -------
        Simulation or ndarray
            Without a `count`, one `Simulation`. With it, the array that `reml_many` takes, of the
            shape (count, records), or (count, records, traits) with NaN where the data lack a
            trait.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
        >>> model.simulate(model.reml(), count=5, rng=1).shape
        (5, 828)
        """
        self._family.require("simulate")
        simulator = Simulator(self._equations, self._family, variances)
        seed, key = seed_and_key(rng)
        if count is None:
            return simulator.one(seed, key)
        y = simulator.many(whole_number(count, "count", 0, 10**9), key)
        return y if len(self.traits) > 1 else y[:, :, 0]

    @property
    def _y(self) -> Floats:
        return self._family.y

    def _fitter(self, method: str) -> Fitter:
        self._family.require(method)
        return fitter_for(self._family, self.formula, self._equations, self._response)

    def _of_records(self, mask: Any) -> Self:
        records = self._equations.records
        # The whole model has already given these warnings.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            model = type(self)(
                data=records.frame[mask], weights=records.weights[mask], **self._arguments
            )
        return model.with_response(self._y[mask])

    def _other_response(self, y: Any) -> Floats:
        return self._equations.records.other_response(y.y if isinstance(y, Simulation) else y)
