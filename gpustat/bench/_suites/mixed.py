"""The workloads of mixed models, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import datasets, mixed
from gpustat.bench._trial import Case, Demand, Trial, Workload
from gpustat.mixed._kernels.cholesky.symbolic import flops
from gpustat.mixed._solvers.direct import structure
from gpustat.mixed._solvers.iterative import WIDTH

FAMILY = "Mixed models"


def _largest_gradient(herd: datasets.Dairy, fit: mixed.Fit) -> float:
    """The log posterior's largest gradient at a fit, which is 0 if it solves the equations."""
    genetic, permanent_cov, residual = (np.atleast_2d(value) for value in herd.variances.values())
    data = herd.data.dropna(subset=fit.variances["residual"].index, how="all")
    animal, season, y = (
        data["id"].to_numpy() - 1,
        data["hys"].to_numpy(),
        data.iloc[:, 2:].to_numpy(),
    )
    cow, seen = np.unique(animal, return_inverse=True)[1], ~np.isnan(y)
    values, permanent = fit.random["A(id)"].to_numpy(), fit.random["id"].to_numpy()
    errors, estimates = y - values[animal] - permanent[cow], fit.fixed["estimate"].to_numpy()
    for trait, is_recorded in enumerate(seen.T):
        levels, codes = np.unique(season[is_recorded], return_inverse=True)
        errors[is_recorded, trait] -= estimates[codes]
        estimates = estimates[len(levels) :]
    both = seen[:, :, None] & seen[:, None, :]
    scaled = np.linalg.solve(
        np.where(both, residual, np.eye(len(residual))), np.nan_to_num(errors)[..., None]
    )
    priors = (
        herd.pedigree.inverse() @ values @ np.linalg.inv(genetic),
        permanent @ np.linalg.inv(permanent_cov),
    )
    largest = 0.0
    for codes, prior in zip(
        (animal, cow, season), (*priors, np.zeros((season.max() + 1, y.shape[1]))), strict=True
    ):
        np.subtract.at(prior, codes, scaled[..., 0])
        largest = max(largest, np.abs(prior).max())
    return largest


def _model(herd: datasets.Dairy) -> mixed.Model:
    return mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree})


def _iteration_bytes(herd: datasets.Dairy, columns: int) -> int:
    """A step of conjugate gradients reads a record's two levels, and an animal's parents and
    weight. It reads and writes the animal's solution, residual and direction.
    """
    return 8 * len(herd.data) + (16 + 48 * columns) * len(herd.pedigree)


def _blup(traits: int, animals: int) -> Trial:
    model = _model(herd := datasets.dairy(animals, traits))

    def is_right(fit: mixed.Fit) -> bool:
        return _largest_gradient(herd, fit) < 1e-4

    def demand(fit: mixed.Fit) -> Demand:
        return {"memory": fit.iterations * _iteration_bytes(herd, traits)}

    description = f"Dairy BLUP, {traits} trait(s), {model.n_equations:,} equations"
    run = partial(model.blup, herd.variances, tol=1e-8)
    return Trial(description, run, is_right, model.n_equations, "equations", herd, demand)


def _reml(method: str, animals: int) -> Trial:
    herd = datasets.dairy(animals)

    def run() -> mixed.Fit:
        return _model(herd).reml(method=method, rng=1)

    def recovers_the_variances(fit: mixed.Fit) -> bool:
        table = fit.variance_table()
        errors = (table["estimate"] - list(herd.variances.values())) / table["se"]
        return fit.converged and (errors.abs() < 3).all()

    def demand(fit: mixed.Fit) -> Demand:
        """An iteration takes a factor and a selected inverse, or else a batch of rough solves."""
        if method == "exact" and (factor := structure(fit._solution.equations)):
            return {"float64": fit.iterations * 3 * flops(factor).sum()}
        steps = _model(herd).blup(herd.variances, tol=1e-4).iterations
        return {"memory": fit.iterations * steps * _iteration_bytes(herd, WIDTH)}

    description = f"Dairy REML, {method}, {len(herd.pedigree):,} animals"
    return Trial(description, run, recovers_the_variances, len(herd.data), "records", herd, demand)


WORKLOADS: dict[str, Workload] = {
    "blup": Workload(partial(_blup, 1), 20_000, 700_000, 7_000_000, 13),
    "blup-3-traits": Workload(partial(_blup, 3), 2857, 100_000, 2_000_000, 16),
    "reml-exact": Workload(partial(_reml, "exact"), 4000, 20_000, 20_000),
    "reml-stochastic": Workload(partial(_reml, "stochastic"), 4000, 20_000, 700_000, 3),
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


def _sampled_case() -> list[Any]:
    herd = datasets.dairy(1000)
    fit = _model(herd).blup(herd.variances)
    return [fit.pev("A(id)", method="sampled", n_resamples=WIDTH, rng=1)]


def cases() -> Iterator[Case]:
    yield "BLUP", partial(_blup_case, "y", 1)
    yield "BLUP of two traits, three responses", partial(_blup_case, "y + z", 3)
    yield "Sampled prediction error variances", _sampled_case
