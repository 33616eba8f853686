"""The workloads of GLMMs, and the cases that compare a GPU's PIRLS with the CPU's."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from gpustat import DataWarning, datasets, mixed
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Mixed models"
VARIANCES = {"A(id)": 0.3, "id": 0.2}


def herd_of(family: str, animals: int) -> datasets.Dairy:
    """The dairy herd, with a yes or a count in place of each yield."""
    herd, rng = datasets.dairy(animals), np.random.default_rng(2026)
    eta = 0.7 * (herd.data["y"] - 10)
    y = rng.random(len(eta)) < expit(eta - 1) if family == "binomial" else rng.poisson(np.exp(eta))
    return replace(herd, data=herd.data.assign(y=y.astype(float)))


def _quietly(job: Callable[[], mixed.Fit]) -> mixed.Fit:
    """Some small seasons have no event at all, which a fit reports."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return job()


def _mode(family: str, animals: int) -> Trial:
    herd = herd_of(family, animals)
    model = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree}, family=family)

    def is_right(fit: mixed.Fit) -> bool:
        """At the mode, each level's residuals balance the pull of its prior."""
        animal, season = herd.data["id"].to_numpy() - 1, herd.data["hys"].to_numpy()
        cow = np.unique(animal, return_inverse=True)[1]
        values, permanent = (fit.random[term].to_numpy()[:, 0] for term in VARIANCES)
        eta = fit.to_frame()["estimate"].to_numpy()[season] + values[animal] + permanent[cow]
        residuals = herd.data["y"] - (expit(eta) if family == "binomial" else np.exp(eta))
        gradients = (
            np.bincount(season, residuals),
            np.bincount(cow, residuals) - permanent / VARIANCES["id"],
            np.bincount(animal, residuals, len(values))
            - herd.pedigree.inverse() @ values / VARIANCES["A(id)"],
        )
        return fit.converged and max(abs(gradient).max() for gradient in gradients) < 1e-3

    description = f"Dairy {family} model at given variances, {model.n_equations:,} equations"
    run = partial(_quietly, partial(model.blup, VARIANCES))

    def demand(fit: mixed.Fit) -> dict[str, float]:
        """Each iteration reads and writes a value for every record and unknown."""
        return {"memory": 16.0 * fit.iterations * (model.n_equations + model.records)}

    return Trial(description, run, is_right, model.n_equations, "equations", herd, demand)


WORKLOADS: dict[str, Workload] = {
    f"glmm-{family}": Workload(partial(_mode, family), 10_000, 700_000, 7_000_000, 14)
    for family in ("binomial", "poisson")
}


def _mode_case(family: str, link: str, **theta: float) -> list[Any]:
    herd = herd_of(family, 1000)
    formula, relations = "y ~ offset(hys / 1000) + (1 | A(id)) + (1 | id)", {"A": herd.pedigree}
    model = mixed.Model(formula, herd.data[::4], relations=relations, family=family, link=link)
    return [model.blup(VARIANCES | theta, tol=1e-11).to_frame()["estimate"]]


def cases() -> Iterator[Case]:
    yield "PIRLS of a probit model", partial(_mode_case, "binomial", "probit")
    yield "PIRLS of a cloglog model", partial(_mode_case, "binomial", "cloglog")
    yield (
        "PIRLS of a negative binomial model",
        partial(_mode_case, "negative_binomial", "log", theta=3),
    )
