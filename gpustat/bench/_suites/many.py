"""The workload of many small REML fits, and the cases that compare a GPU's with the CPU's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import datasets, mixed
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Mixed models"
SUBJECTS, DAYS = 18, 10
VARIANCES: dict[str, Any] = {"subject": [[612, 10], [10, 35]], "residual": 655}


def _growth() -> dict[str, Any]:
    """The design of lme4's sleepstudy, whose variances are `VARIANCES`."""
    subject, day = np.indices((SUBJECTS, DAYS)).reshape(2, -1)
    return {"subject": subject, "day": day, "y": np.sin(subject + day)}


def _slopes(count: int) -> Trial:
    data = _growth()
    model = mixed.Model("y ~ day + (day | subject)", data)
    y = 251 + 10.5 * data["day"] + model.simulate(VARIANCES, count=count, rng=2026)

    def is_right(fits: mixed.Fits) -> bool:
        """The first and last are as the average-information iteration finds them."""
        singly = [model.with_response(y[row]).reml().loglik for row in (0, -1)]
        return bool(fits.converged.all()) and np.allclose(fits.loglik[[0, -1]], singly, 0, 1e-5)

    description = f"REML of random slopes, {count:,} responses of {SUBJECTS * DAYS} records"
    run, demand = partial(model.reml_many, y), {"memory": float(y.nbytes)}
    return Trial(description, run, is_right, count, "fits", (data, y), lambda _: demand)


WORKLOADS: dict[str, Workload] = {"reml-many": Workload(_slopes, 48, 2000, 1_000_000, 6)}


def _figures(fits: mixed.Fits) -> list[Any]:
    """A search ends within 1e-7 of the maximum, which settles the estimates only roughly."""
    return [fits.loglik, fits.converged]


def _with_slopes() -> list[Any]:
    return _figures(_slopes(5).run())


def _with_genotypes() -> list[Any]:
    lines, genotypes = datasets.wheat()
    formula = f"{lines.columns[1]} ~ (1 | G({lines.columns[0]}))"
    model = mixed.Model(formula, lines.iloc[:60], relations={"G": genotypes})
    return _figures(model.ml_many(lines.iloc[:60, 1:]))


def _with_counts() -> list[Any]:
    data = {name: column[:40] for name, column in _growth().items()} | {"y": np.arange(40) % 3}
    model = mixed.Model("y ~ day + (1 | subject)", data, family="poisson")
    return _figures(model.ml_many(np.outer([1, 2], data["y"] + data["subject"] ** 2)))


def cases() -> Iterator[Case]:
    yield "Many fits of random slopes", _with_slopes
    yield "Many fits by a relationship matrix's eigenvectors", _with_genotypes
    yield "Many fits of a GLMM", _with_counts
