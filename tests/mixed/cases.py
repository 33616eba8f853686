"""The reference cases as models, and small data for the samplers."""

import warnings

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from gpustat import ConvergenceWarning, datasets, io
from gpustat.mixed import Model, Pedigree
from tests.oracles.mixed import random_pedigree
from tests.support import case, expected

TITS = "tarsus ~ sex + hatchdate + (1 | A(animal)) + (1 | fosternest)"
TIT_VARIANCES = {"A(animal)": 0.44, "fosternest": 0.07, "residual": 0.35}

# Each formula, and our names for the terms that the case names otherwise.
FIELD_DATA = {
    "milk_repeatability": (
        "I(milk / 1000) ~ C(lact) + log(dim) + (1 | A(id)) + (1 | id) + (1 | herd)",
        {"animal": "A(id)", "pe": "id"},
    ),
    "milk_bivariate": ("milk + fat ~ C(herd) + (1 | A(id))", {"animal": "A(id)"}),
    "milk_two_lactations_missing": (
        ["milk1 ~ C(herd1) + (1 | A(id))", "milk2 ~ C(herd2) + (1 | A(id))"],
        {"animal": "A(id)"},
    ),
    "bluetit_animal": (TITS, {"animal": "A(animal)"}),
    "lme4_sleepstudy_slope": ("Reaction ~ Days + (Days | Subject)", {}),
    "lme4_penicillin_crossed": ("diameter ~ (1 | plate) + (1 | sample)", {}),
    "lme4_dyestuff2_boundary": ("Yield ~ (1 | Batch)", {}),
}


def reference_model(name, formula, pedigree=None, **options):
    folder, relations = case(f"mixed/{name}"), {}
    if "A(" in str(formula):
        relations["A"] = io.read_pedigree(folder / "pedigree.csv", **pedigree or {})
    return Model(formula, pd.read_csv(folder / "data.csv"), relations=relations, **options)


def field_case(name):
    """The model, and the answers under our names for the terms."""
    (formula, terms), answers = FIELD_DATA[name], expected(f"mixed/{name}")["dense"]
    for key in ("varcomp", "random"):
        answers[key] = {terms.get(term, term): value for term, value in answers[key].items()}
    errors = {}
    for key, value in answers["varcomp_se_AI"].items():
        term, i, j = key.replace("[", ",").rstrip("]").split(",")
        errors[terms.get(term, term), int(i), int(j)] = np.nan if value is None else value
    return reference_model(name, formula), answers | {"varcomp_se_AI": errors}


def flock(animals=40, records=100):
    """Repeated records of y and, with gaps, z; and their pedigree's columns."""
    rng = np.random.default_rng(3)
    ids, _, dams = parents = random_pedigree(rng, animals)
    animal, x = rng.integers(animals // 5, animals, records), rng.normal(size=records)
    y = rng.normal(0, 0.7, animals)[animal] + x / 2 + rng.normal(size=records)
    z = np.where(rng.random(records) < 0.3, np.nan, y / 2 + rng.normal(0, 0.8, records))
    data = {"id": ids[animal], "dam": dams[animal], "x": x, "y": y, "z": z}
    data |= {
        name: rng.integers(n, size=records) for name, n in [("pen", 4), ("day", 6), ("sex", 2)]
    }
    return pd.DataFrame(data).assign(w=rng.uniform(0.3, 3, records)), parents


def stored_run_model(family="gaussian"):
    """Of the checkpoint in tests/data, so it must not change."""
    birds = datasets.bluetits()[0].iloc[:60]
    birds = birds.assign(
        back=birds["back"].mask(birds.index % 5 == 0), size=birds["tarsus"].round()
    )
    relations = {"A": Pedigree(birds["animal"], [0] * 60, birds["dam"])}
    formula = (
        f"{'size' if family == 'threshold' else 'tarsus + back'} ~ hatchdate + (1 | A(animal))"
    )
    return Model(formula, birds, relations=relations, family=family)


def briefly(model, *args, **options):
    """A Gibbs run that need not converge."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.gibbs(*args, **{"rng": 1} | options)


def assert_close(actual, reference, tolerance=1e-8):
    """Relative to the largest value."""
    reference = np.asarray(reference, float)
    assert_allclose(
        np.reshape(actual, reference.shape),
        reference,
        0,
        tolerance * np.abs(reference).max() + 1e-300,
    )


def assert_predictions(frames, answers, key, tolerance):
    for term, answer in answers["random"].items():
        assert_close(frames(term).loc[list(map(str, answer["ids"]))], answer[key], tolerance)
