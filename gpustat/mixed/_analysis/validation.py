"""How well a term predicts animals whose own records were left out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.progress import progress
from gpustat._core.checks import whole_number
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.mixed._design.levels import codes_in, group_levels
from gpustat.mixed._design.matrix import refuse_rows
from gpustat.mixed._design.records import Records
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._results.fit import Fit

DRAWS = 64  # Simulated sets of true values, which give their variance to a few percent.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CrossValidation(Result):
    """The predictions of `Model.cross_validate`, beside the records that were left out.

    Attributes
    ----------
    term : str
        The term whose predictions are judged.
    predictions : pandas.DataFrame
        A row for each trait and animal, with its `fold` and what was `predicted`. `observed` is the
        mean of its records, less the full fit's fixed effects and the random effects of other ids.
    true_variances : pandas.Series
        By trait and fold, the variance of the animals' true values as the model has them.
    seed : int
        The seed, which repeats the folds when passed as `rng`.
    device : str
        Where the fits ran.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> birds, pedigree = datasets.bluetits()
    >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
    >>> validation = model.cross_validate({"A(animal)": 0.5, "residual": 0.35}, rng=1)
    >>> list(validation.predictions)
    ['trait', 'fold', 'id', 'predicted', 'observed']
    """

    term: str
    predictions: pd.DataFrame
    true_variances: pd.Series
    seed: int

    def by_fold(self) -> pd.DataFrame:
        """Measure how well each fold was predicted.

        Returns
        -------
        pandas.DataFrame
            A row for each trait and fold, with its number of `animals`. `predictive_ability` is the
            correlation of the predictions with the observed values, and `accuracy` estimates that
            with the true values. The `slope` of observed on predicted values should be near 1.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> validation = model.cross_validate({"A(animal)": 0.5, "residual": 0.35}, folds=3, rng=1)
        >>> validation.by_fold()["animals"].tolist()
        [276, 276, 276]
        """
        groups = self.predictions.groupby(["trait", "fold"])[["predicted", "observed"]]
        moments = groups.cov().unstack()
        variance, covariance = moments["predicted", "predicted"], moments["predicted", "observed"]
        ability = covariance / np.sqrt(variance * moments["observed", "observed"])
        columns = {
            "animals": groups.size(),
            "predictive_ability": ability,
            "accuracy": covariance / np.sqrt(variance * self.true_variances),
            "slope": covariance / variance,
        }
        return pd.DataFrame(columns)

    def summary(self) -> pd.DataFrame:
        """Average the measures of `by_fold` over the folds.

        Returns
        -------
        pandas.DataFrame
            A row for each trait, with the mean of each measure and its standard error.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> validation = model.cross_validate({"A(animal)": 0.5, "residual": 0.35}, rng=1)
        >>> validation.summary()["predictive_ability"].round(1).to_dict()
        {'tarsus': 0.5}
        """
        folds = self.by_fold().drop(columns="animals").groupby("trait", sort=False)
        return folds.mean().join(folds.sem().add_suffix("_se"))

    def to_frame(self) -> pd.DataFrame:
        """Give each animal's prediction beside its records.

        Returns
        -------
        pandas.DataFrame
            The table `predictions`.

        Examples
        --------
        >>> from gpustat import datasets, mixed
        >>> birds, pedigree = datasets.bluetits()
        >>> model = mixed.Model("tarsus ~ sex + (1 | A(animal))", birds, relations={"A": pedigree})
        >>> len(model.cross_validate({"A(animal)": 0.5, "residual": 0.35}, rng=1).to_frame())
        828
        """
        return self.predictions

    def _summary(self) -> pd.DataFrame:
        return self.summary()

    def _heading(self) -> str:
        folds = self.predictions["fold"].nunique()
        return f"Cross-validation of {self.term} in {folds} folds, seed {self.seed}"


def cross_validate(
    equations: Equations, fit: Callable[[Any], Fit], term: RandomTerm, folds: Any, seed: int
) -> CrossValidation:
    """Predict each fold from the others. `fit` fits the records that a mask selects."""
    records = equations.records
    animals = codes_in(term.spec, records.frame, term.levels)[0]
    refuse_rows(records.frame, animals < 0, f"{term.name} is unknown")
    fold, names = _folds(folds, animals, records, term, seed)
    whole, predicted = fit(fold >= 0), np.zeros(records.y.shape)
    with progress("folds", len(names)) as advance:
        for number in range(len(names)):
            others = fit(fold != number)
            fold_term = others._equations.term(term.name)
            effects = others.random[term.name].to_numpy()
            for trait, _ in term.parts:
                rows = (fold == number) & records.observed[:, trait]
                predicted[rows, trait] = fold_term.record_values(
                    records.frame[rows], trait, effects
                )
            advance(1)

    variances, frames = whole._solution.variances, {}
    noise = np.random.default_rng(seed).choice([-1.0, 1.0], (len(term.relation), term.k, DRAWS))
    drawn = term.observe(term.draw(noise, variances.matrices[term.name])).reshape(
        *predicted.shape, -1
    )
    for trait, _ in term.parts:
        is_recorded = records.observed[:, trait]
        weights = records.weights[is_recorded]
        values = pd.DataFrame(drawn[is_recorded, trait] * variances.scales[trait])
        values = values.assign(
            predicted=predicted[is_recorded, trait], observed=_adjusted_records(whole, term, trait)
        )
        weighted = values.assign(weight=1).mul(weights, axis=0)
        sums = weighted.groupby([fold[is_recorded], animals[is_recorded]]).sum()
        numbers, levels = map(sums.index.get_level_values, range(2))
        labels = pd.MultiIndex.from_arrays(
            [names[numbers], term.levels[levels]], names=["fold", "id"]
        )
        frames[records.traits[trait]] = sums.div(sums.pop("weight"), axis=0).set_axis(labels)
    means = pd.concat(frames, names=["trait"])
    return CrossValidation(
        term=term.name,
        predictions=means[["predicted", "observed"]].reset_index(),
        true_variances=means[range(DRAWS)].groupby(["trait", "fold"]).var().mean(axis=1),
        seed=seed,
        device=whole.device,
    )


def _folds(
    folds: Any, animals: Integers, records: Records, term: RandomTerm, seed: int
) -> tuple[Integers, pd.Index]:
    """Each record's fold, and their names. An animal's records stay together."""
    distinct, animal = np.unique(animals, return_inverse=True)
    if not isinstance(folds, str) and np.ndim(folds) == 0:
        count = whole_number(folds, "folds", 2, max(len(distinct) // 3, 2))
        order = np.random.default_rng(seed).permutation(len(distinct))
        return order[animal] % count, pd.RangeIndex(1, count + 1)
    name = folds if isinstance(folds, str) else "folds"
    (fold,), names = group_levels((name,), records.column(folds, name).to_frame(name))
    if len(names) < 2:
        raise InputError(f"the column {name!r} has one value, but there must be two folds")
    if (is_split := pd.Series(fold).groupby(animal).nunique() > 1).any():
        example = term.levels[distinct[is_split.argmax()]]
        raise InputError(
            f"the records of {example!r} are in several folds, so it would predict itself"
        )
    return fold, names


def _adjusted_records(whole: Fit, term: RandomTerm, trait: int) -> Floats:
    """A trait's records less the effects of all but the animal itself."""
    solution, equations = whole._solution, whole._solution.equations
    frame, fixed = equations.records.of_trait(trait), slice(equations.fixed_size)
    beyond = solution.y[:, 0] - equations.design[:, fixed] @ solution.unknowns[fixed]
    observed = beyond[trait :: equations.trait_count][equations.records.observed[:, trait]]
    observed *= solution.variances.scales[trait]
    for other in equations.terms:
        if _ids_of(other) != _ids_of(term):
            observed -= other.record_values(frame, trait, whole.random[other.name].to_numpy())
    return observed


def _ids_of(term: RandomTerm) -> tuple[str, ...]:
    return term.spec.columns[:1] if term.spec.relation else term.spec.columns
