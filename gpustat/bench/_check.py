"""Compares every GPU kernel with the CPU, on sizes that are small and awkward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpustat import align, datasets, kalman, mixed, resample
from gpustat._backend.device import use
from gpustat._backend.settings import config

TOLERANCE = 1e-8  # Of the largest value. Integers that differ at all differ by more.


@dataclass(frozen=True)
class Comparison:
    """The largest difference from the CPU, relative to the largest value; or the error raised."""

    name: str
    difference: float
    error: str = ""

    @property
    def agrees(self) -> bool:
        return self.difference <= TOLERANCE

    def __str__(self) -> str:
        verdict = "ok" if self.agrees else "DIFFERENT"
        return f"{self.name:<44}{verdict:<10}{self.error or f'{self.difference:.1e}'}"


def _blup(traits: str, responses: int) -> list[Any]:
    """With 2,200 animals the intercept's row is long enough to be cut into pieces."""
    herd = datasets.dairy(2200 if responses == 1 else 1000)
    data = herd.data.assign(age=herd.data["id"] % 7, hys=herd.data["hys"] % 11)
    data["z"] = data["y"].mask(data["age"] == 3)
    formula = f"{traits} ~ C(hys) + age + (1 | A(id)) + (1 | id)"
    model = mixed.Model(formula, data, relations={"A": herd.pedigree})
    variances = {name: v * (np.eye(len(model.traits)) + 1) for name, v in herd.variances.items()}
    simulated = [model.simulate(variances, rng=seed) for seed in range(responses)]
    return [fit.to_frame()["estimate"] for fit in model.blup_many(variances, simulated, tol=1e-10)]


def _filter(series: int, states: int, observed: int, diffuse: int) -> list[Any]:
    arguments, y = datasets.trend_series(series, 37 if states < 64 else 7, states, observed)
    model = kalman.StateSpace(**arguments, diffuse=np.arange(states) < diffuse)
    result = kalman.filter(model, y)
    return [kalman.loglik(model, y), result.mean, result.var, result.innovations, *result.state]


def _spread(*samples: Any, axis: int) -> Any:
    return sum(sample.max(axis=axis) - sample.mean(axis=axis) for sample in samples)


def _bootstrap(statistic: Any, size: int) -> list[Any]:
    data = np.random.default_rng(size).normal(size=(2 if statistic == "pearson" else 1, size, 3))
    options = {"paired": True, "independent": True, "method": "basic", "confidence_level": 0.5}
    result = resample.bootstrap(data, statistic, n_resamples=67, rng=1, **options)  # type: ignore[arg-type]
    return [result.bootstrap_distribution]


def _permutation(statistic: Any, first: int, second: int) -> list[Any]:
    data = np.split(np.random.default_rng(first).normal(size=(first + second, 2)), [first])
    return [resample.permutation_test(data, statistic, n_resamples=301, rng=1).null_distribution]


def _alignment(mode: str, gap_extend: int) -> list[Any]:
    text = "".join(datasets.proteins(8))
    queries = [text[:length] for length in (0, 1, 64, 65, 129, 257, 600)]
    targets = [
        text[5:38],
        "",
        text[:1],
        text[30:90] + text[99:140],
        text[9:16],
        text[2:290],
        text[:33],
    ]
    scoring = align.Scoring("BLOSUM62", 11, gap_extend)
    return [
        align.pairs(queries, targets, scoring, mode=mode).score,
        align.scores(queries, targets[:4], scoring, mode=mode),
    ]


def _cases() -> Iterator[tuple[str, Callable[[], list[Any]]]]:
    yield "BLUP", partial(_blup, "y", 1)
    yield "BLUP of two traits, three responses", partial(_blup, "y + z", 3)
    for shape in (131, 2, 1, 2), (33, 4, 2, 0), (9, 13, 1, 13), (3, 17, 2, 4), (2, 64, 8, 16):
        yield "Kalman, {} series of ({},{}), {} diffuse".format(*shape), partial(_filter, *shape)
    statistic: Any
    for statistic in ("mean", "pearson", "median", _spread):
        for size in (13, 257, 1031):
            name = f"bootstrap of {getattr(statistic, '__name__', statistic)}, n = {size}"
            yield name, partial(_bootstrap, statistic, size)
    for statistic in ("welch_t", _spread):
        for sizes in (3, 7), (33, 101):
            name = f"permutation of {getattr(statistic, '__name__', statistic)}, {sizes}"
            yield name, partial(_permutation, statistic, *sizes)
    for mode in ("global", "local", "infix", "overlap"):
        yield f"{mode} alignment", partial(_alignment, mode, 1)
    yield "global alignment in 64 bits", partial(_alignment, "global", 10**6)


def check(device: str = "cuda") -> Iterator[Comparison]:
    """Run each case on `device` and on the CPU. Raises DeviceError if the device is not usable."""
    with use(device) as place:
        pass
    for name, case in _cases():
        with config(device="cpu"):
            expected = case()
        try:
            with config(device=place.name):
                found = case()
        except Exception as error:  # One broken kernel should not hide the state of the others.
            yield Comparison(name, np.inf, " ".join(f"{type(error).__name__}: {error}".split()))
        else:
            yield Comparison(name, max(map(_difference, found, expected)))


def _difference(found: Any, expected: Any) -> float:
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape or (np.isnan(found) != np.isnan(expected)).any():
        return np.inf
    scale = 1 if expected.dtype.kind == "i" else np.nanmax(np.abs(expected))
    return float(np.nanmax(np.abs(found - expected)) / scale)
