"""A simulated dairy population, on the scale of Janss and de Jong's (1999) evaluation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._core.checks import whole_number
from gpustat._core.types import Seed

if TYPE_CHECKING:
    from gpustat.mixed import Pedigree

YEARS = 40
EFFECTS = "0 + C(hys) + (1 | A(id)) + (1 | id)"
VARIANCES = {"A(id)": 0.3, "id": 0.2, "residual": 0.5}
CORRELATIONS = {"A(id)": 0.8, "id": 0.4, "residual": 0.4}


@dataclass(frozen=True, eq=False, repr=False)
class Dairy:
    """A simulated dairy population, as `dairy` returns it.

    Attributes
    ----------
    formula : str
        The model that the records follow exactly. Its relation `A` is the pedigree.
    variances : dict
        The true variance of each term, or its covariance matrix if there are several traits.
    data : pandas.DataFrame
        The records: the cow's `id`, the herd-year-season `hys`, and the traits.
    parents : pandas.DataFrame
        The pedigree as a table of `id`, `sire` and `dam`, with 0 for an unknown parent.
    pedigree : gpustat.mixed.Pedigree
        The same, ready for a model.

    Examples
    --------
    >>> from gpustat import datasets
    >>> datasets.dairy(1000).variances
    {'A(id)': 0.3, 'id': 0.2, 'residual': 0.5}
    """

    formula: str
    variances: dict[str, float | Floats]
    data: pd.DataFrame
    parents: pd.DataFrame
    pedigree: "Pedigree"


def dairy(animals: int = 700_000, traits: int = 1, rng: Seed = 2026) -> Dairy:
    """Simulate a dairy population with its pedigree and its records.

    It has forty overlapping birth years, heavily used sires, and up to five records for a cow. The
    default size gives 1.6 million records and 1.4 million equations for one trait.

    Parameters
    ----------
    animals : int
        The size of the pedigree, from 1,000. It is rounded down to a multiple of 40.
    traits : int
        One trait is called `y`. Several are `y1`, `y2` and so on; they are correlated, and a fifth
        of their values are missing.
    rng : int or numpy.random.Generator, optional
        The seed, or the generator to draw from.

    Returns
    -------
    Dairy

    Examples
    --------
    >>> from gpustat import datasets
    >>> herd = datasets.dairy(1000)
    >>> herd.formula, len(herd.pedigree)
    ('y ~ 0 + C(hys) + (1 | A(id)) + (1 | id)', 1000)
    """
    from gpustat.mixed import Pedigree

    per_year = whole_number(animals, "animals", 1000, 10**8) // YEARS
    CPU.require(300 * animals, "this herd", "ask for fewer animals")
    rng, animals = np.random.default_rng(rng), per_year * YEARS
    sire, dam, year, male, farm = _breed(rng, per_year)
    ids = np.arange(1, animals + 1)
    pedigree = Pedigree(ids, sire[1:], dam[1:])

    genetic, permanent, residual = VARIANCES.values()
    value = np.append(0, rng.normal(0, np.sqrt(genetic / pedigree._relation_with(0).precisions)))
    for born in ids.reshape(YEARS, -1):
        value[born] += (value[sire[born]] + value[dam[born]]) / 2
    permanent_effects = rng.normal(0, permanent**0.5, animals)

    milked = np.flatnonzero(~male & (rng.random(animals) < 0.9))
    cow = np.repeat(milked, np.minimum(rng.geometric(0.35, len(milked)), 5))
    calving = year[cow] + np.arange(len(cow)) - np.searchsorted(cow, cow)
    season = rng.integers(4, size=len(cow))
    hys = np.unique((farm[cow] * (YEARS + 5) + calving) * 4 + season, return_inverse=True)[1]
    expected = rng.normal(10, 1, hys.max() + 1)[hys] + value[cow + 1] + permanent_effects[cow]
    data = pd.DataFrame({"id": cow + 1, "hys": hys, "y": rng.normal(expected, residual**0.5)})
    parents = pd.DataFrame({"id": ids, "sire": sire[1:], "dam": dam[1:]})
    herd = Dairy(f"y ~ {EFFECTS}", dict(VARIANCES), data, parents, pedigree)
    return herd if whole_number(traits, "traits", 1, 50) == 1 else _with_traits(herd, traits, rng)


def _with_traits(herd: Dairy, count: int, rng: np.random.Generator) -> Dairy:
    from gpustat.mixed import Model

    names = [f"y{number + 1}" for number in range(count)]
    formula, data = f"{' + '.join(names)} ~ {EFFECTS}", herd.data[["id", "hys"]]
    variances: dict[str, float | Floats] = {
        k: VARIANCES[k] * np.where(np.eye(count), 1, r) for k, r in CORRELATIONS.items()
    }
    model = Model(formula, data.assign(**dict.fromkeys(names, 1.0)), relations={"A": herd.pedigree})
    y = (
        model.simulate(variances, rng=rng).y
        + rng.normal(10, 1, (data["hys"].max() + 1, count))[data["hys"]]
    )
    data = data.join(y.mask(rng.random(y.shape) < 0.2))
    return Dairy(formula, variances, data, herd.parents, herd.pedigree)


def _breed(rng: np.random.Generator, per_year: int) -> tuple[Any, ...]:
    """Parents by id, and year, sex and herd by id - 1.

    Selection is on a merit unrelated to the recorded trait, so that REML stays consistent.
    """
    count, young_bulls = per_year * YEARS, max(per_year // 100, 12)
    year = np.repeat(np.arange(YEARS), per_year)
    male = np.tile(np.arange(per_year) < young_bulls, YEARS)
    sire, dam = np.zeros((2, count + 1), np.int64)
    herd, merit = rng.integers(max(per_year // 40, 5), size=count), rng.normal(0, 0.3**0.5, count)

    def best(animals: Integers, noise: float, chosen: int) -> Any:
        return animals[np.argsort(-merit[animals] - rng.normal(0, noise, len(animals)))][:chosen]

    for now in range(5, YEARS):
        born = np.flatnonzero(year == now)
        cows = np.flatnonzero(~male & (year >= now - 6) & (year <= now - 2))
        bulls = np.flatnonzero(male & (year >= now - 8) & (year <= now - 3))
        bulls = best(bulls, 0.4, len(bulls) // 3)
        use = 1 / (np.arange(len(bulls)) + 5)
        fathers, mothers = (
            rng.choice(bulls, per_year, p=use / use.sum()),
            rng.choice(cows, per_year),
        )
        fathers[:young_bulls] = rng.choice(bulls[: max(len(bulls) // 20, 4)], young_bulls)
        mothers[:young_bulls] = rng.choice(
            best(cows, 0.5, max(len(cows) // 50, young_bulls)), young_bulls
        )
        merit[born] = (merit[fathers] + merit[mothers]) / 2 + rng.normal(0, 0.15**0.5, per_year)
        herd[born] = np.where(rng.random(per_year) < 0.1, herd[born], herd[mothers])
        sire[born + 1] = np.where((rng.random(per_year) < 0.08) & ~male[born], 0, fathers + 1)
        dam[born + 1] = np.where((rng.random(per_year) < 0.05) & ~male[born], 0, mothers + 1)
    return sire, dam, year, male, herd
