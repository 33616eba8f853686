"""The workloads of mixed models, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import datasets, mixed
from gpustat.bench._trial import Case, Trial, Workload


def _largest_gradient(herd: datasets.Dairy, fit: mixed.Fit) -> float:
    """Of the log posterior at a dairy fit's solutions, which is 0 if they solve the equations."""
    genetic, lasting, residual = (np.atleast_2d(value) for value in herd.variances.values())
    data = herd.data.dropna(subset=fit.variances["residual"].index, how="all")
    animal, season, y = (
        data["id"].to_numpy() - 1,
        data["hys"].to_numpy(),
        data.iloc[:, 2:].to_numpy(),
    )
    cow, seen = np.unique(animal, return_inverse=True)[1], ~np.isnan(y)
    values, permanent = fit.random["A(id)"].to_numpy(), fit.random["id"].to_numpy()
    errors, estimates = y - values[animal] - permanent[cow], fit.fixed["estimate"].to_numpy()
    for trait, own in enumerate(seen.T):
        levels, codes = np.unique(season[own], return_inverse=True)
        errors[own, trait] -= estimates[codes]
        estimates = estimates[len(levels) :]
    both = seen[:, :, None] & seen[:, None, :]
    scaled = np.linalg.solve(
        np.where(both, residual, np.eye(len(residual))), np.nan_to_num(errors)[..., None]
    )
    priors = (
        herd.pedigree.inverse() @ values @ np.linalg.inv(genetic),
        permanent @ np.linalg.inv(lasting),
    )
    largest = 0.0
    for codes, prior in zip(
        (animal, cow, season), (*priors, np.zeros((season.max() + 1, y.shape[1]))), strict=True
    ):
        np.subtract.at(prior, codes, scaled[..., 0])
        largest = max(largest, np.abs(prior).max())
    return largest


def _blup(animals: int, traits: int, quick: bool) -> Trial:
    herd = datasets.dairy(animals // 35 if quick else animals, traits)
    model = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree})

    def is_right(fit: mixed.Fit) -> bool:
        return _largest_gradient(herd, fit) < 1e-4

    description = f"Dairy BLUP, {traits} trait(s), {model.n_equations:,} equations"
    run = partial(model.blup, herd.variances, tol=1e-8)
    return Trial(description, run, is_right, model.n_equations, "equations", herd)


def _reml(method: str, quick: bool) -> Trial:
    herd = datasets.dairy(4000 if quick else 20_000)

    def run() -> mixed.Fit:
        return mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree}).reml(
            method=method, rng=1
        )

    def recovers_the_variances(fit: mixed.Fit) -> bool:
        table = fit.variance_table()
        errors = (table["estimate"] - list(herd.variances.values())) / table["se"]
        return fit.converged and (errors.abs() < 3).all()

    description = f"Dairy REML, {method}, {len(herd.pedigree):,} animals"
    return Trial(description, run, recovers_the_variances, len(herd.data), "records", herd)


WORKLOADS: dict[str, Workload] = {
    "blup": partial(_blup, 700_000, 1),
    "blup-3-traits": partial(_blup, 100_000, 3),
    "reml-exact": partial(_reml, "exact"),
    "reml-stochastic": partial(_reml, "stochastic"),
}


def _blup_case(traits: str, responses: int) -> list[Any]:
    """With 2,200 animals the intercept's row is long enough to be cut into pieces."""
    herd = datasets.dairy(2200 if responses == 1 else 1000)
    data = herd.data.assign(age=herd.data["id"] % 7, hys=herd.data["hys"] % 11)
    data["z"] = data["y"].mask(data["age"] == 3)
    formula = f"{traits} ~ C(hys) + age + (1 | A(id)) + (1 | id)"
    model = mixed.Model(formula, data, relations={"A": herd.pedigree})
    variances = {name: v * (np.eye(len(model.traits)) + 1) for name, v in herd.variances.items()}
    simulated = [model.simulate(variances, rng=seed) for seed in range(responses)]
    return [fit.to_frame()["estimate"] for fit in model.blup_many(variances, simulated, tol=1e-10)]


def cases() -> Iterator[Case]:
    yield "BLUP", partial(_blup_case, "y", 1)
    yield "BLUP of two traits, three responses", partial(_blup_case, "y + z", 3)
