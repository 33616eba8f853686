"""The workload of Gibbs sampling, and the cases that compare a GPU's chains with the CPU's."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

from gpustat import ConvergenceWarning, datasets, mixed
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Mixed models"
SAMPLES, BURN_IN, CHAINS = 20, 50, 4


def _briefly(model: mixed.Model, *args: Any, **options: Any) -> mixed.Posterior:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.gibbs(*args, rng=1, **options)


def _gibbs(animals: int) -> Trial:
    herd = datasets.dairy(animals)
    model = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree})

    def is_right(posterior: mixed.Posterior) -> bool:
        """The chains stay at the simulated variances, and are on their way to BLUP."""
        errors = posterior.variance_table()["estimate"] - list(herd.variances.values())
        values = posterior.random["A(id)"], model.blup(herd.variances).random["A(id)"]
        return errors.abs().max() < 0.05 and values[0].corrwith(values[1]).item() > 0.9

    sweeps = SAMPLES + BURN_IN
    description = f"Dairy Gibbs, {CHAINS} chains of {sweeps}, {model.n_equations:,} equations"
    # A sweep reads each unknown's and record's state, and writes it back, in every chain.
    demand = {"memory": 16.0 * CHAINS * sweeps * (model.n_equations + model.records)}
    run = partial(_briefly, model, SAMPLES, BURN_IN, CHAINS, start=herd.variances)
    return Trial(description, run, is_right, CHAINS * sweeps, "sweeps", herd, lambda _: demand)


WORKLOADS: dict[str, Workload] = {"gibbs": Workload(_gibbs, 10_000, 700_000, 2_800_000, 10)}


def _case(formula: str, family: str) -> list[Any]:
    """The sires need a warp each, and the intercept a block."""
    herd = datasets.dairy(1000)
    data = herd.data.assign(score=herd.data["y"].round().clip(9, 11))
    posterior = _briefly(
        mixed.Model(formula, data, relations={"A": herd.pedigree}, family=family), 4, 0, 3
    )
    return [posterior.samples, posterior.to_frame()["estimate"], posterior.pev("A(id)")]


def cases() -> Iterator[Case]:
    formula = "score ~ (1 | A(id)) + (1 | id)"
    yield "Gibbs sampling of an ordered trait", partial(_case, formula, "threshold")
